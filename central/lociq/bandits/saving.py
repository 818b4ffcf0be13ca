"""A site's state as JSON and arrays. What was learnt outlives a change in the set of experts."""

import logging
from typing import Any

import numpy as np

from lociq.bandits.experts import Case
from lociq.bandits.local import LocalLearner
from lociq.bandits.requests import LabelRequest
from lociq.bandits.site import Site
from lociq.common.bundle import Arrays, Format, prefixed, under

log = logging.getLogger(__name__)

FORMAT = Format("choice of experts", b"LQCH", version=1, max_bytes=256 << 20)


def snapshot(site: Site) -> tuple[dict[str, Any], Arrays]:
    requests = site.requests
    parts = {
        f"learner{i}": learner.bandit.to_arrays() | learner.history.to_arrays()
        for i, learner in enumerate(site.learners)
    }
    parts |= {f"lender {name}": lender.bandit.to_arrays() for name, lender in site.lenders.items()}
    if site.hedge:
        parts["hedge"] = site.hedge.to_arrays()
    parts["asks"] = {
        "values": np.array([request.case.values for request in requests.open], np.float32)
    }
    meta = {
        "problem": _problem(site),
        "text": sorted(site.contexts.text),
        "spellings": list(site.contexts.spellings.items()),
        "counts": [site.readings, site.labels, site.runs, requests.made, requests.answered],
        "asks": [
            [case.subject, case.time_s, case.point, state, expires_s]
            for case, state, expires_s in requests.open
        ],
        "learners": [[each.name, _identities(each), each.uses] for each in site.learners],
        "lenders": {name: each.bandit.contexts.unordered for name, each in site.lenders.items()},
    }
    return meta, {k: a for part, own in parts.items() for k, a in prefixed(part, own).items()}


def restore(site: Site, meta: dict[str, Any], arrays: Arrays) -> None:
    """Fill a new site with a `snapshot`."""
    if meta["problem"] != _problem(site):
        log.warning("the contexts, features or classes have changed; choosing experts afresh")
        return
    site.contexts.text.update(meta["text"])
    site.contexts.spellings.update(meta["spellings"])
    requests = site.requests
    site.readings, site.labels, site.runs, requests.made, requests.answered = meta["counts"]
    if site.settings.label_cost is not None:
        requests.open = tuple(
            LabelRequest(Case(subject, time_s, values, tuple(point)), state, expires_s)
            for (subject, time_s, point, state, expires_s), values in zip(
                meta["asks"], arrays["asks/values"], strict=True
            )
        )
    learners = {learner.name: learner for learner in site.learners}
    for index, (name, identities, uses) in enumerate(meta["learners"]):
        if learner := learners.get(name):
            moved = _moved(identities, _identities(learner))
            learner.bandit.restore(under(f"learner{index}", arrays), moved)
            learner.history.restore(under(f"learner{index}", arrays), moved)
            for before, now in moved.items():
                learner.uses[now] = uses[before]
    first = site.learners[0]
    lent = _moved(meta["learners"][0][1], _identities(first)[: len(first.experts)])
    for name in site.lenders.keys() & meta["lenders"].keys():
        site.lenders[name].expect(meta["lenders"][name])
        site.lenders[name].bandit.restore(under(f"lender {name}", arrays), lent)
    stored = [[name, identities] for name, identities, _ in meta["learners"]]
    if site.hedge and stored == [[each.name, _identities(each)] for each in site.learners]:
        site.hedge.restore(under("hedge", arrays))


def _problem(site: Site) -> list[list[str]]:
    settings = site.settings
    return [list(names) for names in (settings.contexts, settings.features, settings.classes)]


def _identities(learner: LocalLearner) -> list[str]:
    own = [f"{expert.name} {expert.version}" for expert in learner.experts]
    return own + learner.names[len(own) :]


def _moved(stored: list[str], current: list[str]) -> dict[int, int]:
    return {index: current.index(name) for index, name in enumerate(stored) if name in current}
