-- The paths of the tables and columns of the XML source $1, unless its import made only some tables.
SELECT vdb.options(o.options) ->> 'path'
FROM pg_catalog.pg_foreign_table t
JOIN pg_catalog.pg_foreign_server s ON s.oid = t.ftserver,
LATERAL (SELECT t.ftoptions UNION ALL
         SELECT attfdwoptions FROM pg_catalog.pg_attribute WHERE attrelid = t.ftrelid) o(options)
WHERE s.oid = $1::oid
  AND NOT vdb.options(s.srvoptions)::jsonb ?| ARRAY['tables', 'include', 'exclude']
