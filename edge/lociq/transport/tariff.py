"""Bytes as a carrier bills them, where that differs from IP: some add a tunnel's headers."""

from typing import NamedTuple


class Traffic(NamedTuple):
    ip_bytes: int = 0
    packets: int = 0

    def plus(self, other: "Traffic") -> "Traffic":
        return Traffic(self.ip_bytes + other.ip_bytes, self.packets + other.packets)


class CarrierTariff:
    """An overhead is the headers of one packet and of its acknowledgement."""

    def __init__(self, own_overhead_bytes: int) -> None:
        self.overhead_bytes = self._own_overhead_bytes = own_overhead_bytes
        self._offset_bytes = 0

    def billed(self, traffic: Traffic) -> int:
        added_bytes = traffic.packets * (self.overhead_bytes - self._own_overhead_bytes) // 2
        return traffic.ip_bytes + added_bytes + self._offset_bytes

    def change(self, overhead_bytes: int | None, so_far: Traffic) -> None:
        """What has been billed stays as it is."""
        before = self.billed(so_far)
        self.overhead_bytes = self._own_overhead_bytes if overhead_bytes is None else overhead_bytes
        self._offset_bytes += before - self.billed(so_far)
