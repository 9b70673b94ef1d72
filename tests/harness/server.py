"""A server process that never outlives the run that started it."""

import atexit
import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self, TypeVar

from harness.files import SERVER_USER, new_folder

T = TypeVar("T")
Command = Sequence[str | Path]


def free_port() -> int:
    """A free port below the kernel's ephemeral range, so that no client takes it during a restart."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def wait_until(condition: Callable[[], T], what: str = "the condition", seconds: float = 60) -> T:
    """Polls until `condition` gives a true value, and returns it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.02)
    return value


def unprivileged(command: Command) -> list[str | Path]:
    """The command, run as PostgreSQL's user."""
    if not SERVER_USER:
        return list(command)
    return ["setpriv", f"--reuid={SERVER_USER.pw_uid}", f"--regid={SERVER_USER.pw_gid}", "--clear-groups", *command]


def call(command: Command, *, stdin: str = "", cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    """Runs a program and returns its output. A failure raises with all that it printed."""
    done = subprocess.run(
        command, input=stdin, capture_output=True, text=True, cwd=cwd, env=os.environ | (env or {}), check=False
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


class Server:
    """A program that listens on `port` and keeps its files in `home`. Subclasses give `command`."""

    stop_signal = signal.SIGTERM
    runs_unprivileged = False

    def __init__(self, name: str) -> None:
        self.name = name
        self.home = new_folder(name)
        self.port = free_port()
        self.log_file = self.home / "server.log"
        self.environment = {"HOME": str(self.home)}
        self.process: subprocess.Popen[bytes] | None = None
        atexit.register(self.close)

    def command(self) -> Command:
        raise NotImplementedError

    def is_ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self) -> Self:
        """Starts the server and waits for it. Call it on the main thread: the server dies with its thread."""
        command: Command = ["setpriv", "--pdeathsig=KILL", *self.command()]
        with self.log_file.open("ab") as log:
            process = self.process = subprocess.Popen(
                unprivileged(command) if self.runs_unprivileged else command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.home,
                env=os.environ | self.environment,
                start_new_session=True,
            )
        wait_until(lambda: process.poll() is not None or self.is_ready(), f"{self.name} to start", 180)
        if process.poll() is not None:
            raise RuntimeError(f"{self.name} did not start:\n{self.log()[-3000:]}")
        return self

    def stop(self) -> None:
        """Shuts down cleanly."""
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait(120)
            self.process = None

    def kill(self) -> None:
        """Ends the server and its children with SIGKILL."""
        if self.process and self.process.poll() is None:
            # Stopped first, so that it neither forks nor sees its children die.
            self.process.send_signal(signal.SIGSTOP)
            with contextlib.suppress(ChildProcessError):
                os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            children = self.children()
            for pid in children:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.process.kill()
            self.process.wait()
            wait_until(lambda: all(map(_has_exited, children)), f"the children of {self.name} to exit")
        self.process = None

    def restart(self) -> Self:
        self.stop()
        return self.start()

    def children(self) -> list[int]:
        """The process ids of the server's children."""
        parent = str(self.process.pid) if self.process else None
        pids = [int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit()]
        return [pid for pid in pids if _status(pid)[1:2] == [parent]]

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def close(self) -> None:
        """Ends the server and removes its files."""
        self.kill()
        shutil.rmtree(self.home, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _status(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the state on; none if the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


def _has_exited(pid: int) -> bool:
    """A zombie still holds its memory while it has other threads."""
    status = _status(pid)
    return not status or (status[0] == "Z" and status[17] == "1")
