"""A device's own changes of state: each is taken once, in order, and asked for again if missed.

The device keeps a change until the central has acknowledged it, and the central acknowledges only
what its store has committed. `taken` is saved in the same batch as the changes, so a central that
restarts recalls exactly those that it lost.
"""

import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from lociq.common.errors import MalformedError
from lociq.fleet.downlink import Downlinks
from lociq.fleet.events import Change, RunFigures
from lociq.fleet.journal import LatestRun
from lociq.fleet.reporter import Reporter
from lociq.fleet.settings import CentralSettings
from lociq.fleet.shadow import DeviceShadow
from lociq.protocol import frames
from lociq.protocol.frames import FIRST_CLASS, NEVER, TICKS_PER_S, Stamp

LATE_S = 2.0
RECALL_PAUSE_S = 5.0
"""Packets that were on their way when a recall left must not cause another."""
_NO_CLASSES = ("",) * FIRST_CLASS


class ChangeIntake:
    def __init__(self, settings: CentralSettings, reporter: Reporter, downlinks: Downlinks) -> None:
        self._settings, self._reporter, self._downlinks = settings, reporter, downlinks

    def take(self, device: DeviceShadow, frame: frames.Changes, now: float) -> None:
        history, taken, changes = device.history, device.history.taken, frame.changes
        if frame.after > taken or not (states := _states_of(device)):
            history.announced = max(history.announced, frame.through)
            return
        states += frame.other_classes
        ticks = _checked_ticks(frame, states)
        # It was told as soon as the device knew, however far it is dated back.
        is_prompt = not history.has_more and device.shown and device.shown.status.is_current
        history.has_more, kind = frame.more, device.kind or ""
        figures = self._figures(device, frame) if frame.figures else None
        epoch, first = (
            (frame.after.epoch, frame.after.seq + 1) if frame.first == NEVER else frame.first
        )
        for seq, past in enumerate(changes, first):
            at = now - ticks / TICKS_PER_S
            ticks -= past.ticks
            if (epoch, seq) <= taken:
                continue
            is_latest = seq - first == len(changes) - 1 and not frame.more
            is_late = now - at > LATE_S and not (is_latest and is_prompt)
            confidence = past.percent / 100 if past.percent < 100 else 1.0
            change = Change(device.id, at, states[past.state], confidence, is_late, kind)
            if figures and seq - first in figures:
                change = replace(change, figures=figures[seq - first])
            if history.lost:
                change, history.lost = replace(change, lost=history.lost), None
            if epoch > history.taken.epoch:
                change = self._end_last_start(device, epoch, change, now - ticks / TICKS_PER_S)
            # Totals of changes that the central has some of would count those twice.
            if frame.totals and seq == first and frame.summed_from > taken:
                history.lost = {states[state]: (s, starts) for state, s, starts in frame.totals}
            history.taken = Stamp(epoch, seq)
            self._take_one(device, change, is_latest, now)
        if not changes:
            history.taken = max(taken, frame.through)
        # The device is sending from here on, so whatever else it has will follow.
        history.announced = history.taken
        if not self._settings.has_store:
            history.stored = history.taken

    def take_next(self, device: DeviceShadow, frame: frames.NextChange, now: float) -> None:
        past = frames.Past(frame.state, round(100 * device.evidence.confidence), frame.ticks)
        after = Stamp(device.link.epoch, frame.after_seq)
        self.take(device, frames.Changes(after, (past,)), now)

    def recall(self, device: DeviceShadow, now: float) -> None:
        """Ask for missed changes. Their classes need a model that is known."""
        history = device.history
        if now >= history.recall_at and _states_of(device):
            history.recall_at = now + RECALL_PAUSE_S
            self._downlinks.queue(device, frames.Recall(history.taken))

    def stored(self, device: DeviceShadow, through: Stamp, now: float) -> None:
        history = device.history
        history.stored = max(history.stored, min(through, history.taken))
        if device.link.listening:
            self._downlinks.flush(device.link, now)

    def lost(self, device: DeviceShadow) -> None:
        """Changes that were taken will never be stored, so the device has to send them again."""
        history = device.history
        history.announced, history.taken = max(history.announced, history.taken), history.stored
        device.run, history.recall_at = LatestRun(), -math.inf

    def _end_last_start(
        self, device: DeviceShadow, epoch: int, change: Change, next_at: float
    ) -> Change:
        """While an agent was not running, its device was in no state.

        The agent dates that from its last write to the disk, and the central may have seen it for
        longer. An agent that has lost its disk says nothing of it.
        """
        history, ended_at = device.history, 0.0
        if history.ended_epoch < epoch:
            ended_at, history.ended_at = history.ended_at or 0.0, None
        if not change.state:
            return replace(change, at=max(change.at, min(ended_at, next_at)))
        if device.run.state:
            end = Change(device.id, min(ended_at, change.at), "", 0.0, True, change.kind)
            self._reporter.record(device, end)
        return change

    def _take_one(self, device: DeviceShadow, change: Change, is_latest: bool, now: float) -> None:
        history, evidence = device.history, device.evidence
        history.unacknowledged += 1
        device.link.unacknowledged += 1
        if not (is_latest or history.judged_throttled):
            # A reading is dated by its arrival, which a stalled link delays. But had it been taken
            # after this change, the change would have come with it.
            history.judged_at = -math.inf
        if device.journals or change.lost or not change.state:
            self._reporter.record(device, change)
        elif change.at > history.judged_at:  # it fills a stretch that the central did not judge
            if is_latest and evidence.at == now:
                history.began_at = change.at
            elif change.state != device.run.state:
                self._reporter.record(device, change)
        if change.at > evidence.at:
            evidence.take_change(change.state)

    def _figures(
        self, device: DeviceShadow, frame: frames.Changes
    ) -> Mapping[int, Mapping[str, RunFigures]]:
        watched, link = self._settings.values, device.link
        by_change: dict[int, dict[str, RunFigures]] = {}
        for change, column, *numbers in frame.figures:
            is_known = link.terms_serial >= link.values_serial and column < len(watched)
            if is_known and all(map(math.isfinite, numbers)):
                rounded = RunFigures(*(float(f"{number:.7g}") for number in numbers))
                by_change.setdefault(change, {})[watched[column][0]] = rounded
        return by_change


def _states_of(device: DeviceShadow) -> tuple[str, ...]:
    """By the number that its journal gives each. Nothing, if it runs a model that is not known."""
    if device.loaded_model:
        return device.loaded_model.journal_states
    return () if device.running_model else _NO_CLASSES


def _checked_ticks(frame: frames.Changes, states: Sequence[str]) -> int:
    ticks = 0
    for entry in frame.changes + frame.totals:
        if entry.state >= len(states) or "\0" in states[entry.state]:  # no database takes that
            raise MalformedError("a change to an unknown class")
    for past in frame.changes:
        ticks += past.ticks
    return ticks
