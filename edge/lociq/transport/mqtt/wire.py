"""The packets of MQTT 3.1.1 and 5 that a client needs if it uses only QoS 0.

They are written here, and not by paho, because a link must own its socket: to count its bytes, to
resume TLS, and to read a burst in one call. paho makes three system calls for each message, which
would be half of a busy central's work. tests/transport/test_wire.py compares the two.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from lociq.protocol import codec

CONNACK, SUBACK, PINGRESP = 0x20, 0x90, 0xD0
PINGREQ, DISCONNECT = b"\xc0\0", b"\xe0\0"
_CONNECT, _PUBLISH, _SUBSCRIBE, _UNSUBSCRIBE, _RETAIN = 0x10, 0x30, 0x82, 0xA2, 1
_CLEAN_SESSION, _WILL, _WILL_RETAIN, _PASSWORD, _USERNAME = 2, 4, 32, 64, 128
_EXPIRY = b"\x05\x02"
"""The length of the properties, and the id of the Message Expiry Interval."""
_REFUSALS = {  # by the codes of both versions
    (1, 0x84): "Unsupported protocol version",
    (2, 0x85): "Client identifier not valid",
    (3, 0x88): "Server unavailable",
    (4, 0x86): "Bad user name or password",
    (5, 0x87): "Not authorized",
}


class Message(NamedTuple):
    topic: str
    payload: bytes
    retained: bool


class Reply(NamedTuple):
    """Any packet from the broker but a message."""

    kind: int
    refusal: str = ""


def encode_connect(
    client_id: str,
    keepalive_s: int,
    will: Message | None,
    username: str | None,
    password: str | None,
    v5: bool,
) -> bytes:
    flags, fields = _CLEAN_SESSION, _sized(client_id.encode())
    if will:
        flags |= _WILL | (_WILL_RETAIN if will.retained else 0)
        fields += _no_properties(v5) + _sized(will.topic.encode()) + _sized(will.payload)
    for flag, login in ((_USERNAME, username), (_PASSWORD, password)):
        if login:
            flags, fields = flags | flag, fields + _sized(login.encode())
    head = _sized(b"MQTT") + bytes([5 if v5 else 4, flags]) + keepalive_s.to_bytes(2)
    return _packet(_CONNECT, head + _no_properties(v5) + fields)


def encode_subscribe(packet_id: int, filters: Sequence[str], v5: bool) -> bytes:
    at_qos_0 = b"".join(_sized(each.encode()) + b"\0" for each in filters)
    return _packet(_SUBSCRIBE, packet_id.to_bytes(2) + _no_properties(v5) + at_qos_0)


def encode_unsubscribe(packet_id: int, topic_filter: str, v5: bool) -> bytes:
    head = packet_id.to_bytes(2) + _no_properties(v5)
    return _packet(_UNSUBSCRIBE, head + _sized(topic_filter.encode()))


def encode_publish(topic: str, payload: bytes, retain: bool, expiry_s: int, v5: bool) -> bytes:
    properties = _EXPIRY + expiry_s.to_bytes(4) if v5 and expiry_s else _no_properties(v5)
    name = topic.encode()
    head = _head(_PUBLISH | retain, 2 + len(name) + len(properties) + len(payload))
    return b"".join((head, len(name).to_bytes(2), name, properties, payload))


def _packet(first_byte: int, body: bytes) -> bytes:
    return _head(first_byte, len(body)) + body


@lru_cache(1024)
def _head(first_byte: int, body_bytes: int) -> bytes:
    head = bytearray([first_byte])
    codec.write(body_bytes, head)
    return bytes(head)


def _sized(field: bytes) -> bytes:
    return len(field).to_bytes(2) + field


def _no_properties(v5: bool) -> bytes:
    return b"\0" if v5 else b""


class PacketSplitter:
    def __init__(self, v5: bool) -> None:
        self._v5 = v5
        self._unread = bytearray()
        self._needed = 0

    def feed(self, received: bytes | bytearray) -> list[Message | Reply]:
        """Each packet that is now whole. Raises ValueError."""
        self._unread += received
        if len(self._unread) < self._needed:
            return []
        data, at, self._needed = bytes(self._unread), 0, 0
        found: list[Message | Reply] = []
        while at < len(data):
            try:
                length, start = codec.read_varint(data, at + 1)
            except IndexError:
                break
            if (end := start + length) > len(data):
                self._needed = end - at
                break
            try:
                found.append(self._decode(data[at], data[start:end]))
            except IndexError:
                raise ValueError("a packet that is cut short") from None
            at = end
        del self._unread[:at]
        return found

    def _decode(self, first_byte: int, body: bytes) -> Message | Reply:
        if first_byte & ~_RETAIN == _PUBLISH:
            topic_end = 2 + (body[0] << 8 | body[1])
            payload = self._past_properties(body, topic_end) if self._v5 else body[topic_end:]
            return Message(body[2:topic_end].decode(), payload, first_byte != _PUBLISH)
        if first_byte == CONNACK and (code := body[1]):
            reason = next((text for codes, text in _REFUSALS.items() if code in codes), hex(code))
            return Reply(CONNACK, f"it refused the connection: {reason}")
        if first_byte == SUBACK:
            codes = self._past_properties(body, 2) if self._v5 else body[2:]
            if max(codes) >= 0x80:
                return Reply(SUBACK, "it refused a subscription; check its ACL")
        return Reply(first_byte)

    @staticmethod
    def _past_properties(body: bytes, at: int) -> bytes:
        length, start = codec.read_varint(body, at)
        return body[start + length :]
