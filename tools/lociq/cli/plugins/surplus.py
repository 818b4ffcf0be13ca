"""`--surplus`, for `--policy push`."""

import argparse

from lociq.common.errors import LociqError
from lociq.fleet.plugin import Plugin
from lociq.plugins.surplus import Surplus


def add_arguments(parser: argparse.ArgumentParser, live: bool) -> None:
    parser.add_argument_group("push").add_argument(
        "--surplus",
        action="store_true",
        help="spend what the budget leaves over on asking the sources with the lowest Q",
    )


def build(args: argparse.Namespace) -> list[Plugin]:
    if args.surplus and not (args.budget and args.policy == "push"):
        raise LociqError("--surplus spends what push leaves of a budget; add --budget, with push")
    return [Surplus()] if args.surplus else []
