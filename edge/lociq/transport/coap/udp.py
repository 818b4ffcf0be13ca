"""A device's UDP socket to its gateway, and the bytes that have crossed it."""

import socket

from lociq.transport.endpoints import SocketAddress
from lociq.transport.tariff import Traffic

_UDP_HEADER_BYTES = _ICMP_HEADER_BYTES = 8
_DATAGRAMS_PER_READ = 16


class MeteredUdp:
    """Its methods raise OSError if the gateway cannot be reached."""

    def __init__(self) -> None:
        self.traffic = Traffic()
        self._socket: socket.socket | None = None
        self._ip_header_bytes = self._last_sent_bytes = 0

    @property
    def descriptor(self) -> int | None:
        return self._socket.fileno() if self._socket else None

    def open(self, peer: SocketAddress) -> None:
        """Take a new socket, since a modem may have been given another address meanwhile."""
        self.close()
        self._socket = socket.socket(peer.family, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._socket.connect(peer.address)
        self._ip_header_bytes = peer.ip_header_bytes

    def send(self, datagram: bytes) -> None:
        assert self._socket
        self._socket.send(datagram)
        self._last_sent_bytes = self._count(_UDP_HEADER_BYTES + len(datagram))

    def receive(self) -> list[bytes]:
        datagrams: list[bytes] = []
        try:
            while self._socket and len(datagrams) < _DATAGRAMS_PER_READ:
                datagrams.append(self._socket.recv(2048))
                self._count(_UDP_HEADER_BYTES + len(datagrams[-1]))
        except BlockingIOError:
            pass
        except ConnectionRefusedError:
            # The ICMP error quotes the request, up to 576 bytes in all.
            most_bytes = 576 - self._ip_header_bytes
            self._count(min(_ICMP_HEADER_BYTES + self._last_sent_bytes, most_bytes))
            raise
        return datagrams

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def _count(self, ip_payload_bytes: int) -> int:
        ip_bytes = self._ip_header_bytes + ip_payload_bytes
        self.traffic = self.traffic.plus(Traffic(ip_bytes, 1))
        return ip_bytes
