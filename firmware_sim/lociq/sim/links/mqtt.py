"""MQTT over TCP, through a broker that sends wills.

While the device is out of reach, TCP holds both ends' packets and repeats the device's. The device
gives up when a packet or a keepalive stays unacknowledged, and the broker after one and a half
keepalives of silence, or when the device connects anew.
"""

import math
import random
from dataclasses import dataclass, field, replace
from functools import partial

from lociq.sim.links.base import LinkEnds, SimLink
from lociq.sim.options import ReplayOptions
from lociq.transport.backoff import DEVICE_WAITS_S, Backoff
from lociq.transport.costs import IDLE_MARGIN, Costs
from lociq.transport.link import ANSWER_S, Signal
from lociq.transport.mqtt.dialler import CONNECT_S

_SYNS = 5
"""Linux sends so many in CONNECT_S."""
_FIRST_RETRANSMISSION_S = 1.0


@dataclass(eq=False)
class _BrokerSession:
    will: bytes
    forgotten: bool = False
    """Nothing more will ever cross it."""
    held_up: list[bytes] = field(default_factory=list)
    held_down: list[tuple[bytes, str]] = field(default_factory=list)


class SimMqttLink(SimLink):
    def __init__(self, device: str, group: str, options: ReplayOptions, ends: LinkEnds) -> None:
        super().__init__(device, group, options, ends)
        self._packets = Costs(options.central.overhead_bytes, options.tls)
        self._ping_s = min(
            options.device.keepalive_s, IDLE_MARGIN * (options.idle_limit_s or math.inf)
        )
        self._ping_bytes = round(self.costs.keepalive_bytes_per_s * self._ping_s)
        self._session: _BrokerSession | None = None
        self._pinged_at = self._billed_until = self._stalled_at = 0.0
        self._stalls = 0

    @property
    def wire_bytes(self) -> int:
        self._bill_keepalives()
        return super().wire_bytes

    def dial(self, will: bytes) -> None:
        now, network = self._clock.now, self._ends.network
        self.dial_at = math.inf
        if not self.reachable:
            self.meter.upkeep(_SYNS * self._packets.overhead_bytes // 2, now)
            self.timer_at = now + CONNECT_S
            return
        self._end_session(sends_will=True)
        network.join(self.device, self.group, will)
        topics = self._options.central.topics
        packets = self._packets.connection(
            topics, self.device, self.group, len(will), network.logins
        )
        self.meter.connection(self.costs.connection_bytes, now)
        self.meter.bill.mqtt_bytes += packets.mqtt_bytes
        self._session, self._pinged_at, self._billed_until = _BrokerSession(will), now, now
        self._open()

    def send(self, packet: bytes) -> bool:
        if not self.connected:
            return False
        self._bill_uplink(packet)
        self.meter.bill.mqtt_bytes += self._packets.publish(self._topic, len(packet)).mqtt_bytes
        if self._flows:
            self._carry_up(packet)
        else:
            if self._session:
                self._session.held_up.append(packet)
            self._await_answer(self._clock.now)
        return True

    def hang_up(self) -> None:
        if self.connected and not self._flows:
            self.events.clear()
            self._lose()
            return
        if self.connected:
            self._end_session(sends_will=False)
        self._abandon(closes_sockets=False)
        self._backoff.after_hanging_up()
        self._stop(wait_s=0)
        self.events.clear()

    def on_timer(self) -> None:
        if self.connected:
            self._lose()
        else:
            self._stop(self._backoff.after_failure())

    def from_central(self, packet: bytes, topic: str) -> None:
        if not self._session:
            return
        if not (self.connected and self._flows):
            self._session.held_down.append((packet, topic))
            return
        self._bill_downlink(packet)
        self.meter.bill.mqtt_bytes += self._packets.publish(topic, len(packet)).mqtt_bytes
        now = self._clock.now
        for delay_s, arrived in self._ends.network.down(self.device, topic, packet, now):
            self._clock.at(now + delay_s, partial(self._deliver, arrived))

    def set_reachable(self, reachable: bool) -> None:
        flowed, session = self._flows, self._session
        self.reachable = reachable
        if flowed and not reachable:
            self._stall()
        elif session and self._flows and not flowed:
            self._bill_retransmissions()
            self._stalls, self.timer_at = self._stalls + 1, math.inf
            for packet in session.held_up:
                self._carry_up(packet)
            for packet, topic in session.held_down:
                self.from_central(packet, topic)
            session.held_up, session.held_down = [], []
            self.wake()

    def cut(self, silently: bool) -> None:
        if silently or not self._flows:
            self._forget()
        elif self.connected:
            self._end_session(sends_will=True)
            self._lose()

    def forget_session(self) -> None:
        self._set_costs(again=False)

    def end_process(self, closes_sockets: bool) -> None:
        self._abandon(closes_sockets)
        super().end_process(closes_sockets)

    @property
    def _flows(self) -> bool:
        return self.reachable and self._session is not None and not self._session.forgotten

    def _begin_process(self) -> None:
        self.connected, self.dial_at, self.timer_at = False, -math.inf, math.inf
        self._backoff = Backoff(*DEVICE_WAITS_S, random.Random(self.device))
        self.forget_session()
        self.events.clear()

    def _tell(self, event: bytes | Signal) -> None:
        self.events.append(event)
        self.wake()

    def _open(self) -> None:
        self.connected, self.timer_at = True, math.inf
        self._set_costs(again=True)
        self._tell(Signal.CONNECTED)

    def _stop(self, wait_s: float) -> None:
        self.connected, self.dial_at, self.timer_at = False, self._clock.now + wait_s, math.inf

    def _set_costs(self, again: bool) -> None:
        costs = self._options.costs(self.device, self.group, again)
        self.costs = replace(costs, round_trip_s=round(self._ends.network.round_trip_s))

    def _abandon(self, closes_sockets: bool) -> None:
        if closes_sockets and self._flows:
            self._end_session(sends_will=True)
        self._bill_keepalives()
        self._bill_retransmissions()
        self.connected = False
        self._forget()

    def _forget(self) -> None:
        if self._flows:
            self._stall()
        if self._session:
            self._session.forgotten = True

    def _stall(self) -> None:
        self._bill_keepalives()
        self._stalls += 1
        patience_s = 1.5 * self._options.device.keepalive_s
        self._clock.at(self._clock.now + patience_s, partial(self._broker_gives_up, self._stalls))
        if self.connected:
            self._await_answer(self._pinged_at + self._ping_s)

    def _await_answer(self, sent_at: float) -> None:
        gives_up_at = sent_at + min(ANSWER_S, self._options.device.keepalive_s)
        if gives_up_at < self.timer_at:
            self.timer_at, self._stalled_at = gives_up_at, sent_at
            self.wake()

    def _broker_gives_up(self, stall: int) -> None:
        if stall == self._stalls:
            self._end_session(sends_will=True)

    def _lose(self) -> None:
        lasted_s = self._clock.now - self.meter.connected_at
        self._abandon(closes_sockets=False)
        self._stop(self._backoff.after_loss(lasted_s))
        self._tell(Signal.DISCONNECTED)

    def _end_session(self, sends_will: bool) -> None:
        if session := self._session:
            if sends_will:
                self._carry_up(session.will)
            self._ends.network.leave(self.device)
            self._session, self._stalls = None, self._stalls + 1

    def _carry_up(self, packet: bytes) -> None:
        now, ends = self._clock.now, self._ends
        for delay_s, arrived in ends.network.up(self.device, self._topic, packet, now):
            self._clock.at(now + delay_s, partial(ends.to_central, self.device, arrived))

    def _deliver(self, packet: bytes) -> None:
        if self.connected:
            self._tell(packet)

    def _bill_keepalives(self) -> None:
        if not self.connected:
            return
        now, bill = self._clock.now, self.meter.bill
        bill.recurring_bytes += self.costs.keepalive_bytes_per_s * (now - self._billed_until)
        self._billed_until = now
        while self._pinged_at + self._ping_s <= now:
            self._pinged_at += self._ping_s
            self.meter.keepalive(self._ping_bytes, self._pinged_at)
            # A real broker is not sent the keepalives that only virtual time has caused.
            bill.mqtt_bytes += (
                0 if self._ends.network.real else self._packets.keepalive().mqtt_bytes
            )

    def _bill_retransmissions(self) -> None:
        """The oldest unacknowledged packet is repeated, after waits that double."""
        waited_s = self._clock.now - self._stalled_at
        if self.connected and self.timer_at < math.inf and waited_s > 0:
            held = self._session.held_up if self._session else []
            cost = self.costs.up(len(held[0]) if held else 0) - self._packets.overhead_bytes // 2
            repeats = int(math.log2(1 + waited_s / _FIRST_RETRANSMISSION_S))
            self.meter.upkeep(repeats * cost, self._clock.now)
