"""The real state machines on a virtual clock. Of things due at one instant, arrivals come first,
then devices, then the central's timers."""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from lociq.agent.driver import AgentDriver
from lociq.agent.machine import Agent
from lociq.fleet.central import Central
from lociq.fleet.events import Event, Publish, Send
from lociq.inference.backend import load_backend
from lociq.inference.onnx import onnxruntime_fault
from lociq.model.model import Model
from lociq.protocol.frames import BOOT_IDS
from lociq.protocol.terms import Policy
from lociq.protocol.topics import SHARES, share_of
from lociq.sim.device import SimDevice
from lociq.sim.links.base import LinkEnds, SimLink
from lociq.sim.links.coap import SimCoapLink
from lociq.sim.links.mqtt import SimMqttLink
from lociq.sim.meter import Bill
from lociq.sim.network import Network
from lociq.sim.options import ReplayOptions
from lociq.sim.playlist import Track
from lociq.sim.scheduler import Scheduler
from lociq.sim.site import SITE_ID, SimSite

_onnx_fault = cache(onnxruntime_fault)


class World(Scheduler):
    """After each action given to `at`, whatever it made the central say is sent."""

    def __init__(self, central: Central, network: Network) -> None:
        super().__init__()
        self.central = central
        self.central_up = True
        self.network = network
        self.topics = central.settings.topics
        self.devices: dict[str, SimDevice] = {}
        """By the id of their link."""
        self.peers_bill = Bill()
        """What the central exchanges with other centrals, which crosses no device's link."""
        self.listeners: list[Callable[[Event], None]] = []
        """Each is told of every event of the central."""
        self._ends = LinkEnds(self, network, self._arrive, self.reschedule)
        self._roll_calls = {self.topics.roll_call(share): share for share in range(SHARES)}
        self._turns: list[tuple[float, int, str]] = []
        self._turn_of: dict[str, int] = {}

    @property
    def bill(self) -> Bill:
        return sum((device.meter.bill for device in self.devices.values()), self.peers_bill)

    @property
    def central_now(self) -> float:
        """The time by the central's own clock."""
        return self.now

    def new_link(self, link_id: str, group: str, options: ReplayOptions) -> SimLink:
        kind = SimCoapLink if options.link == "coap" else SimMqttLink
        return kind(link_id, group, options, self._ends)

    def add(self, device: SimDevice) -> None:
        self.devices[device.link.device] = device
        self.reschedule(device.link.device)

    def add_tracks(self, tracks: Sequence[Track], options: ReplayOptions, model: Model) -> None:
        """Each on a link of its own or, for a site, all on one. There they are `SITE_ID.ID`."""
        backend = load_backend(options.backend)
        links = [(SITE_ID, "", "")] if options.site else [(t.id, t.group, t.role) for t in tracks]
        for number, (link_id, group, role) in enumerate(links):
            settings = replace(
                options.device, id=link_id, group=group, role=role, site=options.site
            )
            boot = BOOT_IDS - 1 - number % (BOOT_IDS // 2)
            link = self.new_link(link_id, group, options)
            driver = AgentDriver(
                Agent(settings, link.costs, backend, boot, onnx_fault=_onnx_fault), link
            )
            if options.site:
                reads_ahead = (
                    type(self.network) is Network and options.central.policy is Policy.PUSH
                )
                self.add(SimSite(tracks, link, driver, model, reads_ahead))
            else:
                self.add(SimDevice(tracks[number], link, driver, model.period_s))

    def reschedule(self, device_id: str) -> None:
        """Call after anything is done to a device from outside."""
        self._turn_of[device_id] = order = next(self._order)
        if (when := self.devices[device_id].next_turn()) < math.inf:
            heapq.heappush(self._turns, (max(when, self.now), order, device_id))

    def run(self, until: float = math.inf, progress: Callable[[int], object] | None = None) -> None:
        """Go on until that time or, without one, until every track is played."""
        turns, (central_at, quiet_until) = self._turns, self._central_timers()
        while True:
            while turns and turns[0][1] != self._turn_of[turns[0][2]]:
                heapq.heappop(turns)
            action_at = self.next_action_at
            turn_at = turns[0][0] if turns else math.inf
            now = min(action_at, turn_at, central_at)
            if now > until or (until == math.inf and not turns and action_at > self.now):
                return
            self.now = now
            if turn_at == now < action_at:  # a device reaches the central only through actions
                device = self.devices[heapq.heappop(turns)[2]]
                played = device.played
                device.take_turn(now, min(action_at, quiet_until))
                self.reschedule(device.link.device)
                if progress and device.played > played:
                    progress(device.played - played)
                if not self.central.events:
                    continue
            elif now == action_at:
                self.run_next_action()
            else:
                self.central.tick(max(self.central_now, self.central.next_wake()))
            self._dispatch()
            central_at, quiet_until = self._central_timers()

    def _central_timers(self) -> tuple[float, float]:
        """In true time: when it next has work, and until when it sends nothing unasked."""
        if not self.central_up:
            return math.inf, math.inf
        central, now, ahead_s = self.central, self.now, self.central_now - self.now
        return max(central.next_wake() - ahead_s, now), max(central.quiet_until() - ahead_s, now)

    def _arrive(self, device_id: str, payload: bytes) -> None:
        if self.central_up:
            self.central.receive(device_id, payload, self.central_now)

    def _dispatch(self) -> None:
        for event in self.central.drain():
            if isinstance(event, Send):
                topic = self.topics.downlink(event.device)
                self.devices[event.device].link.from_central(event.payload, topic)
            elif isinstance(event, Publish) and event.topic in self._roll_calls:
                self._call_roll(event)
            for listen in self.listeners:
                listen(event)

    def _call_roll(self, call: Publish) -> None:
        for link in (device.link for device in self.devices.values()):
            in_share = share_of(link.device, link.group) == self._roll_calls[call.topic]
            if in_share and not link.costs.datagram:
                link.from_central(call.payload, call.topic)
