-- The shop's database, for SQLite or MySQL.
CREATE TABLE stock (isbn varchar(13) PRIMARY KEY, name varchar(200), writer varchar(100), year integer, price decimal(6, 2));
INSERT INTO stock VALUES
    ('9780000000019', 'Distributed transactions in practice (paperback)', 'Okafor, Ngozi', 2004, 54.90),
    ('9780000000026', 'Semi-structured Data & the Web', 'Soren Moller', 2001, 39.50),
    ('9780000000033', 'Recovery for Beginners', 'Ngozi Okafor', 2011, 24.00);
