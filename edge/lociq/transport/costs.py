"""What MQTT 3.1.1 costs on a device's link, in bytes, both ways."""

from dataclasses import dataclass
from typing import NamedTuple

from lociq.protocol.topics import Topics

DEFAULT_OVERHEAD_BYTES = 104
"""The IPv4 and TCP headers of a packet, and of its ACK."""
TLS_RECORD_BYTES = 22
TLS_HANDSHAKE_BYTES = 2048
_TCP_OPEN_AND_CLOSE_HEADERS = 7


class Cost(NamedTuple):
    mqtt_bytes: int
    wire_bytes: int


def packet_bytes(body_bytes: int) -> int:
    """A packet is a type byte, its length in 7-bit groups, and its body."""
    return 1 + max(-(-body_bytes.bit_length() // 7), 1) + body_bytes


@dataclass(frozen=True)
class Costs:
    overhead_bytes: int = DEFAULT_OVERHEAD_BYTES
    tls: bool = False

    def publish(self, topic: str, payload_bytes: int) -> Cost:
        """At QoS 0, which is all that devices use."""
        packet = packet_bytes(2 + len(topic) + payload_bytes)
        return Cost(packet, packet + self.overhead_bytes + self.tls * TLS_RECORD_BYTES)

    def keepalive(self) -> Cost:
        """PINGREQ, PINGRESP and one ACK."""
        return Cost(4, 4 + 3 * self.overhead_bytes // 2 + 2 * self.tls * TLS_RECORD_BYTES)

    def connection(
        self, topics: Topics, device: str, group: str, will_bytes: int, logins: tuple[int, ...] = ()
    ) -> Cost:
        """One connection, from SYN to FIN. `logins` are the lengths of a user name and password."""
        strings = (len(topics.client_id(device)), len(topics.uplink(device, group)), will_bytes)
        connect = packet_bytes(10 + sum(2 + length for length in strings + logins))
        subscribe = packet_bytes(2 + sum(3 + len(t) for t in topics.heard_by(device, group)))
        packets = (connect, 4, subscribe, 6, 2)  # with CONNACK, SUBACK and DISCONNECT
        # A reply carries the ACK of its request, so each packet costs one header.
        headers = (len(packets) + _TCP_OPEN_AND_CLOSE_HEADERS) * self.overhead_bytes // 2
        tls = self.tls * (TLS_HANDSHAKE_BYTES + len(packets) * TLS_RECORD_BYTES)
        return Cost(sum(packets), sum(packets) + headers + tls)
