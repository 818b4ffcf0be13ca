"""What a central must save in order to go on after a restart.

References and scores are not among it. Devices have moved on meanwhile, so each is `stale` until
it answers the roll call. Its position is saved together with its history, so whatever came after
the last save is recalled from its spool, and nothing twice.
"""

import json
from typing import NamedTuple

from lociq.budget.controller import BudgetController
from lociq.budget.costs import LinkProfile, link_costs
from lociq.fleet.catalog import Catalog
from lociq.fleet.events import Status
from lociq.fleet.plans import RolloutPlan
from lociq.fleet.shadow import DeviceShadow
from lociq.model.model import Model
from lociq.protocol import frames
from lociq.protocol.frames import Recall, Stamp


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


def save_device(device: DeviceShadow) -> SavedDevice:
    saved = {
        "version": 1,
        "last_keyframe": device.last_keyframe_payload.hex(),
        "since": device.since,
        "epoch": device.position.epoch,
        "seq": device.position.seq,
        "missing": json.dumps(device.missing) if device.missing else "",
    }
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
        json.dumps(saved | device.account.save()),
    )


def restore_device(
    device: DeviceShadow, record: SavedDevice, catalog: Catalog, controller: BudgetController
) -> None:
    saved, account = json.loads(record.saved), device.account
    device.position, device.heard_at = Stamp(saved["epoch"], saved["seq"]), record.heard_at
    device.missing = [Recall(Stamp(*a), Stamp(*b)) for a, b in json.loads(saved["missing"] or "[]")]
    device.kind, device.recorded, device.since = (
        record.kind,
        record.state or None,
        saved.get("since"),
    )
    plan = catalog.plan_of(device)
    device.state = (plan and plan.class_of(record.state)) or device.recorded
    account.data_bytes, account.upkeep_bytes = record.data_bytes, record.upkeep_bytes
    terms = account.restore(saved)
    if not (payload := bytes.fromhex(saved["last_keyframe"])):
        return
    keyframe = frames.decode_uplink(payload)
    assert isinstance(keyframe, frames.Keyframe)
    device.greet(keyframe, payload)
    device.connected = record.status != Status.OFFLINE
    device.loaded_model = loaded_model = catalog.loaded_model(keyframe.model)
    device.classifier = loaded_model.classifier_for(keyframe.flags) if loaded_model else None
    part = loaded_model.part if loaded_model else None
    profile = LinkProfile.of(device.id, keyframe)
    controller.record(account, terms, link_costs(profile, part, controller.settings))
