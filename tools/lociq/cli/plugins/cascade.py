"""`--policy cascade`, for a model from `lociq cascade pack`."""

import argparse
from collections.abc import Mapping

from lociq.common.errors import LociqError
from lociq.fleet.plugin import Plugin
from lociq.model.model import Model
from lociq.protocol.terms import Policy

POLICIES = {"cascade": Policy.CASCADE}


def build(args: argparse.Namespace, models: Mapping[str, Model], live: bool) -> list[Plugin]:
    cascades = ["cascade" in model.notes for model in models.values()]
    if args.policy != "cascade":
        if any(cascades):
            raise LociqError("this model is a cascade; add --policy cascade")
        return []
    if not (cascades and all(cascades)):
        raise LociqError("--policy cascade needs a cascade; `lociq cascade pack` makes one")
    from lociq.cascade.live import new_session
    from lociq.plugins.cascade import Cascades

    return [Cascades(live, new_session)]
