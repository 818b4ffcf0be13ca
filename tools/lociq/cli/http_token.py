"""The token that a central asks of every HTTP request."""

import argparse
import os
from pathlib import Path

from lociq.common.errors import LociqError
from lociq.transport.mqtt.broker import read_password

TOKEN_VARIABLE = "LOCIQ_HTTP_TOKEN"
LEAST_TOKEN_CHARACTERS = 16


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
