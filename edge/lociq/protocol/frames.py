"""The frames of the wire protocol. `packets` puts them on the wire; docs/protocol.md has the rules.

A frame's fields travel in the order in which they stand here (see `codec`). A later release may
add a field with a default at a frame's end, and a frame at the end of `UPLINKS` or `DOWNLINKS`.

Some frames concern the link, and the others a device. A site has many devices on its link, so there
`FromDevice` and `ToDevice` say which one the next frames concern.
"""

from enum import IntFlag
from typing import NamedTuple

from lociq.protocol.conditions import InputVerdict
from lociq.protocol.terms import Terms

BOOT_IDS = 1 << 14
DEFAULT_HEARTBEAT_S = 3600
DEFAULT_KEEPALIVE_S = 1200
MAX_SITE_DEVICES = 2000


class Stamp(NamedTuple):
    """A place among all of a device's packets, or among all its changes. It compares as a tuple."""

    epoch: int
    """Rises with every start of the agent."""
    seq: int
    """Counts from 1 in each epoch."""

    def advanced(self, steps: int = 1) -> "Stamp":
        return Stamp(self.epoch, self.seq + steps)


NEVER = Stamp(0, 0)


# From the device.


class Flags(IntFlag):
    UNANSWERED = 1
    """The device holds back its news until it gets a `Welcome`."""
    SLEEPS = 2
    DATAGRAM = 4
    """The device hears only answers, so each of its packets must get one."""
    ONNX = 8
    """The vectors are in the model's ONNX codebook."""
    ONNX_FAILED = 16
    ECONOMISES = 32
    """Its limits have made it sleep, or space its heartbeats."""
    BEHIND = 64
    """The device has changes that it has yet to send."""
    REBOOTED = 128
    """The machine has been off, so the connection before may have been dead before it ended."""
    SITE = 256
    """The link is no device itself. Its devices follow, each with an `Introduction`."""


class Keyframe(NamedTuple):
    """With the rest of its packet, all that a central needs to follow a device from here on.

    It withdraws all earlier evidence, and sets the input's condition to sound.
    """

    stamp: Stamp
    """Of its packet."""
    boot: int
    """Drawn at random at each start, which tells apart two devices that share an id."""
    connection: int
    flags: int
    model: int
    terms_serial: int
    last_change: Stamp
    """The last change that has been sent, in this packet or before it."""
    heartbeat_s: int
    uplink_bytes: int
    """This and the next three are what the link costs, as in `WireCosts`."""
    downlink_bytes: int
    connection_bytes: int
    keepalive_bytes_per_day: int
    dropped: int = 0
    """Readings lost to a full queue since the start."""
    calibration: int = 0
    """The id of the calibration in use."""
    group: str = ""
    role: str = ""
    kind: str = ""
    refused_model: int = 0
    """A model that arrived whole, and that this agent cannot run."""


class FromDevice(NamedTuple):
    number: int
    throttled: bool = False
    """Until it is next heard, this one device may hold news back."""


class Introduction(NamedTuple):
    """For one device, what a keyframe is for its link. The fields mean what they do there."""

    name: str
    """The device's id is the site's, a dot, and this."""
    model: int = 0
    last_change: Stamp = NEVER
    price_code: int = 0
    """This and the next are the `Assignment` that it holds."""
    terms_flags: int = 0
    flags: int = 0
    calibration: int = 0
    kind: str = ""
    refused_model: int = 0
    spelling: str = ""
    """What its source calls it, if that is not its name."""

    @classmethod
    def within(cls, keyframe: Keyframe) -> "Introduction":
        """A device that has its link to itself is introduced by the keyframe."""
        return cls(
            name="",
            model=keyframe.model,
            last_change=keyframe.last_change,
            flags=keyframe.flags,
            calibration=keyframe.calibration,
            kind=keyframe.kind,
            refused_model=keyframe.refused_model,
        )


class Problem(NamedTuple):
    """What keeps an input from giving readings, in words. Empty once that is over."""

    text: str = ""


class Vector(NamedTuple):
    """Evidence: every component's bin. It becomes the reference."""

    bits: bytes


class Delta(NamedTuple):
    """Evidence: boolean vectors and some changed values (see `reference`)."""

    bits: bytes


class Reading(NamedTuple):
    """Evidence: the latest reading in full, as little-endian float32."""

    values: bytes


class Dispute(NamedTuple):
    """Under `pull`: the reference does not give the latest reading's class."""

    units: int
    """The boolean vectors and values that the correction takes."""


NO_INPUT, UNFAMILIAR, FIRST_CLASS = range(3)
"""The states of a `Past`. FIRST_CLASS + n is the model's class n."""
TICKS_PER_S = 10


class Past(NamedTuple):
    """A change of the device's own decision."""

    state: int
    percent: int
    ticks: int
    """From this change to the next in its frame, or from the last one to the packet. So no clock
    has to be shared."""


class Figures(NamedTuple):
    """Of a watched column, over the run that a change ends."""

    change: int
    """An index into the frame's changes."""
    watched: int
    mean: float
    peak: float
    integral: float


class Total(NamedTuple):
    state: int
    seconds: int
    starts: int


class Changes(NamedTuple):
    """Consecutive changes, oldest first."""

    after: Stamp
    """The change before them. A central that lacks it has missed some."""
    changes: tuple[Past, ...] = ()
    first: Stamp = NEVER
    """The first one's stamp, if it is not the next after `after`."""
    other_classes: tuple[str, ...] = ()
    """Classes of an earlier model. They are numbered on from the present model's."""
    more: bool = False
    """Further changes have yet to be sent."""
    figures: tuple[Figures, ...] = ()
    summed_from: Stamp = NEVER
    totals: tuple[Total, ...] = ()
    """A full journal keeps only totals of some changes. The frame's first change then stands for
    all from `summed_from` up to its own stamp, and has no state."""

    @property
    def first_stamp(self) -> Stamp:
        return self.after.advanced() if self.first == NEVER else self.first

    @property
    def through(self) -> Stamp:
        """The last change that a central has once it has taken this frame."""
        return self.first_stamp.advanced(len(self.changes) - 1)

    def shortened(self, epoch: int) -> "Changes | NextChange":
        """For a packet of that epoch with evidence."""
        if (
            self.after.epoch == epoch
            and self.changes
            and self == Changes(self.after, self.changes[:1])
        ):
            return NextChange(self.after.seq, self.changes[0].state, self.changes[0].ticks)
        return self


class NextChange(NamedTuple):
    """The usual `Changes` in four bytes fewer: one change, as sure as the packet's evidence."""

    after_seq: int
    """In the packet's epoch."""
    state: int
    ticks: int


class ColumnValue(NamedTuple):
    watched: int
    """An index into `Terms.watched`."""
    age_s: int
    number: float


class Values(NamedTuple):
    values: tuple[ColumnValue, ...]


class Usage(NamedTuple):
    wire_bytes: int
    """All that the link has cost before this packet, over all the device's starts."""


class TermsTaken(NamedTuple):
    serial: int


class InputColumns(NamedTuple):
    """The names in the device's input. Without a model, its readings are in this order."""

    names: tuple[str, ...]


class Fetched(NamedTuple):
    request: int
    ages_ms: tuple[int, ...]
    values: bytes = b""
    """Little-endian float32, one reading after another."""


class SampleRun(NamedTuple):
    """Consecutive readings from the device's ring, packed by `runs`."""

    request: int
    unusual: bool
    """It was chosen for being unlike the others, and not for its time."""
    age_ms: int
    """Of its last reading."""
    span_ms: int
    """From its first reading to its last."""
    packed: bytes


class WantPiece(NamedTuple):
    model: int
    offset: int
    length: int


class Gone(NamedTuple):
    """A connection has ended. The broker sends this, in a packet of its own, as the will."""

    boot: int
    connection: int
    orderly: bool = False
    """The agent is stopping, and says so itself."""


# To the device.


class Resync(NamedTuple):
    """Asks for a keyframe, and says which boot and epoch the central is following."""

    boot: int = 0
    epoch: int = 0


class Welcome(NamedTuple):
    """Answers a keyframe that is UNANSWERED. The terms that the device then holds are in force."""

    boot: int
    clock_s: int
    """The central's time, by which a device learns for how long it was off."""


class ComeBack(NamedTuple):
    """The budget has no share for the device, which should stay off the link for so long."""

    seconds: int


class ToDevice(NamedTuple):
    number: int


class Assignment(NamedTuple):
    """Those of the terms that differ among the devices of a site."""

    price_code: int = 0
    flags: int = 0


class Retire(NamedTuple):
    """The site should forget this device, until its source is next heard."""


class Stored(NamedTuple):
    """The central has stored the changes up to this one, so the device may forget them."""

    through: Stamp


class Recall(NamedTuple):
    """Asks for all the changes after this one, again."""

    after: Stamp


class ModelOffer(NamedTuple):
    """The model that the device should run. If it lacks it, it asks for the pieces."""

    model: int
    size: int


class Piece(NamedTuple):
    model: int
    offset: int
    content: bytes


class Calibrate(NamedTuple):
    """A correction of this device's readings, for one model. An empty one withdraws it."""

    model: int
    blob: bytes = b""


class Ask(NamedTuple):
    """Asks for more about the latest reading, under `pull`."""

    vectors: int = 0
    """0 asks for the correction that a `Dispute` has offered."""
    components: bytes = b""
    """Those whose values are wanted, one byte each."""


class Poll(NamedTuple):
    """Asks for the device's best present view, with every value."""


class Fetch(NamedTuple):
    """Asks for the raw readings nearest to these ages."""

    request: int
    ages_ms: tuple[int, ...]


class SampleRequest(NamedTuple):
    """Asks for runs from the ring: some evenly spread in time, and some unlike those."""

    request: int
    run_readings: int
    even_runs: int
    unusual_runs: int = 0
    oldest_s: int = 0
    """Only readings that are at most so old; 0 takes the whole ring."""
    newest_s: int = 0
    """Only readings that are at least so old."""
    step_readings: int = 0
    """Each value of a run stands for so many readings."""


Evidence = Vector | Delta | Reading
Uplink = (
    Keyframe | InputVerdict | Evidence | Changes | Values | Usage | TermsTaken | InputColumns
    | Fetched | SampleRun | WantPiece | Gone | Dispute | FromDevice | Introduction | Problem
    | NextChange
)  # fmt: skip
Downlink = (
    Resync | Welcome | Terms | Stored | Recall | ModelOffer | Piece | Calibrate | Ask | Poll
    | Fetch | SampleRequest | ComeBack | ToDevice | Assignment | Retire
)  # fmt: skip

# A frame's kind is its place here.
UPLINKS = (
    Keyframe, InputVerdict, Vector, Delta, Reading, Changes, Values, Usage, TermsTaken,
    InputColumns, Fetched, SampleRun, WantPiece, Gone, Dispute, FromDevice, Introduction, Problem,
    NextChange,
)  # fmt: skip
DOWNLINKS = (
    Resync, Welcome, Terms, Stored, Recall, ModelOffer, Piece, Calibrate, Ask, Poll, Fetch,
    SampleRequest, ComeBack, ToDevice, Assignment, Retire,
)  # fmt: skip


def lease_s(heartbeat_s: float) -> float:
    """After so long without a packet, a device's share of the budget may go to others.

    The device knows that too, and waits for a new `Welcome` before it spends on news.
    """
    return 3 * heartbeat_s + 60
