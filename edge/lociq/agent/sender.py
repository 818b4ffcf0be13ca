"""When a device sends a packet: once something is worth one, and its limits can pay.

Silence means "unchanged" only as long as the device can tell of any change at once. So a packet
after which that may not hold is marked as throttled, while there are still bytes to say so.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from lociq.agent.account import Priority
from lociq.agent.composer import (
    HEADER_BYTES,
    LEAST_PIECE_BYTES,
    MOST_CHANGES,
    Composer,
    PacketDraft,
    Request,
    most_answer_bytes,
)
from lociq.agent.decider import Decider
from lociq.agent.pacing import Pacer
from lociq.agent.state import AgentState
from lociq.protocol import frames
from lociq.protocol.packets import UplinkPacket, encode_uplink, frame_bytes, short_seq
from lociq.protocol.terms import TermsFlags
from lociq.transport.costs import WireCosts

FIRST_RETRY_S = 10.0
"""A request that gets no answer is repeated after this, then twice this, and so on."""
DATAGRAM_RETRY_S = 60.0
"""A datagram link repeats a request by itself. Another meanwhile would fetch the answer twice."""
SLOWEST_LINK_BYTES_PER_S = 2000
BURST_SHARE = 0.125
"""A device may run ahead of its pace by this share of its spare bytes before it holds news back."""
REVIEWS_PER_HEARTBEAT = 8
"""A throttled device looks this often whether it still is."""
RECOVERY_PACKETS = 8
"""It spends a packet on saying that it is not, once it could afford so many."""
_KEYFRAME_BYTES = 48
_CHANGE_ROOM_BYTES = 24
_SOON_S = 1e-3  # past any rounding


class Occasion(NamedTuple):
    """Why a packet is due. One that is not for data may still carry evidence, and then is."""

    priority: Priority
    for_data: bool = False
    more_bytes: int = 0
    """What its changes or its answer must be able to cost, for the packet to be of use."""


_UPKEEP = Occasion(Priority.UPKEEP)


class Sender:
    def __init__(
        self,
        state: AgentState,
        decider: Decider,
        costs: WireCosts,
        boot: int,
        keyframe: Callable[[frames.Stamp], frames.Keyframe],
    ) -> None:
        self.composer = Composer(state, decider)
        self.pacer: Pacer | None = None
        """For the running model."""
        self.costs = costs
        self.stamp = frames.Stamp(state.epoch, 0)
        self.outbox: list[bytes] = []
        self.online = self.answered = False
        self.owes_keyframe = True
        self.wants_link = False
        self.throttled = False
        """As the last packet said."""
        self.heartbeat_s = frames.DEFAULT_HEARTBEAT_S
        self.uncounted_readings = 0
        self.sent_at = -math.inf
        self.answer_due_at = -math.inf
        """Until then a request of the device's may still be answered."""
        self.retries = 0
        """Requests since the last that was answered."""
        self.review_at = -math.inf
        self.wake_at = -math.inf
        self.wake_in_readings = math.inf
        """`act` has nothing new to do before either of these two."""
        self._state, self._decider, self._boot, self._keyframe = state, decider, boot, keyframe
        self._calm_at, self._calm_s = -math.inf, 0.0
        self._recovered = False

    def demand_keyframe(self) -> None:
        self.owes_keyframe = True
        self.composer.start_over()

    def stop_waiting(self) -> None:
        """The central has answered the device's request."""
        self.answer_due_at, self.retries = -math.inf, 0

    def replan(self, now: float) -> None:
        account = self._state.account
        if self.pacer and (account.windows or self.pacer.surcharge):
            self.pacer.plan(partial(account.packets_paid_for, slack=BURST_SHARE, now=now), now)

    def act(self, now: float) -> None:
        """Send what is due. If the link is down, note whether it is worth bringing up."""
        if self.throttled and now >= self.review_at:
            self.review_at = now + self.heartbeat_s / REVIEWS_PER_HEARTBEAT
            self.replan(now)
            self._recovered = not self._would_throttle(0, RECOVERY_PACKETS, now)
        self.wants_link, self.wake_at, self.wake_in_readings = False, math.inf, math.inf
        while (occasion := self._occasion(now)) and self._try(occasion, now):
            pass
        timers = (self._heartbeat_at, self.answer_due_at, self._calm_at, self.review_at)
        self.wake_at = min([self.wake_at, *(at for at in timers if at > now)])

    def answer(
        self, now: float, replies: Sequence[frames.Uplink] = (), request: Request | None = None
    ) -> None:
        """The central asks only for what it takes to be affordable. If it is not, none goes."""
        self._try(Occasion(Priority.ALARM, for_data=True), now, replies, request)

    def send_last(self, now: float, last: Sequence[frames.Uplink]) -> None:
        """Before hanging up for long. This comes out of the headroom, if need be."""
        draft = self.composer.draft(now, evidence=False, is_heartbeat=False)
        self._add_changes(draft, False, Priority.UPKEEP, now)
        draft.frames.extend(last)
        self._send(draft, False, self.throttled or not last, now)

    @property
    def _heartbeat_at(self) -> float:
        return self.sent_at + self.heartbeat_s

    def _occasion(self, now: float) -> Occasion | None:
        """The most urgent reason for a packet."""
        state, composer = self._state, self.composer
        if self.owes_keyframe or now >= self._heartbeat_at:
            return _UPKEEP
        if not self.answered:
            return _UPKEEP if now >= self.answer_due_at else None
        told, condition = composer.told_verdict.condition, self._decider.verdict.condition
        if told.has_state and not condition.has_state:
            return Occasion(Priority.ALARM) if self.throttled else _UPKEEP
        if (told.has_state or now >= self._calm_at) and (news := self._news()) is not None:
            return Occasion(news, for_data=True) if self.throttled else _UPKEEP
        if composer.owes_columns or (
            composer.told_serial != state.terms.serial and state.terms.flags & TermsFlags.CONFIRM
        ):
            return _UPKEEP
        if (told != condition and now >= self._calm_at) or self._recovered:
            return Occasion(Priority.NEWS)
        journal = state.journal
        untold = journal.behind and self._tells_changes and now >= self._calm_at
        if (untold and not self.throttled) or journal.unsent >= MOST_CHANGES:
            return Occasion(Priority.NEWS, for_data=True, more_bytes=_CHANGE_ROOM_BYTES)
        if composer.values.has_moved:
            return Occasion(Priority.BULK, for_data=True)
        if state.models.downloading and now >= self.answer_due_at:
            worthwhile = most_answer_bytes(self.costs, 3 * LEAST_PIECE_BYTES // 2)
            return Occasion(
                composer.piece_priority, False, worthwhile - state.account.reserved_bytes
            )
        return None

    @property
    def _tells_changes(self) -> bool:
        return self._decider.pipeline is not None and self._decider.pipeline.policy.tells_changes

    def _news(self) -> Priority | None:
        """The priority of the evidence that the central lacks, if it is worth a packet by now."""
        decision, pipeline = self._decider.decision, self._decider.pipeline
        told = self.composer.told_state
        if not (decision and pipeline and self.pacer):
            return None
        if told is None or (decision.state != told and pipeline.policy.tells_changes):
            if not (wait := self._readings_to_wait()):
                return self._evidence_priority()
            self.wake_in_readings = min(self.wake_in_readings, wait)
        return Priority.BULK if pipeline.policy.has_news else None

    def _readings_to_wait(self) -> int:
        """Until the present state is worth a packet."""
        decision = self._decider.decision
        if not (self.throttled and decision and self.pacer and self.composer.told_state):
            return 0
        return self.pacer.readings_to_wait(decision.state, self._state.terms.least_wait_readings)

    def _evidence_priority(self) -> Priority:
        decision = self._decider.decision
        if not (decision and self.pacer) or decision.state == self.composer.told_state:
            return Priority.BULK
        return Priority.ALARM if decision.state in self.pacer.alarms else Priority.NEWS

    def _try(
        self,
        occasion: Occasion,
        now: float,
        replies: Sequence[frames.Uplink] = (),
        request: Request | None = None,
    ) -> bool:
        """Return whether a packet went."""
        account = self._state.account
        if not self.answered:
            self.demand_keyframe()
        is_limited = bool(account.windows)
        if self.online or is_limited:
            draft = self._draft(occasion, now, replies, request)
            is_data = occasion.for_data or draft.has_evidence
            if is_limited and not self._affords(occasion, draft, is_data, now):
                return False
        if not self.online:
            self.wants_link = True
            return False
        self._add_changes(draft, is_data, Priority.ALARM, now)
        piece = self._add_piece(draft, now)
        cost = self.costs.up(self._length(draft)) if is_limited else 0
        is_holding = (self.retries and not self.answered) or (
            self.composer.has_evidence and not draft.has_evidence
        )
        self._send(
            draft, is_data, bool(is_holding) or self._would_throttle(cost, 1, now, is_data), now
        )
        if piece or not self.answered:
            self._await_answer(piece.length if piece else 0, now)
        return True

    def _draft(
        self,
        occasion: Occasion,
        now: float,
        replies: Sequence[frames.Uplink],
        request: Request | None,
    ) -> PacketDraft:
        """A limit per reading counts an upkeep packet only if it carries evidence. So under such a
        limit, evidence rides along only if it would be worth a packet of its own."""
        account, is_heartbeat = self._state.account, now >= self._heartbeat_at
        draft = self.composer.draft(now, evidence=True, is_heartbeat=is_heartbeat, request=request)
        draft.frames.extend(replies)
        if account.has_limit_per_reading and draft.has_evidence and not occasion.for_data:
            cost = self.costs.up(self._length(draft))
            lack = account.shortfall(0, cost, self._evidence_priority(), now)
            if lack.readings or self._readings_to_wait():
                return self.composer.draft(now, evidence=False, is_heartbeat=is_heartbeat)
        return draft

    def _affords(self, occasion: Occasion, draft: PacketDraft, is_data: bool, now: float) -> bool:
        """If not, note when to look again."""
        account = self._state.account
        cost = self.costs.up(self._length(draft)) + occasion.more_bytes
        connection = 0 if self.online else self.costs.connection_bytes - account.reserved_bytes
        lack = account.shortfall(cost + connection, cost if is_data else 0, occasion.priority, now)
        if lack.seconds:
            self.wake_at = min(self.wake_at, now + lack.seconds + _SOON_S)
        if lack.readings:
            self.wake_in_readings = min(self.wake_in_readings, lack.readings)
        return not lack

    def _await_answer(self, answer_bytes: int, now: float) -> None:
        if answer_bytes:
            self._state.account.reserve(most_answer_bytes(self.costs, answer_bytes))
        first_s = DATAGRAM_RETRY_S if self.costs.datagram else FIRST_RETRY_S
        first_s += answer_bytes / SLOWEST_LINK_BYTES_PER_S
        wait_s = min(first_s * 2.0 ** min(self.retries, 20), max(self.heartbeat_s, first_s))
        self.answer_due_at, self.retries = now + wait_s, self.retries + 1

    def _length(self, draft: PacketDraft) -> int:
        keyframe_bytes = _KEYFRAME_BYTES if self.owes_keyframe else 0
        return HEADER_BYTES + keyframe_bytes + sum(map(frame_bytes, draft.frames))

    def _add_changes(
        self, draft: PacketDraft, is_data: bool, priority: Priority, now: float
    ) -> None:
        """History takes the bytes that are left, before any later news can."""
        account = self._state.account
        # After a reboot their ages are wrong, until the central has said for how long it was off.
        if self._state.journal.behind and not self._state.reboot_epoch:
            room: float = self.costs.max_packet_bytes if self.answered else 2 * _CHANGE_ROOM_BYTES
            if account.windows:
                room = min(
                    room, account.spare(priority, is_data, now) - self.costs.up(self._length(draft))
                )
            self.composer.add_changes(draft, room, now)

    def _add_piece(self, draft: PacketDraft, now: float) -> frames.WantPiece | None:
        if not (self._state.models.downloading and self.answered and now >= self.answer_due_at):
            return None
        account = self._state.account  # the bytes for a piece that did not come are free again
        spare = account.spare(self.composer.piece_priority, False, now) + account.reserved_bytes
        piece = self.composer.want_piece(spare - self.costs.up(self._length(draft)), self.costs)
        draft.frames.extend(filter(None, [piece]))
        return piece

    def _would_throttle(self, cost: int, packets: int, now: float, is_data: bool = False) -> bool:
        """Whether news may have to wait, after `cost` and before so many more packets."""
        state, pipeline = self._state, self._decider.pipeline
        if not (pipeline and pipeline.policy.tells_changes):
            return False
        if (self.pacer and self.pacer.surcharge) or state.terms.least_wait_readings:
            return True
        if not state.account.windows:
            return False
        policy = pipeline.policy
        evidence_bytes = 0 if policy.reading is None else policy.reading.nbytes
        more = packets * (state.account.wake_bytes + evidence_bytes)
        priority = Priority.BULK if policy.block_readings == 1 else Priority.NEWS
        data_bytes = packets * self.costs.up(_CHANGE_ROOM_BYTES + evidence_bytes)
        data_bytes += cost if is_data else 0
        return bool(state.account.shortfall(cost + more, data_bytes, priority, now))

    def _send(self, draft: PacketDraft, is_data: bool, throttled: bool, now: float) -> None:
        composer, told = self.composer, self.composer.told_verdict.condition
        composer.commit(draft)
        self.stamp = self.stamp.advanced()
        if self.owes_keyframe:
            draft.frames.insert(0, self._keyframe(self.stamp))
        elif composer.told_verdict.condition > told:
            self._note_fault(now)
        if self.pacer and (draft.has_evidence or composer.told_state is None):
            self.pacer.told(composer.told_state)
        seq = short_seq(self.stamp, self._boot)
        packet = UplinkPacket(seq, draft.frames, self.uncounted_readings, throttled, not is_data)
        self.outbox.append(encode_uplink(packet))
        self._state.account.pay(self.costs.up(len(self.outbox[-1])), is_data, now)
        self.owes_keyframe = self._recovered = False
        self.throttled, self.sent_at, self.uncounted_readings = throttled, now, 0
        self.review_at = now + self.heartbeat_s / REVIEWS_PER_HEARTBEAT if throttled else -math.inf

    def _note_fault(self, now: float) -> None:
        """A fault is told at once. The end of one that keeps returning is told ever later, so a
        flapping sensor shows no state, and costs no storm of packets."""
        period_s = self._decider.gap_s / 16
        is_back = now < self._calm_at + 8 * max(self._calm_s, 4 * period_s)
        self._calm_s = min(max(2 * self._calm_s, period_s), self.heartbeat_s) if is_back else 0.0
        self._calm_at = now + self._calm_s
