"""Where the agent stands with the central: one of four phases, and the timers that go with them.

A device spends on news only while it is *welcome*. The central's `Welcome` says that the terms
which the device holds are in force. That lasts through a lost connection, but not through a
silence so long that the central may have given the device's share of the budget to others.
"""

import math
from enum import Enum, auto

from lociq.agent.state import AgentState
from lociq.protocol import frames, packets
from lociq.protocol.frames import Stamp


class Phase(Enum):
    OFFLINE = auto()
    """Neither connected nor welcome."""
    GREETING = auto()
    """Connected, and sending nothing but keyframes until the central answers."""
    ONLINE = auto()
    AWAY = auto()
    """Asleep or cut off, and still welcome."""


class Move(Enum):
    CONNECT = auto()
    DISCONNECT = auto()
    WELCOME = auto()
    LAPSE = auto()
    """The welcome has run out, or the agent has handed it back."""


_MOVES = {
    (Phase.OFFLINE, Move.CONNECT): Phase.GREETING,
    (Phase.OFFLINE, Move.WELCOME): Phase.AWAY,
    (Phase.GREETING, Move.DISCONNECT): Phase.OFFLINE,
    (Phase.GREETING, Move.WELCOME): Phase.ONLINE,
    (Phase.ONLINE, Move.DISCONNECT): Phase.AWAY,
    (Phase.ONLINE, Move.LAPSE): Phase.GREETING,
    (Phase.AWAY, Move.CONNECT): Phase.ONLINE,
    (Phase.AWAY, Move.LAPSE): Phase.OFFLINE,
}
"""Any other move leaves the phase as it is."""

FIRST_RETRY_S = 8.0
"""A request that is not answered by this long after its round trip is repeated, ever later."""
DATAGRAM_RETRY_S = 58.0
"""A datagram link repeats a request by itself. Another meanwhile would fetch the answer twice."""
SLOWEST_LINK_BYTES_PER_S = 2000
FREE_CONNECTIONS = 3
FIRST_PAUSE_S = 60.0
"""After so many connections that no central answered, a device pauses so long before the next, and
then twice as long each time. It may have a cap by now that it has not heard of."""


class Connection:
    def __init__(self, state: AgentState, boot: int, now: float) -> None:
        self.phase, self.boot = Phase.OFFLINE, boot
        self.is_up = self.is_welcome = False
        self.number = 0
        """Counts this start's connections."""
        self.stamp = Stamp(state.epoch, 0)
        """Of the last packet."""
        self.sent_at = -math.inf
        self.answer_due_at = -math.inf
        """Until then a request of the device's may still be answered."""
        self.retries = 0
        """Requests since the last that was answered."""
        self.in_flight = 0
        """On a datagram link, the packets that have yet to be answered."""
        self.barred_until = -math.inf
        self._state, self._account = state, state.account
        self._connected_at = self._heard_at = self._reached_at = now

    @property
    def seq(self) -> int:
        return packets.short_seq(self.stamp, self.boot)

    @property
    def heartbeat_at(self) -> float:
        return self.sent_at + self._account.upkeep.heartbeat_s

    def may_ask(self, now: float) -> bool:
        return self.is_welcome and now >= self.answer_due_at

    def move(self, move: Move) -> None:
        self.phase = _MOVES.get((self.phase, move), self.phase)
        self.is_up = self.phase in (Phase.GREETING, Phase.ONLINE)
        self.is_welcome = self.phase in (Phase.ONLINE, Phase.AWAY)

    def connected(self, now: float) -> None:
        if now >= self._reached_at + frames.lease_s(self._account.upkeep.heartbeat_s):
            self.move(Move.LAPSE)
        self.move(Move.CONNECT)
        self.number, self._connected_at, self.in_flight = self.number + 1, now, 0
        self._state.unanswered_connections += not self.is_welcome

    def welcomed(self) -> None:
        self.move(Move.WELCOME)
        self._state.unanswered_connections = 0
        self.answered()

    def heard(self, now: float) -> None:
        self._heard_at = self._reached_at = now
        self.in_flight = max(self.in_flight - 1, 0)

    def sending(self, now: float) -> None:
        self.stamp, self.sent_at = self.stamp.advanced(), now
        if self._account.costs.datagram:
            self.in_flight += 1
        else:
            self._reached_at = now

    def begin_epoch(self, epoch: int) -> None:
        self._state.epoch, self.stamp = epoch, Stamp(epoch, self.stamp.seq)

    def await_answer(self, answer_bytes: int, now: float) -> None:
        costs = self._account.costs
        first_s = (DATAGRAM_RETRY_S if costs.datagram else FIRST_RETRY_S) + costs.answer_s
        first_s += answer_bytes / SLOWEST_LINK_BYTES_PER_S
        first_s += answer_bytes // costs.segment_bytes * costs.round_trip_s
        longest_s = max(self._account.upkeep.heartbeat_s, first_s)
        self.answer_due_at = now + min(first_s * 2.0 ** min(self.retries, 20), longest_s)
        self.retries += 1

    def answered(self) -> None:
        self.answer_due_at, self.retries = -math.inf, 0

    def bar(self, until: float) -> None:
        self.barred_until = until

    def may_dial_at(self) -> float:
        unanswered = self._state.unanswered_connections - FREE_CONNECTIONS
        if unanswered < 0 or not self._state.terms.serial:
            return self.barred_until
        pause_s = min(FIRST_PAUSE_S * 2.0 ** min(unanswered, 20), self._account.upkeep.heartbeat_s)
        return max(self._connected_at + pause_s, self.barred_until)

    def quiet_at(self) -> float:
        """From when no answer of the central's is to be expected."""
        answer_s = self._account.costs.answer_s
        linger_until = max(self.sent_at, self._heard_at, self._connected_at) + answer_s
        given_up_at = self.sent_at + 2 * (FIRST_RETRY_S + answer_s)
        return max(linger_until, min(self.answer_due_at, given_up_at))

    def hang_up_at(self) -> float:
        is_done = self._account.upkeep.sleeps or self.barred_until > self._connected_at
        return self.quiet_at() if is_done and self.is_up else math.inf
