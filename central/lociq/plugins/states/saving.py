"""Each kind's sample, draft, edits and unknown readings, as JSON and arrays. A job is not saved."""

from collections.abc import Sequence

import numpy as np

from lociq.common.bundle import Arrays, Format
from lociq.plugins.saved import Json
from lociq.plugins.states.draft import StatesDraft
from lociq.plugins.states.editor import Edit
from lociq.plugins.states.kind import DeviceKind
from lociq.plugins.states.runs import Run, trace_of
from lociq.plugins.states.sampler import Sampler
from lociq.traces.trace import Trace

FORMAT = Format("store of states", b"LQST", version=2, max_bytes=512 << 20, earlier=(1,))
"""Version 1 had no edits to undo, and kept the alarm marks that are now in the kind's plan."""
_DRAFT_ARRAYS = ("draft.values", "draft.times_s", "draft.source", "draft.label")


def pack(kind: DeviceKind) -> tuple[Json, Arrays]:
    editor, keys = kind.editor, dict[int, str]()
    arrays: Arrays = {}

    def add_runs(key: str, features: Sequence[str], runs: Sequence[Run]) -> Json:
        trace = trace_of(features, runs)
        arrays[f"{key}.times"], arrays[f"{key}.rows"] = trace.times_s, trace.values
        return {"features": features, "runs": [[run.device, len(run.times)] for run in runs]}

    def add_draft(draft: StatesDraft) -> Json:
        """Drafts share most of their arrays, and each of those is saved once."""
        trace = draft.trace
        own = trace.values, trace.times_s, trace.source, trace.label
        arrays.update({keys.setdefault(id(each), f"draft.{len(keys)}"): each for each in own})
        return {
            "ids": [*draft.parent_ids, draft.model_id],
            "names": [trace.features, trace.sources, trace.classes],
            "arrays": [keys[id(each)] for each in own],
            "added": draft.added,
            "left_out": trace.left_out,
        }

    meta: Json = {"alarms": editor.marks, "grown": editor.grown, "edits": []}
    if sampler := kind.sampler:
        meta["sample"] = add_runs("sample", sampler.columns, sampler.runs)
        meta["started_at"] = sampler.started_at
    if unknown := kind.unknown:
        meta["unknown"] = add_runs("unknown", unknown.features, unknown.runs)
    if editor.own_draft:
        meta["draft"] = add_draft(editor.own_draft)
    for number, edit in enumerate(editor.edits):
        features = [""] * (edit.runs[0].rows.shape[1] if edit.runs else 0)
        runs = add_runs(f"edit{number}", features, edit.runs)
        draft = edit.draft and add_draft(edit.draft)
        meta["edits"].append(edit._asdict() | runs | {"draft": draft})
    return meta, arrays


def restore(kind: DeviceKind, meta: Json, arrays: Arrays) -> None:
    editor = kind.editor
    editor.marks, editor.grown = dict(meta["alarms"]), list(meta["grown"])
    editor.own_draft = saved_draft(meta, arrays)
    for number, edit in enumerate(meta.get("edits", ())):
        draft, runs = saved_draft(edit, arrays), saved_runs(f"edit{number}", edit, arrays)
        editor.edits.append(
            Edit(edit["text"], draft, edit["names"], edit["marks"], runs, edit["model_id"])
        )
    if sample := meta.get("sample"):
        runs = saved_runs("sample", sample, arrays)
        kind.sampler = Sampler(sample["features"], meta["started_at"], runs)
    unknown = kind.unknown
    if unknown and unknown.features == tuple(meta.get("unknown", {}).get("features", ())):
        unknown.runs = saved_runs("unknown", meta["unknown"], arrays)


def saved_runs(key: str, meta: Json, arrays: Arrays) -> list[Run]:
    ends = np.cumsum([count for _, count in meta["runs"]], dtype=int)
    times, rows = (np.split(arrays[f"{key}.{name}"], ends) for name in ("times", "rows"))
    return list(map(Run, (device for device, _ in meta["runs"]), times, rows))


def saved_draft(meta: Json, arrays: Arrays) -> StatesDraft | None:
    if not (draft := meta.get("draft")):
        return None
    features, sources, classes = map(tuple, draft["names"])
    values, times_s, source, label = (arrays[key] for key in draft.get("arrays", _DRAFT_ARRAYS))
    left_out = draft.get("left_out", {})
    trace = Trace(features, values, times_s, sources, source, classes, label, left_out=left_out)
    *parent_ids, model_id = draft["ids"]
    return StatesDraft(trace, tuple(parent_ids), model_id, tuple(draft.get("added", ())))
