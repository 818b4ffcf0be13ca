"""Every kind's sample, draft, alarms and unknown readings, as one bundle. A job is not saved."""

from collections.abc import Iterable, Mapping
from typing import Any

from lociq.common.bundle import Arrays, Format
from lociq.plugins.states.draft import StatesDraft
from lociq.plugins.states.kind import DeviceKind
from lociq.plugins.states.runs import Run, pack_runs, unpack_runs
from lociq.plugins.states.sampler import Sampler
from lociq.traces.trace import Trace

FORMAT = Format("store of states", b"LQST", version=1, max_bytes=512 << 20)
_ROW_ARRAYS = ("values", "times_s", "source", "label")

Json = dict[str, Any]


def pack(kinds: Iterable[DeviceKind]) -> bytes:
    meta: Json = {}
    arrays: Arrays = {}

    def add_runs(key: str, features: tuple[str, ...], runs: list[Run]) -> Json:
        heads, arrays[f"{key}.times"], arrays[f"{key}.rows"] = pack_runs(features, runs)
        return {"features": features, "runs": heads}

    for kind in kinds:
        own: Json = meta.setdefault(
            kind.name, {"alarms": kind.editor.alarms, "grown": kind.editor.grown}
        )
        if sampler := kind.sampler:
            own["sample"] = add_runs(f"{kind.name}/sample", sampler.columns, sampler.runs)
            own["started_at"] = sampler.started_at
        if unknown := kind.unknown:
            own["unknown"] = add_runs(f"{kind.name}/unknown", unknown.features, unknown.runs)
        if draft := kind.editor.own_draft:
            trace = draft.trace
            own["draft"] = {
                "ids": [draft.parent_id, draft.model_id],
                "names": [trace.features, trace.sources, trace.classes],
            }
            arrays |= {f"{kind.name}/draft.{name}": getattr(trace, name) for name in _ROW_ARRAYS}
    return FORMAT.pack(meta, arrays)


def restore(kind: DeviceKind, meta: Json, arrays: Arrays) -> None:
    """`meta` is the kind's own."""
    kind.editor.alarms = dict(meta["alarms"])
    kind.editor.grown = list(meta["grown"])
    kind.editor.own_draft = saved_draft(kind.name, meta, arrays)
    if "sample" in meta:
        runs = saved_runs(kind.name, "sample", meta, arrays)
        kind.sampler = Sampler(meta["sample"]["features"], meta["started_at"], runs)
    unknown = kind.unknown
    if unknown and unknown.features == tuple(meta.get("unknown", {}).get("features", ())):
        unknown.runs = saved_runs(kind.name, "unknown", meta, arrays)


def saved_runs(kind: str, key: str, meta: Mapping[str, Any], arrays: Arrays) -> list[Run]:
    times, rows = (arrays[f"{kind}/{key}.{name}"] for name in ("times", "rows"))
    return unpack_runs(meta[key]["runs"], times, rows)


def saved_draft(kind: str, meta: Mapping[str, Any], arrays: Arrays) -> StatesDraft | None:
    if "draft" not in meta:
        return None
    features, sources, classes = map(tuple, meta["draft"]["names"])
    values, times_s, source, label = (arrays[f"{kind}/draft.{name}"] for name in _ROW_ARRAYS)
    trace = Trace(features, values, times_s, sources, source, classes, label)
    return StatesDraft(trace, *meta["draft"]["ids"])
