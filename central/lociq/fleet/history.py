"""A device's own changes of state: each is taken once, in order, and asked for again if missed.

The device keeps a change until the central has acknowledged it, and the central acknowledges only
what its store has committed. `taken` is saved in the same batch as the changes, so a central that
restarts recalls exactly those that it lost.
"""

import math

from lociq.common.errors import MalformedError
from lociq.fleet.downlink import MAX_UNACKNOWLEDGED, Downlinks
from lociq.fleet.events import Change
from lociq.fleet.reporter import Reporter
from lociq.fleet.shadow import DeviceShadow
from lociq.protocol import frames
from lociq.protocol.frames import TICKS_PER_S, Stamp

LATE_S = 2.0
RECALL_PAUSE_S = 5.0
"""Packets that were on their way when a recall left must not cause another."""


class ChangeIntake:
    def __init__(self, reporter: Reporter, downlinks: Downlinks, has_store: bool) -> None:
        self._reporter, self._downlinks, self._has_store = reporter, downlinks, has_store

    def take(self, device: DeviceShadow, frame: frames.Changes, now: float) -> None:
        history = device.history
        if frame.after > history.taken or not device.loaded_model:
            history.announced = max(history.announced, frame.through)
            return
        states, ticks = device.loaded_model.journal_states + frame.other_classes, 0
        for past in frame.changes:
            if past.state >= len(states) or "\0" in states[past.state]:  # no database takes that
                raise MalformedError("a change to an unknown class")
            ticks += past.ticks
        epoch, seq = frame.first_stamp
        for past in frame.changes:
            if (epoch, seq) > history.taken:
                history.unacknowledged += 1
                self._take_one(device, states[past.state], past.percent, ticks / TICKS_PER_S, now)
            seq, ticks = seq + 1, ticks - past.ticks
        # The device is sending from here on, so whatever else it has will follow.
        history.announced = history.taken = max(history.taken, Stamp(epoch, seq - 1))
        if not self._has_store:
            history.stored = history.taken

    def recall(self, device: DeviceShadow, now: float) -> None:
        """Ask for missed changes, if there are any. Their classes need a model that is known."""
        history = device.history
        if history.announced > history.taken and device.loaded_model and now >= history.recall_at:
            history.recall_at = now + RECALL_PAUSE_S
            self._downlinks.send(device, frames.Recall(history.taken), now)

    def stored(self, device: DeviceShadow, through: Stamp, now: float) -> None:
        history = device.history
        history.stored = max(history.stored, min(through, history.taken))
        if history.unacknowledged >= MAX_UNACKNOWLEDGED and device.listening:
            self._downlinks.flush(device, now)

    def lost(self, device: DeviceShadow, now: float) -> None:
        """Changes that were taken will never be stored, so the device has to send them again."""
        history = device.history
        history.announced, history.taken = max(history.announced, history.taken), history.stored
        history.changed_at, history.recall_at = 0.0, now
        if device.listening:
            self.recall(device, now)

    def _take_one(
        self, device: DeviceShadow, state: str, percent: int, age_s: float, now: float
    ) -> None:
        history = device.history
        # Delays on the way differ, and must not put a change before the one that it followed.
        at = history.changed_at = max(now - age_s, history.changed_at)
        change = Change(device.id, at, state, min(percent, 100) / 100, age_s > LATE_S)
        if device.journals:
            self._reporter.record(device, change)
        elif age_s or not state:  # the central has its own verdict on any other
            self._reporter.record(device, change, latest=at >= (device.since or 0.0))
        if at > device.evidence_at:
            _outdate_evidence(device, change)


def _outdate_evidence(device: DeviceShadow, change: Change) -> None:
    """A device that is short of bytes may tell of a change without the evidence for it.

    That adds to the history, and leaves the shown state as it was last told. Otherwise heartbeats,
    which a budget per reading does not count, would carry states for nothing.
    """
    if device.score is not None and device.classifier and device.loaded_model:
        decided = device.loaded_model.part.classes[device.classifier.decide(device.score)[0]]
        device.current = device.evidence_at > -math.inf and change.state == decided
