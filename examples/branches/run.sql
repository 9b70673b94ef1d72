-- Two branches' sales, one in a database and one in XML, analysed as one table.
--
--   sqlite3 /srv/north.db < north.sql; cp south.xml /srv
--   psql -v north=sqlite:///srv/north.db -v south=xml:///srv/south.xml -f run.sql

SELECT count(*) AS tables FROM vdb_attach('north', :'north');
SELECT count(*) AS tables FROM vdb_attach('south', :'south');

-- Ordinary views map each branch's names and codings.
CREATE VIEW north_sales AS SELECT receipt, sold_on, product, round(cents / 100.0, 2) AS amount FROM north.sale;

CREATE VIEW south_sales AS
SELECT t.number AS receipt, t.date AS sold_on, lower(i.name) AS product, i.price AS amount
FROM south.ticket t JOIN south.item i ON i._parent = t._id;

SELECT vdb_union('sales', 'north_sales', 'south_sales');

-- Revenue by branch, month and product, with every subtotal.
SELECT source, to_char(sold_on, 'YYYY-MM') AS month, product, sum(amount) AS revenue
FROM sales GROUP BY CUBE (1, 2, 3) ORDER BY 1, 2, 3;

-- Basket analysis: of all baskets, how many hold both products, and of those with the first?
WITH basket AS (SELECT DISTINCT source, receipt, product FROM sales)
SELECT a.product AS bought, b.product AS also_bought,
    round(count(*)::numeric / (SELECT count(DISTINCT (source, receipt)) FROM basket), 2) AS support,
    round(count(*)::numeric / (SELECT count(*) FROM basket WHERE product = a.product), 2) AS confidence
FROM basket a JOIN basket b USING (source, receipt) WHERE a.product <> b.product
GROUP BY 1, 2 ORDER BY confidence DESC, 1, 2;
