"""`lociq alerts`"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

from lociq.cli.api_client import ApiClient, Json, aligned, counted, printable
from lociq.cli.flags import AddFlag, actions_of, flags_of
from lociq.cli.http_options import add_client_arguments
from lociq.common.errors import LociqError
from lociq.plugins.alerts.messages import clock_time

MAX_LISTED = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    action = actions_of(parser)

    def asking(name: str, summary: str, run: Callable[..., str]) -> AddFlag:
        add_client_arguments(command := action(name, summary, run))
        return flags_of(command)

    test = action("test", "check a file of rules, and send each of its receivers a message", _test)
    test.add_argument("file", type=Path, metavar="FILE.toml")
    add = asking("list", "show the open alerts, and those that are lately over", _list)
    add("--json", "print the API's answer")
    add = asking("ack", "acknowledge open alerts, which stops their reminders", _ack)
    add("subject ID", "those of this device or group", nargs="?")
    add("--rule NAME", "those of this rule")
    add("--all", "every one")
    add = asking("mute", "raise no alert for a device or a site during its maintenance", _mute)
    add("subject ID")
    add("--for TIME", "like 2h", dest="duration", type=str, required=True)
    add("--reason TEXT", default="")
    add = asking("unmute", "end a mute early", _unmute)
    add("subject ID")


def run(args: argparse.Namespace) -> int:
    if args.action == "test":
        return _test(args.file)
    with ApiClient(args) as client:
        print(args.act(client, args))
    return 0


def _test(path: Path) -> int:
    from lociq.service.alerts.receivers import read_alerts  # the other actions start without it

    rules, receivers = read_alerts(path)
    print(f"{path} has {counted(len(rules), 'sound rule')}")
    if not receivers:
        print("none has `notify`, so alerts go to MQTT and the fleet page alone")
    failures = 0
    for receiver in receivers:
        names = [rule.name for rule in rules if receiver.url in rule.notify]
        fault = receiver.send("Test from lociq", f"Alerts will come here for: {'; '.join(names)}.")
        print(f"{receiver.name}: {f'failed, as {fault}' if fault else 'sent'}", flush=True)
        failures += bool(fault)
    return int(failures > 0)


def _list(client: ApiClient, args: argparse.Namespace) -> str:
    overview = client.get("alerts", limit=MAX_LISTED)
    if args.json:
        return json.dumps(overview)
    alerts = overview["open"] + overview["ended"]
    heading = ["alert", "rule", "id", "name", "since", "evidence"]
    nothing = "no alert" if overview["rules"] else "no rules; start the central with --alerts"
    table = aligned([heading, *map(_row, alerts)]) if alerts else nothing
    return "\n".join([*map(printable, overview["warnings"]), table])


def _row(alert: Json) -> list[str]:
    phase = "over" if alert["ended"] else "acknowledged" if alert["acknowledged"] else "open"
    evidence = f"{alert['evidence']}, reported late" if alert["late"] else alert["evidence"]
    since = clock_time(alert["since"])
    return [phase, alert["rule"], alert["subject"], alert["name"] or "", since, evidence]


def _ack(client: ApiClient, args: argparse.Namespace) -> str:
    if args.all == bool(args.subject or args.rule):
        raise LociqError("say which alerts: an id, a --rule or both, or else --all")
    which = {"subject": args.subject, "rule": args.rule}
    return f"acknowledged {client.send('POST', 'alerts/acknowledge', which)['count']:,}"


def _mute(client: ApiClient, args: argparse.Namespace) -> str:
    wanted = {"subject": args.subject, "for": args.duration, "reason": args.reason}
    return f"muted until {clock_time(client.send('POST', 'mutes', wanted)['until'])}"


def _unmute(client: ApiClient, args: argparse.Namespace) -> str:
    return printable(client.send("DELETE", f"mutes/{args.subject}")["detail"])
