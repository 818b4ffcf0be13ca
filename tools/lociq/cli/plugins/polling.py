"""The flags of the policies under which devices speak only when polled."""

import argparse

from lociq.cli.values import fraction
from lociq.common.errors import LociqError
from lociq.fleet.plugin import Plugin
from lociq.plugins.loadstar.need import Measure
from lociq.plugins.loadstar.polling import DEFAULT_SHARE, Polling
from lociq.protocol.terms import Policy

POLICIES = {measure.value: Policy.POLLED for measure in Measure}


def add_arguments(parser: argparse.ArgumentParser, live: bool) -> None:
    parser.add_argument_group(", ".join(POLICIES)).add_argument(
        "--poll",
        type=fraction,
        metavar="SHARE",
        help="the most of the devices that a tick polls "
        f"(default: what --budget allows, or else {DEFAULT_SHARE:.0%}%)",
    )


def build(args: argparse.Namespace) -> list[Plugin]:
    if args.policy in POLICIES:
        return [Polling(Measure(args.policy), args.poll or (1.0 if args.budget else DEFAULT_SHARE))]
    if args.poll:
        raise LociqError(f"--poll needs a --policy that polls: {', '.join(POLICIES)}")
    return []
