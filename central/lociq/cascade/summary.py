"""What planning found, as JSON for the plan file and as text for the terminal."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lociq.cascade.flows import Performance
from lociq.cascade.plan import COSTS
from lociq.cascade.planner import PlanResult

_OUTCOMES = {
    "predicted": "predicted",
    "measured": "measured on this trace",
    "held_out": "held-out (cross-validated)",
    "untuned": "best order, thresholds at 0.5",
}


def figures(result: PlanResult, method: str) -> dict[str, Any]:
    query, (layout, points) = result.problem.query, result.solution
    sample, measured = result.problem.sample, result.measured
    stages, good = {}, sample.weights
    for stage, _, _ in layout:
        false_alarm, detection = result.problem.curves[stage].rates(points[stage]).tolist()
        stages[query.names[stage]] = {
            "detection_rate": detection,
            "false_alarm_rate": false_alarm,
            "a_priori_selectivity": float(good @ sample.truth[stage] / good.sum()),
            "selectivity": float(measured.onward[stage] / max(measured.reach[stage], 1e-300)),
            "reach": float(measured.reach[stage]),
            "predicted_reach": float(result.predicted.reach[stage]),
        }
        good = good * sample.truth[stage]
    loads_ms = zip(query.nodes, measured.loads_ms.tolist(), strict=True)
    return {
        "method": method,
        **{name: costs(getattr(result, name)) for name in _OUTCOMES},
        "stages": stages,
        "loads_ms": {node.name: load_ms for node, load_ms in loads_ms},
    }


def costs(performance: Performance) -> dict[str, float]:
    return {name: float(getattr(performance, name)) for name in COSTS}


def describe(plan: dict[str, Any]) -> str:
    """`plan` is the plan file's JSON."""
    found = plan["figures"]
    times_ms = {stage["name"]: stage["cost_ms"] for stage in plan["query"]["stage"]}
    rows = []
    for name, stage in found["stages"].items():
        rates = ("detection_rate", "false_alarm_rate", "predicted_reach", "reach", "selectivity")
        rows.append(
            [
                f"{name} (new chain)" if name in plan["forks"] else name,
                plan["placement"][name],
                f"{plan['thresholds'][name]:.4g}",
                f"{times_ms[name]:.3g}",
                *(f"{stage[rate]:.1%}" for rate in rates),
            ]
        )
    head = ["stage", "node", "threshold", "ms", "detects", "false alarms"]
    blocks = [
        table([*head, "predicted reach", "reach", "passes"], rows),
        cost_table({title: found[name] for name, title in _OUTCOMES.items()}),
    ]
    blocks += [
        f"Node {node['name']} spends {found['loads_ms'][node['name']]:.3g} of its "
        f"{node['limit_ms']:g} ms per reading."
        for node in plan["query"]["node"]
        if "limit_ms" in node
    ]
    if not found["measured"]["throughput"]:
        blocks.append("This plan passes nothing: at these costs, missing everything is cheapest.")
    elif not found["measured"]["misses"] + found["measured"]["false_alarms"]:
        blocks.append(
            "No reading was misjudged. If the models were trained on this trace, plan on another."
        )
    return "\n\n".join(blocks)


def cost_table(performances: dict[str, dict[str, float]]) -> str:
    head = ["per reading", "cost", "misses", "false alarms", "delay, ms", "throughput", "goodput"]
    rows = [[name, *(f"{found[key]:.4g}" for key in COSTS)] for name, found in performances.items()]
    return table(head, rows)


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    first, *widths = np.max([[len(cell) for cell in row] for row in (head, *rows)], axis=0)
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in (head, *rows)
    )
