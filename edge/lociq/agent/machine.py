"""The agent's state machine. It does no I/O: it takes readings, packets and the time.

An agent has one link, and one device or, as a site, many. Deciding and telling are two things. Each
`LocalDevice` always decides at its model's price, and every change goes into its journal. `Sender`
tells the central as soon as the link's limits allow. This file joins the two.

Times are seconds on any clock that never steps.
"""

import logging
import math
from collections.abc import Callable

from lociq.agent.connection import Connection, Move
from lociq.agent.decider import Columns, Decision
from lociq.agent.local import LocalDevice
from lociq.agent.occasions import DeviceNews
from lociq.agent.orders import Orders
from lociq.agent.packer import Packer
from lociq.agent.sender import Sender
from lociq.agent.settings import AgentSettings
from lociq.agent.site import LocalSite
from lociq.agent.state import ALONE, AgentState
from lociq.common.arrays import Floats, Readings
from lociq.common.errors import MalformedError
from lociq.inference.backend import Backend
from lociq.inference.onnx import onnxruntime_fault
from lociq.protocol import frames, packets
from lociq.protocol.part import DevicePart
from lociq.transport.costs import WireCosts

log = logging.getLogger(__name__)

SLEEP_HYSTERESIS = 1.25
MOST_ROWS = 1 << 16


class Agent:
    def __init__(
        self,
        settings: AgentSettings,
        costs: WireCosts,
        backend: Backend,
        boot: int,
        now: float = 0.0,
        state: AgentState | None = None,
        onnx_fault: Callable[[], str | None] = onnxruntime_fault,
    ) -> None:
        self.settings = settings
        self.state = state = state or AgentState()
        self.malformed = 0
        self.connection = connection = Connection(state, boot, now)
        self.packer = packer = Packer(settings, state, connection, now)
        self.sender = sender = Sender(state, connection, packer)
        self._started_at = now
        self.site = site = LocalSite(settings, state, packer, sender, backend, onnx_fault)
        self._plan(costs, now)
        self._orders = Orders(state, connection, packer, sender, site, self._replan)
        site.resume(now)
        sender.act(now)

    # What it knows. The first four are of a device that has the link to itself.

    @property
    def device(self) -> LocalDevice:
        return self.site.sources[ALONE].device

    @property
    def part(self) -> DevicePart | None:
        return None if self.settings.site else self.device.part

    @property
    def decision(self) -> Decision | None:
        """The device's own view. None without a model, or without sound and familiar input."""
        return self.device.decider.decision

    @property
    def takes_readings(self) -> bool:
        """False while it waits for its first model. Readings are better kept until then."""
        return self.settings.site or self.device.takes_readings

    @property
    def online(self) -> bool:
        return self.connection.is_up

    @property
    def is_answered(self) -> bool:
        return self.connection.is_welcome

    @property
    def sleeps(self) -> bool:
        return self.state.account.upkeep.sleeps

    # The link.

    def dial_at(self) -> float:
        """From when the agent wants a connection, and can pay for it."""
        wants_link = self.sender.wants_link and not self.connection.is_up
        return self.connection.may_dial_at() if wants_link else math.inf

    def dial(self, now: float) -> bytes:
        """Set aside the cost of a connection, and return its will."""
        self.state.account.reserve(self.state.account.costs.connection_bytes)
        gone = frames.Gone(self.connection.boot, self.connection.number + 1)
        return packets.encode_uplink(packets.UplinkPacket(0, [gone], upkeep=True))

    def connected(self, now: float) -> None:
        self.state.account.reserve(0)
        self.connection.connected(now)
        if not self.connection.is_welcome:
            self.packer.demand_keyframe()
        self.sender.act(now)

    def disconnected(self, now: float, *, on_purpose: bool = False) -> None:
        self.connection.move(Move.DISCONNECT)
        if not (on_purpose and self.sleeps):
            self.packer.demand_keyframe()
        self.sender.act(now)

    def quiet_at(self) -> float:
        return self.connection.quiet_at()

    def metered(self, wire_bytes: int, costs: WireCosts, now: float) -> bool:
        """Settle with the link. Return False if the agent can no longer afford to stay on it."""
        account = self.state.account
        account.settle(wire_bytes, now)
        if costs is not account.costs and costs != account.costs:
            self._plan(costs, now)
            self.sender.act(now)
        if not (account.windows and self.online and account.is_overdrawn(now)):
            return True
        if not self.sender.throttled:
            self.sender.send_last(now, [])
        return False

    def say_goodbye(self, now: float) -> None:
        """The agent is about to stop, and hands back its share of the budget."""
        self.site.stop(now)
        if self.online:
            gone = frames.Gone(self.connection.boot, self.connection.number, orderly=True)
            self.sender.send_last(now, [gone])
        self.connection.move(Move.LAPSE)

    def drain(self) -> list[bytes]:
        """The packets to send, in order."""
        return self.sender.drain()

    def receive(self, payload: bytes, now: float) -> None:
        """An empty payload is a datagram link's answer that the central has nothing to say."""
        self.connection.heard(now)
        account = self.state.account
        try:
            packet = packets.decode_downlink(payload) if payload else packets.DownlinkPacket(0)
            account.pay(account.costs.down(len(payload)), not packet.upkeep, now)
            self._orders.obey(packet, now)
        except MalformedError as error:
            self.malformed += 1
            if self.malformed.bit_count() == 1:
                log.warning("dropped %s", error)
        self.sender.act(now)

    # Time and readings.

    def next_wake(self) -> float:
        return min(self.site.next_wake(), self.sender.wake_at)

    def tick(self, now: float) -> None:
        while news := self.site.next_event(now):
            self._tell(news, news.device.read_until if self.settings.site else now)
        if now >= self.sender.wake_at:
            if self.state.account.costs.idle_limited:
                self._replan(now)
            self.sender.act(now)

    def see_columns(self, columns: Columns, now: float) -> None:
        """Readings with these columns are waiting. The central may need them to choose a model."""
        news = self.site.sources[ALONE]
        news.device.decider.note_columns(columns)
        self._tell(news, now)

    def set_available(self, source: str, available: bool, problem: str, now: float) -> None:
        """What a source says of itself. A site's own input has the source ""."""
        self.site.set_available(source, available, problem, now)
        self.tick(now)

    def feed(
        self, times: Floats, rows: Readings, columns: Columns | None = None, source: str = ALONE
    ) -> int:
        """Take rows up to the first at which something happens. Return how many were taken.

        The next call must begin with the rest. Without `columns`, rows have the model's.
        """
        news = self.site.sources.get(source) or self.site.admit(source, times.item(0))
        if news and columns is None and news.device.part:
            columns = news.device.part.columns
        if not news or columns is None:
            return len(rows)
        count = min(len(rows), MOST_ROWS)
        if not self.settings.site:
            count = self._rows_before_timer(times[:count])
        scanned = self.site.scan(news, times[:count], rows[:count], columns)
        if scanned.eventful or scanned.at >= news.look_from:
            self._tell(news, scanned.at)
        elif scanned.at >= self.sender.wake_at and not self.settings.site:
            self.tick(scanned.at)
        return scanned.rows

    def _rows_before_timer(self, times: Floats) -> int:
        """A row at a timer's very moment goes first, so that its news is in the timer's packet."""
        if times.item(0) > self.sender.wake_at:
            self.tick(times.item(0))
            return 1  # what the timer has brought about must not wait for later rows
        if times.item(-1) > self.sender.wake_at:
            return int(times.searchsorted(self.sender.wake_at, "right"))
        return len(times)

    def _tell(self, news: DeviceNews, now: float) -> None:
        """A site waits for its next tick, so that the events of one moment share a packet."""
        self.site.note(news, now)
        if not self.settings.site:
            self.sender.act(now)

    def _replan(self, now: float) -> None:
        self._plan(self.state.account.costs, now)

    def _plan(self, costs: WireCosts, now: float) -> None:
        """Fit the heartbeat, and whether to sleep, to the link and the limits."""
        account, sleeps, heartbeat_s = (
            self.state.account,
            self.settings.sleeps,
            self.settings.heartbeat_s,
        )
        if costs.idle_limited and not sleeps:
            changes_per_s = self.site.changes / (now - self._started_at + heartbeat_s)
            bias = 1 / SLEEP_HYSTERESIS if self.sleeps else SLEEP_HYSTERESIS
            waking_per_s = (1 / heartbeat_s + changes_per_s) * costs.connection_bytes
            sleeps = bias * waking_per_s < costs.keepalive_bytes_per_s
        before = account.upkeep
        account.adopt(self.state.terms.limits, costs, heartbeat_s, sleeps, now)
        if (account.upkeep.heartbeat_s, self.sleeps) != (before.heartbeat_s, before.sleeps):
            self.packer.demand_keyframe()
