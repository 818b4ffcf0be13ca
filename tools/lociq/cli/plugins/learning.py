"""The flag for learning from labels."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from lociq.cli.central_options import policies
from lociq.common.errors import LociqError
from lociq.fleet.plugin import Plugin
from lociq.model.model import Model
from lociq.protocol.terms import Policy

if TYPE_CHECKING:
    from lociq.sim.outcome import Outcome
    from lociq.sim.replay import Replay

# Spelt out, as importing the learners would slow every other command by a second.
NAMES = (
    *("bayes", "hoeffding", "cvfdt", "weighted", "random", "regions", "repro", "clusters"),
    *("logistic", "steady", "additive"),
)


def add_arguments(parser: argparse.ArgumentParser, live: bool) -> None:
    parser.add_argument_group("learning from labels").add_argument(
        "--learn",
        choices=("auto", *NAMES),
        metavar="NAME",
        help="warn of drift, and roll out better models: %(choices)s; auto follows the best",
    )


def build(args: argparse.Namespace, model: Model, live: bool) -> list[Plugin]:
    if not args.learn:
        return []
    if policies().get(args.policy) in (None, Policy.CASCADE):
        raise LociqError(f"--policy {args.policy} cannot learn; leave out --learn or --policy")
    from lociq.plugins.learning.loop import Learning

    return [Learning(NAMES if args.learn == "auto" else [args.learn])]


def rehearse(
    args: argparse.Namespace, replay: "Replay"
) -> Callable[["Outcome"], dict[str, Any]] | None:
    if not (args.learn and args.label_every):
        return None
    from lociq.cli.replay import play
    from lociq.sim.learning import compare

    def finish(outcome: "Outcome") -> dict[str, Any]:
        unlearning = argparse.Namespace(**vars(args) | {"learn": None, "broker": None})
        frozen = play(unlearning, replay.playlist.model, replay.playlist.trace)
        return {"learning": compare(outcome, frozen, args.label_every, args.label_delay)}

    return finish
