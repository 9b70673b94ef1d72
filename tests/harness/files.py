"""Folders that PostgreSQL can use, though root must run it as another user."""

import atexit
import functools
import os
import pwd
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ.get("VDB_TOOLS", ROOT / "target" / "tools"))
SERVER_USER = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
"""Whom PostgreSQL runs as, if not the caller."""


@functools.cache
def scratch() -> Path:
    """This process's folder, removed at exit. It is outside the checkout, which may be in a private home."""
    folder = Path(tempfile.mkdtemp(prefix="vdb-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return give(folder)


def new_folder(prefix: str = "files") -> Path:
    """An empty folder that PostgreSQL may read and write."""
    return give(Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=scratch())))


def give(path: Path) -> Path:
    """Hands a file, or a folder with all that it holds, to PostgreSQL's user."""
    if SERVER_USER:
        for each in [path, *path.rglob("*")]:
            os.lchown(each, SERVER_USER.pw_uid, SERVER_USER.pw_gid)
    return path


def copy_into(folder: Path, original: Path) -> Path:
    """Makes a writable copy of a file or a folder inside `folder`."""
    copy = folder / original.name
    if original.is_dir():
        copy.mkdir()
        for child in original.iterdir():
            copy_into(copy, child)
    else:
        shutil.copyfile(original, copy)
    return give(copy)


def shared(relative: str) -> Path:
    """A path among the third-party data beside the checkout. Skips the test where it is absent."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        pytest.skip(f"../shared/{relative} is absent", allow_module_level=True)
    return path


def from_template(name: str, data: Path, initialize: Callable[[], object]) -> None:
    """Fills `data` from the cached template `name`, which `initialize` makes the first time."""
    template = TOOLS / "templates" / name
    if template.exists():
        shutil.copytree(template, data)
        return
    initialize()
    template.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=template.parent) as staging:
        copy = shutil.copytree(data, Path(staging, name))
        # Another run may have been first.
        if not template.exists():
            copy.rename(template)
