"""What a device's link costs, in IP bytes, both ways: MQTT 3.1.1, or CoAP with OSCORE."""

from dataclasses import dataclass
from typing import NamedTuple

from lociq.protocol.topics import Topics

DEFAULT_OVERHEAD_BYTES = 104
"""The IPv4 and TCP headers of a packet, and of its ACK."""
TLS_RECORD_BYTES = 22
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
        """From SYN to FIN, but for TLS's handshake. `logins` are the lengths of a user name and
        password."""
        strings = (len(topics.client_id(device)), len(topics.uplink(device, group)), will_bytes)
        connect = packet_bytes(10 + sum(2 + length for length in strings + logins))
        subscribe = packet_bytes(2 + sum(3 + len(t) for t in topics.heard_by(device, group)))
        packets = (connect, 4, subscribe, 6, 2)  # with CONNACK, SUBACK and DISCONNECT
        # A reply carries the ACK of its request, so each packet costs one header.
        headers = (len(packets) + _TCP_OPEN_AND_CLOSE_HEADERS) * self.overhead_bytes // 2
        tls = self.tls * len(packets) * TLS_RECORD_BYTES
        return Cost(sum(packets), sum(packets) + headers + tls)


@dataclass(frozen=True)
class WireCosts:
    """All that a state machine knows of a link. Acknowledgements are included throughout."""

    uplink_bytes: int
    """What a packet from the device costs besides its own length."""
    downlink_bytes: int
    connection_bytes: int
    """A whole connection, from dialling to hanging up."""
    keepalive_bytes_per_s: float
    """While connected."""
    max_packet_bytes: int
    """The largest packet worth sending. A longer one arrives too, but is more likely to be lost."""
    segment_bytes: int
    """A packet that is longer than this travels in several IP packets."""
    segment_overhead_bytes: int
    """What each of those after the first costs."""
    datagram: bool = False
    """Every packet is answered, and nothing arrives unasked. `uplink_bytes` covers an answer of
    one byte, which stays off the air."""
    idle_limited: bool = False
    """The network drops idle connections, so keepalives are more frequent than was asked for."""
    round_trip_s: int = 0
    """The longest of late, to the nearest second. NB-IoT and satellites take 3 to 15."""

    @property
    def answer_s(self) -> float:
        """How long after a packet its answer may still come: 2 s for the central's work, a round
        trip, and two more for TCP to repeat a segment that was lost."""
        return 2.0 + 3 * self.round_trip_s

    def up(self, length: int) -> int:
        """The whole cost of a packet of `length` bytes from the device."""
        return self.uplink_bytes + length + self._further_segments(length)

    def down(self, length: int) -> int:
        """The whole cost of a packet of `length` bytes to the device."""
        if self.datagram and length <= 1:
            return 0
        return self.downlink_bytes + length + self._further_segments(length)

    def _further_segments(self, length: int) -> int:
        return max(length - 1, 0) // self.segment_bytes * self.segment_overhead_bytes


IDLE_MARGIN = 0.9
"""The share of a network's idle limit at which a link that has learned it sends keepalives."""
_WILL_BYTES = 6
_PASSWORD_BYTES = 32  # as `lociq secure` makes them
# The rest were counted by the kernel, against mosquitto 2.0 and OpenSSL 3.0 with the certificates
# of `lociq secure`. tests/transport/test_metering.py holds the model to such a count.
_SYN_OPTIONS_AND_LONE_ACKS_BYTES = 120
_TLS_BYTES = {  # by (a client certificate, resumed); a ticket holds the client's certificate
    (False, False): 2400,
    (False, True): 1580,
    (True, False): 4480,
    (True, True): 2310,
}
_WEBSOCKET_UP_BYTES, _WEBSOCKET_DOWN_BYTES, _WEBSOCKET_CONNECTION_BYTES = 6, 2, 555


def mqtt_hang_up_bytes(tls: bool) -> int:
    """The part of a connection's cost that is spent at its end."""
    return 360 if tls else 220


def mqtt_costs(
    topics: Topics,
    device: str,
    group: str = "",
    *,
    keepalive_s: float,
    tls: bool = False,
    certificate: bool = False,
    resumed: bool = False,
    websocket: bool = False,
    idle_limit_s: float | None = None,
    overhead_bytes: int = DEFAULT_OVERHEAD_BYTES,
) -> WireCosts:
    """With TLS the device logs in by a password, or else by a client `certificate`.

    Every connection but a process's first is `resumed`. `idle_limit_s` is the silence after which
    the network drops a connection.
    """
    packets = Costs(overhead_bytes, tls)
    logins = (len(device), _PASSWORD_BYTES) if tls and not certificate else ()
    connection = packets.connection(topics, device, group, _WILL_BYTES, logins).wire_bytes
    connection += _SYN_OPTIONS_AND_LONE_ACKS_BYTES * overhead_bytes // DEFAULT_OVERHEAD_BYTES
    connection += _TLS_BYTES[certificate, resumed] if tls else 0
    up, down = (_WEBSOCKET_UP_BYTES, _WEBSOCKET_DOWN_BYTES) if websocket else (0, 0)
    keepalive = packets.keepalive().wire_bytes + up + down
    interval_s = min(keepalive_s, IDLE_MARGIN * idle_limit_s) if idle_limit_s else keepalive_s
    return WireCosts(
        uplink_bytes=packets.publish(topics.uplink(device, group), 0).wire_bytes + up,
        downlink_bytes=packets.publish(topics.downlink(device), 0).wire_bytes + down,
        connection_bytes=connection + websocket * _WEBSOCKET_CONNECTION_BYTES,
        keepalive_bytes_per_s=keepalive / interval_s,
        max_packet_bytes=16_000,  # one TLS record
        segment_bytes=1448,
        segment_overhead_bytes=overhead_bytes,
        idle_limited=interval_s < keepalive_s,
    )


UDP_OVERHEAD_BYTES = 56
"""The IPv4 and UDP headers of a request, and of its answer."""
COAP_BLOCK_BYTES = 1024
_COAP_EXCHANGE_BYTES = 36
_EDHOC_BYTES = 189


def coap_costs(overhead_bytes: int = UDP_OVERHEAD_BYTES) -> WireCosts:
    """A connection is one key exchange, and lasts until the agent or the gateway restarts."""
    exchange = overhead_bytes + _COAP_EXCHANGE_BYTES
    return WireCosts(
        uplink_bytes=exchange,
        downlink_bytes=1,  # the payload marker; the answer's headers are in `uplink_bytes`
        connection_bytes=2 * overhead_bytes + _EDHOC_BYTES,
        keepalive_bytes_per_s=0.0,
        max_packet_bytes=COAP_BLOCK_BYTES,
        segment_bytes=COAP_BLOCK_BYTES,
        segment_overhead_bytes=exchange + 6,  # with a Block option each way
        datagram=True,
    )
