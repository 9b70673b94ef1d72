"""Bulk writes, transfers and replay on MariaDB, with the redo log on. `--scale 25` has one transaction write ten million rows."""

import concurrent.futures
import functools
import random
import re
import time
import uuid
from collections.abc import Callable
from pathlib import Path

import peers
import tpch
from driver import Bench
from harness.mysql import MySQLSession
from harness.postgres import Session

ACCOUNTS = 10_000


def run(bench: Bench) -> None:
    bulk(bench)
    transfers(bench)


def bulk(bench: Bench) -> None:
    rows, db, maria = bench.size(100_000), bench.pg.database(), bench.mariadb.database()
    data = tpch.Data(peers.duck(), bench.folder, min(rows, 1_000_000) / 1_500_000)
    for target in (db, maria):
        target.run(data.definition("orders").replace("orders", "original"))
        tpch.load_file(target, "original", bench.folder / "orders", [])
    maria.run(data.definition("orders"))
    db.attach("m", maria.url)
    duck = peers.duck(maria)
    duck.execute(data.definition("orders").replace("orders", "original").partition(", PRIMARY")[0] + ")")
    duck.execute(f"COPY original FROM '{bench.folder / 'orders'}' (FORMAT csv, DELIMITER '\t', HEADER false, QUOTE '')")
    count = maria.value("SELECT count(*) FROM original")

    def race(title: str, sql: str, filled: bool, with_duckdb: bool) -> None:
        def reset() -> None:
            maria.run("TRUNCATE orders" + "; INSERT INTO orders SELECT * FROM original" * filled)

        contenders: dict[str, Callable[[], object]] = {"vdb": functools.partial(db.run, sql.format("m.orders"))}
        if with_duckdb:
            contenders["DuckDB"] = functools.partial(duck.execute, sql.format("remote.orders"))
        contenders["inside MariaDB"] = functools.partial(maria.run, sql.format("orders"))
        bench.compare(f"{title} {count:,} orders", contenders, before=reset, answer=lambda _: checksum(maria))

    race("insert", "INSERT INTO {} SELECT * FROM original", filled=False, with_duckdb=True)
    race("update", "UPDATE {} SET o_totalprice = o_totalprice + 1", filled=True, with_duckdb=False)
    race("delete", "DELETE FROM {} WHERE o_orderkey > 0", filled=True, with_duckdb=False)

    def write() -> None:
        db.run("INSERT INTO m.orders SELECT * FROM original")

    replay(bench, "replay that insert", db, [maria], ["orders"], write)

    maria.run("CREATE TABLE big (id int PRIMARY KEY, n int, note varchar(40))")
    writer = db.connect()
    writer.rows("SELECT * FROM vdb_sync('m')")
    writer.run(f"""INSERT INTO m.big SELECT g, 0, md5(g::text) FROM (SELECT generate_series(1, {2 * rows})) s (g);
                   UPDATE m.big SET n = n + 1""")
    status = Path(f"/proc/{writer.value('SELECT pg_backend_pid()')}/status").read_text()
    peak, shared = (int(re.findall(rf"{name}:\s+(\d+)", status)[0]) for name in ("VmHWM", "RssShmem"))
    bench.report(f"peak private memory, {4 * rows:,} rows written", (peak - shared) / 1024, "MB")


def checksum(maria: MySQLSession, table: str = "orders") -> object:
    return maria.rows(f"CHECKSUM TABLE {table}")[0][1]


def replay(
    bench: Bench, title: str, db: Session, sources: list[MySQLSession], tables: list[str], write: Callable[[], object]
) -> None:
    """Times `write`, puts the sources back as they were, and times their recovery."""
    tables = [*tables, "vdb_applied"]
    for name in db.column("SELECT srvname FROM pg_foreign_server"):
        db.run("SELECT vdb_resolve(%s, NULL, 'accept')", name)
    for source in sources:
        source.run(";".join(f"CREATE OR REPLACE TABLE saved_{table} AS SELECT * FROM {table}" for table in tables))

    def timed(work: Callable[[], object]) -> tuple[float, list[object]]:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start, [checksum(source, tables[0]) for source in sources]

    wrote, written = timed(write)
    for source in sources:
        source.run(";".join(f"TRUNCATE {table}; INSERT INTO {table} SELECT * FROM saved_{table}" for table in tables))
    replayed, recovered = timed(lambda: db.rows("SELECT * FROM vdb_recover()"))
    bench.disagreements += written != recovered
    bench.report(title, wrote / replayed, "times as fast as the writes")


def transfers(bench: Bench) -> None:
    """Both sides are driven from Python, since pgbench cannot be the plain client."""
    db, banks = bench.pg.database(), [bench.mariadb.database() for _ in range(2)]
    for name, bank in zip("ab", banks, strict=True):
        bank.run("CREATE TABLE account (id int PRIMARY KEY, balance int)")
        bank.run(f"INSERT INTO account SELECT seq, 0 FROM seq_1_to_{ACCOUNTS}")
        db.attach(name, bank.url)
    db.run("CREATE TABLE decision (txn uuid PRIMARY KEY)")
    move = "UPDATE {}account SET balance = balance + {} WHERE id = {}"

    def through_vdb() -> Callable[[int], None]:
        session = db.connect()
        return lambda id: session.run(f"{move.format('a.', -1, id)}; {move.format('b.', 1, id)}")

    def by_hand() -> Callable[[int], None]:
        record, own = db.connect(), [bank.connect() for bank in banks]

        def transfer(id: int) -> None:
            txn = uuid.uuid4()
            branches = [(bank, f"'{txn}', '{amount}'", amount) for bank, amount in zip(own, (-1, 1), strict=True)]
            for bank, xid, amount in branches:
                bank.run(f"XA START {xid}; {move.format('', amount, id)}")
            for bank, xid, _ in branches:
                bank.run(f"XA END {xid}; XA PREPARE {xid}")
            record.run("INSERT INTO decision VALUES (%s)", txn)
            for bank, xid, _ in branches:
                bank.run(f"XA COMMIT {xid}")

        return transfer

    each = min(bench.size(200), 2000)

    def drive(clients: list[Callable[[int], None]]) -> None:
        def work(seed: int) -> None:
            choose = random.Random(seed)
            for _ in range(each):
                clients[seed](choose.randint(1, ACCOUNTS))

        with concurrent.futures.ThreadPoolExecutor(len(clients)) as pool:
            list(pool.map(work, range(len(clients))))

    def total(_: object) -> int:
        return sum(int(bank.value("SELECT sum(balance) FROM account")) for bank in banks)

    for count in (1, 8):
        sides = {"vdb": through_vdb, "two-phase commit by hand": by_hand}
        contenders = {
            name: functools.partial(drive, [client() for _ in range(count)]) for name, client in sides.items()
        }
        bench.compare(f"{each} transfers from each of {count} clients", contenders, answer=total)
    replay(bench, "replay transfers", db, banks, ["account"], functools.partial(drive, [through_vdb()]))
