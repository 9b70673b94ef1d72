
CREATE FUNCTION vdb.options(options text[]) RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (SELECT coalesce(jsonb_object_agg(option_name, option_value), '{}') FROM pg_options_to_table(options));
COMMENT ON FUNCTION vdb.options IS 'A catalog''s list of options as an object';

CREATE VIEW vdb.table_views AS
SELECT t.ftrelid AS foreign_table, v.oid AS view
FROM pg_foreign_table t
JOIN pg_class f ON f.oid = t.ftrelid
JOIN pg_namespace fn ON fn.oid = f.relnamespace AND fn.nspname LIKE '%\_foreign'
JOIN pg_namespace vn ON vn.nspname = left(fn.nspname, -length('_foreign'))::name
JOIN pg_class v ON v.relnamespace = vn.oid AND v.relname = f.relname AND v.relkind = 'v' AND v.relowner = f.relowner
WHERE EXISTS (
    SELECT FROM pg_rewrite r JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
    WHERE r.ev_class = v.oid AND d.refclassid = 'pg_class'::regclass AND d.refobjid = f.oid);
COMMENT ON VIEW vdb.table_views IS 'The views that the option "views" put before foreign tables';
GRANT SELECT ON vdb.table_views TO PUBLIC;

CREATE FUNCTION vdb.remake_view(view text, foreign_table text, change text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    kept text[];
    step text;
    of_column name;
    columns name[];
BEGIN
    -- Pairs of a statement and the column that it needs, if any.
    SELECT array_agg(ARRAY[statement, attname]) INTO kept FROM (
        SELECT attname, attacl AS acl, col_description(attrelid, attnum) AS comment
        FROM pg_attribute WHERE attrelid = view::regclass
        UNION ALL
        SELECT NULL, relacl, obj_description(oid, 'pg_class') FROM pg_class WHERE oid = view::regclass
    ) part, LATERAL (
        SELECT format('GRANT %s %s ON %s TO %s %s', privilege_type, '(' || quote_ident(attname) || ')', view,
                      coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'),
                      CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
        FROM aclexplode(acl)
        UNION ALL
        SELECT format('COMMENT ON %s IS %L', coalesce('COLUMN ' || view || '.' || quote_ident(attname), 'VIEW ' || view), comment)
    ) s(statement);

    EXECUTE format('DROP VIEW %1$s; %3$s; CREATE VIEW %1$s AS SELECT * FROM %2$s', view, foreign_table, change);
    -- A view reads through its owner's account.
    EXECUTE format('ALTER VIEW %s OWNER TO %s', view, (SELECT relowner::regrole FROM pg_class WHERE oid = foreign_table::regclass));

    -- Default privileges must not bring back what was revoked.
    FOR step IN
        SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', view, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
        FROM pg_class, aclexplode(relacl) WHERE oid = view::regclass AND grantee <> relowner
    LOOP
        EXECUTE step;
    END LOOP;
    columns := ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = view::regclass);
    FOR step, of_column IN SELECT kept[i][1], kept[i][2] FROM generate_subscripts(kept, 1) i LOOP
        CONTINUE WHEN of_column <> ALL (columns);
        EXECUTE step;
    END LOOP;
END $$;
COMMENT ON FUNCTION vdb.remake_view IS 'Alters a foreign table beneath its view, whose privileges and comments are kept';

CREATE FUNCTION vdb_attach(name text, url text, options jsonb DEFAULT '{}')
RETURNS TABLE (table_name text, columns integer, skipped text)
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'vdb_attach';
COMMENT ON FUNCTION vdb_attach IS 'Attaches a database, a folder or a file as a schema of foreign tables';

CREATE FUNCTION vdb_sync(name text, dry_run boolean DEFAULT false)
RETURNS TABLE (schema_name text, table_name text, column_name text, change text, detail text, blocked_by text[])
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'vdb_sync';
COMMENT ON FUNCTION vdb_sync IS 'Brings the imported tables of a source up to date, and lists what changed';

CREATE FUNCTION vdb_detach(name text) RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'vdb_detach';
COMMENT ON FUNCTION vdb_detach IS 'Removes a source''s tables, mappings and server; its data is not touched';

CREATE FUNCTION vdb_grant(role text, source text, access text DEFAULT 'read') RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'vdb_grant';
COMMENT ON FUNCTION vdb_grant IS 'Lets a role read or write a source, without showing it the password';

CREATE FUNCTION vdb_revoke(role text, source text) RETURNS void
LANGUAGE c SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'vdb_revoke';
COMMENT ON FUNCTION vdb_revoke IS 'Takes back what vdb_grant() gave';

CREATE FUNCTION vdb.source_facts(source text)
RETURNS TABLE (kind text, read_only boolean, scans bigint, bytes bigint, round_trips bigint)
LANGUAGE c STRICT STABLE ROWS 1 SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'vdb_source_facts';
COMMENT ON FUNCTION vdb.source_facts IS 'What is known of a source without contacting it';

CREATE FUNCTION vdb.probe(source text) RETURNS TABLE (state text, detail text, unresolved bigint)
LANGUAGE c STRICT STABLE ROWS 1 SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'vdb_probe';
COMMENT ON FUNCTION vdb.probe IS 'Whether the current user can reach a source now, and how it stands to the redo log';

CREATE VIEW vdb.sources AS
SELECT s.srvname::text AS name, f.kind, vdb.options(s.srvoptions) ->> 'url' AS url,
       pg_get_userbyid(s.srvowner)::text AS owner, f.read_only,
       (SELECT count(*) FROM pg_foreign_table WHERE ftserver = s.oid) AS tables,
       p.state, p.detail, p.unresolved, f.scans, f.bytes, f.round_trips
FROM pg_foreign_server s
JOIN pg_foreign_data_wrapper w ON w.oid = s.srvfdw AND w.fdwname = 'vdb'
CROSS JOIN LATERAL vdb.source_facts(s.srvname) f
-- The aggregates prove that this is one row, so a query that needs none of it contacts no source.
LEFT JOIN LATERAL (
    SELECT max(state) AS state, max(detail) AS detail, max(unresolved) AS unresolved FROM vdb.probe(s.srvname)
) p ON true;
COMMENT ON VIEW vdb.sources IS 'The sources, with their health and traffic';
GRANT SELECT ON vdb.sources TO PUBLIC;
