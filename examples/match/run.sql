-- Each player's time above 85% of their maximal heart rate in each half, and the distance run meanwhile.
--
--   python3 simulate.py /srv/match
--   psql -v folder=/srv/match -f run.sql
--   psql -At -f plot.sql > match.svg

-- The heart-rate belts have a shipped template. The foot pods need one.
INSERT INTO vdb.templates (name, definition) VALUES ('foot-pod', '{
  "extensions": ["txt"],
  "fields": [{"name": "started", "key": "started"}],
  "start": {"value": "{started}", "formats": ["%Y-%m-%d %H:%M:%S"]},
  "series": [{"name": "measurements", "after": "speed", "time": {"interval": "1"},
              "channels": [{"name": "speed", "unit": "m/s"}]}]
}');

SELECT count(*) AS tables FROM vdb_attach('club', 'sqlite://' || :'folder' || '/club.db');
SELECT count(*) AS tables FROM vdb_attach('belts', 'sensor://' || :'folder' || '/belts',
                                          '{"template": "polar-hrm", "time_zone": "Europe/Dublin"}');
SELECT count(*) AS tables FROM vdb_attach('pods', 'sensor://' || :'folder' || '/pods',
                                          '{"template": "foot-pod", "time_zone": "Europe/Dublin"}');

-- Who wore what. The pods' clocks were 12 seconds fast.
INSERT INTO vdb.contexts (source, recording, subject, clock_offset)
SELECT 'belts', number || '.hrm', name, NULL::interval FROM club.player
UNION ALL
SELECT 'pods', number || '.txt', name, '-12 s' FROM club.player;

INSERT INTO vdb.contexts (source, state, starts, ends) VALUES
    ('belts', 'first half', '2024-05-04 15:00+01', '2024-05-04 15:45+01'),
    ('belts', 'second half', '2024-05-04 16:00+01', '2024-05-04 16:45+01');

-- Heart rate comes every five seconds and speed every second. This has both for each second.
CREATE VIEW seconds AS
SELECT p.name, t.time, t.state, t.heart_rate / p.max_heart_rate AS load, t.speed
FROM vdb_align('{belts.measurements, pods.measurements}', '1 s', 'previous')
     AS t(subject text, time timestamptz, state text, heart_rate float8, speed float8)
JOIN club.player p ON p.name = t.subject;

CREATE VIEW effort AS
SELECT name, state AS half,
       count(*) FILTER (WHERE load > 0.85) * interval '1 s' AS time_above,
       round(sum(speed) FILTER (WHERE load > 0.85)) AS metres_above
FROM seconds
WHERE state IS NOT NULL
GROUP BY 1, 2;

SELECT * FROM effort ORDER BY 1, 2;
