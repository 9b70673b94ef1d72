"""One partitioned table over four MariaDB servers, beside the same table on mysql_fdw."""

import functools

from driver import Bench
from harness import MariaDB
from harness.mysql import PASSWORD, USER
from harness.shards import SHARD_ROWS, fill_shard, partition_over

QUERIES = {
    "sum by region, four servers": "SELECT region, count(*), sum(amount) FROM {} GROUP BY 1 ORDER BY 1",
    "one row by key, four servers": f"SELECT amount FROM {{}} WHERE id = {2 * SHARD_ROWS + 1}",
}


def run(bench: Bench) -> None:
    sources = [bench.cleanup.enter_context(MariaDB()).start().database() for _ in range(4)]
    db = bench.pg.database()
    for number, source in enumerate(sources):
        fill_shard(source, number, bench.size(200_000))
    partition_over(db, [source.url for source in sources])
    db.run("CREATE EXTENSION mysql_fdw; CREATE TABLE peer (LIKE sale) PARTITION BY RANGE (id)")
    for number, source in enumerate(sources):
        db.run(f"""
            CREATE SERVER peer{number} FOREIGN DATA WRAPPER mysql_fdw OPTIONS (host '127.0.0.1', port '{source.server.port}');
            CREATE USER MAPPING FOR CURRENT_USER SERVER peer{number} OPTIONS (username '{USER}', password '{PASSWORD}');
            CREATE FOREIGN TABLE peer{number} PARTITION OF peer
                FOR VALUES FROM ({number * SHARD_ROWS}) TO ({(number + 1) * SHARD_ROWS})
                SERVER peer{number} OPTIONS (dbname '{source.name}', table_name 'sale')""")
    for title, query in QUERIES.items():
        tables = {"vdb": "sale", "mysql_fdw": "peer"}
        bench.compare(title, {name: functools.partial(db.rows, query.format(table)) for name, table in tables.items()})

    ids = ", ".join(str(number * SHARD_ROWS + 1) for number in range(4))
    update = functools.partial(db.run, f"UPDATE sale SET amount = amount + 1 WHERE id IN ({ids})")
    bench.compare("atomic update on four servers", {"vdb": update}, repeats=bench.size(50))
