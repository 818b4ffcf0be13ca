"""What the simulated links share. Each is a `DeviceLink`, with the real one's timers."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lociq.protocol import frames, packets
from lociq.sim.meter import Meter
from lociq.sim.network import Network
from lociq.sim.options import ReplayOptions
from lociq.sim.scheduler import Scheduler
from lociq.transport.link import LinkMemory, Signal


class LinkEnds(NamedTuple):
    """What lies around the links of all devices."""

    clock: Scheduler
    network: Network
    to_central: Callable[[str, bytes], None]
    wake_device: Callable[[str], None]


class SimLink(ABC):
    connected: bool
    dial_at: float
    timer_at: float
    fault = ""

    def __init__(self, device: str, group: str, options: ReplayOptions, ends: LinkEnds) -> None:
        self.device, self.group = device, group
        self.meter = Meter()
        self.reachable = True
        """False while nothing gets through either way, and neither end is told."""
        self.events: deque[bytes | Signal] = deque()
        self._options, self._ends, self._clock = options, ends, ends.clock
        self._topic = options.central.topics.uplink(device, group)
        self.costs = options.costs(device, group)
        self._earlier_bytes = 0
        self._begin_process()

    @property
    def memory(self) -> LinkMemory:
        return {}

    @property
    def wire_bytes(self) -> int:
        return self.meter.bill.wire_bytes - self._earlier_bytes

    def poll(self, timeout_s: float) -> list[bytes | Signal]:
        events = list(self.events)
        self.events.clear()
        return events

    def set_overhead(self, overhead_bytes: int | None) -> None:  # noqa: B027
        """The replay's options have already put it into the costs."""

    def wake(self) -> None:
        self._ends.wake_device(self.device)

    def close(self) -> None:
        self.hang_up()

    def end_process(self, closes_sockets: bool) -> None:
        """The agent is killed or, if nothing closes its sockets, the device loses power."""
        self._earlier_bytes = self.meter.bill.wire_bytes
        self._begin_process()

    def set_reachable(self, reachable: bool) -> None:
        self.reachable = reachable

    @abstractmethod
    def dial(self, will: bytes) -> None: ...

    @abstractmethod
    def send(self, packet: bytes) -> bool: ...

    @abstractmethod
    def hang_up(self) -> None: ...

    @abstractmethod
    def on_timer(self) -> None:
        """Call at `timer_at`."""

    @abstractmethod
    def from_central(self, packet: bytes, topic: str) -> None: ...

    @abstractmethod
    def cut(self, silently: bool) -> None:
        """The far end, or a NAT on the way, forgets this device."""

    @abstractmethod
    def forget_session(self) -> None:
        """The next connection pays for a whole handshake."""

    @abstractmethod
    def _begin_process(self) -> None: ...

    def _bill_uplink(self, payload: bytes) -> None:
        upkeep = packets.decode_uplink(payload).frames if packets.is_upkeep(payload) else None
        self._bill(upkeep, len(payload), self.costs.up(len(payload)))

    def _bill_downlink(self, payload: bytes) -> None:
        packet = packets.decode_downlink(payload)
        upkeep = packet.frames if packet.upkeep else None
        self._bill(upkeep, len(payload), self.costs.down(len(payload)))

    def _bill(self, upkeep: Sequence[object] | None, length: int, cost: int) -> None:
        """`upkeep` is the frames of an upkeep packet, and None for data."""
        if upkeep is None:
            self.meter.data(cost, length, self._clock.now)
        elif any(isinstance(frame, frames.Piece | frames.WantPiece) for frame in upkeep):
            self.meter.download(cost, self._clock.now)
        else:
            self.meter.upkeep(cost, self._clock.now)
