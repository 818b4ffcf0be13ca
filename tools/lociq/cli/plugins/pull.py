"""The flags of `--policy pull`."""

import argparse
from collections.abc import Mapping

from lociq.cli.values import whole_number
from lociq.fleet.plugin import Plugin
from lociq.model.model import Model
from lociq.plugins.pull import DEFAULT_ROUNDS, DEFAULT_UNITS, Pull, Select
from lociq.protocol.terms import Policy

POLICIES = {"pull": Policy.PULL}
LONGEST_GATHERING_S = 2.0


def add_arguments(parser: argparse.ArgumentParser, live: bool) -> None:
    group = parser.add_argument_group("pull")
    group.add_argument(
        "--units",
        type=whole_number(1, 1024),
        default=DEFAULT_UNITS,
        metavar="N",
        help="boolean vectors or values per device per tick, pooled (default: %(default)s)",
    )
    group.add_argument(
        "--published",
        action="store_true",
        help="judge each reading by its own units alone, as the paper does; it is less accurate",
    )
    group.add_argument(
        "--rounds",
        type=whole_number(0, 1024),
        default=DEFAULT_ROUNDS,
        metavar="N",
        help="with --published: rounds a tick; 0 gives each unit its own (default: %(default)s)",
    )
    group.add_argument(
        "--select",
        choices=[select.value for select in Select],
        default=Select.Q.value,
        help="which source gets the next unit (default: the lowest Q)",
    )


def build(args: argparse.Namespace, models: Mapping[str, Model], live: bool) -> list[Plugin]:
    if args.policy != "pull":
        return []
    period_s = min((model.period_s for model in models.values()), default=1.0)
    gather_s = min(max(period_s / 5, 0.05), LONGEST_GATHERING_S) if live else 0.0
    return [Pull(args.units, args.rounds, Select(args.select), gather_s, args.published)]
