"""The desk that takes labels. It has no flags, and its name puts it before those who learn."""

import argparse

from lociq.fleet.plugin import Plugin
from lociq.model.model import Model
from lociq.plugins.labels.plugin import Labels


def add_arguments(parser: argparse.ArgumentParser, live: bool) -> None:
    """A live central always listens, if only to tell a labeller that it does not learn."""


def build(args: argparse.Namespace, model: Model, live: bool) -> list[Plugin]:
    return [Labels()] if live or args.learn or args.expert or args.borrow_from or args.hedge else []
