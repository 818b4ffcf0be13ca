"""The slow steps. Each runs as a job, and touches nothing of the central.

Importing the trainer takes seconds and much memory, so each step imports what it needs itself.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from lociq.common.arrays import Mask
from lociq.common.errors import LociqError
from lociq.fleet.events import Label
from lociq.model.model import Model
from lociq.parsing.names import why_no_measurement
from lociq.plugins.states.draft import MODEL_FILE, StatesDraft, numbered, with_labels
from lociq.plugins.states.runs import Run, listed, trace_of
from lociq.plugins.states.views import StateView
from lociq.traces.trace import Trace

SHOWN_ROWS, SHOWN_DEVICES = 150, 8
FEWEST_OFFERED = 48
"""Readings. Fewer would not teach a model a state."""
_RISING_SHARE = 0.98


def find_states(
    columns: Sequence[str],
    runs: Sequence[Run],
    labels: Sequence[Label],
    count: int | None,
    taken: Collection[str],
) -> Trace:
    """The states that labels have named keep their names, and the others get none of `taken`."""
    from lociq.model.discovery import discover

    trace = trace_of(columns, sorted(runs, key=lambda run: (run.device, run.times[0])))
    measured = _measured_columns(columns, runs)
    if not measured.any():
        raise LociqError("every column of the sample is empty, a counter or a time")
    features = tuple(name for name, is_kept in zip(columns, measured, strict=True) if is_kept)
    trace = with_labels(replace(trace, features=features, values=trace.values[:, measured]), labels)
    return numbered(discover(trace, count), trace.classes, "state", taken)


def split(trace: Trace, state_class: str, name: str, taken: Collection[str]) -> Trace:
    from lociq.model.discovery import split_state

    others = [each for each in trace.classes if each != state_class]
    return numbered(split_state(trace, state_class), others, name, taken)


def fit(draft: StatesDraft, running: Model | None, alarms: Collection[str]) -> Model:
    """Without the times of its rows, a draft takes the running model's settings and prices."""
    from lociq.model.refit import refit
    from lociq.model.train import TrainOptions, train

    trace = draft.trace
    alarms = tuple(name for name in trace.classes if name in alarms)
    if not (running and draft.from_model):
        return train(trace, TrainOptions(alarms=alarms))
    model = refit(running, trace.values, trace.label, trace.classes, alarms)
    return replace(
        model, notes={key: note for key, note in model.notes.items() if key != "learned"}
    )


def state_views(trace: Trace) -> list[StateView]:
    from lociq.model.description import describe

    views, timed = [], MODEL_FILE not in trace.sources
    for found in describe(trace):
        rows = np.flatnonzero(trace.label == trace.classes.index(found.name))
        shown = rows[np.linspace(0, len(rows) - 1, min(len(rows), SHOWN_ROWS)).astype(np.int64)]
        seen_on = Counter(trace.sources[source] for source in trace.source[rows].tolist())
        views.append(
            StateView(
                found.name,
                share=found.share,
                readings=len(rows),
                devices=[name for name, _ in seen_on.most_common(SHOWN_DEVICES) if name],
                duration_s=found.dwell_s if timed else None,
                by_hour=list(found.hours) if timed and any(found.hours) else None,
                typical=dict(found.typical),
                distinctive=list(found.distinctive),
                sentence=found.sentence if timed else "",
                rows=[listed(row) for row in trace.values[shown]],
            )
        )
    return views


def offers(features: Sequence[str], runs: Sequence[Run]) -> list[tuple[StateView, list[Run]]]:
    """The runs that are alike, each group named by the run that was gathered first."""
    from lociq.model.discovery import discover

    if sum(len(run.times) for run in runs) < FEWEST_OFFERED:
        return []
    trace = discover(trace_of(features, runs))
    lengths = [len(run.times) for run in runs]
    labels = np.split(trace.label, np.cumsum(lengths)[:-1])
    present, of_run = np.unique([np.bincount(own).argmax() for own in labels], return_inverse=True)
    members = [list(compress(runs, of_run == group)) for group in range(len(present))]
    groups = {group[0].id: group for group in members}
    trace = replace(trace, classes=tuple(groups), label=np.repeat(of_run, lengths))
    return [
        (replace(view, name="", id=view.name), groups[view.name])
        for view in state_views(trace)
        if view.readings >= FEWEST_OFFERED
    ]


def _measured_columns(columns: Sequence[str], runs: Sequence[Run]) -> Mask:
    """A clock or a counter would make each stretch of time a state of its own."""
    steps = np.concatenate([np.diff(run.rows, axis=0) for run in runs])
    rises = (steps > 0).mean(axis=0) >= _RISING_SHARE
    is_named = np.isin(columns, list(why_no_measurement(columns)))
    return np.asarray(np.isfinite(steps).any(axis=0) & ~rises & ~is_named)
