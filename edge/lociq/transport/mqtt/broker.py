"""Where a broker is, and how to prove to each other who we are."""

import ssl
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Self

from lociq.common.errors import LociqError
from lociq.transport.endpoints import host_and_port, parse_url

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    tls: bool = False
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: Path | None = None
    """The authority that signed the broker's certificate. None trusts the system's."""
    cert_file: Path | None = None
    key_file: Path | None = None
    _: KW_ONLY
    websocket_path: str | None = None
    """Where the broker takes MQTT over WebSockets. None is MQTT straight over TCP."""
    mqtt5: bool = True
    """False if it is known to have no MQTT 5, which spares an attempt."""

    def __post_init__(self) -> None:
        if not self.tls and (self.ca_file or self.cert_file or self.key_file):
            raise LociqError(f"certificates need TLS, but the broker is {self}; use mqtts://")
        if self.key_file and not self.cert_file:
            raise LociqError("a key needs its certificate; add --cert-file")
        if self.password is not None and not self.username:
            raise LociqError("a password needs a user name; add --username")

    @classmethod
    def parse(cls, url: str) -> Self:
        """Read `mqtt[s]://[user@]host[:port]` or `ws[s]://[user@]host[:port][/path]`."""
        scheme, username, host, port, path = parse_url(url, _DEFAULT_PORTS)
        websocket_path = (path or "/mqtt") if scheme in ("ws", "wss") else None
        return cls(host, port, scheme in ("mqtts", "wss"), username, websocket_path=websocket_path)

    def __str__(self) -> str:
        scheme = ("ws" if self.websocket_path else "mqtt") + "s" * self.tls
        return f"{scheme}://{host_and_port(self.host, self.port)}{self.websocket_path or ''}"

    def tls_context(self) -> ssl.SSLContext | None:
        if not self.tls:
            return None
        for path in filter(None, (self.ca_file, self.cert_file, self.key_file)):
            path.open("rb").close()  # ssl's own errors do not say which file is missing
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except ssl.SSLError:
            raise LociqError(
                f"{self.ca_file} holds no PEM certificate; --ca-file names the fleet's ca.crt"
            ) from None
        if self.cert_file:
            try:
                # An empty passphrase keeps OpenSSL from prompting a service for one.
                context.load_cert_chain(self.cert_file, self.key_file, password="")
            except ssl.SSLError:
                raise LociqError(
                    f"{self.cert_file} and {self.key_file or 'the key in it'} are not a PEM"
                    " certificate and its unencrypted key; check --cert-file and --key-file"
                ) from None
        return context


def read_password(path: Path) -> str:
    """The first line of a file."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        password = file.readline(4096).rstrip("\n")
    if not password:
        raise LociqError(f"{path} holds no password; write it on the first line")
    return password
