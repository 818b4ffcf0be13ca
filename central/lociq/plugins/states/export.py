"""A kind's sample and its labels as the rows of a trace, from what the plug-ins have saved."""

from collections.abc import Iterator, Mapping

import numpy as np

from lociq.common.bundle import under
from lociq.common.errors import LociqError
from lociq.fleet.plans import RolloutPlan
from lociq.plugins.labels import plugin as labels
from lociq.plugins.states import saving
from lociq.plugins.states.draft import MODEL_FILE, with_labels
from lociq.plugins.states.runs import listed, trace_of, without_overviews

Row = list[float | str | None]


def sample_rows(
    saved: Mapping[str, bytes], plans: Mapping[str, RolloutPlan], kind: str | None = None
) -> tuple[list[str], Iterator[Row]]:
    """The header, and rows of time, source, the values and a label. `saved` is by plug-in.

    Before states were found these are the sample's readings. From then on they are the readings
    that the states are trained from. An operator's label overrides the state that was found.
    """
    kinds, arrays = saving.FORMAT.unpack(saved["states"]) if "states" in saved else ({}, {})
    held = [name for name, meta in kinds.items() if meta.keys() & {"sample", "draft"}]
    if not held:
        raise LociqError("the central has gathered no sample; it does so for devices with no model")
    if kind is None and len(held) == 1:
        kind = held[0]
    if kind is None or kind not in held:
        raise LociqError(f"name the sample's kind with --kind: {', '.join(map(repr, held))}")
    meta, arrays, plan = kinds[kind], under(kind, arrays), plans.get(kind)
    if draft := saving.saved_draft(meta, arrays):
        trace = draft.trace
    else:
        runs = saving.saved_runs("sample", meta["sample"], arrays)
        trace = trace_of(meta["sample"]["features"], without_overviews(runs))
    if "labels" in saved:
        trace = with_labels(trace, labels.stored_labels(labels.FORMAT.unpack(saved["labels"])[0]))
    names = [*(plan.name_of(each) if plan else each for each in trace.classes), None]

    def rows() -> Iterator[Row]:
        for row in np.concatenate([np.empty(0, np.int64), *trace.rows_by_source()]):
            if (source := trace.sources[trace.source[row]]) != MODEL_FILE:
                at = float(trace.times_s[row])
                yield [at, source, *listed(trace.values[row]), names[trace.label[row]]]

    return ["time", "source", *trace.features, "label"], rows()
