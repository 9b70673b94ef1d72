"""Throw-away PostgreSQL clusters."""

import json
import signal
import zlib
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import psycopg

from harness.files import from_template, give, scratch
from harness.installation import Installation, with_build
from harness.queries import Queries, Row, unique_name
from harness.server import Command, Server, call, unprivileged

PASSWORD = "pg-s3cret"

# TCP asks for a password, except of the members of `trusted`.
HBA = """\
local all all trust
local replication all trust
host all postgres 127.0.0.1/32 scram-sha-256
host all +trusted 127.0.0.1/32 trust
host all all 127.0.0.1/32 scram-sha-256
"""


class Postgres(Server):
    """A cluster that can load vdb. Keyword arguments are settings. It is not started yet."""

    stop_signal = signal.SIGINT
    runs_unprivileged = True

    def __init__(
        self, *, copy_of: "Postgres | None" = None, installation: Installation | None = None, **settings: object
    ) -> None:
        super().__init__("postgres")
        self.installation = installation or with_build()
        self.bin = self.installation.bin
        self.major = self.installation.major
        self.data = self.home / "data"
        self.settings: dict[str, object] = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": self.home,
            "fsync": "off",
            "jit": "off",
            "timezone": "UTC",
            "max_prepared_transactions": 20,
            # Unlike POSIX segments, these files go with the folder after a SIGKILL.
            "dynamic_shared_memory_type": "mmap",
            **settings,
        }
        if copy_of:
            copy_of.tool("pg_basebackup", "--checkpoint=fast", "--no-sync", "-D", self.data)
        else:
            origin = zlib.crc32(bytes((self.bin / "initdb").resolve()))
            from_template(f"postgres-{self.installation.version.split()[1]}-{origin}", self.data, self._initialize)
            (self.data / "pg_hba.conf").write_text(HBA)
        give(self.home)

    def _initialize(self) -> None:
        password = self.home / "password"
        password.write_text(PASSWORD)
        options = ["-U", "postgres", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync", f"--pwfile={give(password)}"]
        call(unprivileged([self.bin / "initdb", *options, self.data]), cwd=self.home)

    def command(self) -> Command:
        # A file, not arguments, so that ALTER SYSTEM overrides them.
        lines = (f"{name} = '{str(value).replace(chr(39), chr(39) * 2)}'\n" for name, value in self.settings.items())
        (self.data / "postgresql.conf").write_text("".join(lines))
        return [self.bin / "postgres", "-D", self.data]

    def is_ready(self) -> bool:
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True

    def close(self) -> None:
        # An immediate shutdown frees the shared memory, which SIGKILL would leave behind.
        self.stop_signal = signal.SIGQUIT
        self.stop()
        super().close()

    def connect(self, database: str = "postgres", user: str = "postgres") -> "Session":
        return Session(self, database, user)

    def database(self, *, extension: bool = True, options: str = "") -> "Session":
        """A superuser's session on a new database. `options` end the CREATE DATABASE statement."""
        name = unique_name("db")
        with self.connect() as admin:
            admin.run(f"CREATE DATABASE {name} {options}")
        session = self.connect(name)
        if extension:
            session.run("CREATE EXTENSION vdb")
        return session

    def has_icu(self) -> bool:
        """conda-forge builds its older versions without it."""
        with self.connect() as admin:
            return bool(admin.rows("SELECT FROM pg_collation WHERE collprovider = 'i' AND collname = 'en-x-icu'"))

    def standby(self, **settings: object) -> "Postgres":
        """A started hot standby of this cluster. Its application_name is `standby`."""
        primary = f"host={self.home} port={self.port} user=postgres application_name=standby"
        standby = Postgres(copy_of=self, installation=self.installation, primary_conninfo=primary, **settings)
        (standby.data / "standby.signal").touch()
        return standby.start()

    def tool(self, program: str, *arguments: str | Path, stdin: str = "") -> str:
        """Runs a client such as pg_dump or pgbench against this cluster, and returns its output."""
        env = {"PGHOST": str(self.home), "PGPORT": str(self.port), "PGUSER": "postgres"}
        return call([self.bin / program, *arguments], stdin=stdin, env=env)


@dataclass
class Failure:
    """An error that PostgreSQL reported. `"text" in failure` searches its message, detail and hint."""

    sqlstate: str
    message: str
    detail: str
    hint: str

    def __contains__(self, text: str) -> bool:
        return text in f"{self.message}\n{self.detail}\n{self.hint}"


class Session(Queries):
    """A session on a PostgreSQL database. `connection` is psycopg's, and `notices` what the server said."""

    def __init__(self, server: Postgres, database: str, user: str) -> None:
        self.server, self.name, self.user = server, database, user
        self.notices: list[str] = []
        self._others: list[Session] = []
        self._open()

    def _open(self) -> None:
        self.connection = psycopg.connect(
            host=str(self.server.home),
            port=self.server.port,
            dbname=self.name,
            user=self.user,
            autocommit=True,
            prepare_threshold=None,
        )
        self.connection.add_notice_handler(lambda notice: self.notices.append(notice.message_primary or ""))

    def reconnect(self) -> None:
        """Replaces the connection, as is needed after a restart."""
        self.connection.close()
        self._open()

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        with self.connection.execute(sql, parameters or None) as cursor:
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.description is not None else []

    def error(self, sql: str, *parameters: object) -> Failure:
        """The error that the statement must raise. A lost connection does not count."""
        try:
            rows = self.rows(sql, *parameters)
        except psycopg.Error as error:
            if error.sqlstate is None:
                raise
            said = error.diag
            return Failure(
                error.sqlstate, said.message_primary or "", said.message_detail or "", said.message_hint or ""
            )
        raise AssertionError(f"no error from {sql}; it gave {rows[:5]}")

    def plan(self, sql: str, options: str = "VERBOSE, COSTS OFF") -> str:
        return "\n".join(self.column(f"EXPLAIN ({options}) {sql}"))

    def attach(self, name: str, url: str, **options: object) -> list[Row]:
        """Calls vdb_attach, having handed the test's files at that URL to PostgreSQL's user."""
        path = Path(unquote(urlsplit(url).path))
        if path.is_relative_to(scratch()) and path.exists():
            give(path)
        return self.rows("SELECT * FROM vdb_attach(%s, %s, %s::jsonb)", name, url, json.dumps(options))

    def psql(self, script: str, *flags: str) -> str:
        """What psql prints for the script, which stops at the first error."""
        arguments = ["-Xq", "-v", "ON_ERROR_STOP=1", "-d", self.name, "-U", self.user, *flags]
        return self.server.tool("psql", *arguments, stdin=script)

    def connect(self, user: str | None = None) -> "Session":
        """Another session on this database, closed with this one."""
        self._others.append(self.server.connect(self.name, user or self.user))
        return self._others[-1]

    def new_role(self, attributes: str = "") -> "Session":
        """A session of a new role, whose name is its `user`."""
        role = unique_name("role")
        self.run(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}' {attributes}")
        return self.connect(role)

    def url_at(self, port: int) -> str:
        """The URL that attaches this database through another port, such as a proxy's."""
        return f"postgresql://{self.user}:{PASSWORD}@127.0.0.1:{port}/{self.name}"

    @property
    def url(self) -> str:
        return self.url_at(self.server.port)

    def close(self) -> None:
        for other in self._others:
            other.close()
        self.connection.close()

    def drop(self) -> None:
        """Closes the sessions and drops the database."""
        self.close()
        with self.server.connect(self.name) as inside:
            for gid in inside.column("SELECT gid FROM pg_prepared_xacts WHERE database = current_database()"):
                inside.run(f"ROLLBACK PREPARED '{gid}'")
        with self.server.connect() as admin:
            admin.run(f"DROP DATABASE {self.name} WITH (FORCE)")
