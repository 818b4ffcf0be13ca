"""Packets: a short header, and any number of frames. One message on a link is one packet.

A message costs about 100 bytes before its first bit, and a frame a few. So whatever has to be said
shares a packet, and a heartbeat is a packet with nothing in it.

A frame starts with one byte: its kind in the high five bits, and its length in the low three. A
length of 7 means that a varint follows with the true one. A frame of an unknown kind is skipped.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from lociq.common.errors import MalformedError
from lociq.protocol import codec, frames
from lociq.protocol.frames import Downlink, Uplink
from lociq.protocol.terms import Terms

VERSION = 2
MAX_PACKET_BYTES = 120_000
"""Under the 128 kB of the strictest hosted broker."""
MAX_FRAMES = 512
MAX_PIECE_BYTES = 1 << 16
SEQ_MODULUS = 1 << 16
SEEN_MODULUS = 16
ROLL_CALL = bytes.fromhex("1280800100")
"""One message to all the devices of a share, which counts as a `Resync` without fields."""

_THROTTLED, _UPKEEP, _MANY_READINGS = 8, 4, 3
_LONG = 7
_KINDS = {kind: n for kinds in (frames.UPLINKS, frames.DOWNLINKS) for n, kind in enumerate(kinds)}
_UPLINK_READERS = [codec.body_reader(kind) for kind in frames.UPLINKS]
_DOWNLINK_READERS = [codec.body_reader(kind) for kind in frames.DOWNLINKS]
_REQUESTS = frames.Ask, frames.Poll, frames.Fetch, frames.SampleRequest, frames.Calibrate


class UplinkPacket(NamedTuple):
    seq: int
    """See `short_seq`. A will has 0."""
    frames: Sequence[Uplink] = ()
    readings: int = 0
    """Those taken since the last packet that counted them."""
    throttled: bool = False
    """Until its next packet the device may hold news back, so silence is not "unchanged"."""
    upkeep: bool = False
    """It only keeps the link up, and holds no evidence. Any other packet counts as data."""


class DownlinkPacket(NamedTuple):
    seen: int
    """The `seq` of the last packet that the central took in, modulo SEEN_MODULUS."""
    frames: Sequence[Downlink] = ()

    @property
    def upkeep(self) -> bool:
        """Requests count as data, and so do terms that have a packet to themselves."""
        kinds = set(map(type, self.frames))
        steers = Terms in kinds and kinds.isdisjoint((frames.Welcome, frames.ModelOffer))
        return not steers and kinds.isdisjoint(_REQUESTS)


def short_seq(stamp: frames.Stamp, boot: int) -> int:
    """Each start counts from a place of its own, so that a late packet of another does not fit."""
    return (4 * boot + stamp.seq) % SEQ_MODULUS


def max_fetch(features: int) -> int:
    """The most readings that one `Fetch` can bring."""
    return min(256, MAX_PIECE_BYTES // (4 * features + codec.MAX_VARINT_BYTES))


def encode_uplink(packet: UplinkPacket) -> bytes:
    seq, contents, readings, throttled, upkeep = packet
    flags = _THROTTLED * throttled | _UPKEEP * upkeep | min(readings, _MANY_READINGS)
    out = bytearray((VERSION << 4 | flags, seq >> 8, seq & 0xFF))
    if readings >= _MANY_READINGS:
        codec.write(readings, out)
    return b"".join([out, *map(_encoded, contents)])


def encode_downlink(packet: DownlinkPacket) -> bytes:
    header = bytes([VERSION << 4 | packet.seen % SEEN_MODULUS])
    return b"".join([header, *map(_encoded, packet.frames)])


def decode_uplink(payload: bytes) -> UplinkPacket:
    try:
        flags = _first_byte(payload)
        seq, readings, at = payload[1] << 8 | payload[2], flags & _MANY_READINGS, 3
        if readings == _MANY_READINGS:
            readings, at = codec.read_varint(payload, at)
        contents = _read_frames(payload, at, _UPLINK_READERS)
    except (IndexError, ValueError) as error:
        raise MalformedError(f"a malformed packet ({error})") from error
    return UplinkPacket(seq, contents, readings, flags & _THROTTLED > 0, flags & _UPKEEP > 0)


def decode_downlink(payload: bytes) -> DownlinkPacket:
    if payload == ROLL_CALL:
        return DownlinkPacket(0, [frames.Resync()])
    try:
        seen = _first_byte(payload) % SEEN_MODULUS
        return DownlinkPacket(seen, _read_frames(payload, 1, _DOWNLINK_READERS))
    except (IndexError, ValueError) as error:
        raise MalformedError(f"a malformed packet ({error})") from error


def is_upkeep(uplink: bytes) -> bool:
    return uplink[0] & _UPKEEP > 0


def frame_bytes(frame: Uplink | Downlink) -> int:
    """What the frame adds to a packet."""
    return len(_encoded(frame))


def _first_byte(payload: bytes) -> int:
    if len(payload) > MAX_PACKET_BYTES:
        raise ValueError(f"{len(payload)} bytes are over the limit of {MAX_PACKET_BYTES}")
    if payload[0] >> 4 != VERSION:
        raise ValueError("its version is unknown")
    return payload[0]


@lru_cache(16, typed=True)
def _encoded(frame: Uplink | Downlink) -> bytes:
    """Cached, as an agent measures a frame several times before it sends it."""
    body = bytearray()
    codec.write_body(frame, body)
    head = bytearray([_KINDS[type(frame)] << 3 | min(len(body), _LONG)])
    if len(body) >= _LONG:
        codec.write(len(body), head)
    return bytes(head + body)


def _read_frames(payload: bytes, at: int, readers: list[Callable[[bytes], Any]]) -> list[Any]:
    contents: list[Any] = []
    for _ in range(MAX_FRAMES):
        if at == len(payload):
            return contents
        kind, length, at = payload[at] >> 3, payload[at] & _LONG, at + 1
        if length == _LONG:
            length, at = codec.read_varint(payload, at)
        if at + length > len(payload):
            raise ValueError("a frame is cut short")
        if kind < len(readers):
            contents.append(readers[kind](payload[at : at + length]))
        at += length
    raise ValueError("it has too many frames")
