"""What a central must save in order to go on after a restart.

A link that listens is asked for its devices' states again, by the roll call. One that hears only
answers cannot be, so their evidence is saved too. `restoring` reads all this back.
"""

import json
import math
from typing import Any, NamedTuple

from pydantic_core import to_json

from lociq.budget.controller import BudgetController
from lociq.budget.saving import save_account
from lociq.fleet.events import Status
from lociq.fleet.plans import RolloutPlan
from lociq.fleet.shadow import DeviceShadow, LinkShadow, Shadow
from lociq.model.model import Model
from lociq.protocol.frames import Stamp

VERSION = 3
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
    """All the rest, as JSON."""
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


def save_device(shadow: Shadow, controller: BudgetController) -> SavedDevice:
    # Every change pays for this. A named tuple takes five times as long to write as a plain one.
    saved: dict[str, Any] = {"version": VERSION}
    if isinstance(shadow, LinkShadow):
        _save_link(shadow, controller, saved)
        status = Status.LIVE if shadow.connected else Status.OFFLINE
        spent = shadow.data_bytes, shadow.upkeep_bytes
        heard_at, text = shadow.heard_at, to_json(saved).decode()
        return SavedDevice(
            shadow.id, shadow.share, "", "", status.value, "", heard_at, *spent, text, shadow.id
        )
    device, link, shown, site = shadow, shadow.link, shadow.shown, shadow.site
    if not site:
        _save_link(link, controller, saved)
    elif own := device.introduction:
        saved["introduction"] = [tuple(f) if type(f) is Stamp else f for f in own]
    _save_device(device, saved)
    text = to_json(saved).decode()  # four times as fast as `json`
    device.history.last_saved = text, device.history.taken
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
        text,
        site,
        shown.name if shown else "",
    )


def stored_through(device: DeviceShadow, record: SavedDevice) -> Stamp:
    """The last of the device's changes that is safe once this record is."""
    text, taken = device.history.last_saved
    return taken if text == record.saved else Stamp(*json.loads(record.saved)["taken"])


def _keeps_evidence(link: LinkShadow) -> bool:
    return link.connected and link.in_step and not link.listening


def _save_link(link: LinkShadow, controller: BudgetController, saved: dict[str, Any]) -> None:
    saved["keyframe"], saved["position"] = link.keyframe_fields, tuple(link.position)
    saved["account"] = save_account(controller, link.account)
    if link.seen_until > link.heard_at:
        saved["seen_until"] = link.seen_until
    if (watched := link.account.terms.watched) and link.values_serial < math.inf:
        saved["watched"] = [[column.name for column in watched], link.values_serial]
    if link.problems:
        saved["link_problems"] = _lasting(link.problems)
    if _keeps_evidence(link):
        saved["in_step"] = link.terms_serial, link.throttled


def _save_device(device: DeviceShadow, saved: dict[str, Any]) -> None:
    history, run, evidence = device.history, device.run, device.evidence
    saved["taken"], saved["changed_at"] = tuple(history.taken), run.changed_at
    saved["since"] = run.class_since
    if run.first_since != run.class_since:
        saved["run"] = run.first_state, run.first_since
    if run.lost_at is not None:
        saved["lost_at"] = run.lost_at
    if evidence.state != run.state:
        saved["last_state"] = evidence.state
    if history.ended_at is not None:
        saved["ended_at"] = history.ended_at
    if device.group:
        saved["group_since"] = device.group_since
    if device.columns:
        saved["columns"] = device.columns
    if device.values:
        saved["values"] = {name: tuple(latest) for name, latest in device.values.items()}
    if (calibration := device.calibration_wanted).blob:
        saved["calibration"] = [calibration.model, calibration.blob.hex()]
    if device.problems:
        saved["problems"] = _lasting(device.problems)
    if device.number is not None and _keeps_evidence(device.link):
        saved["evidence"] = {
            "number": device.number,
            "announced": tuple(history.announced),
            "has_more": history.has_more,
            "own_throttled": evidence.throttled,
            "condition": evidence.condition.value,
            "reference": evidence.reference and evidence.reference.values.hex(),
            "score": None if evidence.score is None else evidence.score.tolist(),
            "decision": [evidence.state, evidence.confidence, evidence.current, evidence.at],
        }


def _lasting(problems: dict[str, str]) -> dict[str, str]:
    return {cause: text for cause, text in problems.items() if cause in _LASTING_PROBLEMS}
