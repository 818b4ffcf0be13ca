"""The slow steps. Each runs as a job, and touches nothing of the central.

Importing the trainer takes seconds and much memory, so each step imports what it needs itself.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from lociq.common.errors import LociqError
from lociq.fleet.events import Label
from lociq.model.model import Model
from lociq.parsing.names import why_no_measurement
from lociq.plugins.states.dead import dead_columns
from lociq.plugins.states.draft import MODEL_FILE, StatesDraft, with_labels
from lociq.plugins.states.runs import Run, filled, listed, trace_of, without_overviews
from lociq.plugins.states.views import StateView
from lociq.traces.names import listed as names
from lociq.traces.trace import Trace

SHOWN_ROWS, SHOWN_DEVICES = 150, 8
FEWEST_OFFERED = 48
"""Readings. Fewer would not teach a model a state."""
_DEAD = "dead"


def find_states(
    columns: Sequence[str],
    runs: Sequence[Run],
    labels: Sequence[Label],
    count: int | None,
    taken: Collection[str],
) -> Trace:
    """The states that labels have named keep their names, and the others get none of `taken`."""
    from lociq.model.discovery import discover
    from lociq.model.loads import load_states

    is_named = np.isin(columns, list(why_no_measurement(columns)))
    measured = np.isfinite(trace_of(columns, runs).values).any(axis=0) & ~is_named
    features = tuple(compress(columns, measured))
    runs = [run._replace(rows=run.rows[:, measured]) for run in runs]
    runs.sort(key=lambda run: (run.device, run.times[0]))
    dead = dead_columns(runs)
    sound = [run for run, columns in zip(runs, dead, strict=True) if not columns.any()]
    trace = _measurements(trace_of(features, without_overviews(sound)))
    if not trace.features:
        raise LociqError("every column of the sample is empty, a counter or a time")
    if len(without_overviews(sound)) < len(sound):
        # An overview's steps would spoil a rhythm, so it serves only to find a machine's runs.
        whole = _measurements(trace_of(features, filled(sound)))
        trace = trace if load_states(whole) is None else whole
    left_out = {f"{features[j]} on {runs[n].device}": _DEAD for n, j in np.argwhere(dead)}
    trace = with_labels(replace(trace, left_out=left_out), labels)
    return discover(trace, count, taken=taken)


def _measurements(trace: Trace) -> Trace:
    """Packed runs blur a counter's rate, so that serves only where there is nothing else."""
    from lociq.traces.measurements import with_measurements_only

    measured = with_measurements_only(trace)
    is_own = np.isin(measured.features, trace.features)
    if not is_own.any():
        return measured
    features = tuple(compress(measured.features, is_own))
    return replace(measured, features=features, values=measured.values[:, is_own])


def findings(trace: Trace) -> str:
    """What the operator should know of the states that `find_states` gave."""
    from lociq.model.description import ONE_STATE

    notes = [f"{ONE_STATE} a number of states."] if len(trace.classes) == 1 else []
    if dead := [name for name, why in trace.left_out.items() if why == _DEAD]:
        notes.append(f"Stretches were left out in which a sensor seems dead: {names(dead)}.")
    return " ".join(notes)


def split(trace: Trace, state_class: str, name: str, taken: Collection[str]) -> Trace:
    from lociq.model.discovery import split_state

    return split_state(trace, state_class, name, taken)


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
                stretch={name: listed(own) for name, own in found.stretch.items() if timed},
                stretch_s=found.stretch_s if timed else 0.0,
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
