-- Unified views, and what the other integration functions share with them.

CREATE FUNCTION vdb.columns_of(relation regclass)
RETURNS TABLE (number smallint, name text, type regtype, declared text, collation_id oid, is_generated boolean)
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT attnum, attname::text, atttypid::regtype, format_type(atttypid, atttypmod), attcollation, attgenerated <> ''
    FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum
$$;
COMMENT ON FUNCTION vdb.columns_of IS 'The columns of a table or view';

CREATE FUNCTION vdb.column_named(relation regclass, wanted text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    match text := (
        SELECT name FROM vdb.columns_of(relation) WHERE lower(name) = lower(wanted) ORDER BY name = wanted DESC LIMIT 1);
BEGIN
    IF match IS NULL THEN
        RAISE undefined_column USING MESSAGE = format('%s has no column "%s"', relation, wanted),
            HINT = format('Its columns are: %s.', (SELECT string_agg(name, ', ') FROM vdb.columns_of(relation)));
    END IF;
    RETURN match;
END $$;
COMMENT ON FUNCTION vdb.column_named IS 'The column that a user means by a name, in any letter case';

CREATE FUNCTION vdb.each_column(template text, names text[], separator text DEFAULT ', ') RETURNS text
LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format(template, name), separator ORDER BY n) FROM unnest(names) WITH ORDINALITY c(name, n)
$$;
COMMENT ON FUNCTION vdb.each_column IS 'A list for generated SQL: a format() template filled with each name';

CREATE FUNCTION vdb.row_key(relation regclass) RETURNS text[]
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(
        (SELECT array_agg(attname::text ORDER BY n)
         FROM pg_constraint, unnest(conkey) WITH ORDINALITY k(number, n), pg_attribute
         WHERE conrelid = relation AND contype = 'p' AND attrelid = relation AND attnum = number),
        (SELECT array_agg(attname::text ORDER BY attnum) FROM pg_attribute, pg_options_to_table(attfdwoptions)
         WHERE attrelid = relation AND NOT attisdropped AND option_name = 'key' AND option_value::boolean),
        -- An import keeps the key in an option, under the source's names.
        (SELECT CASE count(attname) WHEN count(*) THEN array_agg(attname::text ORDER BY n) END
         FROM pg_foreign_table, pg_options_to_table(ftoptions) o,
            jsonb_array_elements_text((CASE o.option_name WHEN 'imported' THEN o.option_value END)::jsonb #> '{primary_key,columns}')
                WITH ORDINALITY k(remote, n)
            LEFT JOIN pg_attribute ON attrelid = relation AND NOT attisdropped AND remote = coalesce(
                (SELECT option_value FROM pg_options_to_table(attfdwoptions) WHERE option_name = 'column_name'), attname)
         WHERE ftrelid = relation))
$$;
COMMENT ON FUNCTION vdb.row_key IS 'The columns that identify a row of a local or foreign table, or NULL';

CREATE FUNCTION vdb.name_to_create(name text, default_schema name) RETURNS text
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parts text[] := parse_ident(name);
BEGIN
    IF cardinality(parts) = 1 THEN
        parts := default_schema::text || parts;
    END IF;
    IF cardinality(parts) IS DISTINCT FROM 2 OR parts[1] IS NULL THEN
        RAISE invalid_name USING MESSAGE = format('cannot create %L', name),
            HINT = 'Give a name, with its schema if search_path has none.';
    END IF;
    RETURN vdb.each_column('%I', parts, '.');
END $$;
COMMENT ON FUNCTION vdb.name_to_create IS 'The quoted, qualified form of the name of a new relation';

CREATE FUNCTION vdb.base_type(type regtype) RETURNS regtype
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE typtype WHEN 'd' THEN vdb.base_type(typbasetype) ELSE type END FROM pg_type WHERE oid = type
$$;
COMMENT ON FUNCTION vdb.base_type IS 'The type under any domains';

-- PostgreSQL's own rule would put a bigint or a numeric into a float, and lose digits.
CREATE FUNCTION vdb.widest_type(types regtype[]) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN types <@ types[1:1] THEN format_type(types[1], -1)
        WHEN types <@ '{int2,int4}' THEN 'integer'
        WHEN types <@ '{int2,int4,int8}' THEN 'bigint'
        WHEN types <@ '{int2,int4,float4,float8}' THEN 'double precision'
        WHEN types <@ '{int2,int4,int8,float4,float8,numeric}' THEN 'numeric'
        WHEN types <@ '{date,timestamp}' THEN 'timestamp'
        WHEN types <@ '{date,timestamp,timestamptz}' THEN 'timestamptz'
        WHEN types <@ '{json,jsonb}' THEN 'jsonb'
        WHEN (SELECT bool_and(typcategory = 'A') FROM pg_type WHERE oid = ANY (types))
            THEN vdb.widest_type(ARRAY(SELECT vdb.base_type(typelem) FROM pg_type WHERE oid = ANY (types))) || '[]'
        ELSE 'text'
    END
$$;
COMMENT ON FUNCTION vdb.widest_type IS 'A type that holds the values of all of these';

CREATE FUNCTION vdb.create_union(name text, members regclass[]) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    clash regclass := (SELECT m FROM unnest(members) m, vdb.columns_of(m) c WHERE c.name = 'source' LIMIT 1);
BEGIN
    IF coalesce(cardinality(members), 0) = 0 OR array_position(members, NULL) IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a union needs members, and none may be NULL';
    ELSIF clash IS NOT NULL THEN
        RAISE duplicate_column USING MESSAGE = format('%s already has a column "source"', clash),
            HINT = 'Pass a view of it that gives the column another name.';
    END IF;
    EXECUTE format('CREATE VIEW %s AS %s', name, (
        WITH member AS (
            SELECT * FROM unnest(members) WITH ORDINALITY m(relation, place)
        ), spelled AS (
            SELECT place, c.*, count(*) OVER (PARTITION BY place, lower(c.name)) AS spellings
            FROM member, vdb.columns_of(relation) c
        ), own AS (
            -- Letter case is ignored, unless one member has two columns that differ in nothing else.
            SELECT *, CASE max(spellings) OVER (PARTITION BY lower(s.name)) WHEN 1 THEN lower(s.name) ELSE s.name END AS label
            FROM spelled s
        ), unified AS (
            SELECT label, (array_agg(own.name ORDER BY place))[1] AS title, min(place * 10000 + number) AS rank,
                CASE count(DISTINCT declared) WHEN 1 THEN min(declared)
                    ELSE vdb.widest_type(array_agg(vdb.base_type(own.type))) END AS type,
                -- PostgreSQL flattens a UNION ALL only where its branches agree in type.
                CASE WHEN count(DISTINCT collation_id) FILTER (WHERE collation_id <> 0) > 1
                    THEN ' COLLATE "default"' END AS collate_clause
            FROM own GROUP BY label
        ), branch AS (
            SELECT place, relation, string_agg(format('%s%s AS %I, ', CASE
                    WHEN own.name IS NULL THEN format('NULL::%s', unified.type)
                    WHEN own.declared = unified.type THEN quote_ident(own.name)
                    -- A float's own casts would drop digits, or show some that it never had.
                    WHEN vdb.base_type(own.type) IN ('float4'::regtype, 'float8')
                        THEN format('%I::text::%s', own.name, unified.type)
                    ELSE format('%I::%s', own.name, unified.type)
                END, collate_clause, title), '' ORDER BY rank) AS list
            FROM member CROSS JOIN unified LEFT JOIN own USING (place, label) GROUP BY place, relation
        )
        SELECT string_agg(format('SELECT %s%L::text AS source FROM %s', list, relation, relation), ' UNION ALL ' ORDER BY place)
        FROM branch));
    RETURN name::regclass;
END $$;
COMMENT ON FUNCTION vdb.create_union IS 'Does the work of vdb_union, given a qualified name';

-- The body is bound now, so it is safe under the caller's search_path, which says where the view goes.
CREATE FUNCTION vdb_union(name text, VARIADIC members regclass[]) RETURNS regclass
LANGUAGE sql RETURN vdb.create_union(vdb.name_to_create(name, pg_catalog.current_schema()), members);
COMMENT ON FUNCTION vdb_union IS 'Creates a view of all rows of the members, with columns lined up by name, and a source column';
