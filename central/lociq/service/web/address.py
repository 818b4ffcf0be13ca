"""Where a central serves HTTP."""

import ipaddress
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from lociq.common.errors import LociqError
from lociq.transport.endpoints import host_and_port

LOOPBACK = "127.0.0.1"


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """From `8080`, `:8080`, `host:8080`, `[::1]:8080` or `http://host:8080/`."""
        place = text.strip().removeprefix("http://").removesuffix("/")
        try:
            parts = urlsplit(f"//:{place}" if place.isdecimal() else f"//{place}")
            if parts.port is not None and not (parts.path or parts.query or parts.username):
                return cls(parts.hostname or LOOPBACK, parts.port)
        except ValueError:
            pass
        raise LociqError(f"{text!r} is no address; write it like 8080 or 127.0.0.1:8080")

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)

    @property
    def url(self) -> str:
        return f"http://{host_and_port(*self)}/"


def is_loopback(host: str) -> bool:
    """Names are not looked up: whoever owns one can point it at this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
