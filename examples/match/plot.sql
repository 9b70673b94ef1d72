-- Draws the result of run.sql as SVG: a lane for each player, with the time above the line in each half.

WITH point AS (
    SELECT name, dense_rank() OVER (ORDER BY name) * 100 AS base, state, load,
           extract(epoch FROM time - min(time) OVER ())::int / 10 + 60 AS x
    FROM seconds
), lane AS (
    SELECT name, base, string_agg(x || ',' || round(base + 80 - load * 150), ' ' ORDER BY x) AS points
    FROM (SELECT name, base, x, avg(load::numeric) AS load FROM point GROUP BY 1, 2, 3) p
    GROUP BY 1, 2
), half AS (
    SELECT name, base, state, min(x) AS x, max(x) - min(x) AS width FROM point WHERE state IS NOT NULL GROUP BY 1, 2, 3
), shape AS (
    SELECT 1 AS layer, base, x, format(
        '<rect x="%s" y="%s" width="%s" height="92" fill="#eef2f7"/><text x="%s" y="%s">%s: %s above, %s m</text>',
        x, base - 72, width, x + 40, base + 14, state, to_char(time_above, 'MI:SS'), metres_above) AS svg
    FROM half JOIN effort e USING (name) WHERE e.half = state
    UNION ALL
    SELECT 2, base, 0, format(
        '<text x="8" y="%s">%s</text><polyline points="%s" fill="none" stroke="#1f5fa8"/>'
        '<path d="M60 %s.5h750" stroke="#c0392b" stroke-dasharray="4"/>',
        base - 24, xmltext, points, base - 48)
    FROM lane, LATERAL (SELECT xmlelement(NAME tspan, name) AS xmltext) t
)
SELECT '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 430" font-family="sans-serif" font-size="12">'
       '<rect width="820" height="430" fill="white"/>'
       '<text x="60" y="18">Heart rate over 125 minutes of a simulated match. The dashed line is 85% of the maximum.</text>'
       || string_agg(E'\n' || svg, '' ORDER BY layer, base, x) || '</svg>'
FROM shape;
