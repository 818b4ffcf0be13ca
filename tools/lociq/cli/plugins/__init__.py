"""The central's plug-ins: their flags, which `central` and `replay` share, and their order."""

import argparse
from collections.abc import Mapping

from lociq.cli.plugins import cascade, experts, learning, polling, pull, surplus
from lociq.fleet.plugin import Plugin
from lociq.model.model import Model
from lociq.plugins.calibration import Calibrator
from lociq.plugins.labels.plugin import Labels
from lociq.plugins.states.plugin import States
from lociq.plugins.thresholds import OwnThresholds

POLICIES = cascade.POLICIES | polling.POLICIES | pull.POLICIES
"""The values of `--policy` that a plug-in carries out."""


def add_arguments(parser: argparse.ArgumentParser, live: bool) -> None:
    for module in (experts, learning, polling, pull, surplus):
        module.add_arguments(parser, live)


def build(args: argparse.Namespace, models: Mapping[str, Model], live: bool) -> list[Plugin]:
    """The plug-ins that the flags ask for, in the order in which the central calls them.

    The first that judges a raw reading decides it, and those after it do not see it. So `labels`,
    which only keeps the reading, comes before the experts, and they come before the learners,
    whose leader is one of them. `models` are by kind.
    """
    labels = Labels()
    learners = learning.build(args, models, labels)
    choosers = experts.build(args, models, live, labels, learners)
    calibrates = (live and not learners) if args.calibrate is None else args.calibrate
    return [
        *cascade.build(args, models, live),
        *([labels] if live or learners or calibrates or experts.chooses(args) else []),
        *choosers,
        *learners,
        *([Calibrator(labels, calibrates)] if live or calibrates else []),
        *([States(labels), OwnThresholds()] if live else []),
        *polling.build(args),
        *pull.build(args, models, live),
        *surplus.build(args),
    ]
