
-- Text that was decoded wrongly.

CREATE FUNCTION vdb_recode(value text, read_as text, really text) RETURNS text
    AS 'MODULE_PATHNAME', 'vdb_recode' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 20;
COMMENT ON FUNCTION vdb_recode IS 'Undoes the decoding of a value as one encoding when it was really in another';

CREATE FUNCTION vdb_suggest_encoding("table" regclass, "column" text)
    RETURNS TABLE (rank integer, repair text, confidence real, failures integer, preview text, statement text)
    AS 'MODULE_PATHNAME', 'vdb_suggest_encoding' LANGUAGE c STRICT ROWS 5
    SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION vdb_suggest_encoding IS 'Ranks the likely repairs of a column''s text, and changes nothing';
