"""The flags for learning from labels."""

import argparse
from collections.abc import Mapping
from typing import TYPE_CHECKING

from lociq.cli.flags import flags_of
from lociq.cli.plugins.policies import POLICIES
from lociq.common.errors import LociqError
from lociq.model.model import Model

if TYPE_CHECKING:
    from lociq.plugins.labels.plugin import Labels
    from lociq.plugins.learning.plugin import Learning

# Importing the learners takes two seconds, so only a command that learns does it.
NAMES = (
    *("bayes", "hoeffding", "cvfdt", "weighted", "random", "regions", "repro", "clusters"),
    *("logistic", "steady", "additive"),
)


def add_arguments(parser: argparse.ArgumentParser, live: bool) -> None:
    add = flags_of(parser, "learning from labels")
    add(
        "--learn NAME",
        "warn of drift, and roll out better models: %(choices)s; auto follows the best",
        choices=("auto", *NAMES),
    )
    add(
        "--calibrate",
        "correct each device's readings once it has a few labels "
        f"(default: {'on, unless --learn is given' if live else 'off'})",
        action=argparse.BooleanOptionalAction,
    )


def build(
    args: argparse.Namespace, models: Mapping[str, Model], labels: "Labels"
) -> list["Learning"]:
    """One for each kind. The first keeps the plain name, under which it was saved when alone."""
    if not args.learn:
        return []
    if args.policy not in POLICIES or args.policy == "cascade":
        raise LociqError(f"--policy {args.policy} cannot learn; leave out --learn or --policy")
    kinds = [k for k, model in models.items() if "sample.values" in model.arrays]
    if not kinds:
        raise LociqError("--learn improves a MODEL from `lociq train`; name one, or leave it out")
    from lociq.plugins.learning.plugin import Learning

    names = NAMES if args.learn == "auto" else [args.learn]
    return [
        Learning(labels, names, kind, f"learning {kind}" if index else "learning")
        for index, kind in enumerate(kinds)
    ]
