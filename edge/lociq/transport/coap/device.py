"""A device's link over CoAP. The device starts every exchange, so no NAT has anything to forget.

There is no connection. "Connected" means that the device has a session's keys, and that every
packet since it dialled was answered by the central.
"""

import logging
import math
import random
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

from lociq.common.errors import LociqError
from lociq.protocol.topics import share_of
from lociq.transport.backoff import Backoff
from lociq.transport.coap import dialogue
from lociq.transport.coap.address import GatewayAddress
from lociq.transport.coap.blocks import MAX_BODY_BYTES
from lociq.transport.coap.keys import DeviceKeys
from lociq.transport.coap.requester import Requester
from lociq.transport.coap.security import OscoreContext
from lociq.transport.costs import UDP_OVERHEAD_BYTES, WireCosts, coap_costs
from lociq.transport.endpoints import Resolver, SocketAddress, in_background
from lociq.transport.link import HANG_UP_S, LinkMemory, Signal
from lociq.transport.tariff import CarrierTariff, Traffic
from lociq.transport.waiter import Waiter

log = logging.getLogger(__name__)

MAX_QUEUED_PACKETS = 16
MAX_WAIT_S = 900
"""Between attempts. A day without a central then costs a third of a usual month."""


class CoapDeviceLink:
    def __init__(
        self, address: GatewayAddress, device: str, group: str, clock: Callable[[], float]
    ) -> None:
        self._keys = DeviceKeys.load(address.key_file)
        if self._keys.device != device:
            raise LociqError(
                f"{address.key_file} is the key of {self._keys.device}, not of {device};"
                " check --id and --key-file"
            )
        self.connected = False
        self.dial_at = -math.inf
        self.fault = ""
        self._address, self._share, self._clock = address, share_of(device, group), clock
        self._resolver = Resolver(address.host, address.port)
        self._requester, self._waiter = Requester(clock), Waiter()
        self._backoff = Backoff(MAX_WAIT_S, MAX_WAIT_S, random.Random())
        self._tariff = CarrierTariff(UDP_OVERHEAD_BYTES)
        self._looking_up: Future[list[SocketAddress]] | None = None
        self._peer: SocketAddress | None = None
        self._unreachable_attempts = 0
        self._context: OscoreContext | None = None
        self._dialogue: dialogue.Dialogue[bytes | OscoreContext] | None = None
        self._queue: deque[bytes] = deque()
        self._events: list[bytes | Signal] = []
        self._dialled_at, self._answered = 0.0, False

    @property
    def costs(self) -> WireCosts:
        beyond_ipv4 = 2 * (self._peer.ip_header_bytes - 20) if self._peer else 0
        return coap_costs(self._tariff.overhead_bytes + beyond_ipv4)

    @property
    def wire_bytes(self) -> int:
        return self._tariff.billed(self._traffic())

    @property
    def memory(self) -> LinkMemory:
        return {}

    def set_overhead(self, overhead_bytes: int | None) -> None:
        self._tariff.change(overhead_bytes, self._traffic())

    def dial(self, will: bytes) -> None:
        if self.dial_at < math.inf:
            self.dial_at, self._dialled_at, self._answered = math.inf, self._clock(), False
            self._looking_up = in_background(self._resolver.addresses, self.wake)

    def send(self, packet: bytes) -> bool:
        full = len(self._queue) >= MAX_QUEUED_PACKETS or len(packet) > MAX_BODY_BYTES
        if full or not self.connected:
            return False
        self._queue.append(packet)
        self._serve()
        return True

    def poll(self, timeout_s: float) -> list[bytes | Signal]:
        if not self._events:
            wait_s = min(timeout_s, self._requester.due_at - self._clock())
            self._waiter.wait(wait_s, self._requester.descriptor)
        self._serve()
        events, self._events = self._events, []
        return events

    def hang_up(self) -> None:
        """The session's keys are kept, so the next dial costs nothing."""
        deadline = time.monotonic() + HANG_UP_S
        while self.connected and self._dialogue and (left_s := deadline - time.monotonic()) > 0:
            self.poll(left_s)
        if self.dial_at == math.inf:
            self._stop(wait_s=0)
            if self._answered:
                self._backoff.after_hanging_up()
        self._events.clear()

    def wake(self) -> None:
        self._waiter.wake()

    def close(self) -> None:
        self.hang_up()
        self._waiter.close()

    def _traffic(self) -> Traffic:
        return self._requester.traffic.plus(self._resolver.traffic)

    def _serve(self) -> None:
        try:
            if self._looking_up and self._looking_up.done():
                self._dial(self._looking_up.result())
            if response := self._requester.response():
                self._continue(response)
            if self._queue and self._context and not self._dialogue:
                self._begin(dialogue.deliver(self._context, self._queue.popleft()))
        except OSError as error:
            self._unreachable_attempts += 1
            self._resolver.forget()
            self._fail(error.strerror or str(error))
        except dialogue.DialogueError as error:
            if isinstance(error, dialogue.SessionLostError):
                self._context = None
            self._fail(str(error))

    def _dial(self, peers: list[SocketAddress]) -> None:
        self._looking_up, self._peer = None, peers[self._unreachable_attempts % len(peers)]
        if self._context:
            self._open(self._context)
        else:
            self._begin(dialogue.agree_keys(self._keys, self._share))

    def _begin(self, steps: dialogue.Dialogue[bytes | OscoreContext]) -> None:
        assert self._peer
        self._dialogue = steps
        self._requester.open(self._peer)
        self._requester.request(next(steps))

    def _continue(self, response: object) -> None:
        assert self._dialogue
        try:
            self._requester.request(self._dialogue.send(response))
        except StopIteration as end:
            self._dialogue = None
            if isinstance(end.value, OscoreContext):
                self._open(end.value)
            else:
                self._answered, self.fault = True, ""
                self._events.append(end.value)

    def _open(self, context: OscoreContext) -> None:
        self._context, self.connected = context, True
        self._events.append(Signal.CONNECTED)

    def _fail(self, fault: str) -> None:
        if self.connected:
            self._events.append(Signal.DISCONNECTED)
        if self._answered:
            self._stop(self._backoff.after_loss(self._clock() - self._dialled_at))
        else:
            self._stop(self._backoff.after_failure())
        if fault != self.fault:
            cloned = self._backoff.flapping and not self._context
            hint = f"; is another device using the key of {self._keys.device}?" if cloned else ""
            log.warning("cannot use the gateway at %s (%s)%s", self._address, fault, hint)
        self.fault = fault

    def _stop(self, wait_s: float) -> None:
        self.connected, self.dial_at = False, self._clock() + wait_s
        self._looking_up = self._dialogue = None
        self._queue.clear()
        self._requester.close()
