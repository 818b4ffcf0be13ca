"""`lociq status`"""

import argparse
import json
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urlencode

from lociq.budget.limit import format_bytes
from lociq.cli.http_options import TOKEN_VARIABLE, add_token_argument, token_from
from lociq.cli.values import parsed_by, whole_number
from lociq.common.errors import LociqError
from lociq.service.web.address import Address

PATIENCE_S = 30
MAX_ANSWER_BYTES = 16 << 20
LISTED_NOTICES = 5
_HEALTH = {"ok": "running", "standby": "on standby"}

Json = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--http",
        type=parsed_by(Address.parse),
        required=True,
        metavar="HOST:PORT",
        help="as given to `lociq central --http`",
    )
    add_token_argument(parser)
    add("--search", default="", metavar="WORDS", help="list only what holds these words")
    add(
        "--limit",
        type=whole_number(0, 1000),
        default=20,
        metavar="N",
        help="how many devices and groups to list, trouble first (default: %(default)s)",
    )
    add("--json", action="store_true", help="print one JSON object, and nothing else")


def run(args: argparse.Namespace) -> None:
    query = urlencode({"search": args.search, "limit": args.limit}, errors="replace")
    paths = {"fleet": "fleet", "subjects": f"subjects?{query}", "plugins": "plugins"}
    token = token_from(args)
    answers = {name: _get(args.http, path, token) for name, path in paths.items()}
    try:
        print(json.dumps(answers) if args.json else describe(**answers))
    except (LookupError, TypeError, ValueError):
        raise _not_a_central(args.http) from None


def describe(fleet: Json, subjects: Json, plugins: Json) -> str:
    now, health, spending = fleet["time"], fleet["health"], fleet["spending"]
    states = [(each["state"], each["count"]) for each in fleet["states"]]
    groups = f" in {fleet['groups']:,} group{'s' * (fleet['groups'] > 1)}" * bool(fleet["groups"])
    limit = f" of {format_bytes(spending['limit_bytes'])}" if spending["limit_bytes"] else ""
    verdict = f": {spending['verdict']}" if spending["verdict"] else ""
    models = [(each["model"] or "none", each["count"]) for each in fleet["rollout"]["models"]]
    facts = [
        *(["central", text] for text in health["problems"] or [_HEALTH[health["status"]]]),
        ["devices", f"{fleet['devices']:,}{groups}: {_tally(fleet['statuses'].items())}"],
        ["states", _tally(states)],
        ["models", _tally(models)],
        ["budget", f"{spending['budget'] or 'none'}{verdict}"],
        ["spent", f"{format_bytes(spending['spent_bytes'])}{limit} this {spending['period']}"],
        ["forecast", spending["outlook"]],
        *(fact for name, shown in plugins.items() for fact in _plugin_facts(name, shown)),
        *(
            ["notice", f"{_ago(notice['time'], now)}: {notice['text']}"]
            for notice in fleet["notices"][:LISTED_NOTICES]
        ),
    ]
    parts = [_aligned(facts)]
    if items := subjects["items"]:
        heading = ["id", "status", "state", "confidence", "heard", "model", "bytes", "problem"]
        parts.append(_aligned([heading, *(_row(item, now) for item in items)]))
        if more := subjects["total"] - len(items):
            parts[-1] += f"\nand {more:,} more; see --limit and --search"
    return "\n\n".join(parts)


def _get(address: Address, path: str, token: str) -> Json:
    """With http.client, which sends the token to no proxy and follows no redirect."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        with closing(HTTPConnection(*address, timeout=PATIENCE_S)) as connection:
            connection.request("GET", f"/api/v1/{path}", headers=headers)
            response = connection.getresponse()
            answer = json.loads(response.read(MAX_ANSWER_BYTES))
    except OSError as error:
        raise LociqError(
            f"no central answers at {address.url} ({error.strerror or error}); "
            "start `lociq central` with --http, and give the same here"
        ) from None
    except (HTTPException, ValueError, RecursionError):
        raise _not_a_central(address) from None
    if response.status == 401:
        raise LociqError(
            f"the central at {address.url} wants {'another' if token else 'a'} token; "
            f"give it with --http-token-file or {TOKEN_VARIABLE}"
        )
    if not isinstance(answer, dict) or response.status == 404:
        raise _not_a_central(address)
    if response.status != 200:
        raise LociqError(_printable(f"the central at {address.url} says: {answer.get('detail')}"))
    return answer


def _not_a_central(address: Address) -> LociqError:
    return LociqError(f"what answers at {address.url} is no lociq central; check --http")


def _plugin_facts(name: str, shown: Json) -> list[list[str]]:
    facts = [[name, shown.get("headline", "")]]
    if asked := shown.get("label_requests"):
        subjects = Counter(request["subject"] for request in asked)
        facts.append(["wanted", f"labels for {_tally(subjects.items())}"])
    return facts + [["warning", text] for text in shown.get("warnings", ())]


def _row(item: Json, now: float) -> list[str]:
    was = "" if item["last_state"] is None else f" (was {item['last_state']})"
    return [
        item["id"],
        item["status"],
        f"unknown{was}" if item["state"] is None else item["state"],
        "" if item["confidence"] is None else f"{item['confidence']:.0%}",
        "never" if item["heard"] is None else _ago(item["heard"], now),
        item["model"] or "",
        format_bytes(item["data_bytes"] + item["upkeep_bytes"]),
        item["problem"] or "",
    ]


def _tally(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts if count) or "none"


def _ago(at: float, now: float) -> str:
    units = (("d", 86400), ("h", 3600), ("min", 60))
    unit, size = next((pair for pair in units if now - at >= 2 * pair[1]), ("s", 1))
    return f"{max(now - at, 0) // size:.0f} {unit} ago"


def _aligned(rows: list[list[str]]) -> str:
    rows = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _printable(text: str) -> str:
    """A class name must not move the cursor, or start a line of its own."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
