"""Shows whether memory, file descriptors and remote connections stay flat under a long load.

First many clients run a mixed load for a while, then one client runs many statements. It fails if a
measure still grows after the warm-up, or if the sources' totals differ from the commits.
"""

import argparse
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from harness import ROOT, MariaDB, MySQLSession, Postgres, Session, SQLite, copy_into, new_folder

# Each is a pgbench script of one statement, with its weight.
LOAD = {
    "SELECT * FROM bank.account WHERE id = :id": 70,
    "SELECT count(*), sum(balance) FROM bank.account WHERE id BETWEEN :id AND :id + 50": 8,
    "SELECT * FROM bank.account LIMIT 3": 3,
    "SELECT a.id, d.name FROM bank.account a JOIN org.department d ON d.director = a.id": 5,
    "SELECT * FROM lite.employee WHERE id = :id % 5": 5,
    "SELECT vdb_xquery('common-schema()/RDB/bank/account/row[id = $id]/balance', jsonb_build_object('id', :id))": 2,
    "DO $$ BEGIN PERFORM 1 / (balance - balance) FROM bank.account WHERE id = 1; EXCEPTION WHEN division_by_zero THEN END $$": 2,
    "WITH paid AS (UPDATE bank.account SET balance = balance + 1 WHERE id = :id RETURNING id) INSERT INTO audit.payment SELECT id FROM paid": 5,
}
SAMPLES = 10
Measures = dict[str, float]


def measure(db: Session, bank: MySQLSession) -> Measures:
    """Averages over the load's backends."""
    pids = db.column("SELECT pid FROM pg_stat_activity WHERE application_name = 'pgbench'")
    memory, descriptors = 0, 0
    for process in (Path("/proc", str(pid)) for pid in pids):
        memory += int(re.findall(r"RssAnon:\s*(\d+)", (process / "status").read_text())[0])
        descriptors += len(list((process / "fd").iterdir()))
    remote = bank.value("SELECT count(*) - 1 FROM information_schema.processlist")
    return {
        "memory (kB)": memory / len(pids),
        "descriptors": descriptors / len(pids),
        "connections": remote / len(pids),
    }


def soak(db: Session, flags: list[str], sample: Callable[[], Measures]) -> bool:
    folder = new_folder("load")
    for number, (statement, weight) in enumerate(LOAD.items()):
        (folder / str(number)).write_text(f"\\set id random(1, 10000)\n{statement};\n")
        flags = [*flags, f"--file={folder / str(number)}@{weight}"]
    report: list[str] = []
    load = threading.Thread(target=lambda: report.append(db.server.tool("pgbench", "-n", *flags, db.name)))
    load.start()
    samples = []
    while load.is_alive():
        load.join(1)
        try:
            samples.append(sample())
        except (OSError, IndexError, ZeroDivisionError):
            continue  # The clients are coming or going.
    if not report or len(samples) < SAMPLES:
        print("  the load failed, or was too short to judge")
        return False
    print("  " + "; ".join(re.findall(r"^(?:number of transactions actually.*|tps = \d+)", report[0], re.MULTILINE)))
    flat = True
    for name in samples[0]:
        size = len(samples) // SAMPLES
        tenths = [min(each[name] for each in samples[at * size : (at + 1) * size]) for at in range(SAMPLES)]
        grows = tenths[-1] > 1.1 * max(tenths[2:5]) + 0.5
        print(f"  {name:<12} {' '.join(f'{value:8.1f}' for value in tenths)}{'  GROWS' if grows else ''}")
        flat &= not grows
    return flat


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=50)
    parser.add_argument("--seconds", type=int, default=600, help="for the many clients; 0 leaves them out")
    parser.add_argument("--statements", type=int, default=1_000_000, help="for the one client; 0 leaves it out")
    arguments = parser.parse_args()
    with (
        Postgres(max_connections=arguments.clients + 20) as pg,
        MariaDB(max_connections=5 * arguments.clients + 20) as mariadb,
    ):
        db, bank, audit = pg.start().database(), mariadb.start().database(), mariadb.database()
        bank.run(
            "CREATE TABLE account (id int PRIMARY KEY, balance int); INSERT INTO account SELECT seq, 0 FROM seq_1_to_10000"
        )
        audit.run("CREATE TABLE payment (account int, id serial)")
        audit.close()
        folder = new_folder()
        lite = SQLite(folder / "hr.db")
        lite.run((ROOT / "examples/demo/hr.sql").read_text())
        org = copy_into(folder, ROOT / "examples/demo/org")
        for name, url in {"bank": bank.url, "audit": audit.url, "lite": lite.url, "org": f"xml://{org}"}.items():
            db.attach(name, url)

        good = True
        if arguments.seconds:
            print(
                f"{arguments.clients} clients for {arguments.seconds} s; for each client, by tenths of the run",
                flush=True,
            )
            good &= soak(db, [f"-c{arguments.clients}", f"-T{arguments.seconds}"], lambda: measure(db, bank))
        if arguments.statements:
            print(f"{arguments.statements} statements on one connection, by tenths of the run", flush=True)
            good &= soak(db, [f"-t{arguments.statements}"], lambda: measure(db, bank))
        ((paid, audited),) = db.rows("SELECT sum(balance), (SELECT count(*) FROM audit.payment) FROM bank.account")
        print(f"{paid} payments in one source, {audited} in the other")
        return 0 if good and paid == audited else 1


if __name__ == "__main__":
    sys.exit(main())
