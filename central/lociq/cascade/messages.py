"""What a dispatcher and its workers say to each other, and where.

Each stage listens on `work/<plan>/<its number>`, and dispatchers on `work/<plan>/central`.
"""

from typing import Any, NamedTuple

import numpy as np

from lociq.cascade.layout import SOURCE
from lociq.cascade.plan import Plan
from lociq.cascade.search import Offer, Probe
from lociq.common.arrays import Floats, Ints, Mask, Readings
from lociq.common.bundle import Format

FORMAT = Format("worker's message", b"LQWK", version=1, max_bytes=16 << 20)
DISPATCHERS = "work/+/central"


class ScoringJob(NamedTuple):
    """Readings on their way down a chain. They carry their route, so no reordering can touch them.

    It returns to the dispatcher once the route or the readings have run out.
    """

    batch: int
    chain: int
    route: tuple[int, ...]
    tickets: Ints
    """A number for each reading, which no other reading ever has."""
    rows: Readings
    surveyed: Mask
    """These go on even when rejected, so that all the stages can be compared on them."""
    judged: Ints
    """(2, n): the stage and the ticket of each of `scores`."""
    scores: Floats


class TicketedProbe(NamedTuple):
    """A probe, and the readings that its arrays stand for."""

    tickets: Ints
    probe: Probe


class Presence(NamedTuple):
    stage: int
    alive: bool


Message = ScoringJob | TicketedProbe | Offer | Presence
Envelope = tuple[int, Message]
"""The stage that a message is for, and the message."""
_KINDS = {ScoringJob: "Job", TicketedProbe: "Survey", Offer: "Offer", Presence: "Presence"}
"""Their names on the wire."""


def path(plan: Plan, to: int) -> str:
    return f"work/{plan.id}/{'central' if to == SOURCE else to}"


def encode(message: Message) -> bytes:
    content: dict[str, Any] = message._asdict()
    if isinstance(message, TicketedProbe):
        content = {"tickets": message.tickets, **message.probe._asdict()}
    arrays = {key: value for key, value in content.items() if isinstance(value, np.ndarray)}
    meta = {key: value for key, value in content.items() if key not in arrays}
    return FORMAT.pack({"kind": _KINDS[type(message)], **meta}, arrays)


def decode(payload: bytes, plan: Plan) -> Message:
    meta, arrays = FORMAT.unpack(payload)
    known = range(len(plan.layout))

    def stages(key: str) -> tuple[int, ...]:
        found = tuple(map(int, meta[key]))
        if len(set(found)) != len(found) or not set(found) <= {SOURCE, *known}:
            raise ValueError("unknown stages")
        return found

    def array(key: str, dtype: type, *shape: int) -> Any:
        if arrays[key].dtype != dtype or arrays[key].shape != shape:
            raise ValueError(f"{key} of the wrong shape")
        return arrays[key]

    with FORMAT.reading():
        rows, scores = len(arrays.get("tickets", ())), len(arrays.get("scores", ()))
        match meta["kind"]:
            case "Job" if np.isin(arrays["judged"][0], known).all() and SOURCE not in meta["route"]:
                return ScoringJob(
                    int(meta["batch"]),
                    int(meta["chain"]),
                    stages("route"),
                    array("tickets", np.int64, rows),
                    array("rows", np.float32, rows, len(plan.features)),
                    array("surveyed", np.bool_, rows),
                    array("judged", np.int64, 2, scores),
                    array("scores", np.float64, scores),
                )
            case "Survey":
                flow, good = array("flow", np.float64, rows), array("good", np.bool_, rows)
                probe = Probe(int(meta["round"]), stages("before"), stages("after"), flow, good)
                return TicketedProbe(array("tickets", np.int64, rows), probe)
            case "Offer" if meta["order"]:
                chain = stages("before"), stages("order"), tuple(map(float, meta["points"]))
                return Offer(int(meta["round"]), *chain, float(meta["v"]), float(meta["w"]))
            case "Presence" if meta["stage"] in known:
                return Presence(int(meta["stage"]), bool(meta["alive"]))
        raise ValueError("an unknown kind or stage")
