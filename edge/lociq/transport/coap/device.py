"""A device's link over CoAP: the dialogues, timed by `CoapClient`, on a real socket."""

import logging
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace

from aiocoap import Message, Type

from lociq.common.errors import LociqError, MalformedError
from lociq.protocol.topics import share_of
from lociq.transport.coap import dialogue
from lociq.transport.coap.address import GatewayAddress
from lociq.transport.coap.blocks import MAX_BODY_BYTES
from lociq.transport.coap.client import CoapClient
from lociq.transport.coap.keys import DeviceKeys
from lociq.transport.coap.security import OscoreContext, decode
from lociq.transport.coap.udp import MeteredUdp
from lociq.transport.costs import UDP_OVERHEAD_BYTES, WireCosts, coap_costs
from lociq.transport.endpoints import Resolver, SocketAddress, in_background
from lociq.transport.link import LinkMemory, Signal
from lociq.transport.tariff import CarrierTariff, Traffic
from lociq.transport.waiter import Waiter

log = logging.getLogger(__name__)


class CoapDeviceLink(CoapClient):
    def __init__(
        self,
        address: GatewayAddress,
        device: str,
        group: str,
        memory: LinkMemory,
        clock: Callable[[], float],
    ) -> None:
        super().__init__(clock, random.SystemRandom(), memory)
        self._keys = DeviceKeys.load(address.key_file)
        if self._keys.device != device:
            raise LociqError(
                f"{address.key_file} is the key of {self._keys.device}, not of {device};"
                " check --id and --key-file"
            )
        self._address, self._share = address, share_of(device, group)
        self._resolver = Resolver(address.host, address.port)
        self._udp, self._waiter = MeteredUdp(), Waiter()
        self._tariff = CarrierTariff(UDP_OVERHEAD_BYTES)
        self._looking_up: Future[list[SocketAddress]] | None = None
        self._peer: SocketAddress | None = None
        self._unreachable_attempts = 0
        self._context: OscoreContext | None = None
        self._dialogue: dialogue.Dialogue[bytes | OscoreContext] | None = None
        self._message_id = self._rng.getrandbits(16)

    @property
    def costs(self) -> WireCosts:
        beyond_ipv4 = 2 * (self._peer.ip_header_bytes - 20) if self._peer else 0
        costs = coap_costs(self._tariff.overhead_bytes + beyond_ipv4)
        return replace(costs, round_trip_s=self._round_trip.seconds)

    @property
    def wire_bytes(self) -> int:
        return self._tariff.billed(self._traffic())

    @property
    def memory(self) -> LinkMemory:
        return self._round_trip.memory

    def set_overhead(self, overhead_bytes: int | None) -> None:
        self._tariff.change(overhead_bytes, self._traffic())

    def send(self, packet: bytes) -> bool:
        with self._failing_on_error():
            return len(packet) <= MAX_BODY_BYTES and super().send(packet)
        return False

    def poll(self, timeout_s: float) -> list[bytes | Signal]:
        if not self.events:
            self._waiter.wait(min(timeout_s, self.timer_at - self._now()), self._udp.descriptor)
        with self._failing_on_error():
            if self._looking_up and self._looking_up.done():
                self._reach(self._looking_up.result())
            for datagram in self._udp.receive():
                self._take(datagram)
            if self._now() >= self.timer_at:
                self.on_timer()
        return [self.events.popleft() for _ in range(len(self.events))]

    def hang_up(self) -> None:
        deadline = time.monotonic() + self.costs.answer_s
        while self._queue and (left_s := deadline - time.monotonic()) > 0:
            self.poll(left_s)
        self._hang_up()

    def wake(self) -> None:
        self._waiter.wake()

    def close(self) -> None:
        self.hang_up()
        self._waiter.close()

    def _traffic(self) -> Traffic:
        return self._udp.traffic.plus(self._resolver.traffic)

    @contextmanager
    def _failing_on_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._fail(error.strerror or str(error))
        except dialogue.DialogueError as error:
            if isinstance(error, dialogue.SessionLostError):
                self._context = None
            self._fail(str(error), reached_gateway=True)

    def _begin_session(self) -> None:
        self._looking_up = in_background(self._resolver.addresses, self.wake)

    def _reach(self, peers: list[SocketAddress]) -> None:
        self._looking_up, self._peer = None, peers[self._unreachable_attempts % len(peers)]
        if self._context:
            self._open()
        else:
            self._begin(dialogue.agree_keys(self._keys, self._share))

    def _deliver(self, packet: bytes) -> None:
        assert self._context
        self._begin(dialogue.deliver(self._context, packet))

    def _begin(self, steps: dialogue.Dialogue[bytes | OscoreContext]) -> None:
        assert self._peer
        self._dialogue = steps
        self._udp.open(self._peer)
        self._ask(next(steps))

    def _ask(self, request: Message) -> None:
        self._message_id = (self._message_id + 1) & 0xFFFF
        request.mtype, request.mid = Type.CON, self._message_id
        datagram = request.encode()
        self._request(lambda _: self._udp.send(datagram))

    def _take(self, datagram: bytes) -> None:
        """The gateway always puts its response in the acknowledgement."""
        with suppress(MalformedError):
            response = decode(datagram)
            if self._dialogue and response.mid == self._message_id and response.mtype is Type.ACK:
                self._responded()
                self._continue(self._dialogue, response)

    def _continue(self, steps: dialogue.Dialogue[bytes | OscoreContext], response: Message) -> None:
        try:
            self._ask(steps.send(response))
        except StopIteration as end:
            self._dialogue = None
            if isinstance(end.value, OscoreContext):
                self._context = end.value
                self._open()
            else:
                self._delivered(end.value)

    def _fail(self, fault: str, reached_gateway: bool = False) -> None:
        if not reached_gateway:
            self._unreachable_attempts += 1
            self._resolver.forget()
        is_new = fault != self.fault
        super()._fail(fault)
        if is_new:
            cloned = self._backoff.flapping and not self._context
            hint = f"; is another device using the key of {self._keys.device}?" if cloned else ""
            log.warning("cannot use the gateway at %s (%s)%s", self._address, fault, hint)

    def _stop(self, wait_s: float) -> None:
        super()._stop(wait_s)
        self._looking_up = self._dialogue = None
        self._udp.close()
