"""The real state machines on a virtual clock. Of things due at one instant, arrivals come first,
then devices, then the central's timers."""

import heapq
import math
from collections.abc import Callable
from functools import partial
from itertools import count

from lociq.agent.machine import Agent
from lociq.fleet.central import Central
from lociq.fleet.events import Event, Publish, Send
from lociq.protocol import frames
from lociq.protocol.topics import share_of
from lociq.sim.device import SimDevice
from lociq.sim.meter import Bill, Meter
from lociq.sim.network import Network
from lociq.sim.playlist import Track
from lociq.transport.costs import Costs


class World:
    def __init__(self, central: Central, network: Network, tls: bool = False) -> None:
        self.now = 0.0
        self.central = central
        self.central_up = True
        self.central_clock: Callable[[float], float] = lambda now: now
        self.network = network
        self.topics = central.settings.topics
        self.devices: dict[str, SimDevice] = {}
        self.listeners: list[Callable[[Event], None]] = []
        """Each is told of every event of the central."""
        self._costs = Costs(central.settings.overhead_bytes, tls)
        self._order = count()
        self._actions: list[tuple[float, int, Callable[[], object]]] = []
        self._turns: list[tuple[float, int, SimDevice]] = []
        self._turn_of: dict[str, int] = {}

    @property
    def bill(self) -> Bill:
        return sum((device.meter.bill for device in self.devices.values()), Bill())

    def add(self, track: Track, agent: Agent) -> None:
        self.devices[track.id] = SimDevice(self, track, agent, Meter(self._costs))
        self.reschedule(self.devices[track.id])

    def at(self, when: float, action: Callable[[], object]) -> None:
        """Run `action` at that time, then send whatever it made the central say."""
        heapq.heappush(self._actions, (max(when, self.now), next(self._order), action))

    def reschedule(self, device: SimDevice) -> None:
        """Call after anything is done to a device from outside."""
        self._turn_of[device.track.id] = order = next(self._order)
        if (when := device.next_turn()) < math.inf:
            heapq.heappush(self._turns, (max(when, self.now), order, device))

    def run(self, until: float = math.inf, progress: Callable[[int], object] | None = None) -> None:
        """Go on until that time, or until every track is played and nothing is due at once."""
        actions, turns = self._actions, self._turns
        while True:
            while turns and turns[0][1] != self._turn_of[turns[0][2].track.id]:
                heapq.heappop(turns)
            action_at = actions[0][0] if actions else math.inf
            turn_at = turns[0][0] if turns else math.inf
            timer_at = self._in_world_time(self.central.next_wake())
            now = min(action_at, turn_at, timer_at)
            if now > until or (not turns and action_at > self.now):
                return
            self.now = now
            if now == action_at:
                heapq.heappop(actions)[2]()
            elif now == turn_at:
                device = heapq.heappop(turns)[2]
                played = device.played
                device.take_turn(
                    now, min(action_at, self._in_world_time(self.central.quiet_until()))
                )
                self.reschedule(device)
                if progress and device.played > played:
                    progress(device.played - played)
            else:
                self.central.tick(max(self.central_clock(now), self.central.next_wake()))
            if self.central.events:
                self._dispatch()

    def send_up(self, device: SimDevice, frame: frames.Uplink) -> None:
        payload, is_data = frames.encode(frame), not frames.is_upkeep(frame)
        device.meter.message(device.uplink, payload, is_data, self.now)
        for delay_s, arrived in self.network.up(device.track.id, device.uplink, payload, self.now):
            self.at(self.now + delay_s, partial(self._arrive, device, arrived, is_data))

    def send_will(self, device: SimDevice, will: bytes) -> None:
        for delay_s, arrived in self.network.up(device.track.id, device.uplink, will, self.now):
            self.at(self.now + delay_s, partial(self._arrive, device, arrived, True))

    def _in_world_time(self, central_time: float) -> float:
        if not self.central_up:
            return math.inf
        ahead_s = self.central_clock(self.now) - self.now
        return max(central_time - ahead_s, self.now)

    def _arrive(self, device: SimDevice, payload: bytes, is_data: bool) -> None:
        if not self.central_up:
            return
        mirrors, name = self.central.devices, device.track.id
        before = mirrors[name].state if name in mirrors else None
        self.central.receive(name, payload, self.central_clock(self.now))
        if not is_data and name in mirrors and mirrors[name].state != before:
            device.meter.reclassify_as_data(device.uplink, payload)

    def _dispatch(self) -> None:
        for event in self.central.drain():
            if isinstance(event, Send):
                topic = self.topics.downlink(event.device)
                self._send_down(self.devices[event.device], topic, event.frame, event.payload)
            elif isinstance(event, Publish):
                for device in self.devices.values() if "/all/" in event.topic else ():
                    share = share_of(device.track.id, device.track.group)
                    if event.topic == self.topics.roll_call(share):
                        self._send_down(device, event.topic, frames.ROLL_CALL, event.payload)
            for listen in self.listeners:
                listen(event)

    def _send_down(
        self, device: SimDevice, topic: str, frame: frames.Downlink, payload: bytes
    ) -> None:
        if not device.linked:
            return
        cost = device.meter.message(topic, payload, not frames.is_upkeep(frame), self.now)
        if isinstance(frame, frames.NewModel):
            device.meter.bill.download_bytes += cost.wire_bytes
        for delay_s, arrived in self.network.down(device.track.id, topic, payload, self.now):
            self.at(self.now + delay_s, partial(self._deliver, device, arrived))

    def _deliver(self, device: SimDevice, payload: bytes) -> None:
        device.receive(payload, self.now)
        self.reschedule(device)
