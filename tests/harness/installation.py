"""A private view of a PostgreSQL installation, with the uninstalled build of vdb added."""

import functools
import os
import re
import shutil
import tomllib
from pathlib import Path

from harness.files import ROOT, give, new_folder
from harness.server import call

VERSION: str = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]


class Installation:
    """Links to the real installation's files, beside which others can be put.

    The server finds its libraries and extensions relative to its own executable, so a
    copy of that one file moves the whole tree.
    """

    def __init__(self, pg_config: str, folder: Path) -> None:
        *paths, self.version = call([pg_config, "--bindir", "--pkglibdir", "--sharedir", "--version"]).splitlines()
        self.major = int(self.version.split()[1].partition(".")[0])
        real = [Path(paths[0]), Path(paths[1]), Path(paths[2], "extension")]
        self.bin, self.libraries, self.extensions = (folder / path.relative_to("/") for path in real)
        prefix = Path(os.path.commonpath(real))
        opened = {each for path in real for each in [path, *path.parents] if each.is_relative_to(prefix)}
        for directory in sorted(opened):
            mirror = folder / directory.relative_to("/")
            mirror.mkdir(parents=True)
            for entry in directory.iterdir():
                if entry.name in ("postgres", "pg_ctl") and directory == real[0]:
                    shutil.copy(entry, mirror)
                elif entry not in opened and not entry.name.startswith(("vdb.", "vdb--")):
                    (mirror / entry.name).symlink_to(entry)
        if (prefix / "conda-meta").exists():
            _move_conda_prefix(self.bin / "postgres", prefix, folder / prefix.relative_to("/"))
        self.root = give(folder)

    def add_build(self) -> None:
        """Adds the library under test, with the checkout's SQL."""
        shutil.copy(library(), self.libraries / "vdb.so")
        for file in [ROOT / "vdb.control", *ROOT.glob("sql/vdb--*.sql")]:
            shutil.copy(file, self.extensions)
        script = "".join(part.read_text() for part in sorted(ROOT.glob("sql/install/*.sql")))
        (self.extensions / f"vdb--{VERSION}.sql").write_text(script)
        give(self.root)


def _move_conda_prefix(program: Path, old: Path, new: Path) -> None:
    """A conda program has its prefix written into it, in strings padded for that purpose, and looks nowhere else."""
    growth = len(bytes(new)) - len(bytes(old))
    padded = re.compile(re.escape(bytes(old)) + rb"([^\0]*\0)\0{%d}" % growth)
    program.write_bytes(padded.sub(lambda found: bytes(new) + found[1], program.read_bytes()))


def library() -> Path:
    """$VDB_LIBRARY, or else the last development build."""
    return Path(os.environ.get("VDB_LIBRARY") or ROOT / "target" / "debug" / "libvdb.so").resolve()


def pg_config() -> str:
    """The pg_config of the PostgreSQL under test."""
    return os.environ.get("PG_CONFIG") or call([ROOT / ".ci" / "setup", "pg-config"]).strip()


@functools.cache
def with_build() -> Installation:
    """The installation that this process's clusters share."""
    installation = Installation(pg_config(), new_folder("installation"))
    installation.add_build()
    return installation
