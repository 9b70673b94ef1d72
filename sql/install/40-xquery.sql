CREATE TABLE vdb.xquery_modules (
    namespace text PRIMARY KEY,
    source text NOT NULL
);
COMMENT ON TABLE vdb.xquery_modules IS 'The library modules that an XQuery can import, by namespace';
SELECT pg_catalog.pg_extension_config_dump('vdb.xquery_modules', '');
GRANT SELECT ON vdb.xquery_modules TO PUBLIC;

CREATE FUNCTION vdb.relay_support(internal) RETURNS internal
LANGUAGE c STRICT
AS 'MODULE_PATHNAME', 'vdb_relay_support';
COMMENT ON FUNCTION vdb.relay_support IS 'Lets the planner read a function''s rows as they come, instead of storing them first';

-- These run with the caller's privileges and keep the caller's search_path, on which views and triggers may rely.
CREATE FUNCTION vdb_xquery(query text, vars jsonb DEFAULT '{}', context xml DEFAULT NULL) RETURNS SETOF text
LANGUAGE c SUPPORT vdb.relay_support SET extra_float_digits = 1
AS 'MODULE_PATHNAME', 'vdb_xquery';
COMMENT ON FUNCTION vdb_xquery IS 'Runs an XQuery, and gives a row for each item: a node serialized, an atomic value as its string';

CREATE FUNCTION vdb_xquery_table(query text, vars jsonb DEFAULT '{}', context xml DEFAULT NULL) RETURNS SETOF record
LANGUAGE c SUPPORT vdb.relay_support SET extra_float_digits = 1
AS 'MODULE_PATHNAME', 'vdb_xquery_table';
COMMENT ON FUNCTION vdb_xquery_table IS 'Runs an XQuery, and gives a row for each element or map, with its columns found by name';

CREATE FUNCTION vdb_xquery_explain(query text, vars jsonb DEFAULT '{}', context xml DEFAULT NULL) RETURNS SETOF text
LANGUAGE c
AS 'MODULE_PATHNAME', 'vdb_xquery_explain';
COMMENT ON FUNCTION vdb_xquery_explain IS 'The plan of an XQuery, with the SQL that it would run';
