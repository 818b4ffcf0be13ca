"""Byte streams to a broker, one after another, and what carries over between them."""

import socket
import ssl
import time
from contextlib import suppress
from functools import reduce

from lociq.transport.endpoints import Resolver
from lociq.transport.link import ANSWER_S, LinkMemory
from lociq.transport.mqtt.broker import Broker
from lociq.transport.mqtt.meter import TcpMeter
from lociq.transport.round_trip import RoundTrip
from lociq.transport.tariff import Traffic

CONNECT_S = 20.0
"""For TCP's own handshake. TLS, the WebSocket, CONNECT and SUBSCRIBE get `ANSWER_S` each: one lost
packet makes such a step take four round trips, as TCP's first timeout is three."""


class Dialler:
    def __init__(self, broker: Broker, memory: LinkMemory) -> None:
        self.broker = broker
        self.v5 = False
        """Whether the next connection speaks MQTT 5."""
        self.resolver = Resolver(broker.host, broker.port)
        self.round_trip = RoundTrip(memory)
        self._context: ssl.SSLContext | None = None
        self._session: ssl.SSLSession | None = None

    @property
    def can_resume(self) -> bool:
        session = self._session
        if session is None:
            return False
        return time.time() < session.time + (session.ticket_lifetime_hint or session.timeout)

    def stream(self) -> "BrokerStream":
        if not self.can_resume:  # a session belongs to its context; a new one reads the files again
            self._context, self._session = self.broker.tls_context(), None
        return BrokerStream(self.broker, self.resolver, self._context, self._session)

    def succeeded(self, stream: "BrokerStream") -> None:
        """TLS 1.3 sends its tickets after the handshake, so call this once MQTT has spoken."""
        self._session = stream.tls.session if stream.tls else None

    def failed(self, stream: "BrokerStream") -> None:
        self.resolver.forget()
        if stream.tls:  # the broker was reached, and may have disliked the session
            self._session = None


class BrokerStream:
    """TCP, with TLS and a WebSocket on it if the broker's URL says so. Only `open` blocks."""

    socket: socket.socket

    def __init__(
        self,
        broker: Broker,
        resolver: Resolver,
        context: ssl.SSLContext | None,
        session: ssl.SSLSession | None,
    ) -> None:
        self.meters: list[TcpMeter] = []
        """One for each address that was tried."""
        self.tls: ssl.SSLSocket | None = None
        self.unsent = bytearray()
        self._broker, self._resolver = broker, resolver
        self._context, self._session = context, session

    @property
    def traffic(self) -> Traffic | None:
        """None where the system does not count it."""
        readings = [meter.read() for meter in self.meters]
        return None if None in readings else reduce(Traffic.plus, filter(None, readings), Traffic())

    def open(self) -> None:
        self._connect()
        self.socket.settimeout(ANSWER_S)
        # Nagle's algorithm and delayed ACKs together would add some 40 ms to a small message.
        self.set_tcp_option("TCP_NODELAY", 1)
        if self._context:
            self.socket = self.tls = self._context.wrap_socket(
                self.socket,
                server_hostname=self._broker.host,
                session=self._session,
                do_handshake_on_connect=False,
            )
            self.tls.do_handshake()
        self._websocket = None
        if self._broker.websocket_path:
            from lociq.transport.mqtt.websocket import WebSocket  # few devices need its memory

            self._websocket = WebSocket(str(self._broker), self.socket)
        self.socket.setblocking(False)

    def write(self, data: bytes) -> None:
        self.unsent += self._websocket.wrap(data) if self._websocket else data
        self.flush()

    def flush(self) -> None:
        with suppress(OSError):  # the socket is full, or else the next `read` finds it ended
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent)]

    def read_into(self, unread: bytearray, most_bytes: int) -> None:
        """Add what has arrived. Raises OSError once the stream has ended."""
        with suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            while len(unread) < most_bytes:
                if not (received := self.socket.recv(1 << 16)):
                    raise ConnectionResetError
                if self._websocket:
                    received = self._websocket.unwrap(received)
                    self.unsent += self._websocket.outgoing()
                unread += received

    def set_tcp_option(self, name: str, value: int) -> None:
        """Some exist on Linux alone. They only save time."""
        with suppress(OSError, AttributeError):
            self.socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def close(self) -> None:
        if self.meters:
            self.socket.close()
            self.meters[-1].close()

    def _connect(self) -> None:
        fault = OSError("the name has no address")
        for address in self._resolver.addresses():
            try:
                self.socket = socket.socket(address.family, socket.SOCK_STREAM)  # IPv6 may be off
                self.socket.settimeout(CONNECT_S)
                self.meters.append(TcpMeter(self.socket, address.ip_header_bytes))
                return self.socket.connect(address.address)
            except OSError as error:
                fault = error
                self.close()
        raise fault
