"""The central's plug-ins: their flags, which `central` and `replay` share, and their order."""

import argparse
from collections.abc import Mapping

from lociq.cli.plugins import experts, learning, policies
from lociq.fleet.plugin import Plugin
from lociq.model.model import Model


def add_arguments(parser: argparse.ArgumentParser, live: bool) -> None:
    experts.add_arguments(parser, live)
    learning.add_arguments(parser, live)
    policies.add_arguments(parser)


def build(args: argparse.Namespace, models: Mapping[str, Model], live: bool) -> list[Plugin]:
    """The plug-ins that the flags ask for, in the order in which the central calls them.

    The first that judges a raw reading decides it, and those after it do not see it. So `labels`,
    which only keeps the reading, comes before the experts, and they come before the learners,
    whose leader is one of them. `models` are by kind.
    """
    of_policy = policies.build(args, models, live)
    experts.check(args, live)
    if not (live or args.learn or args.calibrate or experts.chooses(args)):
        return of_policy  # a plain replay starts without importing the rest
    from lociq.plugins.calibration import Calibrator
    from lociq.plugins.labels.plugin import Labels
    from lociq.plugins.states.plugin import States
    from lociq.plugins.thresholds import OwnThresholds

    labels = Labels()
    learners = learning.build(args, models, labels)
    calibrates = (live and not learners) if args.calibrate is None else args.calibrate
    others = [
        labels,
        *experts.build(args, models, live, labels, learners),
        *learners,
        *([Calibrator(labels, calibrates)] if live or calibrates else []),
        *([States(labels), OwnThresholds()] if live else []),
    ]
    return of_policy + others if args.policy == "cascade" else others + of_policy
