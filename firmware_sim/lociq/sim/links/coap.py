"""CoAP through a gateway. The device sends one request at a time, and repeats it until answered.

The gateway hands a request to the central once, however often it arrives, and answers it with the
central's next packet for that device. What the central sends unasked is dropped.
"""

import math
import random
from collections import deque
from dataclasses import dataclass
from functools import partial

from lociq.sim.links.base import LinkEnds, SimLink
from lociq.sim.options import ReplayOptions
from lociq.transport.backoff import Backoff
from lociq.transport.link import Signal

# These repeat lociq.transport.coap's, which a replay must not need aiocoap to read.
FIRST_TIMEOUT_S = 5.0
RETRANSMISSIONS = 3
MAX_QUEUED_PACKETS = 16
MAX_WAIT_S = 900


@dataclass(eq=False)
class _Exchange:
    packet: bytes
    sendings: int = 0
    arrived: bool = False
    answer: bytes | None = None


class SimCoapLink(SimLink):
    def __init__(self, device: str, group: str, options: ReplayOptions, ends: LinkEnds) -> None:
        super().__init__(device, group, options, ends)
        self._queue: deque[_Exchange] = deque()
        """The first is under way."""
        self._held: _Exchange | None = None
        self._has_keys = self._gateway_has_keys = self._answered = False
        self._dialled_at = 0.0

    def dial(self, will: bytes) -> None:
        now = self._dialled_at = self._clock.now
        self.dial_at, self._answered = math.inf, False
        if self._has_keys:
            self._open()
        elif self.reachable:
            self.meter.connection(self.costs.connection_bytes, now)
            self._has_keys = self._gateway_has_keys = True
            self._open()
        else:
            first_message_bytes = self.costs.connection_bytes // 4
            self.meter.upkeep((1 + RETRANSMISSIONS) * first_message_bytes, now)
            self.timer_at = now + FIRST_TIMEOUT_S * (2 ** (1 + RETRANSMISSIONS) - 1)

    def send(self, packet: bytes) -> bool:
        if not self.connected or len(self._queue) >= MAX_QUEUED_PACKETS:
            return False
        self._queue.append(_Exchange(packet))
        if len(self._queue) == 1:
            self._transmit(self._queue[0])
        return True

    def hang_up(self) -> None:
        for exchange in list(self._queue)[1:] if self.reachable else ():
            self._transmit(exchange)
        self._queue.clear()
        self.events.clear()
        self._stop(wait_s=0)

    def on_timer(self) -> None:
        exchange = self._queue[0] if self._queue else None
        if not exchange or exchange.sendings > RETRANSMISSIONS:
            self._fail()
        elif exchange.arrived and exchange.answer is None and exchange.sendings > 1:
            self._fail()  # the gateway says that no central answers
        else:
            self._transmit(exchange)

    def from_central(self, packet: bytes, topic: str) -> None:
        if exchange := self._held:
            self._held, exchange.answer = None, packet
            self._answer(exchange, packet)

    def cut(self, silently: bool) -> None:
        """No NAT matters here. A gateway that restarts has lost the session's keys."""
        if not silently:
            self._gateway_has_keys, self._held = False, None

    def forget_session(self) -> None:
        super().forget_session()
        self._has_keys = False

    def _new_backoff(self) -> Backoff:
        return Backoff(MAX_WAIT_S, MAX_WAIT_S, random.Random(self.device))

    def _abandon(self, closes_sockets: bool) -> None:
        self._queue.clear()

    def _transmit(self, exchange: _Exchange) -> None:
        now, packet = self._clock.now, exchange.packet
        if exchange.sendings:
            self.meter.upkeep(self.costs.up(len(packet)) - self.costs.uplink_bytes // 2, now)
        else:
            self._bill_uplink(packet)
        self.timer_at = now + FIRST_TIMEOUT_S * 2**exchange.sendings
        exchange.sendings += 1
        arrivals = self._ends.network.up(self.device, self._topic, packet, now)
        for delay_s, _ in arrivals if self.reachable else ():
            self._clock.at(now + delay_s, partial(self._reach_gateway, exchange))

    def _reach_gateway(self, exchange: _Exchange) -> None:
        if not self._gateway_has_keys:
            if self._awaits(exchange):
                self.forget_session()
                self._fail()
        elif not exchange.arrived:
            exchange.arrived, self._held = True, exchange
            self._ends.to_central(self.device, exchange.packet)
        elif exchange.answer is not None:
            self._answer(exchange, exchange.answer)

    def _answer(self, exchange: _Exchange, packet: bytes) -> None:
        if self.reachable:
            self._bill_downlink(packet)
            now = self._clock.now
            for delay_s, _ in self._ends.network.down(self.device, "", packet, now):
                self._clock.at(now + delay_s, partial(self._reach_device, exchange, packet))

    def _reach_device(self, exchange: _Exchange, packet: bytes) -> None:
        if self._awaits(exchange):
            self._queue.popleft()
            self._answered, self.timer_at = True, math.inf
            if self._queue:
                self._transmit(self._queue[0])
            self._tell(packet if len(packet) > 1 else b"")

    def _awaits(self, exchange: _Exchange) -> bool:
        return bool(self._queue) and self._queue[0] is exchange

    def _fail(self) -> None:
        was_connected, backoff = self.connected, self._backoff
        lasted_s = self._clock.now - self._dialled_at
        self._queue.clear()
        self._stop(backoff.after_loss(lasted_s) if self._answered else backoff.after_failure())
        if was_connected:
            self._tell(Signal.DISCONNECTED)
