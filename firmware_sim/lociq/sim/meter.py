"""Counting what crosses the devices' links, from the packets that were really encoded."""

from dataclasses import dataclass

from lociq.transport.costs import Cost, Costs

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
    wakeups: int = 0
    powered_s: float = 0.0

    def __add__(self, other: "Bill") -> "Bill":
        return Bill(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


class Meter:
    """One device's link."""

    def __init__(self, costs: Costs) -> None:
        self.costs = costs
        self.bill = Bill()
        self._active_at = -RADIO_TAIL_S

    def message(self, topic: str, payload: bytes, is_data: bool, now: float) -> Cost:
        cost = self.costs.publish(topic, len(payload))
        self._upkeep(cost, now)
        if is_data:
            self.reclassify_as_data(topic, payload)
        return cost

    def reclassify_as_data(self, topic: str, payload: bytes) -> None:
        bill, wire_bytes = self.bill, self.costs.publish(topic, len(payload)).wire_bytes
        bill.upkeep_bytes -= wire_bytes
        bill.data_bytes += wire_bytes
        bill.payload_bits += 8 * len(payload)
        bill.messages += 1

    def connection(self, cost: Cost, now: float) -> None:
        self.bill.connections += 1
        self._upkeep(cost, now)

    def keepalives(self, count: int, in_mqtt_bytes: bool) -> None:
        cost = self.costs.keepalive()
        self.bill.upkeep_bytes += count * cost.wire_bytes
        self.bill.mqtt_bytes += count * cost.mqtt_bytes * in_mqtt_bytes
        self.bill.wakeups += count

    def _upkeep(self, cost: Cost, now: float) -> None:
        self.bill.upkeep_bytes += cost.wire_bytes
        self.bill.mqtt_bytes += cost.mqtt_bytes
        self.bill.wakeups += now >= self._active_at + RADIO_TAIL_S
        self._active_at = now
