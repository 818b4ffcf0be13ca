"""What a central must save in order to go on after a restart.

A link that listens is asked for its devices' states again, by the roll call. One that hears only
answers cannot be, so their evidence is saved too. `restoring` reads all this back.
"""

import json
import math
from typing import Literal, NamedTuple

import msgspec
from msgspec import UNSET, Struct, UnsetType

from lociq.budget.controller import BudgetController
from lociq.budget.saving import SavedAccount, save_account
from lociq.fleet.events import Measurement, Status
from lociq.fleet.plans import RolloutPlan
from lociq.fleet.shadow import DeviceShadow, LinkShadow, Shadow
from lociq.model.model import Model
from lociq.protocol.conditions import Condition
from lociq.protocol.frames import NEVER, Introduction, Keyframe, Stamp

VERSION: Literal[3] = 3
_LASTING_PROBLEMS = ("input", "onnx", "revoked", "source", "version")
"""The causes that the central cannot work out again by itself."""


class SavedDevice(NamedTuple):
    """Empty text stands for none."""

    id: str
    share: int
    kind: str
    model: str
    status: str
    state: str
    heard_at: float
    data_bytes: float
    upkeep_bytes: float
    saved: str
    """A `SavedShadow`, as JSON."""
    site: str = ""
    """A site's own record has its id here too. That holds the link's bytes, and is no device."""
    name: str = ""


class SavedFleet(NamedTuple):
    at: float
    """When it was last saved."""
    devices: list[SavedDevice]
    groups: dict[str, tuple[str, str]]
    """The status and the state of each."""
    plans: dict[str, RolloutPlan]
    models: list[Model]
    """Those that the devices were running."""
    budget: list[str]
    """What the budget saved, for each share."""
    ledger_bytes: float
    """Spent in the budget's present period."""
    portion: float
    plugins: dict[str, bytes]


class SavedEvidence(Struct, gc=False):
    announced: Stamp
    condition: Condition
    reference: str | None
    score: list[int] | None
    decision: tuple[str | None, float, bool, float | None]
    """The state, the confidence, whether they are current, and their time."""
    number: int = 0
    has_more: bool = False
    own_throttled: bool = False


class SavedShadow(Struct, omit_defaults=True, gc=False):
    """The fields mean what they do in the shadows."""

    version: Literal[3]
    # Of a link.
    keyframe: Keyframe | None = None
    position: Stamp = NEVER
    account: SavedAccount | None = None
    seen_until: float | None = None
    watched: tuple[list[str], int] | None = None
    """The columns, and `values_serial`."""
    link_problems: dict[str, str] | None = None
    in_step: tuple[int, bool] | None = None
    """`terms_serial` and `throttled`, if its devices' evidence is saved."""
    retiring: dict[str, int | None] | None = None
    is_shut_out: bool = False
    # Of a device.
    introduction: Introduction | None = None
    taken: Stamp = NEVER
    changed_at: float = 0.0
    since: float | None = None
    run: tuple[str, float | None] | None = None
    lost_at: float | None = None
    last_state: str | UnsetType | None = UNSET
    ended_at: float | None = None
    ended_epoch: int = 0
    group_since: float | None = None
    columns: tuple[str, ...] = ()
    values: dict[str, Measurement] | None = None
    calibration: tuple[int, str] | None = None
    problems: dict[str, str] | None = None
    evidence: SavedEvidence | None = None


class _Taken(Struct, gc=False):
    taken: Stamp = NEVER


_encode, _decode_taken = msgspec.json.Encoder().encode, msgspec.json.Decoder(_Taken).decode


def save_device(shadow: Shadow, controller: BudgetController) -> SavedDevice:
    saved = SavedShadow(VERSION)
    if isinstance(shadow, LinkShadow):
        _save_link(shadow, controller, saved)
        status, text = "live" if shadow.connected else "offline", _encode(saved).decode()
        figures = shadow.heard_at, shadow.data_bytes, shadow.upkeep_bytes
        return SavedDevice(shadow.id, shadow.share, "", "", status, "", *figures, text, shadow.id)
    device, link, shown, site = shadow, shadow.link, shadow.shown, shadow.site
    if site:
        saved.introduction = device.introduction
    else:
        _save_link(link, controller, saved)
    _save_device(device, saved)
    return SavedDevice(
        device.id,
        link.share,
        device.kind or "",
        shown.model if shown else "",
        str(shown.status if shown else Status.OFFLINE),
        device.run.state or "",
        link.heard_at,
        0.0 if site else link.account.data_bytes,
        0.0 if site else link.account.upkeep_bytes,
        _encode(saved).decode(),
        site,
        shown.name if shown else "",
    )


def stored_through(record: SavedDevice) -> Stamp:
    """The last of the device's changes that is safe once this record is."""
    return _decode_taken(record.saved).taken


def set_back(saved: str, since: float, step_s: float) -> str:
    """A record with its times from `since` on so much earlier, and without its latest readings."""
    fields = json.loads(saved)
    for name in ("seen_until", "changed_at", "since", "lost_at", "ended_at", "group_since"):
        if (fields.get(name) or 0) >= since:
            fields[name] -= step_s
    dropped = "run", "values", "evidence", "in_step"
    return json.dumps({name: field for name, field in fields.items() if name not in dropped})


def _keeps_evidence(link: LinkShadow) -> bool:
    return link.connected and link.in_step and (link.sleeps or link.datagram)


def _save_link(link: LinkShadow, controller: BudgetController, saved: SavedShadow) -> None:
    saved.keyframe, saved.position = link.keyframe, link.position
    saved.account = save_account(controller, link.account)
    if link.seen_until > link.heard_at:
        saved.seen_until = link.seen_until
    if (watched := link.account.terms.watched) and link.values_serial < math.inf:
        saved.watched = [column.name for column in watched], int(link.values_serial)
    if link.problems:
        saved.link_problems = _lasting(link.problems)
    if link.roster and link.roster.retiring:
        saved.retiring = link.roster.retiring
    if _keeps_evidence(link):
        saved.in_step = link.terms_serial, link.throttled


def _save_device(device: DeviceShadow, saved: SavedShadow) -> None:
    history, run, evidence = device.history, device.run, device.evidence
    saved.taken, saved.columns = history.taken, device.columns
    if history.ended_at is not None:
        saved.ended_at, saved.ended_epoch = history.ended_at, history.ended_epoch
    saved.changed_at, saved.since, saved.lost_at = run.changed_at, run.class_since, run.lost_at
    if run.first_since != run.class_since:
        saved.run = run.first_state, run.first_since
    if evidence.state != run.state:
        saved.last_state = evidence.state
    if device.group:
        saved.group_since = device.group_since
    if device.values:
        saved.values = {**device.values}
    if (calibration := device.calibration_wanted).blob:
        saved.calibration = calibration.model, calibration.blob.hex()
    if device.problems:
        saved.problems = _lasting(device.problems)
    if device.number is not None and _keeps_evidence(device.link):
        saved.evidence = SavedEvidence(
            history.announced,
            evidence.condition,
            evidence.reference.values.hex() if evidence.reference else None,
            None if evidence.score is None else evidence.score.tolist(),
            (evidence.state, evidence.confidence, evidence.current, evidence.at),
            device.number,
            history.has_more,
            evidence.throttled,
        )


def _lasting(problems: dict[str, str]) -> dict[str, str]:
    return {cause: text for cause, text in problems.items() if cause in _LASTING_PROBLEMS}
