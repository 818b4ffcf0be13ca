"""The former interface, until its callers have moved."""

import argparse

from lociq.cli import plugins
from lociq.cli.plugins import POLICIES as POLICIES
from lociq.cli.plugins import add_arguments as add_arguments
from lociq.cli.plugins.replays import further_columns, prepare
from lociq.fleet.plugin import Plugin
from lociq.model.model import Model

columns, rehearse = further_columns, prepare


def build(args: argparse.Namespace, model: Model, live: bool) -> list[Plugin]:
    return plugins.build(args, {"": model}, live)
