"""Counting what crosses the devices' links, from the packets that were really encoded."""

import math
from dataclasses import dataclass

from lociq.transport.link import HANG_UP_S

RADIO_TAIL_S = 0.01
"""Packets closer together than this share one wake-up of the radio."""


@dataclass
class Bill:
    data_bytes: int = 0
    upkeep_bytes: int = 0
    mqtt_bytes: int = 0
    payload_bits: int = 0
    """Of the data messages alone."""
    messages: int = 0
    """Data messages, both ways."""
    connections: int = 0
    download_bytes: int = 0
    """The part of the upkeep that went on models."""
    recurring_bytes: float = 0.0
    """The upkeep that goes on for ever, without joining and downloads. Keepalives are in it by
    the second, so that a trace which is too short to hold one is still charged for them."""
    exchanges: int = 0
    """Runs of packets, for each of which a sleeping device would connect."""
    wakeups: int = 0
    powered_s: float = 0.0

    @property
    def wire_bytes(self) -> int:
        return self.data_bytes + self.upkeep_bytes

    def idle_for(self, seconds: float) -> "Bill":
        """With that much more time, in which only the upkeep goes on."""
        if not seconds:
            return self
        upkeep_bytes = self.recurring_bytes * seconds / self.powered_s
        return self + Bill(
            upkeep_bytes=round(upkeep_bytes), recurring_bytes=upkeep_bytes, powered_s=seconds
        )

    def __add__(self, other: "Bill") -> "Bill":
        return Bill(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


class Meter:
    """One device's bill, over all its starts."""

    def __init__(self) -> None:
        self.bill = Bill()
        self.joining_at = math.nan
        """The moment of switching on or off. Upkeep that is spent then does not recur."""
        self.connected_at = -math.inf
        self.log: list[tuple[float, int]] | None = None
        """Give it a list to have the time and the bytes of everything that is billed."""
        self._active_at = -math.inf

    def data(self, wire_bytes: int, payload_bytes: int, now: float) -> None:
        self.bill.data_bytes += wire_bytes
        self.bill.payload_bits += 8 * payload_bytes
        self.bill.messages += 1
        self._note(wire_bytes, now)

    def upkeep(self, wire_bytes: int, now: float) -> None:
        self.bill.upkeep_bytes += wire_bytes
        self.bill.recurring_bytes += 0 if now == self.joining_at else wire_bytes
        self._note(wire_bytes, now)

    def connection(self, wire_bytes: int, now: float) -> None:
        self.bill.connections += 1
        self.connected_at = now
        self.upkeep(wire_bytes, now)

    def download(self, wire_bytes: int, now: float) -> None:
        self.bill.upkeep_bytes += wire_bytes
        self.bill.download_bytes += wire_bytes
        self._note(wire_bytes, now)

    def keepalive(self, wire_bytes: int, at: float) -> None:
        self.bill.upkeep_bytes += wire_bytes
        self.bill.wakeups += 1
        if self.log is not None:
            self.log.append((at, wire_bytes))

    def _note(self, wire_bytes: int, now: float) -> None:
        self.bill.wakeups += now >= self._active_at + RADIO_TAIL_S
        self.bill.exchanges += now > self._active_at + HANG_UP_S
        self._active_at = now
        if self.log is not None:
            self.log.append((now, wire_bytes))
