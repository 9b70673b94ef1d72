-- Record matching.

CREATE FUNCTION vdb.match_queries(a_query text, b_query text, labels text[], threshold float8, many_to_many boolean, with_shares boolean)
RETURNS TABLE (a_key text, b_key text, score float8, shares jsonb)
LANGUAGE c AS 'MODULE_PATHNAME', 'vdb_match_queries';
COMMENT ON FUNCTION vdb.match_queries IS 'Matches the rows of two queries that give a key, a group and values, all text';

CREATE FUNCTION vdb.match_key(relation regclass, given text[], option text) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key text[] := coalesce(
        (SELECT array_agg(vdb.column_named(relation, name)) FROM unnest(given) name),
        -- The position of a row in a document says less to a user than an id of its own.
        nullif(vdb.row_key(relation), '{_id}'),
        (SELECT ARRAY[name] FROM vdb.columns_of(relation) WHERE lower(name) = 'id' OR number = 1 AND name ~* '_id$'
         ORDER BY lower(name) = 'id' DESC LIMIT 1),
        vdb.row_key(relation));
BEGIN
    IF key IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s has no primary key', relation),
            HINT = format('Name the columns that identify its rows: %s => ''{code}''.', option);
    END IF;
    RETURN key;
END $$;
COMMENT ON FUNCTION vdb.match_key IS 'The key of one side of a match';

CREATE FUNCTION vdb.match_pairs(a regclass, b regclass, pairs text[], OUT of_a text[], OUT of_b text[])
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_agg(vdb.column_named(a, trim(split_part(pair, '=', 1)))),
        array_agg(vdb.column_named(b, trim(split_part(pair, '=', -1))))
    FROM unnest(pairs) pair
$$;
COMMENT ON FUNCTION vdb.match_pairs IS 'The columns of each side in a list of "name" and "a_name=b_name"';

CREATE FUNCTION vdb.match_query(relation regclass, key text[], equal text[], compared text[]) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('SELECT %s::text, %s::text, %s FROM %s %s',
        format(CASE cardinality(key) WHEN 1 THEN '%s' ELSE 'ROW(%s)' END, vdb.each_column('%I', key)),
        -- As text, so that the sides may differ in type; 1.0 equals 1.
        coalesce((SELECT 'ROW(' || string_agg(format(CASE vdb.base_type(type) WHEN 'numeric'::regtype THEN 'trim_scale(%I)'
                                                    ELSE '%I::text' END, name), ', ' ORDER BY n) || ')'
                  FROM unnest(equal) WITH ORDINALITY e(name, n) JOIN vdb.columns_of(relation) USING (name)), 'NULL'),
        vdb.each_column('%I::text', compared), relation, 'WHERE ' || vdb.each_column('%I IS NOT NULL', equal, ' AND '))
$$;
COMMENT ON FUNCTION vdb.match_query IS 'The query that reads one side of a match';

CREATE FUNCTION vdb.match_tables(
    a regclass, b regclass, a_keys text[], b_keys text[], columns text[], equal text[],
    threshold float8, many_to_many boolean, with_shares boolean)
RETURNS TABLE (a_key text, b_key text, score float8, shares jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET datestyle = 'ISO' AS $$
DECLARE
    same record := vdb.match_pairs(a, b, equal);
    compared record := vdb.match_pairs(a, b, columns);
BEGIN
    IF a IS NULL OR b IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'the tables to match must not be NULL';
    ELSIF threshold NOT BETWEEN 0 AND 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the threshold must be from 0 to 1';
    END IF;
    a_keys := vdb.match_key(a, a_keys, 'a_keys');
    b_keys := vdb.match_key(b, b_keys, 'b_keys');
    IF compared.of_a IS NULL THEN
        SELECT array_agg(x.name ORDER BY x.number) AS of_a, array_agg(y.name ORDER BY x.number) AS of_b INTO compared
        FROM vdb.columns_of(a) x JOIN vdb.columns_of(b) y ON lower(x.name) = lower(y.name)
        WHERE x.name <> ALL (a_keys || same.of_a || '{_doc,_id,_parent}'::text[]) AND y.name <> ALL (b_keys || same.of_b);
    END IF;
    IF compared.of_a IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s and %s share no column to compare', a, b),
            DETAIL = 'Keys, and columns that must be equal, are not compared.',
            HINT = 'Pair their columns: columns => ''{name=title, maker=brand}''.';
    END IF;
    RETURN QUERY SELECT * FROM vdb.match_queries(
        vdb.match_query(a, a_keys, same.of_a, compared.of_a), vdb.match_query(b, b_keys, same.of_b, compared.of_b),
        compared.of_a, threshold, many_to_many IS TRUE, with_shares);
END $$;
COMMENT ON FUNCTION vdb.match_tables IS 'Does the work of vdb_match and vdb_match_explain';

CREATE FUNCTION vdb_match(
    a regclass, b regclass, a_keys text[] DEFAULT NULL, b_keys text[] DEFAULT NULL, columns text[] DEFAULT NULL,
    equal text[] DEFAULT NULL, threshold float8 DEFAULT NULL, many_to_many boolean DEFAULT false)
RETURNS TABLE (a_key text, b_key text, score float8)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT a_key, b_key, score FROM vdb.match_tables(a, b, a_keys, b_keys, columns, equal, threshold, many_to_many, false)
$$;
COMMENT ON FUNCTION vdb_match IS 'The pairs of rows of two tables that describe the same thing, best first';

CREATE FUNCTION vdb_match_explain(
    a regclass, b regclass, a_keys text[] DEFAULT NULL, b_keys text[] DEFAULT NULL, columns text[] DEFAULT NULL,
    equal text[] DEFAULT NULL, threshold float8 DEFAULT NULL, many_to_many boolean DEFAULT false)
RETURNS TABLE (a_key text, b_key text, score float8, shares jsonb)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM vdb.match_tables(a, b, a_keys, b_keys, columns, equal, threshold, many_to_many, true)
$$;
COMMENT ON FUNCTION vdb_match_explain IS 'The pairs of vdb_match, with each column''s share of the score';
