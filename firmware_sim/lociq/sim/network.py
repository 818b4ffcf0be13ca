"""The simulated network between the devices and the central."""

import math
import random
from dataclasses import dataclass

Arrivals = list[tuple[float, bytes]]
"""What comes out at the far end of a link, each with its delay."""


class Network:
    """A sound one: everything arrives once, at once."""

    real = False
    """Packets really travel, so keepalives, which only virtual time would cause, are not sent."""
    logins: tuple[int, ...] = ()
    """The lengths of the user name and password that each connection carries."""
    round_trip_s = 0.0

    def join(self, device: str, group: str, will: bytes) -> None: ...

    def leave(self, device: str) -> None: ...

    def up(self, device: str, topic: str, payload: bytes, now: float) -> Arrivals:
        return [(0.0, payload)]

    def down(self, device: str, topic: str, payload: bytes, now: float) -> Arrivals:
        return [(0.0, payload)]


@dataclass(frozen=True)
class Faults:
    """Chances are per message. Delays that differ reorder."""

    loss: float = 0.0
    duplication: float = 0.0
    delay: float = 0.0
    max_delay_s: float = 0.0
    until: float = math.inf
    seed: int = 0
    round_trip_s: float = 0.0


class FaultyNetwork(Network):
    def __init__(self, faults: Faults) -> None:
        self._faults, self.round_trip_s = faults, faults.round_trip_s
        self._rng = random.Random(faults.seed)

    def up(self, device: str, topic: str, payload: bytes, now: float) -> Arrivals:
        faults, chance = self._faults, self._rng.random
        if now >= faults.until:
            return [(self.round_trip_s / 2, payload)]
        arrivals = []
        for arrives in (chance() >= faults.loss, chance() < faults.duplication):
            if arrives:
                delay_s, is_delayed = chance() * faults.max_delay_s, chance() < faults.delay
                arrivals.append((self.round_trip_s / 2 + (delay_s if is_delayed else 0), payload))
        return arrivals

    down = up
