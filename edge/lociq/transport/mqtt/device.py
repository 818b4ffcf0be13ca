"""A device's link over MQTT. It meters itself, and learns its network's idle limit."""

import logging
import math
import random
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from lociq.protocol.topics import Topics
from lociq.transport.backoff import DEVICE_WAITS_S, Backoff
from lociq.transport.costs import (
    DEFAULT_OVERHEAD_BYTES,
    IDLE_MARGIN,
    WireCosts,
    mqtt_costs,
    mqtt_hang_up_bytes,
)
from lociq.transport.link import HANG_UP_S, LinkMemory, Signal
from lociq.transport.mqtt.broker import Broker
from lociq.transport.mqtt.connection import Message, MqttConnection
from lociq.transport.mqtt.dialler import Dialler
from lociq.transport.mqtt.idle import IdleLimit
from lociq.transport.tariff import CarrierTariff, Traffic
from lociq.transport.waiter import Waiter

log = logging.getLogger(__name__)

MAX_BACKLOG_BYTES = 1 << 20
_HANG_UP_PACKETS = 4
_FULL, _RESUMED = "connection_bytes", "resumed_connection_bytes"


class MqttDeviceLink:
    def __init__(
        self,
        broker: Broker,
        topics: Topics,
        device: str,
        group: str,
        keepalive_s: int,
        memory: LinkMemory,
        clock: Callable[[], float],
    ) -> None:
        broker.tls_context()  # refuses bad credentials now, and not at the first attempt
        self.fault = ""
        self.dial_at = -math.inf
        self._topics, self._device, self._group = topics, device, group
        self._uplink = topics.uplink(device, group)
        self._keepalive_s, self._clock = keepalive_s, clock
        self._dialler, self._waiter = Dialler(broker, memory), Waiter()
        self._backoff = Backoff(*DEVICE_WAITS_S, random.Random())
        self._idle = IdleLimit(keepalive_s, memory)
        self._measured = {key: memory[key] for key in (_FULL, _RESUMED) if key in memory}
        self._connection: MqttConnection | None = None
        self._tariff = CarrierTariff(DEFAULT_OVERHEAD_BYTES)
        self._ended_traffic, self._polled_bytes = Traffic(), 0
        self._modelled_bytes = 0
        """Of the present connection, for systems that do not count."""
        self._costs = lru_cache(1)(self._work_out_costs)

    @property
    def connected(self) -> bool:
        return bool(self._connection and self._connection.connected)

    @property
    def costs(self) -> WireCosts:
        dialler = self._dialler
        return self._costs(dialler.can_resume, self._idle.interval_s, dialler.round_trip.seconds)

    @property
    def wire_bytes(self) -> int:
        return self._tariff.billed(self._traffic())

    @property
    def memory(self) -> LinkMemory:
        return self._idle.memory | self._measured | self._dialler.round_trip.memory

    def set_overhead(self, overhead_bytes: int | None) -> None:
        self._tariff.change(overhead_bytes, self._traffic())
        self._costs.cache_clear()

    def dial(self, will: bytes) -> None:
        if self._connection:
            return
        self._connection = MqttConnection(
            self._dialler,
            self._topics.client_id(self._device),
            self._topics.heard_by(self._device, self._group),
            self._keepalive_s,
            Message(self._uplink, will, retained=False),
            self._waiter,
            self._clock,
        )
        self._connection.on_silence_survived = self._idle.survived
        self.dial_at, self._modelled_bytes = math.inf, self.costs.connection_bytes

    def send(self, packet: bytes) -> bool:
        connection = self._connection
        if not (connection and self.connected) or len(connection.stream.unsent) > MAX_BACKLOG_BYTES:
            return False
        connection.publish(self._uplink, packet)
        self._modelled_bytes += self.costs.up(len(packet))
        return True

    def poll(self, timeout_s: float) -> list[bytes | Signal]:
        if not (connection := self._connection):
            self._waiter.wait(timeout_s)
            return []
        connection.max_silence_s = self._idle.interval_s
        events: list[bytes | Signal] = []
        for event in connection.poll(timeout_s):
            if isinstance(event, Signal):
                events.append(event)
            else:
                self._modelled_bytes += self.costs.down(len(event.payload))
                if not event.retained:  # the central retains nothing for a device
                    events.append(event.payload)
        if connection.ended:
            self._ended(connection)
        elif Signal.CONNECTED in events:
            self.fault = ""
            self._measure(connection)
        before, self._polled_bytes = self._polled_bytes, self.wire_bytes
        self._idle.spent(self._polled_bytes - before)
        return events

    def hang_up(self, wait_s: float = HANG_UP_S) -> None:
        if connection := self._connection:
            connection.hang_up(wait_s)
            if connection.ended and not connection.fault:  # a fault is for `poll` to tell
                self._ended(connection)

    def wake(self) -> None:
        self._waiter.wake()

    def close(self) -> None:
        self.hang_up(wait_s=math.inf)
        self._waiter.close()

    def _work_out_costs(self, resumed: bool, interval_s: float, round_trip_s: int) -> WireCosts:
        broker = self._dialler.broker
        costs = mqtt_costs(
            self._topics,
            self._device,
            self._group,
            keepalive_s=self._keepalive_s,
            tls=broker.tls,
            certificate=broker.cert_file is not None,
            resumed=resumed,
            overhead_bytes=self._tariff.overhead_bytes,
            websocket=broker.websocket_path is not None,
            idle_limit_s=interval_s / IDLE_MARGIN if interval_s < self._keepalive_s else None,
        )
        measured = self._measured.get(_RESUMED if resumed else _FULL)
        if measured and self._tariff.overhead_bytes == DEFAULT_OVERHEAD_BYTES:
            costs = replace(costs, connection_bytes=round(measured))
        return replace(costs, round_trip_s=round_trip_s)

    def _measure(self, connection: MqttConnection) -> None:
        """A hosted broker's chain of certificates can double what the model says."""
        if opening := connection.stream.traffic:
            tls = connection.stream.tls
            kind = _RESUMED if tls and tls.session_reused else _FULL
            measured = opening.ip_bytes + mqtt_hang_up_bytes(self._dialler.broker.tls)
            # Each change of `memory` is a write to the device's card, so small ones are let go.
            if abs(measured - self._measured.get(kind, 0)) > measured / 10:
                self._measured[kind] = measured
                self._costs.cache_clear()

    def _traffic(self) -> Traffic:
        ended = self._dialler.resolver.traffic.plus(self._ended_traffic)
        return ended.plus(self._present_traffic())

    def _present_traffic(self) -> Traffic:
        if not self._connection:
            return Traffic()
        if metered := self._connection.stream.traffic:
            closing = Traffic(mqtt_hang_up_bytes(self._dialler.broker.tls), _HANG_UP_PACKETS)
            will_close = self._connection.reached and not self._connection.ended
            return metered.plus(closing) if will_close else metered
        keepalive_bytes = self.costs.keepalive_bytes_per_s * self._idle.interval_s
        return Traffic(self._modelled_bytes + round(self._connection.pings * keepalive_bytes))

    def _ended(self, connection: MqttConnection) -> None:
        if connection.fault:
            if connection.fault != self.fault:
                broker = self._dialler.broker
                log.warning("cannot use the broker at %s (%s)", broker, connection.fault)
            self.fault = connection.fault
            self._forget_connection(self._backoff.after_failure())
        elif connection.hung_up:
            self._backoff.after_hanging_up()
            self._forget_connection(wait_s=0)
        elif self._idle.lost(connection.fatal_silence_s, connection.awaits_answer):
            log.warning(
                "lost the broker after %.0f s of silence: a NAT or a firewall on the way seems to"
                " drop idle connections; keepalives now go every %.0f s",
                connection.fatal_silence_s,
                self._idle.interval_s,
            )
            self._backoff.after_hanging_up()
            self._forget_connection(self._backoff.after_failure())
        else:
            wait_s = self._backoff.after_loss(self._clock() - connection.opened_at)
            hint = f"; is the link cut again and again, or another device using {self._device}?"
            log.warning("lost the broker%s", hint if self._backoff.flapping else "")
            self._forget_connection(wait_s)

    def _forget_connection(self, wait_s: float) -> None:
        self._ended_traffic = self._ended_traffic.plus(self._present_traffic())
        self._connection, self.dial_at = None, self._clock() + wait_s
