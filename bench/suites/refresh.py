"""vdb_refresh after 100 scattered changes, beside a materialized view over mysql_fdw."""

import random
from urllib.parse import unquote, urlsplit

from driver import Bench

SENT = "SELECT variable_value + 0 FROM information_schema.global_status WHERE variable_name = 'BYTES_SENT'"
RECEIVED = SENT.replace("SENT", "RECEIVED")


def run(bench: Bench) -> None:
    rows = bench.size(1_000_000)
    source, db = bench.mariadb.database(), bench.pg.database()
    source.run(f"""
        CREATE TABLE customer (id int PRIMARY KEY, name varchar(40), city varchar(30), balance decimal(10, 2), since date, note varchar(80));
        INSERT INTO customer SELECT seq, concat('customer ', seq), concat('city ', seq % 1000), seq % 9999 / 100,
            '2020-01-01' + INTERVAL seq % 999 DAY, if(seq % 10, md5(seq), NULL) FROM seq_1_to_{rows}""")
    url = urlsplit(source.url)
    db.attach("crm", source.url)
    db.run(f"""
        CREATE EXTENSION mysql_fdw; CREATE SCHEMA peer;
        CREATE SERVER peer FOREIGN DATA WRAPPER mysql_fdw OPTIONS (host '127.0.0.1', port '{url.port}');
        CREATE USER MAPPING FOR PUBLIC SERVER peer OPTIONS (username '{url.username}', password '{unquote(url.password or "")}');
        IMPORT FOREIGN SCHEMA {source.name} FROM SERVER peer INTO peer;
        CREATE MATERIALIZED VIEW view AS TABLE peer.customer; CREATE UNIQUE INDEX ON view (id); ANALYZE view""")

    def traffic(query: str) -> float:
        before = source.value(SENT) + source.value(RECEIVED)
        db.run(query)
        return float(source.value(SENT) + source.value(RECEIVED) - before)

    def change(seed: int) -> None:
        ids = random.Random(seed).sample(range(1, rows + 1), min(rows, 100))
        source.run(f"""
            UPDATE customer SET balance = balance + 1 WHERE id IN {tuple(ids[:80])};
            DELETE FROM customer WHERE id IN {tuple(ids[80:90])};
            UPDATE customer SET id = id + {rows * seed} WHERE id IN {tuple(ids[90:])}""")

    def refreshed(statement: str, table: str) -> str:
        db.run(statement)
        return table

    whole = traffic("SELECT vdb_materialize('copy', 'crm.customer')")
    change(1)
    bench.report("bytes moved, of those of a full read", 100 * traffic("SELECT vdb_refresh('copy')") / whole, "%")
    change(2)
    bench.compare(
        f"refresh {rows:,} rows after 100 changes",
        {
            "vdb": lambda: refreshed("SELECT vdb_refresh('copy')", "copy"),
            "REFRESH CONCURRENTLY": lambda: refreshed("REFRESH MATERIALIZED VIEW CONCURRENTLY view", "view"),
        },
        # A second run would find nothing to change.
        repeats=1,
        answer=lambda table: db.rows(f"SELECT count(*), sum(hashtext(t::text)) FROM {table} t"),
    )
