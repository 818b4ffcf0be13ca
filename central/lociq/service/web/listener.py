"""uvicorn on a thread of its own, beside the central's loop."""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from lociq.common.errors import LociqError
from lociq.service.web.address import Address

MAX_CONNECTIONS = 256
SHUTDOWN_S = 1

log = logging.getLogger(__name__)


@contextmanager
def listening(app: ASGIApp, address: Address) -> Iterator[Address]:
    """Gives the address that was bound, in which port 0 has become a free one."""
    config = uvicorn.Config(
        app,
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=SHUTDOWN_S,
    )
    server = uvicorn.Server(config)
    with _bind(address) as listener:
        bound = address._replace(port=listener.getsockname()[1])
        thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
        thread.start()
        log.info("the fleet page is at %s", bound.url)
        try:
            yield bound
        finally:
            server.should_exit = True
            thread.join(2 * SHUTDOWN_S)


def _bind(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(address, family=family)
    except (OSError, TypeError) as error:  # TypeError: a name that IDNA cannot encode
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "no such host"
        raise LociqError(f"cannot serve {address.url}: {cause}; give --http another") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
