"""The rule against packet storms: what has changed nothing is not said again at once.

Both sides keep it. It needs no list of the faults that cause a storm, since all of them end in the
same packets over and over. A few repeats are free, as a loss calls for them.
"""

import math
from collections.abc import Iterable

from lociq.protocol import frames
from lociq.protocol.terms import Terms

FREE_REPEATS = 3
LONGEST_PAUSE_S = 600.0
QUIET_S = 60.0
"""After this, and twice the last pause, the same packet is no repeat any more."""
_BOOKKEEPING = frozenset((frames.Usage, frames.TermsTaken, frames.Welcome, frames.Stored))


class RepeatGuard:
    __slots__ = ("_before", "_count", "_last", "_sent_at")

    def __init__(self) -> None:
        self._last = self._before = self._count = 0
        self._sent_at = -math.inf

    def wait_s(
        self, contents: Iterable[frames.Uplink | frames.Downlink], occasion: object, now: float
    ) -> float:
        """0 if the packet may go, which is then taken to have gone.

        Packets with the same contents are no repeats if their `occasion` differs.
        """
        gist = hash((occasion, *[_gist(f) for f in contents if type(f) not in _BOOKKEEPING]))
        excess = self._count - FREE_REPEATS
        pause_s = min(2.0 ** min(excess, 20), LONGEST_PAUSE_S) if excess >= 0 else 0.0
        if gist not in (self._last, self._before) or now > self._sent_at + QUIET_S + 2 * pause_s:
            self._count = 0
        elif now < self._sent_at + pause_s:
            return self._sent_at + pause_s - now
        else:
            self._count += 1
        self._last, self._before, self._sent_at = gist, self._last, now
        return 0.0


def _gist(frame: frames.Uplink | frames.Downlink) -> object:
    """Without the counters that differ in every packet."""
    if isinstance(frame, Terms):
        return frame._replace(serial=0, spent=())
    if isinstance(frame, frames.Changes):
        return frame.after, frame.through
    return type(frame), frame
