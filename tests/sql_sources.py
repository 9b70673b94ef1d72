"""The SQL sources that the conformance suite and the differential test run on."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from harness.queries import Queries

NATIVE = ["mariadb", "mysql", "postgres", "sqlite"]
ODBC = ["odbc-mariadb", "odbc-postgres", "odbc-sqlite"]
ODBC_DRIVERS = {"mariadb": "MariaDB%20Unicode", "postgres": "PostgreSQL%20Unicode"}


@dataclass
class Source:
    """A fresh database. `direct` reaches it without vdb."""

    kind: str
    direct: Queries

    @property
    def product(self):
        return self.kind.removeprefix("odbc-")

    @property
    def is_odbc(self):
        return self.kind in ODBC

    @property
    def is_mysql(self):
        return self.product in ("mariadb", "mysql")

    @property
    def url(self):
        if not self.is_odbc:
            return self.direct.url
        if self.product == "sqlite":
            return f"odbc://?Driver=SQLite3&Database={self.direct.path}&Timeout=1000"
        url = urlsplit(self.direct.url)
        place = f"Server={url.hostname}&Port={url.port}&Database={url.path[1:]}"
        return f"odbc://{url.username}:{url.password}@driver?Driver={ODBC_DRIVERS[self.product]}&{place}"

    def create(self, script):
        """Runs standard SQL, in which `{serial}`, `{bytes}` and `{timestamp}` stand for the source's types."""
        serial = {"sqlite": "integer", "postgres": "serial"}.get(self.product, "int AUTO_INCREMENT")
        script = script.format(
            serial=serial,
            bytes="bytea" if self.product == "postgres" else "blob",
            timestamp="datetime(6)" if self.is_mysql else "timestamp",
        )
        self.direct.run(script.replace('"', "`") if self.is_mysql else script)

    def insert(self, table, rows):
        mark = "?" if self.product == "sqlite" else "%s"
        values = ", ".join(f"({', '.join([mark] * len(row))})" for row in rows)
        plain = (int, float, str, bytes, type(None))
        flat = [each if isinstance(each, plain) or mark != "?" else str(each) for row in rows for each in row]
        self.direct.run(f"INSERT INTO {table} VALUES {values}", *flat)


def open_source(request, kind):
    return Source(kind, request.getfixturevalue(kind.removeprefix("odbc-")))
