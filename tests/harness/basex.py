"""BaseX, and just enough of its protocol to send it commands."""

import hashlib
import re
import socket

from harness.server import Command, Server

USER = PASSWORD = "admin"


class BaseXSession:
    """A connection as the administrator."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._received = b""
        realm, nonce = self._string().split(":")
        digest = _md5(_md5(f"{USER}:{realm}:{PASSWORD}") + nonce)
        self._socket.sendall(f"{USER}\0{digest}\0".encode())
        if self._string():
            raise RuntimeError("BaseX refused the password")

    def _string(self) -> str:
        """Reads through the next zero byte, which XML text never holds. A status byte of 1 ends it too."""
        chunks = [self._received]
        while not (end := re.search(b"[\0\1]", chunks[-1])):
            chunks.append(self._socket.recv(1 << 20))
            if not chunks[-1]:
                raise ConnectionError("BaseX closed the connection")
        chunks[-1], self._received = chunks[-1][: end.start()], chunks[-1][end.end() :]
        return b"".join(chunks).decode() + end[0].decode().strip("\0")

    def command(self, text: str) -> str:
        """The command's result. A failure raises with BaseX's message."""
        self._socket.sendall(f"{text}\0".encode())
        result, message, failed = self._string(), self._string(), self._string()
        if failed:
            raise RuntimeError(message)
        return result

    def close(self) -> None:
        self._socket.close()


class BaseX(Server):
    """Debian's BaseX server, with its databases under `home`."""

    def __init__(self) -> None:
        super().__init__("basex")
        self.environment["JAVA_ARGS"] = f"-Dorg.basex.path={self.home}/"

    def command(self) -> Command:
        return ["basexserver", "-n127.0.0.1", f"-p{self.port}"]

    def connect(self) -> BaseXSession:
        return BaseXSession(self.port)


def _md5(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
