"""The flags that say where a central serves HTTP, for it and for the commands that ask it."""

import argparse
import os

from lociq.cli.flags import AddFlag, flags_of
from lociq.common.errors import LociqError
from lociq.service.web.address import Address
from lociq.transport.mqtt.broker import read_password

TOKEN_VARIABLE = "LOCIQ_HTTP_TOKEN"
LEAST_TOKEN_CHARACTERS = 16


def add_server_arguments(parser: argparse.ArgumentParser) -> None:
    add = flags_of(parser, "fleet page and API")
    _add(add, "serve them here; a port alone is on loopback, and any other host needs a token")
    add("--device-metrics", "give /metrics series for each device")


def add_client_arguments(parser: argparse.ArgumentParser, required: bool = True) -> None:
    _add(flags_of(parser), "as given to `lociq central --http`", required)


def _add(add: AddFlag, meaning: str, required: bool = False) -> None:
    add("--http HOST:PORT", meaning, type=Address.parse, required=required)
    add("--http-token-file FILE", f"holds every request's token; or set {TOKEN_VARIABLE}")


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


def server_token_from(args: argparse.Namespace) -> str:
    if not ((token := token_from(args)) or args.http.is_loopback):
        raise LociqError(
            f"other machines can reach {args.http.host}, so it needs a token; name one with "
            f"--http-token-file or {TOKEN_VARIABLE}, or use --http {args.http.port}"
        )
    return token
