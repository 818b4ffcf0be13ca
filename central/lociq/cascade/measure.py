"""Running stages over a recorded trace: all of them to make a plan, or as a plan says."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lociq.cascade.plan import Plan
from lociq.cascade.query import DEVICE, Query, Stage
from lociq.cascade.sample import ScoredSample
from lociq.common.arrays import Floats, Readings
from lociq.common.errors import LociqError
from lociq.inference.gate import UNSCORED, Scorer, load_scorer, rejects, sift
from lociq.traces.trace import Trace

log = logging.getLogger(__name__)

_CHUNK_ROWS = 8192
_TRUTH = {"1": 1.0, "true": 1.0, "yes": 1.0, "0": 0.0, "false": 0.0, "no": 0.0}
_TRUTH |= {"1.0": 1.0, "0.0": 0.0, "": np.nan, "nan": np.nan, "none": np.nan}


def open_stage(stage: Stage, blob: bytes, features: int) -> Scorer:
    try:
        return load_scorer(blob, features)
    except LociqError as error:
        raise LociqError(f"stage {stage.name!r}: {error}") from error


def truth_of(query: Query, trace: Trace) -> Floats:
    """(stages, readings) of 1, 0, and NaN where there is no label."""
    truth = np.empty((len(query.stages), len(trace)))
    for row, stage in zip(truth, query.stages, strict=True):
        column = trace.extras[stage.label]
        cells, codes = np.unique(
            column if column.dtype.kind == "f" else column.astype(str), return_inverse=True
        )
        try:
            row[:] = np.array([_TRUTH[str(cell).strip().lower()] for cell in cells])[codes]
        except KeyError as error:
            raise LociqError(
                f"column {stage.label!r} holds {error}; a stage's label must be 0 or 1"
            ) from None
    return truth


def measure(query: Query, scorers: Sequence[Scorer], trace: Trace) -> tuple[Query, ScoredSample]:
    """Every stage's scores on the labelled readings, and the query with its times filled in."""
    truth = truth_of(query, trace)
    rows = np.concatenate(trace.rows_by_source())
    rows = rows[~np.isnan(truth.sum(axis=0)[rows])]
    if not len(rows):
        raise LociqError("no reading has a label for every stage; label some with 0 or 1")
    values, scores, stages = trace.values[rows], np.empty((len(scorers), len(rows))), []
    for found, stage, scorer in zip(scores, query.stages, scorers, strict=True):
        start = time.process_time()
        found[:] = scorer(values)
        cost_ms = float(f"{(time.process_time() - start) * 1000 / len(rows):.3g}")
        stages.append(replace(stage, cost_ms=cost_ms) if stage.cost_ms is None else stage)
    scored = np.asarray((scores != UNSCORED).all(axis=0))
    if not scored.any():
        raise LociqError("no reading can be scored by every stage; fill in the missing values")
    if scored.sum() < len(trace):
        log.warning("left out %d readings that lack a label or a score", len(trace) - scored.sum())
    sample = ScoredSample.of(scores, truth[:, rows] == 1).take(scored)
    return replace(query, stages=tuple(stages)), sample


def run_plan(plan: Plan, scorers: Sequence[Scorer], values: Readings) -> Floats:
    """Scores as (stages, readings), with NaN where a reading never reached a stage."""
    scores = np.full((len(scorers), len(values)), np.nan)
    trunk = plan.stages_on(DEVICE)
    for start in range(0, len(values), _CHUNK_ROWS):
        rows, found = values[start : start + _CHUNK_ROWS], scores[:, start : start + _CHUNK_ROWS]
        found[trunk] = sift(rows, [(scorers[s], plan.thresholds[s]) for s in trunk])
        left = np.flatnonzero(~rejects(found[trunk], plan.thresholds[trunk, None]).any(axis=0))
        onward = rows[left] if trunk else rows
        for chain in plan.chains:
            stages = [(scorers[s], plan.thresholds[s]) for s in chain]
            found[np.array(chain)[:, None], left] = sift(onward, stages)
    return scores
