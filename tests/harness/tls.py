"""Certificates for servers under test."""

from harness.files import give, new_folder
from harness.server import call


class Certificates:
    """A new authority `ca`, and the `certificate` and `key` of a server that it signed for `names`."""

    def __init__(self, names: str = "DNS:localhost") -> None:
        folder = new_folder("tls")
        self.ca, self.certificate, self.key = folder / "ca.pem", folder / "server.pem", folder / "server.key"
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        call(f"{request} -subj /CN=authority -keyout ca.key -out ca.pem".split(), cwd=folder)
        extensions = f"-addext subjectAltName={names} -addext basicConstraints=CA:FALSE"
        signed = f"{request} -subj /CN=server -CA ca.pem -CAkey ca.key {extensions} -keyout server.key -out server.pem"
        call(signed.split(), cwd=folder)
        give(folder)
