"""Whether one device's news is worth a packet by now, and how urgently.

A device waits only while the central shows it as throttled. Otherwise silence would no longer mean
"unchanged". Alarms and faults of the input never wait.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lociq.agent.account import Priority
from lociq.agent.composer import Composer, DeviceDraft
from lociq.agent.local import LocalDevice
from lociq.agent.pacing import Leads

CHANGE_ROOM_BYTES = 24
MOST_UNSENT_CHANGES = 256
"""So many earn a packet even from a device that is throttled."""


class Occasion(NamedTuple):
    """Why a packet is due. One that is not for data may still carry evidence, and then is."""

    priority: Priority
    for_data: bool = False
    more_bytes: int = 0
    """What its changes or its answer must be able to cost, for the packet to be of use."""


UPKEEP = Occasion(Priority.UPKEEP)

Wait = Callable[["DeviceNews", float], tuple[float, float]]
"""Gives the readings for which a new state must last, and the seconds of each."""


class DeviceNews:
    def __init__(self, number: int, device: LocalDevice, max_delay_s: float, wait: Wait) -> None:
        self.number, self.device, self.composer = number, device, Composer(device)
        self.throttled = False
        """As its last packet said of it alone, and not of the whole link."""
        self.is_held = False
        """The same, of it or of the link."""
        self.wake_at = math.inf
        """When `occasion` may give another answer, with nothing else changed."""
        self.look_from = math.inf
        """The same for the time of a reading."""
        self.paid_until = -math.inf
        """When an even part of the link's bytes will have paid for what it has sent."""
        self._max_delay_s, self._wait, self._leads = max_delay_s, wait, Leads()
        self._untold_at = math.inf
        self._calm_at, self._calm_s = -math.inf, 0.0

    @property
    def tells_changes(self) -> bool:
        pipeline = self.device.decider.pipeline
        return pipeline is not None and pipeline.policy.tells_changes

    @property
    def is_told(self) -> bool:
        """Whether no packet would have anything to say of it, but for values that ride along."""
        composer, device = self.composer, self.device
        return composer.is_introduced and not (
            self.throttled
            or composer.has_evidence
            or composer.owes_columns
            or device.journal.behind
            or device.values.is_due
            or device.values.has_moved
            or device.values.has_crossed
            or composer.told_problem != device.input_problem
            or composer.told_verdict.condition != device.decider.verdict.condition
        )

    @property
    def piece_priority(self) -> Priority:
        """A device that has a model to go on with fetches the next from bytes that it can spare."""
        return Priority.BULK if self.device.part else Priority.UPKEEP

    def note_change(self, now: float) -> None:
        decision = self.device.decider.decision
        self._leads.change(decision and decision.state, now)

    def occasion(self, link_throttled: bool, now: float) -> Occasion | None:
        """The most urgent reason for a packet."""
        self.wake_at, self.look_from = math.inf, math.inf
        self.is_held = link_throttled or self.throttled
        if not self._is_due(self.device.read_until, now):  # a replay may have read ahead
            return None
        return min(self._occasions(self.is_held, now), default=None)

    def evidence_priority(self) -> Priority:
        decision = self.device.decider.decision
        if not decision or decision.state == self.composer.told_state:
            return Priority.BULK
        return Priority.ALARM if decision.state in self.device.alarms else Priority.NEWS

    def has_lasted(self, now: float) -> bool:
        """Whether the present state has, for a device that is throttled."""
        if not (self.composer.told_state and self.evidence_priority() == Priority.NEWS):
            return True
        readings, reading_s = self._wait(self, now)
        readings = max(math.floor(readings), self.device.terms.least_wait_readings)
        due_at = self._leads.due_at(readings * reading_s)
        # The reading that is due then may end the state, so it is waited for, if it comes.
        if self.device.read_until >= due_at - reading_s / 2:
            return True
        self.look_from = due_at - reading_s / 2
        return self._is_due(due_at + reading_s / 2, now)

    def commit(self, draft: DeviceDraft, throttled: bool, heartbeat_s: float, now: float) -> None:
        composer = self.composer
        was_introduced, told = composer.is_introduced, composer.told_verdict.condition
        composer.commit(draft)
        self.throttled, self._untold_at = throttled, math.inf
        if draft.has_evidence or composer.told_state is None:
            self._leads.tell(composer.told_state, now)
        if was_introduced and composer.told_verdict.condition > told:
            self._note_fault(heartbeat_s, now)

    def _occasions(self, throttled: bool, now: float) -> Iterator[Occasion]:
        composer, device = self.composer, self.device
        told, condition = composer.told_verdict.condition, device.decider.verdict.condition
        if not (device.part or condition.has_state):
            condition = told  # no state is on show, so its silence can wait for the next packet
        is_calm = self._is_due(self._calm_at, now)
        if told.has_state and not condition.has_state and composer.is_introduced:
            yield Occasion(Priority.ALARM) if throttled else UPKEEP
        if (told.has_state or is_calm) and (news := self._news(throttled, now)) is not None:
            is_promised = composer.is_introduced and not throttled
            yield UPKEEP if is_promised else Occasion(news, for_data=True)
        if composer.owes_columns:
            yield UPKEEP
        is_other = told != condition or composer.told_problem != device.input_problem
        if not composer.is_introduced or (is_other and is_calm):
            yield Occasion(Priority.NEWS)
        if device.values.has_crossed:
            yield Occasion(Priority.NEWS, for_data=True)
        untold = device.journal.behind and self.tells_changes and is_calm and not throttled
        if (
            untold and self._is_delayed_enough(now)
        ) or device.journal.unsent >= MOST_UNSENT_CHANGES:
            yield Occasion(Priority.NEWS, for_data=True, more_bytes=CHANGE_ROOM_BYTES)
        if device.values.is_due:  # they have not fitted into the heartbeat
            yield Occasion(Priority.BULK)
        if device.values.has_moved and self._is_delayed_enough(now):
            yield Occasion(Priority.BULK, for_data=True)

    def _news(self, throttled: bool, now: float) -> Priority | None:
        """The priority of the evidence that the central lacks, if it is worth a packet by now."""
        decider, told = self.device.decider, self.composer.told_state
        if not (decider.decision and decider.pipeline):
            return None
        if told is None or (decider.decision.state != told and self.tells_changes):
            priority = self.evidence_priority()
            if told is None or priority == Priority.ALARM:
                return priority
            if (not throttled or self.has_lasted(now)) and self._is_delayed_enough(now):
                return priority
        has_news = decider.pipeline.policy.has_news
        return Priority.BULK if has_news and self._is_delayed_enough(now) else None

    def _is_delayed_enough(self, now: float) -> bool:
        self._untold_at = min(self._untold_at, now)
        return self._is_due(self._untold_at + self._max_delay_s, now)

    def _is_due(self, at: float, now: float) -> bool:
        if at > now:
            self.wake_at = min(self.wake_at, at)
        return at <= now

    def _note_fault(self, heartbeat_s: float, now: float) -> None:
        """A fault is told at once. The end of one that keeps returning is told ever later, so a
        flapping sensor shows no state, and costs no storm of packets. Only a model knows the
        input's pace."""
        period_s = (self.device.decider.gap_s if self.device.part else heartbeat_s) / 16
        is_back = now < self._calm_at + 8 * max(self._calm_s, 4 * period_s)
        self._calm_s = min(max(2 * self._calm_s, period_s), heartbeat_s) if is_back else 0.0
        self._calm_at = now + self._calm_s
