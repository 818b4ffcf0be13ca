"""`lociq status`"""

import argparse
import json
from collections import Counter
from collections.abc import Iterable, Iterator

from lociq.budget.limit import format_bytes
from lociq.cli.api_client import ApiClient, Json, aligned, counted
from lociq.cli.flags import flags_of
from lociq.cli.http_options import add_client_arguments
from lociq.cli.values import whole_number
from lociq.plugins.alerts.messages import in_two_units

LISTED_NOTICES = LISTED_SITES = 5
_HEALTH = {"ok": "running", "standby": "on standby"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_client_arguments(parser)
    add = flags_of(parser)
    add("--search WORDS", "list only what holds these words", default="")
    add(
        "--limit N",
        "how many devices and groups to list, trouble first (default: %(default)s)",
        type=whole_number(0, 1000),
        default=20,
    )
    add("--json", "print one JSON object, and nothing else")


def run(args: argparse.Namespace) -> None:
    search, limit = args.search, args.limit
    with ApiClient(args) as client:
        answers = {
            "fleet": client.get("fleet"),
            "subjects": client.get("subjects", search=search, limit=limit, sort="attention"),
            "plugins": client.get("plugins"),
            "alerts": client.get("alerts", limit=limit),
            "sites": client.get("sites", search=search, limit=LISTED_SITES),
        }
        print(json.dumps(answers) if args.json else describe(**answers))


def describe(fleet: Json, subjects: Json, plugins: Json, alerts: Json, sites: Json) -> str:
    now, health = fleet["time"], fleet["health"]
    groups = f" in {counted(fleet['groups'], 'group')}" if fleet["groups"] else ""
    facts = [
        *(["central", text] for text in health["problems"] or [_HEALTH[health["status"]]]),
        *_attention_facts(fleet, alerts),
        ["devices", f"{fleet['devices']:,}{groups}: {_tally(fleet['statuses'].items())}"],
        *(["site", _site(each)] for each in sites["items"]),
        ["states", _tally((each["state"], each["count"]) for each in fleet["states"])],
        *(["models", _rollout(each)] for each in fleet["rollouts"] or [fleet["rollout"]]),
        *_spending_facts(fleet["spending"]),
        *(fact for name, shown in plugins.items() for fact in _plugin_facts(name, shown)),
        *(
            ["notice", f"{in_two_units(now - notice['time'])} ago: {notice['text']}"]
            for notice in fleet["notices"][:LISTED_NOTICES]
        ),
    ]
    return f"{aligned(facts)}\n\n{_table(subjects, now)}" if subjects["items"] else aligned(facts)


def _table(subjects: Json, now: float) -> str:
    """Without the columns that are empty throughout."""
    rows = [_row(item, now, subjects["hours_in"]) for item in subjects["items"]]
    filled = [title for title in rows[0] if any(row[title] for row in rows)]
    table = aligned([filled, *([row[title] for title in filled] for row in rows)])
    more = subjects["total"] - len(rows)
    return f"{table}\nand {more:,} more; see --limit and --search" if more else table


def _attention_facts(fleet: Json, alerts: Json) -> Iterator[list[str]]:
    for rule in alerts["rules"]:
        if rule["open"]:
            who = _some([alert["subject"] for alert in rule["examples"]], rule["open"])
            seen = "" if rule["unacknowledged"] else " (acknowledged)"
            yield ["alert", f"{rule['name']}: {who}{seen}"]
    for each in fleet["attention"]:
        who = _some([subject["id"] for subject in each["examples"]], each["count"])
        yield ["attention", f"{each['state'] or each['concern']}: {who}"]
    yield from (["warning", text] for text in fleet["warnings"] + alerts["warnings"])
    yield from (["next", f"{text} See `lociq states list`."] for text in fleet["next_steps"])


def _site(site: Json) -> str:
    link, machines = "connected" if site["connected"] else "offline", site["devices"]
    bill = "" if site["period_bytes"] is None else f", {format_bytes(site['period_bytes'])} spent"
    return f"{site['id']}: {link}, {counted(machines, 'machine')}{bill}"


def _some(names: list[str], count: int) -> str:
    listed, more = ", ".join(names), count - len(names)
    return f"{listed} and {more:,} more" if more else listed


def _rollout(rollout: Json) -> str:
    def called(model: str | None) -> str:
        return f"staged {model}" if model and model == rollout["candidate"] else model or "none"

    text = _tally((called(each["model"]), each["count"]) for each in rollout["models"])
    if rollout["waiting"]:
        goal = called(rollout["candidate"] or rollout["current"])
        text += f"; {rollout['waiting']:,} waiting, in the rollout of {goal}"
    return f"{rollout['kind']}: {text}" if rollout["kind"] else text


def _spending_facts(spending: Json) -> list[list[str]]:
    limit = f" of {format_bytes(spending['limit_bytes'])}" if spending["limit_bytes"] else ""
    verdict = f": {spending['verdict']}" if spending["verdict"] else ""
    cap = f"; each device {spending['device_cap']}" if spending["device_cap"] else ""
    return [
        ["budget", f"{spending['budget'] or 'none'}{verdict}{cap}"],
        ["spent", f"{format_bytes(spending['spent_bytes'])}{limit} this {spending['period']}"],
        ["forecast", spending["outlook"]],
    ]


def _plugin_facts(name: str, shown: Json) -> list[list[str]]:
    facts = [[name, shown.get("headline", "")]]
    if asked := shown.get("label_requests"):
        subjects = Counter(request["subject"] for request in asked)
        facts.append(["wanted", f"labels for {_tally(subjects.items())}"])
    return facts + [["warning", text] for text in shown.get("warnings", ())]


def _row(item: Json, now: float, at_work: list[str]) -> dict[str, str]:
    today = item["today"] or {}
    was = "" if item["last_state"] is None else f" (was {item['last_state']})"
    values = ((column, value) for column, value in item["values"].items() if value is not None)
    worked = (f"{in_two_units(today[state])} {state}" for state in at_work if state in today)
    return {
        "id": item["id"],
        "name": item["name"] or "",
        "status": f"{item['status']}, muted" if item["muted_until"] else item["status"],
        "state": f"unknown{was}" if item["state"] is None else item["state"],
        "for": "" if item["since"] is None else in_two_units(now - item["since"]),
        "confidence": "" if item["confidence"] is None else f"{item['confidence']:.0%}",
        "values": " ".join(f"{column}={value:g}" for column, value in values),
        "heard": "never" if item["heard"] is None else f"{in_two_units(now - item['heard'])} ago",
        "model": item["model"] or "",
        "today": ", ".join(worked),
        "bytes": "" if item["site"] else format_bytes(item["data_bytes"] + item["upkeep_bytes"]),
        "problem": item["problem"] or "",
    }


def _tally(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts if count) or "none"
