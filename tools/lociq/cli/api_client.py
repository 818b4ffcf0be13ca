"""For the commands that ask a running central: its API, and tables for a terminal."""

import argparse
import json
from collections.abc import Sequence
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from typing import Any, Self
from urllib.parse import quote, urlencode

from lociq.cli.http_options import TOKEN_VARIABLE, token_from
from lociq.common.errors import LociqError
from lociq.service.web.address import Address

TIMEOUT_S = 30
MAX_ANSWER_BYTES = 64 << 20
_NO_ROUTE = (404, None), (404, "Not Found")

Json = dict[str, Any]


class ApiClient:
    """On http.client, which sends the token to no proxy and follows no redirect."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._address: Address = args.http
        self._token = token_from(args)

    def get(self, path: str, **query: object) -> Json:
        return self._ask("GET", f"{path}?{urlencode(query, doseq=True, errors='replace')}", None)

    def send(self, method: str, path: str, body: Json | bytes | None = None) -> Json:
        """Bytes are sent as a CSV file."""
        content = body if isinstance(body, bytes) else json.dumps(body or {})
        return self._ask(method, quote(path, errors="replace"), content)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """Code that takes an answer apart fails like this on another program's JSON."""
        if isinstance(error, LookupError | TypeError | ValueError):
            raise self._not_a_central() from None

    def _ask(self, method: str, path: str, body: str | bytes | None) -> Json:
        url = self._address.url
        headers = {"Content-Type": "text/csv" if isinstance(body, bytes) else "application/json"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        try:
            with closing(HTTPConnection(*self._address, timeout=TIMEOUT_S)) as connection:
                connection.request(method, f"/api/v1/{path}", body, headers)
                response = connection.getresponse()
                answer = json.loads(response.read(MAX_ANSWER_BYTES))
        except OSError as error:
            raise LociqError(
                f"no central answers at {url} ({error.strerror or error}); "
                "start `lociq central` with --http, and give the same here"
            ) from None
        except (HTTPException, ValueError, RecursionError):
            raise self._not_a_central() from None
        if response.status == 401:
            raise LociqError(
                f"the central at {url} wants {'another' if self._token else 'a'} token; "
                f"give it with --http-token-file or {TOKEN_VARIABLE}"
            )
        if not isinstance(answer, dict) or (response.status, answer.get("detail")) in _NO_ROUTE:
            raise self._not_a_central()
        if response.status != 200:
            raise LociqError(printable(f"the central at {url} says: {answer.get('detail')}"))
        return answer

    def _not_a_central(self) -> LociqError:
        return LociqError(f"what answers at {self._address.url} is no lociq central; check --http")


def aligned(rows: Sequence[Sequence[str]]) -> str:
    columns = [list(map(printable, column)) for column in zip(*rows, strict=True)]
    line = "  ".join(f"{{:{max(map(len, column)) or ''}}}" for column in columns)
    return "\n".join(map(str.rstrip, map(line.format, *columns)))


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def printable(text: str) -> str:
    """A class name must not move the cursor, or start a line of its own."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
