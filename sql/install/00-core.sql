\echo Use "CREATE EXTENSION vdb" to load this file. \quit

CREATE SCHEMA vdb;
COMMENT ON SCHEMA vdb IS 'The tables and views of the vdb extension';
GRANT USAGE ON SCHEMA vdb TO PUBLIC;

CREATE FUNCTION vdb.handler() RETURNS fdw_handler
    AS 'MODULE_PATHNAME', 'vdb_handler' LANGUAGE c STRICT;
COMMENT ON FUNCTION vdb.handler IS 'The callbacks of the vdb foreign data wrapper';

CREATE FUNCTION vdb.validator(options text[], catalog oid) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'vdb_validator';
COMMENT ON FUNCTION vdb.validator IS 'Checks the options of servers, user mappings, tables and columns';

CREATE FOREIGN DATA WRAPPER vdb HANDLER vdb.handler VALIDATOR vdb.validator;
COMMENT ON FOREIGN DATA WRAPPER vdb IS 'Databases, XML collections and files as foreign tables';
