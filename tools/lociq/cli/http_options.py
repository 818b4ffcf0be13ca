"""The flags that say where a central serves HTTP, and the token that it asks for."""

import argparse
import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from lociq.cli.values import parsed_by
from lociq.common.errors import LociqError
from lociq.service.web.address import Address
from lociq.transport.mqtt.broker import read_password

if TYPE_CHECKING:
    from lociq.service.live import LiveCentral
    from lociq.store.history import Store

TOKEN_VARIABLE = "LOCIQ_HTTP_TOKEN"
LEAST_TOKEN_CHARACTERS = 16


def add_http_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("fleet page and API")
    group.add_argument(
        "--http",
        type=parsed_by(Address.parse),
        metavar="HOST:PORT",
        help="serve them here; a port alone is on loopback, and any other host needs a token",
    )
    add_token_argument(group)


def add_token_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--http-token-file",
        type=Path,
        metavar="FILE",
        help=f"holds the token that every request must bear; or set {TOKEN_VARIABLE}",
    )


def token_from(args: argparse.Namespace) -> str:
    """Empty if there is none."""
    path = args.http_token_file
    token = (read_password(path) if path else os.environ.get(TOKEN_VARIABLE, "")).strip()
    if (token or path) and not (
        len(token) >= LEAST_TOKEN_CHARACTERS and token.isascii() and token.isprintable()
    ):
        raise LociqError(
            f"the token in {path or TOKEN_VARIABLE} must have at least {LEAST_TOKEN_CHARACTERS} "
            "plain ASCII characters; make one with `openssl rand -hex 16`"
        )
    return token


def serving(
    args: argparse.Namespace, live: "LiveCentral", store: "Store"
) -> AbstractContextManager[Address | None]:
    """Serve while the block runs, if `--http` asks for it. Gives the address that was bound."""
    if args.http is None:
        return nullcontext()
    token = token_from(args)
    if not (token or args.http.is_loopback):
        raise LociqError(
            f"other machines can reach {args.http.host}, so it needs a token; name one with "
            f"--http-token-file or {TOKEN_VARIABLE}, or use --http {args.http.port}"
        )
    from lociq.service.web.app import create_app
    from lociq.service.web.listener import listening

    return listening(create_app(live, store, token), args.http)
