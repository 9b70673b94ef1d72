-- A bookshop's catalogue from a DBLP file and the shop's stock.
--
--   sqlite3 /srv/shop.db < shop.sql; cp dblp.xml /srv
--   psql -v dblp=xml:///srv/dblp.xml -v shop=sqlite:///srv/shop.db -f run.sql

SELECT count(*) AS tables FROM vdb_attach('dblp', :'dblp');
SELECT count(*) AS tables FROM vdb_attach('shop', :'shop');

-- Ordinary views give both sources the same names.
CREATE VIEW listed AS
SELECT key AS id, rtrim(title, '.') AS title, year, publisher,
    (SELECT value FROM dblp.author WHERE _parent = book._id ORDER BY _id LIMIT 1) AS author
FROM dblp.book;

CREATE VIEW stocked AS SELECT isbn AS id, name AS title, writer AS author, year, price FROM shop.stock;

-- They share no key, so the books that both have are found by their values.
CREATE TABLE same_book AS SELECT * FROM vdb_match('listed', 'stocked', equal => '{year}');

CREATE VIEW catalogue AS
SELECT coalesce(l.author, s.author) AS author, coalesce(l.title, s.title) AS title, coalesce(l.year, s.year) AS year,
    l.publisher, s.price, s.id AS isbn
FROM listed l LEFT JOIN same_book m ON m.a_key = l.id FULL JOIN stocked s ON s.id = m.b_key;

-- Under each book's author come that author's earlier books.
SELECT vdb_publish($dtd$
    <!ELEMENT db (book*)>
    <!ELEMENT book (author, title, year, publisher, price, ISBN)>
    <!ELEMENT author (name, book*)>
    <!ELEMENT name (#PCDATA)> <!ELEMENT title (#PCDATA)> <!ELEMENT year (#PCDATA)>
    <!ELEMENT publisher (#PCDATA)> <!ELEMENT price (#PCDATA)> <!ELEMENT ISBN (#PCDATA)>
$dtd$, jsonb_build_object(
    'db/book',     'SELECT * FROM catalogue ORDER BY year',
    'author/name', 'SELECT inh.author',
    'author/book', 'SELECT * FROM catalogue WHERE author = inh.author AND year < inh.year ORDER BY year'
));
