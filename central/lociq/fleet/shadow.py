"""The central's copy of one link, and of each device on it.

A *link* has the connection, the heartbeat and the bytes. A *device* has a model, evidence and a
history. A lone agent is a link with one device of the same id, and a site is a link with many.
"""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from lociq.budget.account import Account
from lociq.fleet.events import Measurement, Report, Status
from lociq.fleet.evidence import DeviceEvidence
from lociq.fleet.journal import HistoryPosition, LatestRun
from lociq.fleet.link import LinkState
from lociq.fleet.loaded import LoadedModel
from lociq.protocol.conditions import Condition
from lociq.protocol.frames import Calibrate, Flags, Introduction
from lociq.protocol.repeats import RepeatGuard
from lociq.protocol.terms import Terms

_LAST_WITH_STATE = max(condition for condition in Condition if condition.has_state)
_NO_VALUES: Mapping[str, Measurement] = MappingProxyType({})
_NO_TERMS, _NO_CALIBRATION = Terms(), Calibrate(0)


@dataclass(slots=True)
class SiteRoster:
    """What a site needs beyond a link of one device."""

    numbered: "dict[int, DeviceShadow | None]" = field(default_factory=dict)
    """Those introduced since the last keyframe. None stands for one that was refused."""
    unserved: "dict[DeviceShadow, None]" = field(default_factory=dict)
    """Those that may lack something, the longest waiting first."""
    retiring: dict[str, int | None] = field(default_factory=dict)
    """By id: the number of each device that the site has yet to be told to forget."""
    told_at: dict[str, float] = field(default_factory=dict)
    """By id: when it was first told so."""


@dataclass(slots=True, eq=False)
class LinkShadow(LinkState):
    devices: "dict[str, DeviceShadow]" = field(default_factory=dict)
    alone: "DeviceShadow | None" = None
    """The device that has this link to itself."""
    roster: SiteRoster | None = None
    problems: dict[str, str] = field(default_factory=dict)
    """By cause. They show on each of its devices."""
    retired: bool = False

    awaits_welcome_since: float | None = None
    terms_serial: int = 0
    values_serial: float = math.inf
    """That of the first terms that watched the columns which are watched now."""
    unacknowledged: int = 0
    """The changes of all its devices that it has yet to be told are stored."""
    guard: RepeatGuard = field(default_factory=RepeatGuard)

    @property
    def outlook(self) -> object:
        """All of it that shows in its devices' reports."""
        return self.connected, self.in_step, self.throttled, self.sleeps, *self.problems.values()

    @property
    def data_bytes(self) -> float:
        return self.account.data_bytes

    @property
    def upkeep_bytes(self) -> float:
        return self.account.upkeep_bytes

    def lose_step(self) -> None:
        self.in_step = False
        for device in self.devices.values():
            device.evidence.withdraw()

    def disconnect(self) -> None:
        self.connected = False
        for device in self.devices.values():
            device.evidence.withdraw()


@dataclass(slots=True, eq=False)
class DeviceShadow:
    id: str
    link: LinkShadow
    site: str
    """The id of its link, if it shares that."""
    evidence: DeviceEvidence = field(default_factory=DeviceEvidence)
    history: HistoryPosition = field(default_factory=HistoryPosition)
    run: LatestRun = field(default_factory=LatestRun)
    retired: bool = False

    # What it says of itself. `Intake` writes these.
    introduction: Introduction | None = None
    number: int | None = None
    """Its number on its link, once it has been introduced since the link's last keyframe."""
    group: str = ""
    role: str = ""
    columns: tuple[str, ...] = ()
    """Those of its input, if it has told them."""
    loaded_model: LoadedModel | None = None
    spare_model: int = 0
    """The id of a part that it still holds for a rollback."""
    values: Mapping[str, Measurement] = field(default_factory=lambda: _NO_VALUES)
    """Replaced and never changed, as reports share it."""

    # What it should run. `Provisioner` writes these.
    kind: str | None = None
    """None until it is settled."""
    wanted: LoadedModel | None = None
    wishes: Terms = _NO_TERMS
    """Its terms, before the budget has added its limits."""
    calibration_wanted: Calibrate = _NO_CALIBRATION
    remind_at: float = -math.inf
    """The earliest time to send its calibration or its assignment again."""
    journals: bool = False
    """Its history is its own changes, and not what the central concludes from its evidence."""

    # What has been said of it. `Reporter` writes these.
    problems: dict[str, str] = field(default_factory=dict)
    """By cause."""
    group_since: float = 0.0
    """Its group's `since`, which is saved with the members."""
    shown: Report | None = None

    @property
    def subject(self) -> str:
        """What it decides for: itself, or its group."""
        return f"group/{self.group}" if self.group else self.id

    @property
    def named_kind(self) -> str:
        return self.introduction.kind if self.introduction else ""

    @property
    def running_model(self) -> int:
        """The id of its part, or 0."""
        return self.introduction.model if self.introduction else 0

    @property
    def features(self) -> int:
        """The length of the readings that it sends, or 0 if that is not known."""
        if self.loaded_model:
            return self.loaded_model.part.codebook.features
        return 0 if self.running_model else len(self.columns)

    @property
    def takes_readings(self) -> bool:
        return self.introduction is not None and self.evidence.condition != Condition.SILENT

    @property
    def active(self) -> bool:
        return self.link.connected and self.takes_readings

    @property
    def onnx_failed(self) -> bool:
        return bool(self.introduction and self.introduction.flags & Flags.ONNX_FAILED.value)

    @property
    def calibrated(self) -> bool:
        """Whether it runs the calibration that is wanted, or none if none fits its model."""
        if not (own := self.introduction):
            return False
        wanted = self.calibration_wanted
        return own.calibration == (zlib.crc32(wanted.blob) if wanted.model == own.model else 0)

    @property
    def status(self) -> Status:
        link, evidence = self.link, self.evidence
        if not link.connected:
            return Status.OFFLINE
        if not self.loaded_model:
            is_new = self.introduction and not self.introduction.model
            return Status.WAITING if is_new and "source" not in self.problems else Status.STALE
        if self.number is None:
            return Status.STALE
        if evidence.condition > _LAST_WITH_STATE:
            unfamiliar = evidence.condition == Condition.UNFAMILIAR and link.in_step
            return Status.UNKNOWN if unfamiliar else Status.STALE
        if (link.throttled or evidence.throttled) and evidence.score is not None:
            return Status.THROTTLED
        if not evidence.current:
            return Status.STALE
        return Status.ASLEEP if link.sleeps else Status.LIVE

    # Of its link. A site's bytes are the link's, and no device's.

    @property
    def account(self) -> Account:
        return self.link.account

    @property
    def connected(self) -> bool:
        return self.link.connected

    @property
    def listening(self) -> bool:
        return self.link.listening

    @property
    def heard_at(self) -> float:
        return self.link.heard_at

    @property
    def readings(self) -> int:
        return self.link.account.readings // len(self.link.devices or [self])

    @property
    def data_bytes(self) -> float:
        return 0.0 if self.site else self.link.data_bytes

    @property
    def upkeep_bytes(self) -> float:
        return 0.0 if self.site else self.link.upkeep_bytes


Shadow = DeviceShadow | LinkShadow
"""What has a record: a device, with its link if it has that to itself, or a site's link."""
