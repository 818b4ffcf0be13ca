"""A site's overview as the headline, tables and charts that the page and the report show."""

from typing import Any

Json = dict[str, Any]


def display(facts: Json) -> Json:
    learners = [learner for learner in facts["learners"] if len(learner["uses"]) > 1]
    tables = [*map(_regions, learners), _hedge(facts), _peers(facts)]
    return {
        "headline": _headline(facts),
        "tables": [table for table in tables if table["rows"]],
        "charts": [_regret(learner) for learner in learners if learner["regret"]],
    }


def _headline(facts: Json) -> str:
    readings, learners = facts["readings"], facts["learners"]
    if facts["hedge"]:
        lead = max(facts["hedge"], key=lambda adviser: adviser["weight"])
        parts = [f"Hedge gives {lead['weight']:.0%} of its weight to {lead['name']}"]
    elif readings:
        used = sorted(learners[0]["uses"].items(), key=lambda use: -use[1])[:4]
        parts = [", ".join(f"{name} {count / readings:.0%}" for name, count in used if count)]
    else:
        parts = ["no readings yet"]
    if facts["contexts"]:
        relevant = dict.fromkeys(name for learner in learners for name in learner["relevant"])
        parts.append(f"depends on {', '.join(relevant)}" if relevant else "no context matters yet")
    parts.append(f"{facts['labels']:,} labels, {facts['labels_answered']:,} of them on request")
    parts += [f"peer {peer['site']}: {peer['status']}" for peer in facts["borrowing"]]
    return "; ".join(parts)


def _regions(learner: Json) -> Json:
    return {
        "title": f"Which expert is used where{_of(learner)}",
        "columns": ["where", "expert", "readings", "labels"]
        + [f"accuracy of {name}" for name in learner["uses"]],
        "rows": [
            [region["where"], region["expert"], f"{region['share']:.0%}", region["labels"]]
            + [_share(accuracy) for accuracy in region["accuracy"].values()]
            for region in learner["regions"]
        ],
    }


def _regret(learner: Json) -> Json:
    curve = learner["regret"]
    series = {"choices": [[point["readings"], point["choices"]] for point in curve]}
    if curve[-1]["labels"]:
        series["with the labels' cost"] = [
            [point["readings"], point["choices"] + point["labels"]] for point in curve
        ]
    return {
        "title": f"Regret against the best expert in each place, estimated{_of(learner)}",
        "x_label": "readings",
        "y_label": "wrong decisions",
        "series": series,
    }


def _hedge(facts: Json) -> Json:
    return {
        "title": "Hedge",
        "columns": ["local learner", "weight", "accuracy"],
        "rows": [[a["name"], _share(a["weight"]), _share(a["accuracy"])] for a in facts["hedge"]],
    }


def _peers(facts: Json) -> Json:
    borrowing = [
        [p["site"], "lends to this site", p["status"], p["readings"], p["timeouts"]]
        for p in facts["borrowing"]
    ]
    lending = [
        [p["site"], "borrows from this site", "", p["readings"], ""] for p in facts["lending"]
    ]
    return {
        "title": "Peers",
        "columns": ["site", "role", "status", "readings sent", "time-outs"],
        "rows": borrowing + lending,
    }


def _of(learner: Json) -> str:
    return f" ({learner['name']})" if learner["name"] != "choice" else ""


def _share(value: float | None) -> str:
    return "not tried" if value is None else f"{value:.1%}"
