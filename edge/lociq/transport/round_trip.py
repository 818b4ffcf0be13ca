"""How long a link takes to answer. Both links set their timers by it, and so does the agent."""

from collections import deque

from lociq.transport.link import LinkMemory

LONGEST_S = 30
"""Twice what satellites take. An answer that is later than this met an outage."""
_KEY = "round_trip_s"


class RoundTrip:
    """The longest of the latest few, and no mean: a radio that has to wake first takes ten times as
    long as one that is awake, and to ask again too soon costs bytes."""

    def __init__(self, memory: LinkMemory) -> None:
        self.seconds = round(memory.get(_KEY, 0))
        """Whole seconds, so that on a quick link neither the costs nor the memory ever change."""
        self._latest = deque([self.seconds], maxlen=8)

    @property
    def memory(self) -> LinkMemory:
        return {_KEY: self.seconds} if self.seconds else {}

    def measured(self, seconds: float, repeated: bool = False) -> None:
        """The answer to a request that was `repeated` may be to any of its copies. The time since
        the first is only a bound, and holds until the next measurement (Karn's rule)."""
        whole = min(round(seconds), LONGEST_S)
        if not repeated:
            self._latest.append(whole)
        self.seconds = max(whole, *self._latest)
