"""The flags for choosing among experts."""

import argparse
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lociq.bandits.bandit import MAX_LABELS
from lociq.cli.flags import flags_of
from lociq.cli.values import positive_number, whole_number
from lociq.common.errors import LociqError
from lociq.fleet.plugin import Plugin
from lociq.model.model import Model
from lociq.protocol.topics import checked_name

if TYPE_CHECKING:  # slow to import
    from lociq.plugins.experts.pool import ExpertFile
    from lociq.plugins.labels.plugin import Labels
    from lociq.plugins.learning.plugin import Learning

log = logging.getLogger(__name__)

DEFAULT_LABEL_COST = 1.0
MAX_PEERS = 8
ASK_LIFETIME_S, ASK_LIFETIME_READINGS = 3600.0, 200


def add_arguments(parser: argparse.ArgumentParser, live: bool) -> None:
    add = flags_of(parser, "choosing among experts")
    add(
        "--expert FILE.onnx...",
        "a classifier to use wherever labels show that it is the best; "
        "ROLE=FILE.onnx takes one group member's columns",
        type=str,
    )
    add(
        "--context COL...", "what the experts' accuracy may depend on: a column, `device` or `hour`"
    )
    add(
        "--label-cost N",
        "wrong decisions that a label is worth; a higher cost asks for fewer "
        f"(default: {DEFAULT_LABEL_COST:g}{'' if live else '; none is asked with --label-every'})",
        type=positive_number,
    )
    add(
        "--expert-window LABELS",
        f"judge the experts by this many of the latest labels (default: {MAX_LABELS})",
        type=whole_number(20, MAX_LABELS),
    )
    add("--hedge", "run every local learner, and fuse them by Hedge")
    if live:
        add("--borrow-from PREFIX...", "send readings to that central, to use its experts")
        add("--lend-to PREFIX...", "answer the central with this prefix")
    else:
        add("--borrow-from SITE=FILE.onnx...", "send readings to a simulated site with this expert")


def chooses(args: argparse.Namespace) -> bool:
    return bool(args.expert or args.borrow_from or args.hedge)


def check(args: argparse.Namespace, live: bool) -> None:
    for flag in ("context", "label_cost", "expert_window"):
        if getattr(args, flag) and not (chooses(args) or (live and args.lend_to)):
            raise LociqError(f"--{flag.replace('_', '-')} has no experts to choose; add --expert")


def build(
    args: argparse.Namespace,
    models: Mapping[str, Model],
    live: bool,
    labels: "Labels",
    learners: Sequence["Learning"],
) -> list[Plugin]:
    lend_to = args.lend_to if live else []
    if not (chooses(args) or lend_to):
        return []
    from lociq.bandits.site import SiteSettings
    from lociq.plugins.experts.contexts import ContextSources
    from lociq.plugins.experts.plugin import Experts
    from lociq.plugins.experts.pool import ExpertPool

    if len(models) != 1:
        raise LociqError("experts serve one kind of device; give exactly one MODEL")
    ((kind, model),) = models.items()
    second_opinions = args.policy == "push" and model.roles[0].part.second_opinion
    if not (args.policy == "raw" or second_opinions or (lend_to and not args.borrow_from)):
        raise LociqError(
            f"experts need whole readings, which --policy {args.policy} does not send; "
            "add --policy raw, or train the model with --onnx-at central"
        )
    pool = ExpertPool(model, [_expert_file(text, model, args.hedge) for text in args.expert], kind)
    sources = ContextSources(args.context, model)
    for name in sources.outside if live else ():
        log.info("no reading has %r, so it is expected on %s/context/DEVICE", name, args.prefix)
    given_labels = not live and args.label_every
    settings = SiteSettings(
        pool.layout.features,
        model.classes,
        sources.names,
        args.expert_window or MAX_LABELS,
        args.label_cost or (None if given_labels else DEFAULT_LABEL_COST),
        max(ASK_LIFETIME_S, ASK_LIFETIME_READINGS * model.period_s),
        _sites(args.borrow_from if live else list(simulated_peers(args)), args.prefix),
        _sites(lend_to, args.prefix),
    )
    for learner in learners:
        learner.is_expert = True
    leader = learners[0].posteriors if learners else None
    return [Experts(labels, pool, sources, settings, args.hedge, leader)]


def _expert_file(text: str, model: Model, hedged: bool) -> "ExpertFile":
    from lociq.plugins.experts.pool import ExpertFile

    role, _, path = text.partition("=")
    if not path or Path(text).exists():
        return ExpertFile(Path(text))
    roles = [role.name for role in model.roles if role.name]
    if role not in roles:
        known = f"name one of {', '.join(roles)}" if roles else "give just the file"
        raise LociqError(f"--expert {text}: the model has no role {role!r}; {known}")
    if not hedged:
        raise LociqError(f"--expert {text} sees only a part of its group; add --hedge")
    return ExpertFile(Path(path), role)


def simulated_peers(args: argparse.Namespace) -> dict[str, list[Path]]:
    peers: dict[str, list[Path]] = {}
    for text in args.borrow_from:
        site, _, path = text.partition("=")
        if not path:
            raise LociqError(f"--borrow-from {text} names no expert; write it as SITE=FILE.onnx")
        peers.setdefault(site, []).append(Path(path))
    return peers


def _sites(names: list[str], own: str) -> tuple[str, ...]:
    sites = tuple(dict.fromkeys(checked_name(name, "a peer's prefix") for name in names))
    if own in sites:
        raise LociqError(f"{own!r} is this central's own prefix; give each site its own --prefix")
    if len(sites) > MAX_PEERS:
        raise LociqError(f"{len(sites)} peers are too many; give at most {MAX_PEERS}")
    return sites
