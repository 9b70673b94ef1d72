"""SQLite files."""

import contextlib
import sqlite3
from pathlib import Path

from harness.files import give
from harness.queries import Queries, Row


class SQLite(Queries):
    """A database file that PostgreSQL may write. It is open only during a call, so it holds no lock."""

    def __init__(self, path: Path) -> None:
        path.touch()
        self.path = give(path)
        self.url = f"sqlite://{path}"

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        with contextlib.closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            return connection.execute(sql, parameters).fetchall()

    def run(self, sql: str, *parameters: object) -> None:
        if parameters:
            self.rows(sql, *parameters)
            return
        with contextlib.closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            connection.executescript(f"PRAGMA synchronous = off; {sql}")

    def close(self) -> None:
        """There is nothing to close."""
