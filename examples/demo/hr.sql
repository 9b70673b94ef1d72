-- The employee database. It loads into SQLite, MariaDB and MySQL alike.
CREATE TABLE employee (
    id    INTEGER PRIMARY KEY,
    name  VARCHAR(60) NOT NULL,
    hired DATE NOT NULL
);
CREATE TABLE salary (
    id     INTEGER PRIMARY KEY,
    salary INTEGER NOT NULL DEFAULT 0 CHECK (salary >= 0),
    FOREIGN KEY (id) REFERENCES employee (id) ON UPDATE CASCADE ON DELETE CASCADE
);
INSERT INTO employee VALUES
    (1, 'Aiko Tanaka', '2015-04-01'),
    (2, 'Bruno Silva', '2018-09-17'),
    (3, 'Chidi Okafor', '2020-01-06'),
    (4, 'Dana Novak', '2023-06-12');
INSERT INTO salary VALUES (1, 210000), (2, 180000), (3, 195000), (4, 150000);
