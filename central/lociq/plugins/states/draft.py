"""A kind's states as the operator has edited them: labelled readings, from which to train."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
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
_MARGIN = 0.25
"""Of the range of added readings: another device in the same state reads a little differently."""


@dataclass(frozen=True, eq=False)
class StatesDraft:
    trace: Trace
    parent_ids: tuple[str, ...] = ()
    """Of the models that the kind had at the last edit."""
    model_id: str = ""
    """Of the model that has exactly these states, if there is one yet."""
    added: tuple[list[list[float]], ...] = ()
    """For each set of readings that has been added: the least and greatest of its usual values."""

    @classmethod
    def of(cls, model: Model) -> Self:
        rows, labels = model.arrays["sample.values"], model.arrays["sample.label"]
        run = Run(MODEL_FILE, np.arange(len(rows), dtype=np.float64) * model.period_s, rows)
        trace = trace_of(Layout(model).features, [run])
        labelled = replace(trace, classes=model.classes, label=labels.astype(np.int64))
        return cls(labelled, (), origin_id(model))

    @property
    def from_model(self) -> bool:
        return MODEL_FILE in self.trace.sources

    def edited(self, trace: Trace, plan: RolloutPlan | None) -> Self:
        return replace(self, trace=trace, parent_ids=running_ids(plan), model_id="")

    def with_runs(self, runs: Sequence[Run], state_class: str, plan: RolloutPlan | None) -> Self:
        rows = np.nan_to_num(np.concatenate([run.rows for run in runs]))
        low, high = np.quantile(rows, [0.01, 0.99], axis=0)
        bounds = np.array([low, high]) + np.outer([-_MARGIN, _MARGIN], high - low)
        draft = self.edited(_with_runs(self.trace, runs, state_class), plan)
        return replace(draft, added=(*self.added, bounds.tolist()))

    def has_added(self, run: Run) -> bool:
        """Whether the run is like readings that have been added, and so is nothing new."""
        middle = np.median(np.nan_to_num(run.rows), axis=0)
        return any(
            len(low) == len(middle) and ((low <= middle) & (middle <= high)).all()
            for low, high in self.added
        )

    def fits(self, plan: RolloutPlan | None) -> bool:
        """False once the operator has rolled out a model that was made elsewhere."""
        return not plan or not {*self.parent_ids, self.model_id}.isdisjoint(running_ids(plan))


def running_ids(plan: RolloutPlan | None) -> tuple[str, ...]:
    return tuple(origin_id(m) for m in (plan.current, plan.candidate) if m) if plan else ()


def origin_id(model: Model) -> str:
    """A model that `--learn` has rolled out has the states of the one that it was learned from."""
    return str(model.notes.get("learned", {}).get("from", model.id))


def renamed(trace: Trace, names: Mapping[str, str]) -> Trace:
    """Classes that get the same name become one."""
    new = [names.get(name, name) for name in trace.classes]
    classes = tuple(dict.fromkeys(new))
    codes = np.array([*map(classes.index, new), UNLABELLED], np.int64)
    return replace(trace, classes=classes, label=codes[trace.label])


def _with_runs(trace: Trace, runs: Sequence[Run], state_class: str) -> Trace:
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
