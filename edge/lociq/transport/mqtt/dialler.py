"""Opening one connection after another to a broker, and what carries over between them.

paho has no public way to be given a socket or a TLS session, to send a ping, or to have its
packets read and written for it. `DialledClient` is the one place that reaches below its
interface.
"""

import socket
import ssl
import time

from paho.mqtt.client import Client

from lociq.transport.endpoints import Resolver
from lociq.transport.mqtt.broker import Broker
from lociq.transport.mqtt.meter import TcpMeter

CONNECT_S = 20.0


class Dialler:
    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self.v5 = False
        """Whether the next connection speaks MQTT 5."""
        self.resolver = Resolver(broker.host, broker.port)
        self._context: ssl.SSLContext | None = None
        self._session: ssl.SSLSession | None = None

    @property
    def can_resume(self) -> bool:
        session = self._session
        if session is None:
            return False
        return time.time() < session.time + (session.ticket_lifetime_hint or session.timeout)

    def client(self, client_id: str) -> "DialledClient":
        if not self.can_resume:  # a session belongs to its context; a new one reads the files again
            self._context, self._session = self.broker.tls_context(), None
        client = self.broker.configured(DialledClient, client_id, self._context, self.v5)
        client.resolver, client.session, client.meters = self.resolver, self._session, []
        client.connect_timeout = CONNECT_S
        return client

    def succeeded(self, client: "DialledClient") -> None:
        """TLS 1.3 sends its tickets after the handshake, so call this once MQTT has spoken."""
        self._session = client.tls_socket.session if client.tls_socket else None

    def failed(self, client: "DialledClient") -> None:
        self.resolver.forget()
        if client.tls_socket:  # the broker was reached, and may have disliked the session
            self._session = None


class DialledClient(Client):
    resolver: Resolver
    session: ssl.SSLSession | None
    meters: list[TcpMeter]
    """One for each address that was tried."""
    tls_socket: ssl.SSLSocket | None = None
    _handed = b""

    def ping(self) -> None:
        self._send_pingreq()

    def send_packets(self, packets: bytes) -> None:
        self._packet_queue(0, packets, 0, 0)

    def receive(self) -> bytes:
        """What has arrived, if anything. Raises OSError once the connection has ended."""
        try:
            if received := super()._sock_recv(1 << 16):
                return received
        except BlockingIOError:
            return b""
        raise ConnectionResetError

    def handle_packet(self, packet: bytes) -> None:
        """Have paho read a whole packet that `receive` has given."""
        self._handed = packet
        while self._handed and self.socket():
            self.loop_read()

    def drop(self) -> None:
        self._sock_close()

    def _sock_recv(self, bufsize: int) -> bytes:
        if not self._handed:
            raise BlockingIOError
        part, self._handed = self._handed[:bufsize], self._handed[bufsize:]
        return part

    def _create_socket_connection(self) -> socket.socket:
        fault = OSError("the name has no address")
        for address in self.resolver.addresses():
            try:
                sock = socket.socket(address.family, socket.SOCK_STREAM)
            except OSError as error:  # this system has no IPv6
                fault = error
                continue
            sock.settimeout(CONNECT_S)
            self.meters.append(TcpMeter(sock, address.ip_header_bytes))
            try:
                sock.connect(address.address)
                return sock
            except OSError as error:
                fault = error
                sock.close()
                self.meters[-1].close()
        raise fault

    def _ssl_wrap_socket(self, tcp_sock: socket.socket) -> ssl.SSLSocket:
        assert self._ssl_context
        self.tls_socket = self._ssl_context.wrap_socket(
            tcp_sock, server_hostname=self.host, session=self.session, do_handshake_on_connect=False
        )
        try:
            self.tls_socket.do_handshake()
        except OSError:
            self.tls_socket.close()
            raise
        return self.tls_socket
