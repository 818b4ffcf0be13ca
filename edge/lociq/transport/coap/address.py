"""Where a gateway is. This module needs nothing of the extra `coap`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lociq.common.errors import LociqError
from lociq.transport.endpoints import host_and_port, parse_url

DEFAULT_PORT = 5683


@dataclass(frozen=True)
class GatewayAddress:
    host: str
    port: int
    key_file: Path
    """The device's own key and the gateway's public one, as `lociq secure` writes them."""
    tls = False

    @classmethod
    def parse(cls, url: str, key_file: Path | None) -> Self:
        parts = parse_url(url, {"coap": DEFAULT_PORT})
        if key_file is None:
            raise LociqError("coap:// needs --key-file; `lociq secure --link coap` makes one")
        return cls(parts.host, parts.port, key_file)

    def __str__(self) -> str:
        return f"coap://{host_and_port(self.host, self.port)}"
