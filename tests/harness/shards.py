"""One partitioned table over several source servers."""

from collections.abc import Sequence

from harness.postgres import Session
from harness.queries import Queries

SHARD_ROWS = 10_000_000
"""The span of ids that each partition takes."""


def fill_shard(source: Queries, number: int, rows: int) -> None:
    """Makes the table `sale` on a MariaDB, with its part of the ids."""
    source.run(f"""
        CREATE TABLE sale (id bigint PRIMARY KEY, region int NOT NULL, amount decimal(12,2) NOT NULL);
        INSERT INTO sale SELECT {number * SHARD_ROWS} + seq, seq % 5, seq % 1000 / 4 FROM seq_1_to_{rows}""")


def partition_over(db: Session, urls: Sequence[str]) -> None:
    """Attaches the shards, and makes their tables the partitions of a local `sale`."""
    db.run(
        "CREATE TABLE sale (id bigint NOT NULL, region int NOT NULL, amount numeric(12,2) NOT NULL) PARTITION BY RANGE (id)"
    )
    for number, url in enumerate(urls):
        db.attach(f"shard{number}", url)
        bounds = f"FROM ({number * SHARD_ROWS}) TO ({(number + 1) * SHARD_ROWS})"
        db.run(f"ALTER TABLE sale ATTACH PARTITION shard{number}.sale FOR VALUES {bounds}")
    db.run(f"ALTER DATABASE {db.name} SET enable_partitionwise_aggregate = on; SET enable_partitionwise_aggregate = on")
