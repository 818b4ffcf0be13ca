"""`lociq states`. Each action is a route of the central's API, with the same fields."""

import argparse
import json
import time

from lociq.budget.limit import format_bytes
from lociq.cli.api_client import ApiClient, Json, add_client_arguments, aligned, counted, printable
from lociq.cli.values import whole_number
from lociq.common.errors import LociqError
from lociq.plugins.alerts.messages import in_two_units

POLL_S = 0.5
LISTED_COLUMNS = 12
_FIELDS = (
    "kind",
    "count",
    "state",
    "states",
    "name",
    "alarm",
    "offer",
    "percent",
    "first",
    "replace",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(metavar="ACTION", dest="action", required=True)

    def add(action: str, summary: str, *words: str) -> argparse.ArgumentParser:
        command = commands.add_parser(action, help=summary, description=summary, allow_abbrev=False)
        for word in words:
            command.add_argument(word, metavar=word.upper())
        add_client_arguments(command)
        if "device" not in words:
            command.add_argument("--kind", help="of device; needed if there are several")
        return command

    listing = add("list", "describe the sample, the states, and new ones on offer")
    listing.add_argument("--json", action="store_true", help="print the API's answer")
    find = add("find", "find the states in the sample, in place of any found before")
    find.add_argument("count", nargs="?", type=whole_number(1, 255), metavar="N")
    add("rename", "give a state another name; no device downloads anything", "state", "name")
    merge = add("merge", "show several states as one")
    merge.add_argument("states", nargs="+", metavar="STATE")
    merge.add_argument("--name", help="default: that of the first")
    add("split", "divide a state in two, or a merged one into its parts", "state")
    alarm = add("alarm", "mark a state as an alarm", "state")
    alarm.add_argument("--off", dest="alarm", action="store_false", help="take the mark away")
    rollout = add("rollout", "train a model of the states, and send it to the devices")
    rollout.add_argument("--percent", type=whole_number(0, 100), metavar="N", help="to this share")
    rollout.add_argument("--first", nargs="+", metavar="ID", help="to these devices")
    rollout.add_argument("--replace", action="store_true", help="even if another model is staged")
    add("widen", "send the staged model to all of the kind")
    add("withdraw", "take the staged model back")
    add("undo", "take back the last edit or rollout")
    add("accept", "add what is on offer as a state", "offer", "name")
    add("dismiss", "drop what is on offer", "offer")
    calibrate = add("calibrate", "correct one device by its labels", "device")
    calibrate.add_argument("--remove", action="store_true", help="take its calibration away")
    threshold = add("threshold", "show or set one device's own thresholds", "device")
    threshold.add_argument(
        "values",
        nargs="*",
        metavar="NAME=N",
        help="like running.power.above=15; N alone if there is one",
    )
    threshold.add_argument("--remove", action="store_true", help="use those of its kind again")


def run(args: argparse.Namespace) -> None:
    client = ApiClient(args)
    with client.reading():
        if args.action == "calibrate":
            method = "DELETE" if args.remove else "POST"
            print(printable(client.send(method, f"calibrations/{args.device}")["detail"]))
        elif args.action == "threshold":
            _set_thresholds(client, args)
        elif args.action == "list":
            kinds = _settled_kinds(client, args.kind)
            print(json.dumps({"kinds": kinds}) if args.json else _describe_all(kinds))
        else:
            _edit(client, args)


def _set_thresholds(client: ApiClient, args: argparse.Namespace) -> None:
    path = f"thresholds/{args.device}"
    found = client.send("GET", path)
    defaults, own = found["defaults"], {} if args.remove else found["thresholds"]
    own = {name: value for name, value in own.items() if name in defaults}
    if not defaults:
        raise LociqError(f"{args.device} runs no rules, so it has no thresholds")
    for text in args.values:
        name, _, value = text.rpartition("=")
        if not name and len(defaults) > 1:
            raise LociqError(printable(f"name one of {', '.join(defaults)}, as in NAME={value}"))
        try:
            own[name or next(iter(defaults))] = float(value)
        except ValueError:
            raise LociqError(f"{value!r} is no number; write it like 12.5, with no unit") from None
    if args.values or args.remove:
        client.send("PUT", path, {"thresholds": own})
    rows = [[n, f"{usual:g}", f"{own[n]:g}" if n in own else ""] for n, usual in defaults.items()]
    print(aligned([["threshold", "of its kind", "its own"], *rows]))


def _edit(client: ApiClient, args: argparse.Namespace) -> None:
    request = {key: value for key in _FIELDS if (value := getattr(args, key, None)) is not None}
    if len(request.get("states", "..")) < 2:
        raise LociqError("name at least two states to merge")
    print(printable(client.send("POST", f"states/{args.action}", request)["detail"]), flush=True)
    if args.action in ("find", "split", "rollout"):
        kinds = _settled_kinds(client, args.kind)
        if problem := next((kind["problem"] for kind in kinds if kind["problem"]), ""):
            raise LociqError(printable(problem))
        print(
            "Done; `lociq status` follows it." if args.action == "rollout" else _describe_all(kinds)
        )


def _settled_kinds(client: ApiClient, wanted: str | None) -> list[Json]:
    while True:
        kinds = [kind for kind in client.get("states")["kinds"] if wanted in (None, kind["kind"])]
        if wanted is not None and not kinds:
            raise LociqError(f"there is no kind {wanted!r}; `lociq states list` shows them")
        if not any(kind["busy"] for kind in kinds):
            return kinds
        time.sleep(POLL_S)


def _describe_all(kinds: list[Json]) -> str:
    return "\n\n".join(map(_describe, kinds)) or "no device has told its columns yet"


def _describe(kind: Json) -> str:
    facts = [["kind", f"{kind['kind'] or 'unnamed'}, {counted(kind['devices'], 'device')}"]]
    if sample := kind["sample"]:
        readings = f"{sample['readings']:,} of {sample['wanted']:,} readings"
        spread = f"{counted(sample['devices'], 'device')} and {sample['hours_covered']} of 24 hours"
        facts.append(["sample", f"{readings}, from {spread}, for {format_bytes(sample['bytes'])}"])
    said = {"problem": kind["problem"], "note": kind["note"], "last edit": kind["undo"]}
    facts += [[title, text] for title, text in said.items() if text]
    if stage := kind["stage"]:
        facts.append(
            ["staged", f"model {stage['model']} on {stage['to']}; `widen` or `withdraw` it"]
        )
    if not (kind["rolled_out"] or (stage and stage["is_of_these_states"])):
        facts.append(["next", f"lociq states {'rollout' if kind['states'] else 'find'}"])
    states = kind["states"] + kind["offers"]
    names = [f"offer {s['id']}" if s["id"] else s["name"] + " (alarm)" * s["alarm"] for s in states]
    if not any(state["readings"] for state in states):  # as with rules, which hold no sample
        return aligned([*facts, ["states", ", ".join(names) or "none yet"]])
    telling = dict.fromkeys([*(c for s in states for c in s["distinctive"][:2]), *kind["columns"]])
    columns = list(telling)[:LISTED_COLUMNS]
    rows = [[name, *_figures(state, columns)] for name, state in zip(names, states, strict=True)]
    sentences = [[name, state["sentence"]] for name, state in zip(names, states, strict=True)]
    tables = facts, [["state", "share", "lasts", *columns], *rows], sentences
    return "\n\n".join(map(aligned, tables))


def _figures(state: Json, columns: list[str]) -> list[str]:
    """A column's is its median."""
    medians = (state["typical"].get(column, [None] * 3)[1] for column in columns)
    lasts = "" if state["duration_s"] is None else in_two_units(state["duration_s"])
    return [f"{state['share']:.0%}", lasts, *("" if m is None else f"{m:.4g}" for m in medians)]
