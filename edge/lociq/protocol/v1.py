"""Version 1 of the wire protocol, which the central still speaks to agents of the first release.

A message is one frame: a byte with the version in its high half and the kind in its low half, and
then the fields in the order in which they stand here. docs/protocol-v1.md gives the rules.
"""

from enum import IntFlag
from typing import NamedTuple, cast

from lociq.common.errors import MalformedError
from lociq.protocol import codec
from lociq.protocol.frames import BOOT_IDS, Stamp
from lociq.protocol.terms import Policy

VERSION = 1
MAX_UPLINK_BYTES = 1 << 18
MAX_DOWNLINK_BYTES = 1 << 25
KEPT_CREDIT = 256
"""What a device may keep of its credit when it says goodbye, or assume when it boots."""


class V1Terms(NamedTuple):
    policy: Policy
    price_code: int
    credit: int = 1
    """In bytes. The device may send data unasked while this is above zero."""
    frame_overhead_bytes: int = 0
    """What a frame takes from the credit besides its own length. 0 means that there is no limit."""
    horizon_readings: int = 0
    """With `demand_code`, this has the device raise its own price so that the credit lasts."""
    demand_code: int = 0

    def less(self, spent_bytes: int) -> "V1Terms":
        if not self.frame_overhead_bytes:
            return self
        return self._replace(credit=max(self.credit - spent_bytes, 0))


class V1Past(NamedTuple):
    """A change of state, told after the fact, under the stamp of the frame that it was due in."""

    stamp: Stamp
    age_s: int
    state: int
    percent: int


class V1Flags(IntFlag):
    HEARTBEAT = 1
    STALE = 2
    SLEEPS = 4
    TLS = 8
    ONNX = 16
    """The vectors are in the model's ONNX codebook."""
    ONNX_FAILED = 32


class V1Keyframe(NamedTuple):
    """All that a central needs in order to follow a device from here on."""

    stamp: Stamp
    boot: int
    """Drawn at random at each start, which tells apart two devices that share an id."""
    connection: int
    flags: int
    model: int
    spare_model: int
    terms: V1Terms
    """After its readings are counted, and before it is paid for."""
    readings: int
    """Readings taken since the last frame that counted them."""
    dropped: int
    """Readings lost to a full queue since the start."""
    heartbeat_s: int
    keepalive_s: int
    group: str
    role: str
    earlier: Stamp
    """The last change before `latest`."""
    latest: tuple[V1Past, ...]
    """The last change, unless this very frame announces it."""
    vector: bytes
    """The new reference, or nothing."""


class V1Delta(NamedTuple):
    """Boolean vectors and some changed values (see `reference`)."""

    stamp: Stamp
    readings: int
    exhausted: bool
    """The device has no credit left."""
    check: int
    bits: bytes


class V1Reading(NamedTuple):
    """The current reading in full, for the central to classify."""

    stamp: Stamp
    readings: int
    exhausted: bool
    values: bytes
    """Little-endian float32."""


class V1Fetched(NamedTuple):
    stamp: Stamp
    request: int
    ages_ms: tuple[int, ...]
    values: bytes


class V1History(NamedTuple):
    """The changes in (`after`, `through`] that the device still remembers."""

    stamp: Stamp
    after: Stamp
    through: Stamp
    changes: tuple[V1Past, ...]


class V1Gone(NamedTuple):
    """A connection has ended. The broker sends this as the device's will."""

    boot: int
    connection: int
    orderly: bool


class V1NewTerms(NamedTuple):
    seen: Stamp
    """The last frame that the central had; later ones come out of the new credit."""
    terms: V1Terms


class V1NewModel(NamedTuple):
    seen: Stamp
    terms: V1Terms
    model: int
    blob: bytes
    """Empty when the device holds this model as its spare."""


class V1Resync(NamedTuple):
    """Asks for a keyframe, and says which boot and epoch the central is following."""

    boot: int
    epoch: int


class V1Ask(NamedTuple):
    """Asks for more about the current reading, under `pull`."""

    seen: Stamp
    vectors: int
    components: tuple[int, ...]


class V1Poll(NamedTuple):
    """Asks for the device's best present view, with every value."""


class V1Fetch(NamedTuple):
    """Asks for the raw readings nearest to these ages."""

    request: int
    ages_ms: tuple[int, ...]


class V1Recall(NamedTuple):
    after: Stamp
    through: Stamp


V1Stamped = V1Keyframe | V1Delta | V1Reading | V1Fetched | V1History
V1Uplink = V1Stamped | V1Gone
V1Downlink = V1NewTerms | V1NewModel | V1Resync | V1Ask | V1Poll | V1Fetch | V1Recall

# A frame's kind is its place here.
_UPLINKS = (V1Keyframe, V1Delta, V1Reading, V1Fetched, V1History, V1Gone)
_DOWNLINKS = (V1NewTerms, V1NewModel, V1Resync, V1Ask, V1Poll, V1Fetch, V1Recall)
_FIRST_BYTES = {
    kind: VERSION << 4 | index
    for kinds in (_UPLINKS, _DOWNLINKS)
    for index, kind in enumerate(kinds)
}
_UPLINK_READERS = {_FIRST_BYTES[kind]: codec.reader(kind) for kind in _UPLINKS}
_DOWNLINK_READERS = {_FIRST_BYTES[kind]: codec.reader(kind) for kind in _DOWNLINKS}


def encode(frame: V1Uplink | V1Downlink) -> bytes:
    out = bytearray([_FIRST_BYTES[type(frame)]])
    codec.write(frame, out)
    return bytes(out)


ROLL_CALL = encode(V1Resync(BOOT_IDS, 0))
"""Agents of both versions answer this with a keyframe, so one message calls a whole share. No
start has this boot id, so an agent can tell it from all that a central of version 1 says."""
PROBE = encode(V1Delta(Stamp((1 << 49) - 1, 1), 0, False, 0, b""))
"""An agent that gets no answer sends this. Only a central of version 1 replies to it."""


def is_v1(payload: bytes) -> bool:
    return bool(payload) and payload[0] >> 4 == VERSION


def decode_uplink(payload: bytes) -> V1Uplink:
    return cast(V1Uplink, _decode(payload, _UPLINK_READERS, MAX_UPLINK_BYTES))


def decode_downlink(payload: bytes) -> V1Downlink:
    return cast(V1Downlink, _decode(payload, _DOWNLINK_READERS, MAX_DOWNLINK_BYTES))


def is_upkeep(frame: V1Uplink | V1Downlink) -> bool:
    """Whether a frame only keeps the link up. Even so, one that changes a state counts as data."""
    if isinstance(frame, V1Keyframe):
        return bool(frame.flags & (V1Flags.HEARTBEAT | V1Flags.STALE)) or not frame.vector
    return isinstance(frame, (V1Gone, V1NewModel))


def is_paid(frame: V1Uplink) -> bool:
    """Whether a frame comes out of the device's credit. The central pays for what it fetches."""
    return isinstance(frame, V1Delta | V1Reading | V1Keyframe) and not is_upkeep(frame)


def _decode(payload: bytes, readers: dict[int, codec.Reader], max_bytes: int) -> object:
    if len(payload) > max_bytes:
        raise MalformedError(f"a frame of {len(payload)} bytes, over the limit of {max_bytes}")
    if not payload or payload[0] not in readers:
        raise MalformedError("a frame of an unknown version or kind")
    try:
        frame, end = readers[payload[0]](payload, 1)
    except (IndexError, ValueError) as error:
        raise MalformedError(f"a malformed frame ({error})") from error
    if end != len(payload):
        raise MalformedError("a frame with bytes after its end")
    return frame
