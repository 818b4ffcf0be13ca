"""`lociq states`. Each action is a route of the central's API, with the same fields."""

import argparse
import json
import time
from collections.abc import Callable

from lociq.budget.limit import format_bytes
from lociq.cli.api_client import ApiClient, Json, aligned, counted, printable
from lociq.cli.flags import AddFlag, actions_of, flags_of
from lociq.cli.http_options import add_client_arguments
from lociq.cli.values import whole_number
from lociq.common.errors import LociqError
from lociq.plugins.alerts.messages import in_two_units

POLL_S = 0.5
LISTED_COLUMNS = 12
_NO_FIELDS = "run", "action", "act", "http", "http_token_file"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_action = actions_of(parser)

    def action(name: str, summary: str, *words: str, run: Callable[..., None] = _edit) -> AddFlag:
        add_client_arguments(command := add_action(name, summary, run))
        add = flags_of(command)
        for word in words:
            add(f"{word} {word.upper()}")
        if "device" not in words:
            add("--kind KIND", "of device; needed if there are several")
        return add

    add = action("list", "describe the sample, the states, and new ones on offer", run=_list)
    add("--json", "print the API's answer")
    add = action("find", "find the states in the sample, in place of any found before")
    add("count N", nargs="?", type=whole_number(1, 255))
    action("rename", "give a state another name; no device downloads anything", "state", "name")
    add = action("merge", "show several states as one")
    add("states STATE", nargs="+")
    add("--name NAME", "default: that of the first")
    action("split", "divide a state in two, or a merged one into its parts", "state")
    add = action("alarm", "mark a state as an alarm", "state")
    add("--off", "take the mark away", dest="alarm", action="store_false")
    add = action("rollout", "train a model of the states, and send it to the devices")
    add("--percent N", "to this share", type=whole_number(0, 100))
    add("--first ID", "to these devices", nargs="+")
    add("--replace", "even if another model is staged")
    action("widen", "send the staged model to all of the kind")
    action("withdraw", "take the staged model back")
    action("undo", "take back the last edit or rollout")
    action("accept", "add what is on offer as a state", "offer", "name")
    action("dismiss", "drop what is on offer", "offer")
    add = action("calibrate", "correct one device by its labels", "device", run=_calibrate)
    add("--remove", "take its calibration away")
    add = action("threshold", "show or set one device's own thresholds", "device", run=_threshold)
    add("values NAME=N", "like running.power.above=15; N alone if there is one", nargs="*")
    add("--remove", "use those of its kind again")


def run(args: argparse.Namespace) -> None:
    with ApiClient(args) as client:
        args.act(client, args)


def _list(client: ApiClient, args: argparse.Namespace) -> None:
    kinds = _settled_kinds(client, args.kind)
    print(json.dumps({"kinds": kinds}) if args.json else _describe_all(kinds))


def _calibrate(client: ApiClient, args: argparse.Namespace) -> None:
    method = "DELETE" if args.remove else "POST"
    print(printable(client.send(method, f"calibrations/{args.device}")["detail"]))


def _threshold(client: ApiClient, args: argparse.Namespace) -> None:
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
    request = {k: v for k, v in vars(args).items() if k not in _NO_FIELDS and v is not None}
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
        facts.append(["staged", "model {model} on {to}; `widen` or `withdraw` it".format(**stage)])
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
