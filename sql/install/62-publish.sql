-- Publishing to a DTD. The rules are the caller's queries, so they run under the caller's search_path.

CREATE FUNCTION vdb_publish(dtd text, rules jsonb) RETURNS xml
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'vdb_publish';
COMMENT ON FUNCTION vdb_publish IS 'A document valid against the DTD, made by rules that map "parent/child" to a query';
