"""Where a broker is, and how to prove to each other who we are."""

import socket
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from lociq.common.errors import LociqError

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}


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

    def __post_init__(self) -> None:
        if not self.tls and (self.ca_file or self.cert_file or self.key_file):
            raise LociqError(f"certificates need TLS, but the broker is {self}; use mqtts://")
        if self.key_file and not self.cert_file:
            raise LociqError("a key needs its certificate; add --cert-file")
        if self.password is not None and not self.username:
            raise LociqError("a password needs a user name; add --username")

    @classmethod
    def parse(cls, url: str) -> Self:
        """Read `mqtt://[user@]host[:port]`, or the same with `mqtts`."""
        # No message repeats a URL with an @, since a password may stand before it.
        shown = "the broker's URL" if "@" in url else repr(url)
        mistake = LociqError(f"{shown} is not of the form mqtt://host:port or mqtts://host:port")
        try:
            parts = urlsplit(url.strip())
            host, port = parts.hostname or "", parts.port
            host.encode("idna")
        except ValueError:
            raise mistake from None
        if parts.password is not None:
            raise LociqError(
                "a password in a URL is visible to every user of the machine; put it in a file"
                " and name that with --password-file"
            )
        leftover = parts.path.strip("/") or parts.query or parts.fragment
        if parts.scheme not in _DEFAULT_PORTS or not host or " " in host or port == 0 or leftover:
            raise mistake
        username = unquote(parts.username) if parts.username else None
        return cls(host, port or _DEFAULT_PORTS[parts.scheme], parts.scheme == "mqtts", username)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"

    def client(self, client_id: str) -> Client:
        """An MQTT 3.1.1 client with a clean session, not yet connected."""
        client = Client(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=True,
            protocol=MQTTProtocolVersion.MQTTv311,
        )
        if self.username:
            client.username_pw_set(self.username, self.password)
        if self.tls:
            client.tls_set_context(self._tls_context())
        client.on_socket_open = _send_without_delay
        return client

    def _tls_context(self) -> ssl.SSLContext:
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


def _send_without_delay(client: Client, userdata: object, link: object) -> None:
    # Nagle's algorithm and delayed ACKs together would add some 40 ms to a small message.
    assert isinstance(link, socket.socket)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
