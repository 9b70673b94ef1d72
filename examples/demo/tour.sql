CREATE EXTENSION vdb;

-- Attach a SQLite database and a folder of XML. Nothing is copied.
SELECT * FROM vdb_attach('hr', :'hr');
SELECT * FROM vdb_attach('org', :'org');

-- Join them in SQL.
SELECT d.name AS department, e.name AS director, s.salary
FROM org.department d
JOIN hr.employee e ON e.id = d.director
JOIN hr.salary s ON s.id = e.id
ORDER BY 1;

-- Join them in XQuery.
SELECT * FROM vdb_xquery($$
  for $e in common-schema()/RDB/hr/employee/row,
      $d in common-schema()/XMLDB/org/org.xml//department
  where $e/id = $d/director and $d/@name = 'Development 1'
  return $e/name $$);

-- Change both, or neither.
BEGIN;
UPDATE hr.salary SET salary = 250000 WHERE id = 1;
UPDATE org.department SET director = 2 WHERE name = 'Consulting';
COMMIT;

SELECT * FROM hr.salary WHERE id = 1;
SELECT content FROM org._documents \g (format=unaligned tuples_only)
