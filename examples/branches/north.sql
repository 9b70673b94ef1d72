-- The northern branch's database, for SQLite or MySQL. Amounts are in cents.
CREATE TABLE sale (receipt integer, line integer, sold_on date, product varchar(20), cents integer, PRIMARY KEY (receipt, line));
INSERT INTO sale VALUES
    (1, 1, '2024-01-05', 'bread', 250), (1, 2, '2024-01-05', 'butter', 320),
    (2, 1, '2024-01-19', 'bread', 250), (2, 2, '2024-01-19', 'tea', 410),
    (3, 1, '2024-02-02', 'bread', 250), (3, 2, '2024-02-02', 'butter', 320);
