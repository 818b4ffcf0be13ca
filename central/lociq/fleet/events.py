"""What the central's state machine hands to whoever drives it.

Those that every packet causes are msgspec's structs, which are made five times as fast as named
tuples.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from types import MappingProxyType
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from lociq.common.arrays import Floats, Readings
from lociq.protocol.packets import DownlinkPacket
from lociq.protocol.reference import Knowledge


class Status(StrEnum):
    LIVE = "live"
    ASLEEP = "asleep"
    """Disconnected on purpose, and its heartbeat is not overdue."""
    THROTTLED = "throttled"
    """Short of bytes, so its silence no longer means "unchanged"."""
    STALE = "stale"
    """Connected, but its input is silent or faulty, or the central has lost track of it."""
    OFFLINE = "offline"
    UNKNOWN = "unknown"
    """Its readings look sound, and are unlike every state of its model."""
    WAITING = "waiting"
    """Connected, and yet to get its first model."""

    def __init__(self, value: str) -> None:
        self.is_current = value in ("live", "asleep")
        """Whether silence means "unchanged"."""
        self.has_state = self.is_current or value == "throttled"


class Send(NamedTuple):
    device: str
    """The id of the link."""
    message: DownlinkPacket
    payload: bytes

    @property
    def is_data(self) -> bool:
        return not self.message.upkeep


class Publish(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = False


class Measurement(Struct, frozen=True, gc=False, array_like=True):
    value: float
    at: float


class Report(Struct, frozen=True, gc=False):
    """What is now known of a subject: a device, by its id, or `group/NAME`."""

    subject: str
    at: float
    status: Status
    last_state: str | None
    confidence: float
    model: str
    problem: str
    kind: str = ""
    since: float | None = None
    """When its state began, or its lack of one."""
    values: Mapping[str, Measurement] = MappingProxyType({})
    """The latest of each column that is watched."""
    site: str = ""
    """The id of the link that it shares with other devices."""
    name: str = ""
    """As its source spells it, where that cannot be an id."""

    @property
    def state(self) -> str | None:
        return self.last_state if self.status.has_state else None

    def repeats(self, earlier: "Report") -> bool:
        """Whether all is the same but the time."""
        return replace(self, at=earlier.at) == earlier


class RunFigures(NamedTuple):
    """Of one watched column, over one run."""

    mean: float
    peak: float
    integral: float
    """In the column's unit, times seconds."""


class Change(Struct, frozen=True, gc=False):
    """One entry of a subject's history, dated to its start. A `late` one was told later than the
    device knew of it.

    `state` is a class. An empty one starts a stretch in which there was none.
    """

    subject: str
    at: float
    state: str
    confidence: float
    late: bool
    kind: str = ""
    figures: Mapping[str, RunFigures] = MappingProxyType({})
    """By column, of the run that this change ends."""
    lost: Mapping[str, tuple[float, int]] = MappingProxyType({})
    """The seconds and starts of each class, in the stretch without a state that this change ends.
    The device's journal was full, so it kept these totals in place of the stretch's changes."""


class Samples(NamedTuple):
    """Raw readings that were fetched. `values` are windows' statistics if the model has windows."""

    device: str
    request: int
    times: Floats
    values: Readings


class Features(Struct, frozen=True, gc=False):
    """What a frame told of a device's reading: its `Knowledge`, or the raw reading."""

    device: str
    at: float
    values: Knowledge | Readings


class Label(NamedTuple):
    """What a subject's state really was, from `start` to `end`. A `state` of None withdraws."""

    subject: str
    start: float
    end: float
    state: str | None


class Notice(NamedTuple):
    """Something that an operator should know."""

    at: float
    text: str


class ValuesRead(Struct, frozen=True, gc=False):
    """Numbers that a device has read from the columns that are watched."""

    device: str
    at: float
    values: dict[str, float]
    moved: bool = True
    """False if they only rode on a packet, and none has moved by its step."""


class Renamed(NamedTuple):
    """States of a kind have new names, under which these subjects are about to be reported."""

    kind: str
    subjects: tuple[str, ...]
    names: dict[str, str]


class Retired(NamedTuple):
    subject: str


@dataclass(eq=False)
class Job:
    """A plug-in's slow work. Call `run` on any thread, and then give it to `Central.finish`."""

    work: Callable[[], Any]
    done: Callable[[Any, float], None]
    outcome: Any = None
    """What `work` returned, or the exception that it raised."""

    def run(self) -> None:
        try:
            self.outcome = self.work()
        except Exception as error:
            self.outcome = error


Event = (
    Send
    | Publish
    | Report
    | Change
    | Features
    | Samples
    | Notice
    | ValuesRead
    | Renamed
    | Retired
    | Job
)
