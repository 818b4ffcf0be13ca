"""A site's state as bytes. What was learnt outlives a change in the set of experts."""

import logging
from typing import Any

import numpy as np

from lociq.bandits.experts import Case
from lociq.bandits.local import LocalLearner
from lociq.bandits.requests import LabelRequest
from lociq.bandits.site import Site
from lociq.common.bundle import Arrays, Format
from lociq.common.errors import MalformedError

log = logging.getLogger(__name__)

FORMAT = Format("choice of experts", b"LQCH", version=1, max_bytes=256 << 20)


def pack(site: Site) -> bytes:
    parts = {
        f"learner{i}": learner.bandit.to_arrays() | learner.history.to_arrays()
        for i, learner in enumerate(site.learners)
    }
    parts |= {f"lender {name}": lender.bandit.to_arrays() for name, lender in site.lenders.items()}
    if site.hedge:
        parts["hedge"] = site.hedge.to_arrays()
    parts["asks"] = {
        "values": np.array([request.case.values for request in site.requests.open], np.float32)
    }
    meta = {
        "problem": _problem(site),
        "text": sorted(site.contexts.text),
        "spellings": list(site.contexts.spellings.items()),
        "counts": [
            site.readings,
            site.labels,
            site.runs,
            site.requests.made,
            site.requests.answered,
        ],
        "asks": [
            [case.subject, case.time_s, case.point, state, expires_s]
            for case, state, expires_s in site.requests.open
        ],
        "learners": [[each.name, _identities(each), each.uses] for each in site.learners],
        "lenders": {name: each.bandit.contexts.unordered for name, each in site.lenders.items()},
    }
    arrays = {f"{part}/{key}": array for part, own in parts.items() for key, array in own.items()}
    return FORMAT.pack(meta, arrays)


def restore(site: Site, blob: bytes) -> None:
    """Fill a new site with what `pack` stored."""
    meta, arrays = FORMAT.unpack(blob)
    parts: dict[str, Arrays] = {}
    for name, array in arrays.items():
        part, _, key = name.rpartition("/")
        parts.setdefault(part, {})[key] = array
    try:
        if meta["problem"] == _problem(site):
            _restore(site, meta, parts)
        else:
            log.warning(
                "the contexts, the features or the classes have changed; choosing experts afresh"
            )
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise MalformedError(f"a damaged {FORMAT.name} ({error!r})") from error


def _restore(site: Site, meta: dict[str, Any], parts: dict[str, Arrays]) -> None:
    site.contexts.text.update(meta["text"])
    site.contexts.spellings.update(meta["spellings"])
    site.readings, site.labels, site.runs, site.requests.made, site.requests.answered = meta[
        "counts"
    ]
    if site.settings.label_cost is not None:
        site.requests.open = tuple(
            LabelRequest(Case(subject, time_s, values, tuple(point)), state, expires_s)
            for (subject, time_s, point, state, expires_s), values in zip(
                meta["asks"], parts["asks"]["values"], strict=True
            )
        )
    learners = {learner.name: learner for learner in site.learners}
    for index, (name, identities, uses) in enumerate(meta["learners"]):
        if learner := learners.get(name):
            moved = _moved(identities, _identities(learner))
            learner.bandit.restore(parts[f"learner{index}"], moved)
            learner.history.restore(parts[f"learner{index}"], moved)
            for before, now in moved.items():
                learner.uses[now] = uses[before]
    first = site.learners[0]
    lent = _moved(meta["learners"][0][1], _identities(first)[: len(first.experts)])
    for name in site.lenders.keys() & meta["lenders"].keys():
        site.lenders[name].expect(meta["lenders"][name])
        site.lenders[name].bandit.restore(parts[f"lender {name}"], lent)
    stored = [[name, identities] for name, identities, _ in meta["learners"]]
    if site.hedge and stored == [[each.name, _identities(each)] for each in site.learners]:
        site.hedge.restore(parts["hedge"])


def _problem(site: Site) -> list[list[str]]:
    settings = site.settings
    return [list(names) for names in (settings.contexts, settings.features, settings.classes)]


def _identities(learner: LocalLearner) -> list[str]:
    own = [f"{expert.name} {expert.version}" for expert in learner.experts]
    return own + learner.names[len(own) :]


def _moved(stored: list[str], current: list[str]) -> dict[int, int]:
    return {index: current.index(name) for index, name in enumerate(stored) if name in current}
