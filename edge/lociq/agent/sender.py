"""When the agent sends a packet: once something is worth one, and its limits can pay.

Silence means "unchanged" only as long as a device can tell of any change at once. So a packet after
which that may not hold is marked as throttled, while there are still bytes to say so.
"""

import math
from collections.abc import Sequence
from operator import itemgetter

from lociq.agent.account import Priority
from lociq.agent.composer import Request
from lociq.agent.connection import Connection
from lociq.agent.drafts import PacketDraft, worthwhile_piece_bytes
from lociq.agent.occasions import UPKEEP, DeviceNews, Occasion
from lociq.agent.packer import Packer
from lociq.agent.state import AgentState
from lociq.protocol import frames
from lociq.protocol.packets import UplinkPacket, encode_uplink
from lociq.protocol.repeats import RepeatGuard
from lociq.protocol.terms import TermsFlags

REVIEWS_PER_HEARTBEAT = 8
"""A throttled link looks this often whether it still is."""
RECOVERY_PACKETS = 8
"""It spends a packet on saying that it is not, once it could afford so many."""
MOST_IN_FLIGHT = 4
"""A datagram link sends one packet at a time. With so many waiting, a site gathers its news."""
MOST_LAST_PACKETS = 8
_SOON_S = 1e-3  # past any rounding


class Sender:
    def __init__(self, state: AgentState, connection: Connection, packer: Packer) -> None:
        self.wants_link = False
        self.throttled = False
        """As the last packet said."""
        self.wake_at = -math.inf
        """`act` has nothing new to do before this."""
        self._state, self._account, self._connection = state, state.account, connection
        self._packer, self._throttle, self._guard = packer, packer.throttle, RepeatGuard()
        self._outbox: list[bytes] = []
        self._counted_readings = state.account.readings
        self._review_at, self._has_recovered = -math.inf, False

    @property
    def has_packets(self) -> bool:
        return bool(self._outbox)

    def drain(self) -> list[bytes]:
        outbox, self._outbox = self._outbox, []
        return outbox

    def look_at(self, at: float) -> None:
        self.wake_at = min(self.wake_at, at)

    def review_soon(self) -> None:
        self._review_at = -math.inf

    def act(self, now: float) -> None:
        """Send what is due. If the link is down, note whether it is worth bringing up."""
        if now >= self._review_at:
            self._review(now)
        self.wants_link, self.wake_at = False, math.inf
        while (due := self._most_urgent(now)) and self._try(*due, now):
            pass
        for at in (self._connection.heartbeat_at, self._connection.answer_due_at, self._review_at):
            if now < at < self.wake_at:
                self.wake_at = at

    def answer(
        self,
        news: DeviceNews,
        now: float,
        replies: Sequence[frames.Uplink] = (),
        request: Request | None = None,
    ) -> None:
        """The central asks only for what it takes to be affordable. If it is not, none goes."""
        self._try(Occasion(Priority.ALARM, for_data=True), news, now, replies, request)

    def send_last(self, now: float, last: Sequence[frames.Uplink]) -> None:
        """Before hanging up for long. This comes out of the headroom, if need be."""
        for left in reversed(range(MOST_LAST_PACKETS if last else 1)):
            packet = self._packer.begin(self._packer.alone, False, now)
            self._packer.fill(packet, Priority.UPKEEP, now)
            if not (left and packet.is_full):
                self._send(packet, self.throttled or not last, now, last)
                return
            self._send(packet, self.throttled, now)

    def _review(self, now: float) -> None:
        held = [news for news in self._packer.pending if news.throttled]
        self._plan_review(self.throttled or bool(held), now)
        if self._review_at < math.inf and not self._throttle.holds_link(
            0, RECOVERY_PACKETS, False, now
        ):
            still = (self._throttle.holds_device(news, RECOVERY_PACKETS, now) for news in held)
            self._has_recovered = self.throttled or not all(still)

    def _plan_review(self, is_held: bool, now: float) -> None:
        pause_s = self._account.upkeep.heartbeat_s / REVIEWS_PER_HEARTBEAT
        self._review_at = now + pause_s if is_held else math.inf

    def _most_urgent(self, now: float) -> tuple[Occasion, DeviceNews | None] | None:
        """The reason for a packet, and the device that it is for, if any."""
        packer, connection, alone = self._packer, self._connection, self._packer.alone
        if packer.owes_keyframe or now >= connection.heartbeat_at:
            return UPKEEP, alone
        if not connection.is_welcome:
            return (UPKEEP, alone) if now >= connection.answer_due_at else None
        if not alone and connection.is_up and connection.in_flight >= MOST_IN_FLIGHT:
            return None
        due: list[tuple[Occasion, DeviceNews | None]] = []
        for news in packer.pending:
            if occasion := news.occasion(self.throttled, now):
                due.append((self._throttle.ranked(news, occasion, now), news))
            self.look_at(news.wake_at)
        if packer.owes_terms and self._state.terms.flags & TermsFlags.CONFIRM:
            due.append((UPKEEP, alone))
        if self._has_recovered or packer.owes_problem:
            due.append((Occasion(Priority.NEWS), alone))
        if waiting := packer.awaiting_piece(now):
            more_bytes = worthwhile_piece_bytes(self._account.costs) - self._account.reserved_bytes
            due.append((Occasion(waiting.piece_priority, False, more_bytes), alone))
        return min(due, key=itemgetter(0)) if due else None

    def _try(
        self,
        occasion: Occasion,
        first: DeviceNews | None,
        now: float,
        replies: Sequence[frames.Uplink] = (),
        request: Request | None = None,
    ) -> bool:
        """Return whether a packet went."""
        packer, connection, is_limited = self._packer, self._connection, bool(self._account.windows)
        if not connection.is_welcome:
            packer.demand_keyframe()
        if connection.is_up or is_limited:
            packet = packer.begin(first, occasion.for_data, now, replies, request)
            if is_limited and not self._affords(occasion, packet, now):
                return False
        if not connection.is_up:
            self.wants_link = True
            return False
        packer.fill(packet, Priority.ALARM, now)
        packer.add_piece(packet, now)
        if self._is_repeat(packet, now):
            return False
        throttled = (
            (connection.retries > 0 and not connection.is_welcome)
            or (packer.alone is not None and packet.withholds(packer.alone))
            or self._throttle.holds_link(is_limited and packet.wire_bytes, 1, packet.is_data, now)
        )
        self._send(packet, throttled, now)
        if packet.piece:
            self._account.reserve(packet.answer_bytes)
        if packet.piece or not connection.is_welcome:
            connection.await_answer(packet.piece[1].length if packet.piece else 0, now)
        return True

    def _affords(self, occasion: Occasion, packet: PacketDraft, now: float) -> bool:
        """If not, note when to look again."""
        cost = wire_bytes = packet.wire_bytes + occasion.more_bytes
        if not self._connection.is_up:
            wire_bytes += self._account.costs.connection_bytes - self._account.reserved_bytes
        data_bytes = cost if packet.is_data else 0
        if lack_s := self._throttle.shortfall_s(wire_bytes, data_bytes, occasion.priority, now):
            self.look_at(now + lack_s + _SOON_S)
        return not lack_s

    def _is_repeat(self, packet: PacketDraft, now: float) -> bool:
        """A heartbeat is none, and nor is the evidence of a new reading."""
        if now >= self._connection.heartbeat_at:
            return False
        readings = self._account.readings if packet.has_evidence else 0
        occasion = (self._connection.number, "keyframe") if self._packer.owes_keyframe else readings
        if wait_s := self._guard.wait_s(packet.gist(), occasion, now):
            self.look_at(now + wait_s + _SOON_S)
        return wait_s > 0

    def _send(
        self, packet: PacketDraft, throttled: bool, now: float, last: Sequence[frames.Uplink] = ()
    ) -> None:
        account, connection = self._account, self._connection
        connection.sending(now)
        contents = [*self._packer.commit(packet, now), *last]
        readings = account.readings - self._counted_readings
        uplink = UplinkPacket(connection.seq, contents, readings, throttled, not packet.is_data)
        self._outbox.append(payload := encode_uplink(uplink))
        account.pay(account.costs.up(len(payload)), packet.is_data, now)
        self._counted_readings, self.throttled, self._has_recovered = (
            account.readings,
            throttled,
            False,
        )
        if throttled or any(news.throttled for news in packet.devices):
            self._plan_review(True, now)
