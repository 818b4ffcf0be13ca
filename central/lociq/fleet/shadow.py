"""The central's copy of one device: its place in the stream, its reference vector, its evidence."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from lociq.budget.account import Account
from lociq.common.arrays import Floats, Ints
from lociq.fleet.events import Measurement, Report, Status
from lociq.fleet.loaded import LoadedModel
from lociq.inference.bayes import Classifier
from lociq.inference.encoder import Encoder
from lociq.protocol import frames
from lociq.protocol.codebook import IMPOSSIBLE, STEPS_PER_NAT
from lociq.protocol.frames import Flags, Stamp
from lociq.protocol.reference import Knowledge, Reference
from lociq.protocol.topics import share_of

MAX_MISSING_SPANS = 256
OVERDUE_HEARTBEATS = 1.5
OVERDUE_SLACK_S = 10.0


@dataclass(slots=True, eq=False)
class DeviceShadow:
    id: str
    account: Account
    last_keyframe: frames.Keyframe | None = None
    last_keyframe_payload: bytes = b""
    kind: str | None = None
    """None until it is settled."""
    named_kind: str = ""
    """The kind that the device says it is."""
    columns: tuple[str, ...] = ()
    """Those of its input, if it has told them."""
    group: str = ""
    role: str = ""
    share: int = 0
    position: Stamp = frames.NEVER
    """The last frame that was taken in."""
    missing: list[frames.Recall] = field(default_factory=list)
    """Spans of the stream that held changes which never arrived."""
    loaded_model: LoadedModel | None = None
    classifier: Classifier | None = None
    encoder: Encoder | None = None
    reference: Reference | None = None
    knowledge: Knowledge = field(default_factory=list)
    score: Ints | None = None
    state: str | None = None
    """The last state believed, even if it is no longer `current`."""
    confidence: float = 0.0
    recorded: str | None = None
    """The last state that went into the history."""
    since: float | None = None
    values: Mapping[str, Measurement] = field(default_factory=dict)
    """Replaced and never changed, as reports share it."""
    current: bool = False
    connected: bool = False
    dispute: int | None = None
    """Under `pull`, the units that would correct the reference's class. None if it cannot say."""
    ended_connection: tuple[int, int] = (0, 0)
    heard_at: float = -math.inf
    answer_by: float = math.inf
    """A roll call is waiting for this device, which may have left while nobody heard its will."""
    resync_at: float = -math.inf
    """The earliest time for another request for a keyframe."""
    former_boots: dict[int, int] = field(default_factory=dict)
    """The last connection seen of each of a few earlier starts."""
    problems: dict[str, str] = field(default_factory=dict)
    """By cause."""
    shown: Report | None = None

    def __post_init__(self) -> None:
        self.share = share_of(self.id)

    @property
    def subject(self) -> str:
        """What it decides for: itself, or its group."""
        return f"group/{self.group}" if self.group else self.id

    @property
    def active(self) -> bool:
        """Connected or asleep, and taking readings."""
        return self.account.present

    @property
    def onnx_failed(self) -> bool:
        return bool(self.last_keyframe and self.last_keyframe.flags & Flags.ONNX_FAILED)

    @property
    def readings(self) -> int:
        return self.account.readings

    @property
    def data_bytes(self) -> float:
        return self.account.data_bytes

    @property
    def upkeep_bytes(self) -> float:
        return self.account.upkeep_bytes

    @property
    def overdue_at(self) -> float:
        heartbeat_s = (
            self.last_keyframe.heartbeat_s if self.last_keyframe else frames.DEFAULT_HEARTBEAT_S
        )
        heartbeat_due_at = self.heard_at + OVERDUE_HEARTBEATS * heartbeat_s + OVERDUE_SLACK_S
        return min(heartbeat_due_at, self.answer_by)

    @property
    def listening(self) -> bool:
        """Whether a message would reach the device now."""
        return self.connected and not (self.last_keyframe and self.last_keyframe.flags & _SLEEPS)

    @property
    def takes_readings(self) -> bool:
        return self.last_keyframe is not None and not self.last_keyframe.flags & _STALE

    @property
    def status(self) -> Status:
        last_keyframe = self.last_keyframe
        if not self.connected:
            return Status.OFFLINE
        if not last_keyframe or last_keyframe.flags & _STALE:
            return Status.STALE
        if self.account.exhausted:
            return Status.THROTTLED
        if not self.current:
            return Status.STALE
        return Status.ASLEEP if last_keyframe.flags & _SLEEPS else Status.LIVE

    def greet(self, last_keyframe: frames.Keyframe, payload: bytes) -> None:
        self.last_keyframe, self.last_keyframe_payload = last_keyframe, payload
        self.group, self.share = last_keyframe.group, share_of(self.id, last_keyframe.group)
        self.role = last_keyframe.role

    def is_next(self, stamp: Stamp) -> bool:
        return stamp.seq == self.position.seq + 1 and stamp.epoch == self.position.epoch

    def is_behind(self, frame: frames.Keyframe) -> bool:
        """Whether the frame is a duplicate, is late, or comes from a start that is over."""
        if self.last_keyframe and frame.boot != self.last_keyframe.boot:
            return frame.stamp.epoch <= self.position.epoch
        return frame.stamp <= self.position

    def betrays_clone(self, frame: frames.Keyframe) -> bool:
        """A start that is over cannot connect again, so one that does is a second device."""
        if not self.last_keyframe or frame.boot == self.last_keyframe.boot:
            return False
        self.former_boots[self.last_keyframe.boot] = self.last_keyframe.connection
        if len(self.former_boots) > 4:
            del self.former_boots[next(iter(self.former_boots))]
        return frame.connection > self.former_boots.get(frame.boot, frame.connection)

    def note_missing(self, through: Stamp) -> None:
        if through > self.position:
            self.missing.append(frames.Recall(self.position, through))
            del self.missing[:-MAX_MISSING_SPANS]

    def settle(self, history: frames.History) -> bool:
        """Strike off what `history` covers. False if it was not what is missing."""
        if not self.missing or history.after != self.missing[0].after:
            return False
        if history.through >= self.missing[0].through:
            del self.missing[0]
        else:
            self.missing[0] = self.missing[0]._replace(after=history.through)
        return history.through > history.after

    def believe(self, knowledge: Knowledge) -> None:
        assert self.classifier
        self.knowledge = knowledge
        self.conclude(self.classifier.score(knowledge))

    def weigh(self, probabilities: Floats) -> None:
        """Take another model's class probabilities as the evidence."""
        logs = np.log(np.maximum(probabilities, np.exp(IMPOSSIBLE / STEPS_PER_NAT)))
        self.conclude(np.rint(logs * STEPS_PER_NAT).astype(np.int64))

    def conclude(self, score: Ints) -> None:
        assert self.classifier
        assert self.loaded_model
        state, self.confidence = self.classifier.decide(score)
        self.score, self.state, self.current = score, self.loaded_model.part.classes[state], True


# Plain integers, as an operation on an IntFlag takes a microsecond.
_STALE, _SLEEPS = int(Flags.STALE), int(Flags.SLEEPS)
