"""One confirmable CoAP request at a time over UDP, with its retransmissions, and their bytes."""

import math
import random
import socket
from collections.abc import Callable
from contextlib import suppress

from aiocoap import Message, Type

from lociq.common.errors import MalformedError
from lociq.transport.coap.security import decode
from lociq.transport.endpoints import SocketAddress
from lociq.transport.tariff import Traffic

FIRST_TIMEOUT_S = 5.0
"""RFC 7252's 2 s would repeat most requests on NB-IoT, whose radio takes seconds to wake."""
RETRANSMISSIONS = 3
_UDP_HEADER_BYTES = _ICMP_HEADER_BYTES = 8
_DATAGRAMS_PER_READ = 16


class Requester:
    """Its methods raise OSError when the request has failed."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.traffic = Traffic()
        self.due_at = math.inf
        """When to call `response` again, even if nothing has arrived."""
        self._clock, self._random = clock, random.SystemRandom()
        self._socket: socket.socket | None = None
        self._ip_header_bytes = 0
        self._datagram, self._message_id = b"", self._random.getrandbits(16)
        self._sendings, self._timeout_s = 0, 0.0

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

    def request(self, message: Message) -> None:
        self._message_id = (self._message_id + 1) & 0xFFFF
        message.mtype, message.mid = Type.CON, self._message_id
        self._datagram, self._sendings = message.encode(), 0
        self._timeout_s = FIRST_TIMEOUT_S * self._random.uniform(1, 1.5)
        self._send()

    def response(self) -> Message | None:
        """The gateway always puts its response in the acknowledgement."""
        for datagram in self._receive():
            with suppress(MalformedError):
                message = decode(datagram)
                expected = message.mid == self._message_id and math.isfinite(self.due_at)
                if expected and message.mtype is Type.ACK:
                    self.due_at = math.inf
                    return message
        if self._clock() >= self.due_at:
            if self._sendings > RETRANSMISSIONS:
                raise TimeoutError("timed out")
            self._send()
        return None

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self.due_at = None, math.inf

    def _send(self) -> None:
        assert self._socket
        self._socket.send(self._datagram)
        self._count(self._packet_bytes(self._datagram))
        self.due_at = self._clock() + self._timeout_s * 2**self._sendings
        self._sendings += 1

    def _receive(self) -> list[bytes]:
        datagrams: list[bytes] = []
        try:
            while self._socket and len(datagrams) < _DATAGRAMS_PER_READ:
                datagrams.append(self._socket.recv(2048))
                self._count(self._packet_bytes(datagrams[-1]))
        except BlockingIOError:
            pass
        except ConnectionRefusedError:
            # The ICMP error quotes the request, up to 576 bytes in all.
            quoted = self._packet_bytes(self._datagram)
            self._count(min(self._ip_header_bytes + _ICMP_HEADER_BYTES + quoted, 576))
            raise
        return datagrams

    def _count(self, ip_bytes: int) -> None:
        self.traffic = self.traffic.plus(Traffic(ip_bytes, 1))

    def _packet_bytes(self, datagram: bytes) -> int:
        return self._ip_header_bytes + _UDP_HEADER_BYTES + len(datagram)
