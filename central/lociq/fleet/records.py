"""What a central must save in order to go on after a restart.

A device that listens is asked for its state again, by the roll call. One that hears only answers
cannot be, so its evidence is saved too.
"""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_json

from lociq.budget.controller import BudgetController
from lociq.budget.saving import restore_account, save_account
from lociq.common.errors import LociqError
from lociq.fleet.catalog import Catalog
from lociq.fleet.events import Measurement, Status
from lociq.fleet.plans import RolloutPlan
from lociq.fleet.settings import CentralSettings
from lociq.fleet.shadow import DeviceShadow, HistoryPosition
from lociq.fleet.v1_adapter import keyframe_of
from lociq.fleet.v1_session import V1Session
from lociq.model.model import Model
from lociq.protocol import frames, v1
from lociq.protocol.conditions import Condition
from lociq.protocol.frames import Stamp
from lociq.protocol.reference import Reference

VERSION = 2
_LASTING_PROBLEMS = ("input", "onnx", "revoked")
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
    """All the rest, as JSON that only this module reads."""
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


def save_device(device: DeviceShadow, controller: BudgetController) -> SavedDevice:
    # Every change pays for this. A named tuple takes five times as long to write as a plain one.
    saved: dict[str, Any] = {
        "version": VERSION,
        "keyframe": device.keyframe_fields,
        "position": tuple(device.position),
        "taken": tuple(device.history.taken),
        "changed_at": device.history.changed_at,
        "since": device.since,
        "account": save_account(controller, device.account),
    }
    if device.group:
        saved["group_since"] = device.group_since
    if device.columns:
        saved["columns"] = device.columns
    if device.wishes.watched and device.values_serial < math.inf:
        saved["watched"] = [[column.name for column in device.wishes.watched], device.values_serial]
        saved["values"] = {name: tuple(latest) for name, latest in device.values.items()}
    if device.calibration_wanted.blob:
        saved["calibration"] = [
            device.calibration_wanted.model,
            device.calibration_wanted.blob.hex(),
        ]
    if device.problems:
        saved["problems"] = {c: t for c, t in device.problems.items() if c in _LASTING_PROBLEMS}
    if device.v1:
        saved["v1"] = device.v1.save()
    if device.connected and device.in_step and not device.listening:
        saved["evidence"] = _save_evidence(device)
    text = to_json(saved).decode()  # four times as fast as `json`
    device.history.last_saved = text, device.history.taken
    return SavedDevice(
        device.id,
        device.share,
        device.kind or "",
        device.shown.model if device.shown else "",
        str(device.shown.status if device.shown else Status.OFFLINE),
        device.recorded or "",
        device.heard_at,
        device.data_bytes,
        device.upkeep_bytes,
        text,
    )


def stored_through(device: DeviceShadow, record: SavedDevice) -> Stamp:
    """The last of the device's changes that is safe once this record is."""
    text, taken = device.history.last_saved
    return taken if text == record.saved else Stamp(*json.loads(record.saved)["taken"])


def restore_device(
    device: DeviceShadow,
    record: SavedDevice,
    settings: CentralSettings,
    catalog: Catalog,
    controller: BudgetController,
    now: float,
) -> None:
    saved = json.loads(record.saved)
    if saved["version"] == 1:
        saved = _upgraded(device.id, saved, settings)
    elif saved["version"] != VERSION:
        raise LociqError("a later lociq has saved these devices; upgrade lociq")
    device.kind, device.recorded, device.since = record.kind, record.state or None, saved["since"]
    device.group_since, plan = saved.get("group_since", 0.0), catalog.plan_of(device)
    device.state = (plan and plan.class_of(record.state)) or device.recorded
    device.position, device.heard_at = Stamp(*saved["position"]), record.heard_at
    taken = Stamp(*saved["taken"])
    device.history = HistoryPosition(taken, taken, taken, changed_at=saved["changed_at"])
    device.columns, device.problems = tuple(saved.get("columns", ())), saved.get("problems", {})
    device.v1 = V1Session.load(saved["v1"]) if "v1" in saved else None
    model, blob = saved.get("calibration", (0, ""))
    device.calibration_wanted = frames.Calibrate(model, bytes.fromhex(blob))
    watched = [name for name, _ in settings.values]
    if watched and saved.get("watched", [None])[0] == watched:
        device.values_serial = saved["watched"][1]
    values = saved.get("values", {})
    device.values = {name: Measurement(*values[name]) for name in watched if name in values}
    if saved["keyframe"]:
        keyframe = frames.Keyframe(*saved["keyframe"])
        keyframe = keyframe._replace(
            stamp=Stamp(*keyframe.stamp), last_change=Stamp(*keyframe.last_change)
        )
        device.describe(keyframe, catalog.loaded_model(keyframe.model))
        device.connected = record.status != Status.OFFLINE
    if "evidence" in saved:
        _restore_evidence(device, saved["evidence"])
        device.connected = now < device.overdue_at
    if device.keyframe:
        device.account.set_link(device.keyframe)
        device.account.connection = device.keyframe.boot, device.keyframe.connection
    restore_account(controller, device.account, saved["account"], now)
    device.account.data_bytes, device.account.upkeep_bytes = record.data_bytes, record.upkeep_bytes
    if not device.connected:
        device.account.connected_since = math.inf


def _save_evidence(device: DeviceShadow) -> dict[str, Any]:
    return {
        "terms_serial": device.terms_serial,
        "announced": device.history.announced,
        "throttled": device.throttled,
        "condition": device.condition,
        "reference": device.reference and device.reference.values.hex(),
        "score": None if device.score is None else device.score.tolist(),
        "decision": [device.state, device.confidence, device.current, device.evidence_at],
    }


def _restore_evidence(device: DeviceShadow, saved: Mapping[str, Any]) -> None:
    device.in_step, device.throttled = True, saved["throttled"]
    device.terms_serial, device.condition = saved["terms_serial"], Condition(saved["condition"])
    device.history.announced = Stamp(*saved["announced"])
    if device.classifier and saved["reference"]:
        value_bits = device.classifier.codebook.value_bits
        device.reference = Reference(bytes.fromhex(saved["reference"]), value_bits)
    if device.classifier and saved["score"]:
        device.score = np.array(saved["score"], np.int64)
        device.state, device.confidence, device.current, device.evidence_at = saved["decision"]


def _upgraded(device_id: str, saved: dict[str, Any], settings: CentralSettings) -> dict[str, Any]:
    """From the columns of the first release, whose devices all spoke version 1."""
    keyframe = None
    if saved["last_keyframe"]:
        frame = v1.decode_uplink(bytes.fromhex(saved["last_keyframe"]))
        assert isinstance(frame, v1.V1Keyframe)
        keyframe = keyframe_of(device_id, frame, settings)
    return {
        "keyframe": keyframe,
        "position": (saved["epoch"], saved["seq"]),
        "taken": frames.NEVER,
        "changed_at": 0.0,
        "since": saved.get("since"),
        "account": saved,
        "v1": saved,
    }
