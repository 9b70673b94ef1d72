
CREATE FUNCTION vdb.xs_duration(value interval) RETURNS text
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE SET IntervalStyle = iso_8601
RETURN CASE WHEN value < '0' THEN '-' || justify_hours(-value)::text ELSE justify_hours(value)::text END;
COMMENT ON FUNCTION vdb.xs_duration IS 'An interval as an xs:duration';

CREATE FUNCTION common_schema(source text DEFAULT NULL) RETURNS xml
LANGUAGE c STABLE SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'common_schema';
COMMENT ON FUNCTION common_schema IS 'One W3C XML Schema of all tables and documents that the caller may read';

-- It keeps the caller's search_path, on which the functions in their views may rely.
CREATE FUNCTION vdb_export(source text DEFAULT NULL) RETURNS xml
LANGUAGE c STABLE SET extra_float_digits = 1
AS 'MODULE_PATHNAME', 'vdb_export';
COMMENT ON FUNCTION vdb_export IS 'All data that the caller may read, valid against common_schema()';
