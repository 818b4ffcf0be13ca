"""A kind's states as the operator has edited them: labelled readings, from which to train."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Self

import numpy as np

from lociq.fleet.events import Label
from lociq.fleet.layout import Layout
from lociq.fleet.plans import RolloutPlan
from lociq.model.model import Model
from lociq.plugins.states.runs import Run, trace_of
from lociq.traces.trace import UNLABELLED, Trace

MODEL_FILE = ""
"""The source of the rows that come from a model's own sample. No device has this id."""


@dataclass(frozen=True, eq=False)
class StatesDraft:
    trace: Trace
    parent_id: str
    """Of the model that was running when the edits began, if any was."""
    model_id: str = ""
    """Of the model that has exactly these states, if there is one yet."""

    @classmethod
    def of(cls, model: Model) -> Self:
        rows, labels = model.arrays["sample.values"], model.arrays["sample.label"]
        run = Run(MODEL_FILE, np.arange(len(rows), dtype=np.float64) * model.period_s, rows)
        trace = trace_of(Layout(model).features, [run])
        labelled = replace(trace, classes=model.classes, label=labels.astype(np.int64))
        return cls(labelled, origin_id(model), origin_id(model))

    @property
    def from_model(self) -> bool:
        return MODEL_FILE in self.trace.sources

    def edited(self, trace: Trace) -> Self:
        return type(self)(trace, self.model_id or self.parent_id)

    def fits(self, plan: RolloutPlan | None) -> bool:
        """False once the operator has rolled out a model that was made elsewhere."""
        if not plan:
            return not self.parent_id
        running = {origin_id(model) for model in (plan.current, plan.candidate) if model}
        return bool(running & {self.parent_id, self.model_id})


def origin_id(model: Model) -> str:
    """A model that `--learn` has rolled out has the states of the one that it was learned from."""
    return str(model.notes.get("learned", {}).get("from", model.id))


def renamed(trace: Trace, names: Mapping[str, str]) -> Trace:
    """Classes that get the same name become one."""
    new = [names.get(name, name) for name in trace.classes]
    classes = tuple(dict.fromkeys(new))
    codes = np.array([*map(classes.index, new), UNLABELLED], np.int64)
    return replace(trace, classes=classes, label=codes[trace.label])


def numbered(trace: Trace, kept: Collection[str], stem: str, taken: Collection[str]) -> Trace:
    """Name each class but the `kept` with the stem and a number, avoiding the `taken` names."""
    free = (name for n in count(1) if (name := f"{stem} {n}") not in {*taken, *kept})
    return renamed(trace, {name: next(free) for name in trace.classes if name not in kept})


def with_runs(trace: Trace, runs: Sequence[Run], state_class: str) -> Trace:
    added = trace_of(trace.features, runs)
    sources = tuple(dict.fromkeys((*trace.sources, *added.sources)))
    classes = tuple(dict.fromkeys((*trace.classes, state_class)))
    source_codes = np.array([sources.index(name) for name in added.sources], np.int64)
    return Trace(
        trace.features,
        np.concatenate([trace.values, added.values]),
        np.concatenate([trace.times_s, added.times_s]),
        sources,
        np.concatenate([trace.source, source_codes[added.source]]),
        classes,
        np.concatenate([trace.label, np.full(len(added), classes.index(state_class))]),
    )


def with_labels(trace: Trace, labels: Iterable[Label]) -> Trace:
    """Give the rows that a label covers its state."""
    classes, codes = list(trace.classes), trace.label.copy()
    rows_of = dict(zip(trace.sources, trace.rows_by_source(), strict=False))
    for subject, start, end, state in labels:
        rows = rows_of.get(subject, np.empty(0, np.int64))
        covered = rows[(start <= trace.times_s[rows]) & (trace.times_s[rows] <= end)]
        if state is not None and len(covered):
            classes += [state] if state not in classes else []
            codes[covered] = classes.index(state)
    return replace(trace, classes=tuple(classes), label=codes)
