"""`--policy cascade`, for a model from `lociq cascade pack`."""

import argparse

from lociq.cascade.packing import is_cascade
from lociq.common.errors import LociqError
from lociq.fleet.plugin import Plugin
from lociq.model.model import Model
from lociq.protocol.terms import Policy

POLICIES = {"cascade": Policy.CASCADE}


def add_arguments(parser: argparse.ArgumentParser, live: bool) -> None:
    """The plan has settled everything."""


def build(args: argparse.Namespace, model: Model, live: bool) -> list[Plugin]:
    if args.policy != "cascade":
        if is_cascade(model):
            raise LociqError("this model is a cascade; add --policy cascade")
        return []
    if not is_cascade(model):
        raise LociqError("--policy cascade needs a cascade; `lociq cascade pack` makes one")
    from lociq.cascade.live import new_session
    from lociq.plugins.cascade import Cascades

    return [Cascades(live, new_session)]
