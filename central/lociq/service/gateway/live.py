"""The gateway's loop: a UDP socket, a connection to the broker, and the list of devices."""

import logging
import secrets
import socket
import time
from contextlib import closing, suppress
from pathlib import Path

from lociq.common.errors import LociqError
from lociq.common.systemd import Watchdog
from lociq.protocol.topics import Topics
from lociq.service.gateway.server import GatewayServer
from lociq.transport.coap.keys import KeyPair, load_device_list, load_revoked
from lociq.transport.endpoints import host_and_port
from lociq.transport.mqtt.broker import Broker
from lociq.transport.mqtt.link import Link, Message

log = logging.getLogger(__name__)

DATAGRAMS_PER_TURN = 128
LIST_CHECK_S = 1.0
REMINDER_S = 60.0
"""The central is told of revoked devices again and again, since it may have been down."""
_RECEIVE_BUFFER_BYTES = 1 << 22


class LiveGateway:
    """`run` blocks. `stop` is for another thread, or a signal handler."""

    def __init__(
        self, host: str, port: int, broker: Broker, topics: Topics, key: KeyPair, device_list: Path
    ) -> None:
        self._topics, self._list, self._list_stamp = topics, device_list, _stamp(device_list)
        devices = load_device_list(device_list)
        self._server = GatewayServer(key, devices)
        self._revoked, self._remind_at = load_revoked(device_list), 0.0
        self._socket = _bound(host, port)
        self.port: int = self._socket.getsockname()[1]
        client_id = topics.client_id(f"gateway-{secrets.token_hex(4)}")
        self._link = Link(broker, client_id, [topics.downlink("+")])
        self._link.wake_on(self._socket.fileno())
        self._stopping = False
        log.info("serving %d devices at coap://%s", len(devices), host_and_port(host, self.port))

    def run(self) -> None:
        watchdog = Watchdog()
        watchdog.ready()
        with self._socket, closing(self._link):
            while not self._stopping:
                self._turn(min(watchdog.interval_s, LIST_CHECK_S))
                watchdog.feed()

    def stop(self) -> None:
        self._stopping = True
        self._link.wake()

    def _turn(self, longest_s: float) -> None:
        server, link = self._server, self._link
        for event in link.poll(min(longest_s, server.next_wake - time.monotonic())):
            if isinstance(event, Message) and not event.retained:
                server.from_central(event.topic.rpartition("/")[2], event.payload)
        self._follow_list()
        server.has_broker = link.connected and not link.congested
        with suppress(BlockingIOError):
            for _ in range(DATAGRAMS_PER_TURN):
                server.from_device(*self._socket.recvfrom(2048), time.monotonic())
        server.tick(time.monotonic())
        with link.corked():
            self._tell_of_revoked()
            for device, share, packet in server.uplinks:
                link.publish(self._topics.uplinks(share).replace("+", device), packet)
        for payload, peer in server.datagrams:
            with suppress(OSError):  # as if lost on the way: the device asks again
                self._socket.sendto(payload, peer)
        server.uplinks.clear()
        server.datagrams.clear()

    def _tell_of_revoked(self) -> None:
        """No will does, so the central would go on showing their last states."""
        names, now = self._server.cut_off, time.monotonic()
        if not self._link.connected:
            self._remind_at = now
            return
        if now >= self._remind_at:
            names.update(self._revoked)
            self._remind_at = now + REMINDER_S
        while names:
            self._link.publish(self._topics.side(f"revoked/{names.pop()}"), b"")

    def _follow_list(self) -> None:
        """Before each batch of datagrams, so that a revoked key is never served again."""
        if (stamp := _stamp(self._list)) != self._list_stamp:
            self._list_stamp = stamp
            try:
                self._server.admit(load_device_list(self._list))
                self._revoked, self._remind_at = load_revoked(self._list), 0.0
            except (LociqError, OSError) as error:
                log.warning("still serving the earlier list of devices: %s", error)


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_ctime_ns


def _bound(host: str, port: int) -> socket.socket:
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
        sock = socket.socket(family, kind)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
        sock.setblocking(False)
        sock.bind(address)
    except OSError as error:
        where = host_and_port(host, port)
        raise LociqError(f"cannot listen on {where} ({error.strerror}); check --listen") from None
    return sock
