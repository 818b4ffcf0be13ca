"""The flags that say how a central behaves, whether it is live or in a replay."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from lociq.budget.limit import Budget
from lociq.cli import plugins
from lociq.cli.values import parsed_by, positive_number, whole_number
from lociq.fleet.plugin import Plugin
from lociq.fleet.settings import CentralSettings
from lociq.model.model import Model
from lociq.protocol.terms import Policy
from lociq.protocol.topics import Topics
from lociq.transport.costs import DEFAULT_OVERHEAD_BYTES


def policies() -> dict[str, Policy]:
    found = {"push": Policy.PUSH, "raw": Policy.RAW}
    for module in plugins.modules():
        found |= getattr(module, "POLICIES", {})
    return found


def add_central_arguments(
    parser: argparse.ArgumentParser, live: bool, rivals: Iterable[str] = ()
) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file from `lociq train`")
    group = parser.add_argument_group("policy and budget")
    group.add_argument(
        "--policy",
        choices=[*policies(), *rivals],
        default="push",
        metavar="NAME",
        help="when devices speak: %(choices)s (default: push)",
    )
    budget = parsed_by(Budget.parse)
    group.add_argument(
        "--budget", type=budget, metavar="B", help="for the fleet, like 3B/reading or 500MB/month"
    )
    group.add_argument("--device-cap", type=budget, metavar="B", help="the same, for each device")
    group.add_argument(
        "--price",
        type=positive_number,
        help="the lowest price: wrong readings that a message is worth (default: the model's)",
    )
    group.add_argument(
        "--overhead",
        type=whole_number(0, 10_000),
        default=DEFAULT_OVERHEAD_BYTES,
        metavar="BYTES",
        help="what the link adds to each MQTT packet, without TLS (default: %(default)s)",
    )
    for module in plugins.modules():
        module.add_arguments(parser, live)


def settings_from(args: argparse.Namespace) -> CentralSettings:
    return CentralSettings(
        policy=policies().get(args.policy, Policy.PUSH),
        budget=args.budget,
        device_cap=args.device_cap,
        price=args.price,
        overhead_bytes=args.overhead,
        topics=Topics(args.prefix),
    )


def plugins_from(args: argparse.Namespace, model: Model, live: bool) -> list[Plugin]:
    return [plugin for module in plugins.modules() for plugin in module.build(args, model, live)]
