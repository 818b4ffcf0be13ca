"""`lociq alerts`"""

import argparse
import json
from pathlib import Path

from lociq.cli.api_client import ApiClient, Json, add_client_arguments, aligned, counted, printable
from lociq.common.errors import LociqError
from lociq.plugins.alerts.messages import clock_time
from lociq.service.alerts.receivers import read_alerts

MAX_LISTED = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(metavar="ACTION", dest="action", required=True)

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name != "test":
            add_client_arguments(command)
        return command

    test = add("test", "check a file of rules, and send each of its receivers a message")
    test.add_argument("file", type=Path, metavar="FILE.toml")
    listing = add("list", "show the open alerts, and those that are lately over")
    listing.add_argument("--json", action="store_true", help="print the API's answer")
    ack = add("ack", "acknowledge open alerts, which stops their reminders")
    ack.add_argument("subject", nargs="?", metavar="ID", help="those of this device or group")
    ack.add_argument("--rule", metavar="NAME", help="those of this rule")
    ack.add_argument("--all", action="store_true", help="every one")
    mute = add("mute", "raise no alert for a device during its maintenance")
    mute.add_argument("subject", metavar="ID")
    mute.add_argument("--for", dest="duration", required=True, metavar="TIME", help="like 2h")
    mute.add_argument("--reason", default="", metavar="TEXT")
    add("unmute", "end a mute early").add_argument("subject", metavar="ID")


def run(args: argparse.Namespace) -> int:
    if args.action == "test":
        return _test(args.file)
    act = {"list": _list, "ack": _ack, "mute": _mute, "unmute": _unmute}[args.action]
    client = ApiClient(args)
    with client.reading():
        print(act(client, args))
    return 0


def _test(path: Path) -> int:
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
