"""What a site has learnt, as plain figures in JSON."""

from collections import Counter
from typing import Any

from lociq.bandits.local import LocalLearner
from lociq.bandits.partition import Cell
from lociq.bandits.regions import describe, regions, relevant_contexts
from lociq.bandits.site import Site

_CURVE_POINTS = 100


def overview(site: Site) -> dict[str, Any]:
    return {
        "readings": site.readings,
        "expert_runs": site.runs,
        "labels": site.labels,
        "labels_asked": site.requests.made,
        "labels_answered": site.requests.answered,
        "label_cost": site.settings.label_cost,
        "label_requests": requests(site),
        "contexts": list(site.contexts.names),
        "learners": [_learner(each, site.settings.label_cost or 0.0) for each in site.learners],
        "hedge": _hedge(site),
        "borrowing": [
            {
                "site": p.name,
                "status": p.status,
                "readings": p.readings_sent,
                "timeouts": p.timeouts,
            }
            for p in site.peers.values()
        ],
        "lending": [
            {"site": name, "readings": each.answers} for name, each in site.lenders.items()
        ],
    }


def requests(site: Site) -> list[dict[str, Any]]:
    return [
        {
            "subject": request.case.subject,
            "time": request.case.time_s,
            "state": site.settings.classes[request.state],
            "expires": request.expires_s,
        }
        for request in site.requests.open
    ]


def _learner(learner: LocalLearner, label_cost: float) -> dict[str, Any]:
    bandit, history = learner.bandit, learner.history
    history.review(bandit)
    visits = Counter(bandit.cell(sample.point) for sample in history.samples)
    return {
        "name": learner.name,
        "uses": dict(zip(learner.names, learner.uses, strict=True)),
        "relevant": relevant_contexts(bandit.root, bandit.contexts),
        "regions": [
            {
                "where": describe(path, bandit.contexts),
                "expert": learner.names[cells[0].ranking[0]],
                "share": round(sum(visits[cell] for cell in cells) / max(visits.total(), 1), 4),
                "labels": sum(cell.labels for cell in cells),
                "accuracy": {name: _accuracy(cells, e) for e, name in enumerate(learner.names)},
            }
            for path, cells in regions(bandit.root)
        ],
        "regret": [
            {"readings": readings, "choices": round(regret, 2), "labels": asked * label_cost}
            for readings, regret, asked in history.curve(_CURVE_POINTS)
        ],
    }


def _accuracy(cells: list[Cell], expert: int) -> float | None:
    """Cell by cell, as an expert is tried more often where it is in use."""
    tried = [cell for cell in cells if cell.tried[expert]]
    if not tried:
        return None
    right = sum(cell.labels * cell.right[expert] / cell.tried[expert] for cell in tried)
    return round(right / max(sum(cell.labels for cell in tried), 1), 4)


def _hedge(site: Site) -> list[dict[str, Any]]:
    if not (hedge := site.hedge):
        return []
    names = [*(learner.name for learner in site.learners), "vote"]
    return [
        {
            "name": name,
            "weight": round(weight, 4),
            "accuracy": round(1 - wrong / hedge.labels, 4) if hedge.labels else None,
        }
        for name, weight, wrong in zip(names, hedge.weights, hedge.mistakes, strict=True)
    ]
