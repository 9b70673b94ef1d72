"""vdb_publish of a tree in MariaDB, beside a recursive PL/pgSQL function over the same foreign table."""

import json

from driver import Bench

DTD = """<!ELEMENT org (unit*)> <!ELEMENT unit (name, budget, unit*)>
    <!ELEMENT name (#PCDATA)> <!ELEMENT budget (#PCDATA)>"""
RULES = {
    "org/unit": "SELECT id, name, budget FROM hr.unit WHERE parent = 0 ORDER BY id",
    "unit/unit": "SELECT id, name, budget FROM hr.unit WHERE parent = inh.id ORDER BY id",
}
RECURSIVE = """
CREATE FUNCTION units(above integer) RETURNS xml LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT xmlagg(xmlelement(NAME unit, xmlforest(name, budget), units(id)) ORDER BY id)
            FROM hr.unit WHERE parent = above);
END $$"""


def run(bench: Bench) -> None:
    units = bench.size(20_000)
    source, db = bench.mariadb.database(), bench.pg.database()
    source.run(f"""
        CREATE TABLE unit (id int PRIMARY KEY, parent int, name varchar(40), budget decimal(10, 2), KEY (parent));
        INSERT INTO unit SELECT seq, seq DIV 5, concat('R&D ', seq), seq * 7 % 9999 / 10 FROM seq_1_to_{units};
        ANALYZE TABLE unit""")
    db.attach("hr", source.url)
    db.run(RECURSIVE)
    bench.compare(
        f"publish a tree of {units:,} rows",
        {
            "vdb": lambda: db.value("SELECT vdb_publish(%s, %s::jsonb)::text", DTD, json.dumps(RULES)),
            "PL/pgSQL": lambda: db.value("SELECT xmlelement(NAME org, units(0))::text"),
        },
    )
