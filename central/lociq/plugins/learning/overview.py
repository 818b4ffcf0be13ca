"""Learning, as the API, the fleet page and a replay's report show it."""

from typing import Any

from lociq.budget.limit import format_bytes
from lociq.learn.selector import FROZEN
from lociq.plugins.learning.accuracy import AccuracyHistory
from lociq.plugins.learning.promotion import Promoter
from lociq.plugins.learning.state import LearningState

Json = dict[str, Any]


def overview(state: LearningState, promoter: Promoter, accuracy_history: AccuracyHistory) -> Json:
    following, accuracies = state.ranking.leader, state.ranking.accuracies
    parts = [f"following {following if following != FROZEN else 'the frozen model'}"]
    parts.append(f"{promoter.rollouts:,} rollout{'s' * (promoter.rollouts != 1)}")
    if promoter.short_of_bytes:
        parts.append("a better model waits for the bytes to download it")
    ranked = sorted(accuracies.items(), key=lambda pair: -pair[1])
    tables: list[Json] = [
        {
            "title": "Learners on recent labels",
            "columns": ["learner", "accuracy"],
            "rows": [[name, f"{accuracy:.1%}"] for name, accuracy in ranked],
        },
        {
            "title": "Latest rollouts",
            "columns": ["after label", "model", "learner", "why", "download"],
            "rows": [[*r[:-1], format_bytes(r.wire_bytes)] for r in reversed(promoter.history)],
        },
    ]
    chart = {
        "title": "Accuracy on the labels",
        "x_label": "labels",
        "y_label": "accuracy",
        "series": accuracy_history.curves(),
    }
    return {
        "headline": "; ".join(parts),
        "warnings": list(state.drift.warnings().values()),
        "tables": [table for table in tables if table["rows"]],
        "charts": [chart] if accuracies else [],
        "following": following,
        "accuracy_on_labels": accuracies,
        "labels": state.labelled.total,
        "refits": promoter.refits,
        "rollouts": promoter.rollouts,
    }
