"""MQTT's PUBLISH at QoS 0, which is nearly all that passes. paho handles every other packet.

paho makes three system calls to read one message and one to write it, and under MQTT 5 it builds
a table of properties for each. That would be half of a busy central's work.
"""

from typing import NamedTuple

from lociq.protocol import codec

_PUBLISH, _RETAIN = 0x30, 1
_EXPIRY = b"\x05\x02"
"""The length of the properties, and the id of the Message Expiry Interval."""


class Message(NamedTuple):
    topic: str
    payload: bytes
    retained: bool


def encode_publish(topic: str, payload: bytes, retain: bool, expiry_s: int, v5: bool) -> bytes:
    name = topic.encode()
    properties = (_EXPIRY + expiry_s.to_bytes(4) if expiry_s else b"\0") if v5 else b""
    head = bytearray([_PUBLISH | retain])
    codec.write(2 + len(name) + len(properties) + len(payload), head)
    return b"".join((head, len(name).to_bytes(2), name, properties, payload))


class PacketSplitter:
    def __init__(self, v5: bool) -> None:
        self._v5 = v5
        self._unread = bytearray()
        self._needed = 0

    def feed(self, received: bytes | bytearray) -> list[Message | bytes]:
        """Each packet now whole: a message, or the bytes of any other. Raises ValueError."""
        self._unread += received
        if len(self._unread) < self._needed:
            return []
        data, at, self._needed = bytes(self._unread), 0, 0
        found: list[Message | bytes] = []
        while at < len(data):
            try:
                length, start = codec.read_varint(data, at + 1)
            except IndexError:
                break
            if (end := start + length) > len(data):
                self._needed = end - at
                break
            is_message = data[at] | _RETAIN == _PUBLISH | _RETAIN
            found.append(self._message(data[at], data[start:end]) if is_message else data[at:end])
            at = end
        del self._unread[:at]
        return found

    def _message(self, first_byte: int, body: bytes) -> Message:
        try:
            topic_end = start = 2 + (body[0] << 8 | body[1])
            if self._v5:
                length, start = codec.read_varint(body, start)
                start += length
        except IndexError:
            raise ValueError("a PUBLISH that is cut short") from None
        return Message(body[2:topic_end].decode(), body[start:], first_byte & _RETAIN > 0)
