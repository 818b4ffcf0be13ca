"""The central's part in a live cascade: it takes forwarded readings through the later stages.

Every verdict is published on `verdict/<device>`. A device's state is that of its latest reading
that has one; while the workers keep a reading for long, it is `unchecked`.
"""

import json
import math
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lociq.cascade import messages
from lociq.cascade.dispatcher import Dispatcher
from lociq.cascade.measure import open_stage
from lociq.cascade.packing import is_cascade, unpack
from lociq.cascade.query import CENTRAL, DEVICE
from lociq.common.arrays import Floats, Readings
from lociq.fleet.host import PluginHost
from lociq.fleet.plugin import Plugin
from lociq.fleet.shadow import DeviceShadow
from lociq.inference.gate import STATES, Verdict
from lociq.model.model import Model

HOLD_S = 2.0
"""How long the state before may stand in for a reading that is with the workers."""
GATE_PROBLEM = "its stages do not run, so it forwards every reading; see `lociq doctor`"


@dataclass(eq=False)
class _Forwarded:
    device: DeviceShadow
    reading: Readings
    at: float
    number: int = 0
    verdict: tuple[int, float] | None = None


@dataclass
class _Track:
    last: _Forwarded | None = None
    shown: int = 0
    """Verdicts on readings numbered below this are too old to be the device's state."""
    numbers: int = 0


class _Running(NamedTuple):
    dispatcher: Dispatcher
    by_ticket: dict[int, _Forwarded]


class Cascades(Plugin):
    name = "cascade"
    topics = (messages.DISPATCHERS,)

    def __init__(self, workers: bool, new_session: Callable[[], int]) -> None:
        """Without `workers`, as in a replay, every stage past the device runs here."""
        self._workers, self._new_session = workers, new_session
        self._counts: Counter[int] = Counter()
        self._running: dict[str, _Running] = {}
        self._tracks: dict[str, _Track] = {}
        self._held: OrderedDict[_Forwarded, None] = OrderedDict()
        self._arrived: _Forwarded | None = None
        self._confidence = 0.0

    def start(self, host: PluginHost, now: float) -> None:
        super().start(host, now)
        for plan in host.plans.values():
            if is_cascade(plan.current):
                self._running_for(plan.current, now)

    def judge(self, device: DeviceShadow, reading: Readings, now: float) -> Floats | None:
        """Keep the state. `on_evidence` follows at once, and knows if the reading is new."""
        if not _runs_cascade(device):
            return None
        self._arrived = _Forwarded(device, reading, now)
        held = device.evidence.state if device.evidence.current else None
        state = STATES.index(held) if held and held in STATES else Verdict.UNCHECKED
        self._confidence = device.evidence.confidence if held in STATES else 0.0
        return np.asarray(np.eye(len(STATES))[state])

    def on_evidence(self, device: DeviceShadow, readings: int, now: float) -> None:
        arrived, self._arrived = self._arrived, None
        track = self._tracks.setdefault(device.id, _Track())
        if arrived is None:
            if device.evidence.reference:  # its own verdict, on a later reading than any here
                track.shown, track.last = track.numbers + 1, None
            return
        assert device.loaded_model
        device.evidence.confidence, last = self._confidence, track.last
        if last and not readings and last.reading.tobytes() == arrived.reading.tobytes():
            # A device repeats its reading after each keyframe.
            self._show(last, *last.verdict or (Verdict.UNCHECKED, 0.0))
            return
        gated = not device.onnx_failed
        if not gated:
            self.host.set_problem(device, "onnx", GATE_PROBLEM, now)
        track.numbers += 1
        track.last, arrived.number = arrived, track.numbers
        dispatcher, by_ticket = self._running_for(device.loaded_model.model, now)
        by_ticket[int(dispatcher.submit(arrived.reading[None], now, gated)[0])] = arrived
        self._held[arrived] = None
        self._flush(now)

    def on_message(self, path: str, payload: bytes, now: float) -> None:
        for dispatcher, _ in self._running.values():
            if path.split("/")[1] == dispatcher.plan.id:
                dispatcher.receive(messages.decode(payload, dispatcher.plan), now)
        self._flush(now)

    def next_wake(self) -> float:
        held_until = next((forwarded.at + HOLD_S for forwarded in self._held), math.inf)
        return min([held_until, *(run.dispatcher.next_wake() for run in self._running.values())])

    def tick(self, now: float) -> None:
        for dispatcher, _ in self._running.values():
            dispatcher.tick(now)
        while self._held and (oldest := next(iter(self._held))).at + HOLD_S <= now:
            del self._held[oldest]
            self._show(oldest, Verdict.UNCHECKED, 0.0)
            self.host.report(oldest.device, now)
        self._flush(now)

    def overview(self) -> dict[str, Any]:
        counts = {verdict.name.lower(): self._counts[verdict] for verdict in Verdict}
        rows = []
        for dispatcher, _ in self._running.values():
            plan, pool = dispatcher.plan, dispatcher.pool
            places = dict.fromkeys(pool.dead, "no worker") | dict.fromkeys(dispatcher.here, CENTRAL)
            places |= dict.fromkeys(pool.alive, "worker") | dict.fromkeys(
                plan.stages_on(DEVICE), DEVICE
            )
            for stage in plan.stages_on(DEVICE) + [s for chain in pool.chains for s in chain]:
                rows.append([plan.id, plan.query.names[stage], places.get(stage, "no worker yet")])
        return {
            "headline": f"Of {sum(counts.values()):,} forwarded readings, {counts['passed']:,} "
            f"passed and {counts['unchecked']:,} went unchecked.",
            "tables": [{"title": "Stages", "columns": ["plan", "stage", "runs on"], "rows": rows}],
            **counts,
        }

    def _running_for(self, model: Model, now: float) -> _Running:
        if model.id not in self._running:
            # After a rollout, the plan before is kept only while it is of use.
            in_use = {d.loaded_model.model.id for d in self.host.devices.values() if d.loaded_model}
            in_use |= {plan.current.id for plan in self.host.plans.values()}
            self._running = {
                key: run for key, run in self._running.items() if key in in_use or run.by_ticket
            }
            plan, blobs = unpack(model)
            here = plan.stages_on(DEVICE) + plan.stages_on(CENTRAL)
            scorers = {
                stage: open_stage(plan.query.stages[stage], blobs[stage], len(plan.features))
                for stage in (here if self._workers else range(len(blobs)))
            }
            self._running[model.id] = _Running(
                Dispatcher(plan, scorers, self._new_session(), now), {}
            )
        return self._running[model.id]

    def _flush(self, now: float) -> None:
        for dispatcher, by_ticket in self._running.values():
            for to, message in dispatcher.outbox:
                self.host.publish(messages.path(dispatcher.plan, to), messages.encode(message))
            for text in dispatcher.pool.notices:
                self.host.notify(text, now)
            for found in dispatcher.verdicts:
                for ticket, verdict, confidence in zip(
                    *(a.tolist() for a in found[:3]), strict=True
                ):
                    self._announce(by_ticket.pop(ticket), verdict, confidence, now)
            for sent in (dispatcher.outbox, dispatcher.pool.notices, dispatcher.verdicts):
                sent.clear()

    def _announce(self, forwarded: _Forwarded, verdict: int, confidence: float, now: float) -> None:
        forwarded.verdict = verdict, confidence
        self._held.pop(forwarded, None)
        self._counts[verdict] += 1
        told = {"time": forwarded.at, "state": STATES[verdict], "confidence": round(confidence, 3)}
        self.host.publish(f"verdict/{forwarded.device.id}", json.dumps(told).encode())
        self._show(forwarded, verdict, confidence)
        self.host.report(forwarded.device, now)

    def _show(self, forwarded: _Forwarded, verdict: int, confidence: float) -> None:
        device, track = forwarded.device, self._tracks[forwarded.device.id]
        is_newest = forwarded.number >= track.shown
        if is_newest and device.evidence.current and _runs_cascade(device):
            track.shown = forwarded.number
            device.evidence.state, device.evidence.confidence = STATES[verdict], confidence


def _runs_cascade(device: DeviceShadow) -> bool:
    return bool(device.loaded_model and is_cascade(device.loaded_model.model))
