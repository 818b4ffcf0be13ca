"""The values of `--policy` that a plug-in carries out, with their flags."""

import argparse
from collections.abc import Mapping

from lociq.cli.flags import flags_of
from lociq.cli.values import fraction, whole_number
from lociq.common.errors import LociqError
from lociq.fleet.plugin import Plugin
from lociq.model.model import Model
from lociq.plugins.loadstar.need import Measure
from lociq.plugins.loadstar.polling import DEFAULT_SHARE, Polling
from lociq.plugins.pull import DEFAULT_ROUNDS, DEFAULT_UNITS, Pull, Select
from lociq.plugins.surplus import Surplus
from lociq.protocol.terms import Policy

_POLLING = {measure.value: Policy.POLLED for measure in Measure}
POLICIES = {"push": Policy.PUSH, "raw": Policy.RAW, "cascade": Policy.CASCADE}
POLICIES |= _POLLING | {"pull": Policy.PULL}
LONGEST_GATHERING_S = 2.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flags_of(parser, "push")
    add("--surplus", "spend what the budget leaves over on asking the sources with the lowest Q")
    add = flags_of(parser, ", ".join(_POLLING))
    add(
        "--poll SHARE",
        "the most of the devices that a tick polls "
        f"(default: what --budget allows, or else {DEFAULT_SHARE:.0%}%)",
        type=fraction,
    )
    add = flags_of(parser, "pull")
    add(
        "--units N",
        "boolean vectors or values per device per tick, pooled (default: %(default)s)",
        type=whole_number(1, 1024),
        default=DEFAULT_UNITS,
    )
    add(
        "--published",
        "judge each reading by its own units alone, as the paper does; it is less accurate",
    )
    add(
        "--rounds N",
        "with --published: rounds a tick; 0 gives each unit its own (default: %(default)s)",
        type=whole_number(0, 1024),
        default=DEFAULT_ROUNDS,
    )
    add(
        "--select",
        "which source gets the next unit (default: the lowest Q)",
        choices=[select.value for select in Select],
        default=Select.Q.value,
    )


def build(args: argparse.Namespace, models: Mapping[str, Model], live: bool) -> list[Plugin]:
    cascades = ["cascade" in model.notes for model in models.values()]
    if any(cascades) and args.policy != "cascade":
        raise LociqError("this model is a cascade; add --policy cascade")
    if args.poll and args.policy not in _POLLING:
        raise LociqError(f"--poll needs a --policy that polls: {', '.join(_POLLING)}")
    if args.surplus and not (args.budget and args.policy == "push"):
        raise LociqError("--surplus spends what push leaves of a budget; add --budget, with push")
    if args.policy == "cascade":
        if not (cascades and all(cascades)):
            raise LociqError("--policy cascade needs a cascade; `lociq cascade pack` makes one")
        from lociq.cascade.live import new_session
        from lociq.plugins.cascade import Cascades

        return [Cascades(live, new_session)]
    if args.policy in _POLLING:
        return [Polling(Measure(args.policy), args.poll or (1.0 if args.budget else DEFAULT_SHARE))]
    if args.policy == "pull":
        period_s = min((model.period_s for model in models.values()), default=1.0)
        gather_s = min(max(period_s / 5, 0.05), LONGEST_GATHERING_S) if live else 0.0
        return [Pull(args.units, args.rounds, Select(args.select), gather_s, args.published)]
    return [Surplus()] if args.surplus else []
