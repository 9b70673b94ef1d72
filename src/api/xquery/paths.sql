-- The paths of the tables and columns of the XML source $1.
SELECT vdb.options(o.options) ->> 'path'
FROM pg_catalog.pg_foreign_table t,
     LATERAL (SELECT t.ftoptions UNION ALL
              SELECT attfdwoptions FROM pg_catalog.pg_attribute WHERE attrelid = t.ftrelid) o(options)
WHERE t.ftserver = $1::oid
