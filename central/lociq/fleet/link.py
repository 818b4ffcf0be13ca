"""The central's record of one link: whether it is up, and where its stream of packets stands.

A packet is applied only if it is the next. Anything older is ignored. After a gap nothing is
applied until the next keyframe, which the central asks for.
"""

import math
from dataclasses import dataclass, field

from lociq.budget.account import Account
from lociq.protocol import frames, packets
from lociq.protocol.frames import Flags, Stamp
from lociq.protocol.packets import SEQ_MODULUS
from lociq.protocol.topics import share_of

OVERDUE_HEARTBEATS = 1.5
OVERDUE_SLACK_S = 10.0
RESYNC_PAUSE_S = 2.0
MAX_PACKETS_BEHIND = 1024
MAX_FORMER_BOOTS = 4
_SITE, _SLEEPS, _DATAGRAM = int(Flags.SITE), int(Flags.SLEEPS), int(Flags.DATAGRAM)


@dataclass(slots=True, eq=False)
class LinkState:
    id: str
    account: Account
    keyframe: frames.Keyframe | None = None
    """The last one that was accepted."""
    share: int = field(init=False)
    is_site: bool = False
    sleeps: bool = False
    datagram: bool = False

    connected: bool = False
    epoch: int = 0
    seq: int = 0
    """Of the last packet that was applied. `seq` is as in its header."""
    in_step: bool = False
    """No packet has been missed since its last keyframe."""
    throttled: bool = False
    heard_at: float = -math.inf
    seen_until: float = -math.inf
    """Up to when it is known to have been there. A connection shows that without any packet."""
    answer_by: float = math.inf
    """A roll call is waiting for this link, which may have left while nobody heard its will."""
    clone_seen_at: float = -math.inf
    _packets: int = 0
    _resync_at: float = -math.inf
    _ended_connection: tuple[int, int] = (0, 0)
    _former_boots: tuple[tuple[int, int], ...] = ()
    """The last connection seen of each of a few earlier starts."""

    def __post_init__(self) -> None:
        self.share = share_of(self.id)

    @property
    def listening(self) -> bool:
        """Whether it hears what is sent unasked. Others hear only answers."""
        return self.connected and not (self.sleeps or self.datagram)

    @property
    def position(self) -> Stamp:
        """Of the last packet that was applied."""
        return Stamp(self.epoch, self._packets)

    @property
    def heartbeat_s(self) -> float:
        return self.keyframe.heartbeat_s if self.keyframe else frames.DEFAULT_HEARTBEAT_S

    @property
    def overdue_at(self) -> float:
        due_at = self.heard_at + OVERDUE_HEARTBEATS * self.heartbeat_s + OVERDUE_SLACK_S
        return min(due_at, self.answer_by)

    # Where a packet stands.

    def is_next(self, seq: int) -> bool:
        """This and `is_old` are for a packet without a keyframe."""
        return (seq - self.seq) % SEQ_MODULUS == 1 and self.in_step and self.connected

    def is_old(self, seq: int) -> bool:
        return self.keyframe is not None and (self.seq - seq) % SEQ_MODULUS <= MAX_PACKETS_BEHIND

    def is_other_start(self, keyframe: frames.Keyframe) -> bool:
        return self.keyframe is not None and keyframe.boot != self.keyframe.boot

    def is_behind(self, keyframe: frames.Keyframe) -> bool:
        """Whether the keyframe is a duplicate, is late, or comes from a start that is over."""
        if self.is_other_start(keyframe):
            return keyframe.stamp.epoch <= self.epoch
        return keyframe.stamp <= (self.epoch, self._packets)

    def betrays_clone(self, keyframe: frames.Keyframe, now: float) -> bool:
        """A start that is over cannot connect again, so one that does is a second device."""
        if not (self.keyframe and self.is_other_start(keyframe)):
            return False
        boots = dict(self._former_boots) | {self.keyframe.boot: self.keyframe.connection}
        self._former_boots = tuple(boots.items())[-MAX_FORMER_BOOTS:]
        if is_clone := keyframe.connection > boots.get(keyframe.boot, keyframe.connection):
            self.clone_seen_at = now
        return is_clone

    # Its moves.

    def describe(self, keyframe: frames.Keyframe, position: Stamp) -> None:
        self.keyframe, self.share = keyframe, share_of(self.id, keyframe.group)
        self.epoch, self._packets = position
        self.seq = packets.short_seq(position, keyframe.boot)
        self.is_site = keyframe.flags & _SITE > 0
        self.sleeps = keyframe.flags & _SLEEPS > 0
        self.datagram = keyframe.flags & _DATAGRAM > 0

    def begin(self, keyframe: frames.Keyframe, now: float) -> None:
        """The broker may deliver a keyframe after its connection's will. The link stays offline."""
        self.describe(keyframe, keyframe.stamp)
        self.in_step, self._resync_at = True, now
        boot, connection = self._ended_connection
        self.connected = not (keyframe.boot == boot and keyframe.connection <= connection)

    def advance(self) -> None:
        self._packets += 1
        self.seq = (self.seq + 1) % SEQ_MODULUS

    def heard(self, throttled: bool, now: float) -> None:
        self.throttled, self.answer_by = throttled, math.inf
        self.heard_at = self.seen_until = now

    def may_resync(self, now: float) -> bool:
        """Packets that were on their way when a request left must not cause another."""
        if may := now >= self._resync_at:
            self._resync_at = now + RESYNC_PAUSE_S
        return may

    def ends_with(self, gone: frames.Gone, now: float) -> bool:
        """The will of an earlier connection may come after the next has begun."""
        keyframe = self.keyframe
        if not (keyframe and gone.boot == keyframe.boot and gone.connection >= keyframe.connection):
            return False
        self.watched_until(now)
        self._ended_connection = gone.boot, gone.connection
        return True

    def watched_until(self, now: float) -> None:
        """Had it left before this, its will would have been heard."""
        if self.listening and self.answer_by == math.inf:
            self.seen_until = now

    def forget_watch(self) -> None:
        """An agent that has lost its disk cannot say whether it lost its power too."""
        self.seen_until = self.heard_at

    def shift_clock(self, step_s: float) -> None:
        self.heard_at += step_s
        self.seen_until += step_s
        self.answer_by += step_s
