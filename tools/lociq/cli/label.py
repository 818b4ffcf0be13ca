"""`lociq label`. It gives one label, by the central's API or through the broker."""

import argparse
import json
import secrets
import time
from contextlib import closing
from typing import Any

from lociq.cli.api_client import ApiClient, printable
from lociq.cli.broker_options import add_broker_arguments, broker_from
from lociq.cli.flags import flags_of
from lociq.cli.http_options import add_client_arguments
from lociq.cli.values import subject_id
from lociq.common.errors import LociqError
from lociq.plugins.labels import messages
from lociq.protocol.topics import Topics
from lociq.transport.mqtt.broker import Broker
from lociq.transport.mqtt.link import Link, Message, Signal

PATIENCE_S = 10.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flags_of(parser)
    add("subject DEVICE", "a device's id, or group/NAME", type=subject_id)
    add("state STATE", "one of the model's classes", nargs="?")
    add("--withdraw", "take back the labels of those times instead")
    add("--new", "STATE is new, and no typing error")
    group = parser.add_argument_group(
        "when", "now, by default; a time is like 2030-01-31T14:05, local unless it has an offset"
    )
    add = flags_of(group.add_mutually_exclusive_group())
    add("--time TIME", "one moment", type=messages.seconds_of)
    add("--last TIME", "until now, such as 10min")
    add("--start TIME", "an interval's", type=messages.seconds_of)
    group.add_argument("--end", type=messages.seconds_of, metavar="TIME", help="default: now")
    add_client_arguments(parser, required=False)
    add_broker_arguments(parser, required=False)


def run(args: argparse.Namespace) -> None:
    if args.withdraw == (args.state is not None):
        raise LociqError("give either the true STATE or --withdraw")
    if args.end is not None and args.start is None:
        raise LociqError("--end has no --start; add one, or give --time")
    start = time.time() - args.last if args.last else args.start
    times = {"time": args.time, "start": start, "end": args.end}
    fields = {key: at for key, at in times.items() if at is not None}
    fields |= {"state": args.state, "subject": args.subject} | ({"new": True} if args.new else {})
    if args.http:
        print(printable(ApiClient(args).send("POST", "labels", fields)["detail"]))
    elif args.broker:
        print(_publish(broker_from(args), Topics(args.prefix), fields))
    else:
        raise LociqError("say where the central is, with --http or --broker")


def _publish(broker: Broker, topics: Topics, fields: dict[str, Any]) -> str:
    """Return the text of the central's receipt."""
    name = secrets.token_hex(6)
    link = Link(broker, topics.client_id(f"label-{name}"), [topics.side(f"receipt/{name}")])
    link.patient = False
    with closing(link):
        while Signal.CONNECTED not in link.poll():
            pass
        payload = json.dumps(fields | {"receipt": name}).encode()
        link.publish(topics.side(f"label/{fields['subject']}"), payload)
        deadline = time.monotonic() + PATIENCE_S
        while (left_s := deadline - time.monotonic()) > 0:
            for event in link.poll(left_s):
                if isinstance(event, Message):
                    if not (receipt := json.loads(event.payload))["accepted"]:
                        raise LociqError(printable(receipt["text"]))
                    return printable(receipt["text"])
    raise LociqError(
        f"no central answered in {PATIENCE_S:g} s; check that one runs with the prefix "
        f"{topics.prefix}, and that this account is an operator's"
    )
