"""CoAP with the device's real timers, and a gateway that needs no cryptography.

The gateway hands a request to the central once, however often it arrives, and answers it with the
central's next packet for that device. What the central sends unasked is dropped.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from lociq.sim.links.base import LinkEnds, SimLink
from lociq.sim.options import ReplayOptions
from lociq.transport.coap.client import CENTRAL_TIMEOUT_S, CoapClient


@dataclass(eq=False)
class _Exchange:
    packet: bytes
    arrived_at: float = math.inf
    answer: bytes | None = None


class SimCoapLink(CoapClient, SimLink):
    def __init__(self, device: str, group: str, options: ReplayOptions, ends: LinkEnds) -> None:
        self._held: _Exchange | None = None
        self._awaited: _Exchange | None = None
        SimLink.__init__(self, device, group, options, ends)

    def hang_up(self) -> None:
        for packet in list(self._queue)[1:] if self.reachable else ():
            self._deliver(packet)
        self._hang_up()

    def from_central(self, packet: bytes, topic: str) -> None:
        if exchange := self._held:
            self._held, exchange.answer = None, packet
            self._answer(exchange, packet)

    def cut(self, silently: bool) -> None:
        """No NAT matters here. A gateway that restarts has lost the session's keys."""
        if not silently:
            self._gateway_has_keys, self._held = False, None

    def forget_session(self) -> None:
        self._has_keys = False

    def _begin_process(self) -> None:
        CoapClient.__init__(self, lambda: self._clock.now, random.Random(self.device), {})
        self._has_keys = self._gateway_has_keys = False

    def _begin_session(self) -> None:
        if self._has_keys:
            self._open()
            self.wake()
        else:
            self._awaited = _Exchange(b"")
            self._request(partial(self._agree_keys, self._awaited))

    def _agree_keys(self, exchange: _Exchange, repeats: bool) -> None:
        """One exchange stands for EDHOC's two."""
        now, cost = self._clock.now, self.costs.connection_bytes
        if self.reachable and exchange.arrived_at == math.inf:
            exchange.arrived_at = now
            self.meter.connection(cost, now)
            self._has_keys = self._gateway_has_keys = True
            respond = partial(self._respond, exchange, self._open)
            self._clock.at(now + self._ends.network.round_trip_s, respond)
        else:
            self.meter.upkeep(cost // (2 if self.reachable else 4), now)

    def _deliver(self, packet: bytes) -> None:
        self._awaited = _Exchange(packet)
        self._request(partial(self._carry_up, self._awaited))

    def _carry_up(self, exchange: _Exchange, repeats: bool) -> None:
        now, packet = self._clock.now, exchange.packet
        if repeats:
            self.meter.upkeep(self.costs.up(len(packet)) - self.costs.uplink_bytes // 2, now)
        else:
            self._bill_uplink(packet)
        arrivals = self._ends.network.up(self.device, self._topic, packet, now)
        for delay_s, _ in arrivals if self.reachable else ():
            self._clock.at(now + delay_s, partial(self._reach_gateway, exchange))

    def _reach_gateway(self, exchange: _Exchange) -> None:
        if not self._gateway_has_keys:
            self._respond(exchange, self._lose_keys)
        elif exchange.arrived_at == math.inf:
            exchange.arrived_at, self._held = self._clock.now, exchange
            self._ends.to_central(self.device, exchange.packet)
        elif exchange.answer is not None:
            self._answer(exchange, exchange.answer)
        elif self._clock.now >= exchange.arrived_at + CENTRAL_TIMEOUT_S:
            self._respond(exchange, partial(self._fail, "the central does not answer"))

    def _lose_keys(self) -> None:
        self._has_keys = False
        self._fail("the gateway no longer has this session's keys")

    def _answer(self, exchange: _Exchange, packet: bytes) -> None:
        if self.reachable:
            self._bill_downlink(packet)
            now, outcome = self._clock.now, partial(self._delivered, packet if packet[1:] else b"")
            for delay_s, _ in self._ends.network.down(self.device, "", packet, now):
                self._clock.at(now + delay_s, partial(self._respond, exchange, outcome))

    def _respond(self, exchange: _Exchange, outcome: Callable[[], None]) -> None:
        if exchange is self._awaited and self.timer_at < math.inf:
            self._responded()
            if self._round_trip.seconds != self.costs.round_trip_s:
                self.costs = replace(self.costs, round_trip_s=self._round_trip.seconds)
            outcome()
            self.wake()
