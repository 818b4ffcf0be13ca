"""The wire protocol's frames. docs/protocol.md gives the rules that go with them.

A frame is one byte, the version in its high half and the kind in its low half, and then its fields
in the order in which they stand here (see `codec`).
"""

from enum import IntFlag
from typing import NamedTuple, cast

from lociq.common.errors import MalformedError
from lociq.protocol import codec
from lociq.protocol.terms import Terms

VERSION = 1
MAX_UPLINK_BYTES = 1 << 18
MAX_DOWNLINK_BYTES = 1 << 25
BOOT_IDS = 1 << 14

DEFAULT_HEARTBEAT_S = 3600
DEFAULT_KEEPALIVE_S = 1200


class Stamp(NamedTuple):
    """A frame's place in all that a device has ever said. Stamps compare as tuples."""

    epoch: int
    """Rises with every start of the agent."""
    seq: int
    """Rises with every frame, and with every change of state that could not be sent."""


NEVER = Stamp(0, 0)


class Past(NamedTuple):
    """A change of state, told after the fact. An age needs no clock that both sides trust."""

    stamp: Stamp
    age_s: int
    state: int
    percent: int


class Flags(IntFlag):
    HEARTBEAT = 1
    STALE = 2
    SLEEPS = 4
    TLS = 8
    ONNX = 16
    """The vectors are in the model's ONNX codebook."""
    ONNX_FAILED = 32


class Keyframe(NamedTuple):
    """All that a central needs in order to follow a device from here on."""

    stamp: Stamp
    boot: int
    """Drawn at random at each start, which tells apart two devices that share an id."""
    connection: int
    flags: int
    model: int
    spare_model: int
    terms: Terms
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
    latest: tuple[Past, ...]
    """The last change, unless this very frame announces it."""
    vector: bytes
    """The new reference, or nothing."""


class Delta(NamedTuple):
    """Boolean vectors and some changed values (see `reference`)."""

    stamp: Stamp
    readings: int
    exhausted: bool
    """The device has no credit left."""
    check: int
    bits: bytes


class Reading(NamedTuple):
    """The current reading in full, for the central to classify."""

    stamp: Stamp
    readings: int
    exhausted: bool
    values: bytes
    """Little-endian float32."""


class Fetched(NamedTuple):
    stamp: Stamp
    request: int
    ages_ms: tuple[int, ...]
    values: bytes


class History(NamedTuple):
    """The changes in (`after`, `through`] that the device still remembers."""

    stamp: Stamp
    after: Stamp
    through: Stamp
    changes: tuple[Past, ...]


class Gone(NamedTuple):
    """A connection has ended. The broker sends this as the device's will."""

    boot: int
    connection: int
    orderly: bool


class NewTerms(NamedTuple):
    seen: Stamp
    """The last frame that the central had; later ones come out of the new credit."""
    terms: Terms


class NewModel(NamedTuple):
    seen: Stamp
    terms: Terms
    model: int
    blob: bytes
    """Empty when the device holds this model as its spare."""


class Resync(NamedTuple):
    """Asks for a keyframe, and says which boot and epoch the central is following."""

    boot: int
    epoch: int


class Ask(NamedTuple):
    """Asks for more about the current reading, under `pull`."""

    seen: Stamp
    vectors: int
    components: tuple[int, ...]


class Poll(NamedTuple):
    """Asks for the device's best present view, with every value."""


class Fetch(NamedTuple):
    """Asks for the raw readings nearest to these ages."""

    request: int
    ages_ms: tuple[int, ...]


class Recall(NamedTuple):
    after: Stamp
    through: Stamp


Stamped = Keyframe | Delta | Reading | Fetched | History
Uplink = Stamped | Gone
Downlink = NewTerms | NewModel | Resync | Ask | Poll | Fetch | Recall

# A frame's kind is its place here, so new kinds go at the end.
_UPLINKS = (Keyframe, Delta, Reading, Fetched, History, Gone)
_DOWNLINKS = (NewTerms, NewModel, Resync, Ask, Poll, Fetch, Recall)
_FIRST_BYTES = {
    kind: VERSION << 4 | index
    for kinds in (_UPLINKS, _DOWNLINKS)
    for index, kind in enumerate(kinds)
}
_UPLINK_READERS = {_FIRST_BYTES[kind]: codec.reader(kind) for kind in _UPLINKS}
_DOWNLINK_READERS = {_FIRST_BYTES[kind]: codec.reader(kind) for kind in _DOWNLINKS}

ROLL_CALL = Resync(0, 0)


def encode(frame: Uplink | Downlink) -> bytes:
    out = bytearray([_FIRST_BYTES[type(frame)]])
    codec.write(frame, out)
    return bytes(out)


def decode_uplink(payload: bytes) -> Uplink:
    return cast(Uplink, _decode(payload, _UPLINK_READERS, MAX_UPLINK_BYTES))


def decode_downlink(payload: bytes) -> Downlink:
    return cast(Downlink, _decode(payload, _DOWNLINK_READERS, MAX_DOWNLINK_BYTES))


def max_fetch(features: int) -> int:
    """The most readings that one `Fetch` can bring."""
    return min(256, (MAX_UPLINK_BYTES - 64) // (4 * features + codec.MAX_VARINT_BYTES))


def is_upkeep(frame: Uplink | Downlink) -> bool:
    """Whether a frame only keeps the link up. Even so, one that changes a state counts as data."""
    if isinstance(frame, Keyframe):
        return bool(frame.flags & (Flags.HEARTBEAT | Flags.STALE)) or not frame.vector
    return isinstance(frame, (Gone, NewModel))


def is_paid(frame: Uplink) -> bool:
    """Whether a frame comes out of the device's credit. The central pays for what it fetches."""
    return isinstance(frame, Delta | Reading | Keyframe) and not is_upkeep(frame)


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
