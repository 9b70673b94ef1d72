-- Moves a FoxPro for DOS table with Arabic text into PostgreSQL. The people in it are made up.
--
--   cp STAFF.DBF /srv/office
--   psql -v office=dbf:///srv/office -f run.sql

SELECT * FROM vdb_attach('office', :'office', '{"fold_names": true}');

-- The file does not name its code page, so ask.
SELECT rank, repair, confidence, preview, statement FROM vdb_suggest_encoding('office.staff', 'name');

ALTER FOREIGN TABLE office.staff OPTIONS (ADD encoding 'cp720');

CREATE TABLE staff AS SELECT * FROM office.staff;

SELECT * FROM staff WHERE city = 'القاهرة';
