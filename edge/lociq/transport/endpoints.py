"""Host names and ports: reading them from a URL, and looking them up as seldom as possible."""

import ipaddress
import socket
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

from lociq.common.errors import LociqError
from lociq.transport.tariff import Traffic

_Result = TypeVar("_Result")


class Url(NamedTuple):
    scheme: str
    username: str | None
    host: str
    port: int
    path: str


def parse_url(url: str, default_ports: Mapping[str, int]) -> Url:
    """Only a WebSocket's URL may have a path."""
    # No message repeats a URL with an @, since a password may stand before it.
    shown = "the broker's URL" if "@" in url else repr(url)
    forms = " or ".join(f"{scheme}://" for scheme in default_ports)
    mistake = LociqError(f"{shown} is not of the form {forms}host:port")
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
    stray_path = parts.path.strip("/") and parts.scheme not in ("ws", "wss")
    leftover = stray_path or parts.query or parts.fragment or " " in host + parts.path
    if parts.scheme not in default_ports or not host or port == 0 or leftover:
        raise mistake
    username = unquote(parts.username) if parts.username else None
    return Url(parts.scheme, username, host, port or default_ports[parts.scheme], parts.path)


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class SocketAddress(NamedTuple):
    family: socket.AddressFamily
    address: tuple[Any, ...]

    @property
    def ip_header_bytes(self) -> int:
        return 40 if self.family == socket.AF_INET6 else 20


class Resolver:
    """Keeps a name's addresses until told that they failed: a look-up costs three heartbeats."""

    def __init__(self, host: str, port: int) -> None:
        self.traffic = Traffic()
        """An estimate, since the system's resolver does not say what it sent."""
        self._host, self._port = host, port
        self._addresses: list[SocketAddress] = []

    def addresses(self) -> list[SocketAddress]:
        """May block for many seconds."""
        if not self._addresses:
            try:
                found = socket.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
            except socket.gaierror as error:
                if error.errno != socket.EAI_AGAIN:  # which is what no network at all gives
                    self._count_look_up()
                raise
            self._count_look_up()
            self._addresses = [SocketAddress(entry[0], entry[4]) for entry in found]
        return self._addresses

    def forget(self) -> None:
        self._addresses = []

    def _count_look_up(self) -> None:
        try:
            ipaddress.ip_address(self._host)
        except ValueError:
            # Questions for A and AAAA, and two answers that repeat them and add a record each.
            self.traffic = self.traffic.plus(Traffic(4 * (46 + len(self._host)) + 16 + 60, 4))


def in_background(work: Callable[[], _Result], wake: Callable[[], None]) -> "Future[_Result]":
    """For a call that blocks. Unlike an executor's, this thread does not delay the exit."""
    result: Future[_Result] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)
        wake()

    threading.Thread(target=run, daemon=True).start()
    return result
