"""The central's copy of one device: its place in the stream, its evidence and its history."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from lociq.budget.account import Account
from lociq.common.arrays import Floats, Ints
from lociq.fleet.events import Measurement, Report, Status
from lociq.fleet.loaded import LoadedModel, PacketClassifier
from lociq.fleet.v1_session import V1Session
from lociq.inference.encoder import Encoder
from lociq.protocol import frames, packets
from lociq.protocol.codebook import IMPOSSIBLE, STEPS_PER_NAT
from lociq.protocol.conditions import Condition
from lociq.protocol.frames import NEVER, Calibrate, Flags, Stamp
from lociq.protocol.reference import Knowledge, Reference
from lociq.protocol.terms import Terms
from lociq.protocol.topics import share_of

OVERDUE_HEARTBEATS = 1.5
OVERDUE_SLACK_S = 10.0


@dataclass(slots=True)
class HistoryPosition:
    """How far the device's own changes have got. Each stamp is at or behind the one before it."""

    announced: Stamp = NEVER
    """The last that the device says it has sent."""
    taken: Stamp = NEVER
    stored: Stamp = NEVER
    acknowledged: Stamp = NEVER
    unacknowledged: int = 0
    changed_at: float = 0.0
    """The time of the last one that was taken."""
    recall_at: float = -math.inf
    """The earliest time to ask for missed ones again."""
    last_saved: tuple[str, Stamp] = ("", NEVER)
    """The device's latest record, and what it says of `taken`, which saves reading it back."""


@dataclass(slots=True, eq=False)
class DeviceShadow:
    id: str
    account: Account

    # What it is.
    keyframe: frames.Keyframe | None = None
    """The last one that was accepted."""
    keyframe_fields: tuple[object, ...] = ()
    """The same in plain tuples, for saving."""
    v1: V1Session | None = None
    """Set while it speaks version 1 of the protocol."""
    kind: str | None = None
    """None until it is settled."""
    columns: tuple[str, ...] = ()
    """Those of its input, if it has told them."""
    group: str = ""
    role: str = ""
    share: int = 0
    sleeps: bool = False
    datagram: bool = False

    # Its link.
    connected: bool = False
    position: Stamp = NEVER
    """The last packet that was applied."""
    in_step: bool = False
    """No packet has been missed since its last keyframe."""
    throttled: bool = False
    heard_at: float = -math.inf
    answer_by: float = math.inf
    """A roll call is waiting for this device, which may have left while nobody heard its will."""
    resync_at: float = -math.inf
    """The earliest time for another request for a keyframe."""
    ended_connection: tuple[int, int] = (0, 0)
    former_boots: dict[int, int] = field(default_factory=dict)
    """The last connection seen of each of a few earlier starts."""
    clone_seen_at: float = -math.inf

    # What it runs, and what it should.
    loaded_model: LoadedModel | None = None
    spare_model: int = 0
    """The id of a part that it still holds for a rollback."""
    wanted: LoadedModel | None = None
    wishes: Terms = field(default_factory=Terms)
    """Its terms, before the budget has added its limits."""
    awaits_welcome: bool = False
    terms_serial: int = 0
    values_serial: float = math.inf
    """That of the first terms that watched the columns which are watched now."""
    calibration_wanted: Calibrate = field(default_factory=lambda: Calibrate(0))
    calibrate_at: float = -math.inf
    journals: bool = False
    """Its history is its own changes, and not what the central concludes from its evidence."""

    # Its evidence.
    condition: Condition = Condition.SOUND
    classifier: PacketClassifier | None = None
    encoder: Encoder | None = None
    reference: Reference | None = None
    knowledge: Knowledge = field(default_factory=list)
    score: Ints | None = None
    evidence_at: float = -math.inf
    dispute: int | None = None
    """Under `pull`, the units that would correct the reference's class. None if it cannot say."""
    state: str | None = None
    """The last class believed, even if it is no longer `current`."""
    confidence: float = 0.0
    current: bool = False
    values: Mapping[str, Measurement] = field(default_factory=dict)
    """Replaced and never changed, as reports share it."""

    # What has been said of it.
    history: HistoryPosition = field(default_factory=HistoryPosition)
    recorded: str | None = None
    """The last state that went into the history."""
    since: float | None = None
    group_since: float = 0.0
    """Its group's `since`, which is saved with the members."""
    problems: dict[str, str] = field(default_factory=dict)
    """By cause."""
    notified_at: dict[str, float] = field(default_factory=dict)
    shown: Report | None = None

    def __post_init__(self) -> None:
        self.share = share_of(self.id)

    @property
    def subject(self) -> str:
        """What it decides for: itself, or its group."""
        return f"group/{self.group}" if self.group else self.id

    @property
    def named_kind(self) -> str:
        return self.keyframe.kind if self.keyframe else ""

    @property
    def features(self) -> int:
        """The length of the readings that it sends, or 0 if that is not known."""
        if self.loaded_model:
            return self.loaded_model.part.codebook.features
        return 0 if self.keyframe and self.keyframe.model else len(self.columns)

    @property
    def listening(self) -> bool:
        """Whether it hears what is sent unasked. Others hear only answers."""
        return self.connected and not (self.sleeps or self.datagram)

    @property
    def takes_readings(self) -> bool:
        return self.keyframe is not None and self.condition != Condition.SILENT

    @property
    def active(self) -> bool:
        return self.connected and self.takes_readings

    @property
    def onnx_failed(self) -> bool:
        return bool(self.keyframe and self.keyframe.flags & Flags.ONNX_FAILED)

    @property
    def calibrated(self) -> bool:
        """Whether it runs the calibration that is wanted, or none if none fits its model."""
        if not (keyframe := self.keyframe):
            return False
        model, blob = self.calibration_wanted
        return keyframe.calibration == (zlib.crc32(blob) if model == keyframe.model else 0)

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
    def seq(self) -> int:
        """`position`, as a packet's header has it."""
        return packets.short_seq(self.position, self.keyframe.boot if self.keyframe else 0)

    @property
    def heartbeat_s(self) -> float:
        return self.keyframe.heartbeat_s if self.keyframe else frames.DEFAULT_HEARTBEAT_S

    @property
    def overdue_at(self) -> float:
        due_at = self.heard_at + OVERDUE_HEARTBEATS * self.heartbeat_s + OVERDUE_SLACK_S
        return min(due_at, self.answer_by)

    @property
    def status(self) -> Status:
        if not self.connected:
            return Status.OFFLINE
        if self.condition > _LAST_WITH_STATE:
            unfamiliar = self.condition == Condition.UNFAMILIAR and self.in_step
            return Status.UNKNOWN if unfamiliar else Status.STALE
        if self.throttled and self.score is not None:
            return Status.THROTTLED
        if not self.current:
            return Status.STALE
        return Status.ASLEEP if self.sleeps else Status.LIVE

    def describe(self, keyframe: frames.Keyframe, loaded_model: LoadedModel | None) -> None:
        """Take what a keyframe says of the device itself. If that cannot be, nothing changes."""
        self.classifier = loaded_model.classifier_for(keyframe.flags) if loaded_model else None
        if self.keyframe and self.keyframe.model != keyframe.model:
            self.spare_model = self.keyframe.model
            self.encoder = self.score = None
        self.keyframe, self.loaded_model = keyframe, loaded_model
        self.keyframe_fields = tuple(tuple(f) if type(f) is Stamp else f for f in keyframe)
        self.group, self.role = keyframe.group, keyframe.role
        self.share, self.terms_serial = share_of(self.id, keyframe.group), keyframe.terms_serial
        self.sleeps = keyframe.flags & Flags.SLEEPS.value > 0
        self.datagram = keyframe.flags & Flags.DATAGRAM.value > 0

    def believe(self, knowledge: Knowledge) -> None:
        assert self.classifier
        self.knowledge = knowledge
        self.conclude(self.classifier.score_one(knowledge))

    def weigh(self, probabilities: Floats) -> None:
        """Take another model's class probabilities as the evidence."""
        logs = np.log(np.maximum(probabilities, np.exp(IMPOSSIBLE / STEPS_PER_NAT)))
        self.conclude(np.rint(logs * STEPS_PER_NAT).astype(np.int64))

    def conclude(self, score: Ints) -> None:
        assert self.classifier
        assert self.loaded_model
        state, self.confidence = self.classifier.decide(score)
        self.score, self.state, self.current = score, self.loaded_model.part.classes[state], True


_LAST_WITH_STATE = max(condition for condition in Condition if condition.has_state)
