"""The IP bytes of one TCP connection, as Linux counts them."""

import socket
import struct
from contextlib import suppress

from lociq.transport.tariff import Traffic

# From struct tcp_info, as of Linux 4.19: the state, the options, bytes_received, segs_out, segs_in
# and bytes_sent. Retransmissions are in both of the counts of what was sent.
_TCP_INFO = struct.Struct("B4xB122xQII56xQ")
_HAS_TIMESTAMPS = 1
_SYN_SENT, _FIN_WAIT_1, _CLOSED = 2, 4, 7
_TCP_HEADER_BYTES, _TIMESTAMP_BYTES, _SYN_OPTION_BYTES = 20, 12, 20


class TcpMeter:
    """It has its own handle on the socket, since TLS takes over the first."""

    def __init__(self, sock: socket.socket, ip_header_bytes: int) -> None:
        self._socket = sock.dup()
        self._socket.setblocking(False)
        self._header_bytes = ip_header_bytes + _TCP_HEADER_BYTES
        self._traffic: Traffic | None = None
        self._state = _CLOSED

    def read(self) -> Traffic | None:
        """None where the system does not count."""
        with suppress(OSError, AttributeError, struct.error):
            info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            self._state, options, received, segments_out, segments_in, sent = _TCP_INFO.unpack(info)
            segments = segments_out + segments_in
            syns = 2 if sent else segments_out
            stamped = segments - syns if sent and options & _HAS_TIMESTAMPS else 0
            options_bytes = syns * _SYN_OPTION_BYTES + stamped * _TIMESTAMP_BYTES
            ip_bytes = sent + received + segments * self._header_bytes + options_bytes
            self._traffic = Traffic(ip_bytes, segments)
        return self._traffic

    @property
    def is_unacknowledged(self) -> bool:
        """After `finish`: whether the last bytes may not have arrived."""
        return self.read() is not None and self._state == _FIN_WAIT_1

    def finish(self) -> bool:
        """Close in order, without blocking. Return whether the peer has done its part too."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        try:
            while self._socket.recv(1 << 16):
                pass
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return self.read() is None or self._state == _CLOSED  # else our FIN awaits its ACK

    def close(self) -> None:
        """A connection that has not finished is reset. Left to itself, the kernel would go on
        retransmitting after the count was taken."""
        if self._socket.fileno() < 0:
            return
        if self.read() is not None and self._state != _CLOSED:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            if self._traffic and self._state != _SYN_SENT:
                reset = Traffic(self._header_bytes + _TIMESTAMP_BYTES, 1)
                self._traffic = self._traffic.plus(reset)
        self._socket.close()
