"""MQTT's bytes inside WebSocket frames, for networks in which only port 443 is open."""

import socket

from websockets.client import ClientProtocol
from websockets.frames import DATA_OPCODES, Frame
from websockets.protocol import CONNECTING, OPEN
from websockets.typing import Subprotocol
from websockets.uri import parse_uri


class WebSocket:
    def __init__(self, url: str, sock: socket.socket) -> None:
        """Blocks for the handshake."""
        protocol = ClientProtocol(parse_uri(url), subprotocols=[Subprotocol("mqtt")], max_size=None)
        self._protocol = protocol
        protocol.send_request(protocol.connect())
        sock.sendall(self.outgoing())
        while protocol.state is CONNECTING and not protocol.handshake_exc:
            if received := sock.recv(4096):
                protocol.receive_data(received)
            else:
                protocol.receive_eof()
        if protocol.handshake_exc:
            raise OSError(f"no WebSocket: {protocol.handshake_exc}")

    def wrap(self, data: bytes) -> bytes:
        if self._protocol.state is OPEN:
            self._protocol.send_binary(data)
        return self.outgoing()

    def unwrap(self, received: bytes) -> bytes:
        """Call `outgoing` next: a ping has to be answered."""
        self._protocol.receive_data(received)
        frames = (event for event in self._protocol.events_received() if isinstance(event, Frame))
        return b"".join(frame.data for frame in frames if frame.opcode in DATA_OPCODES)

    def outgoing(self) -> bytes:
        return b"".join(self._protocol.data_to_send())
