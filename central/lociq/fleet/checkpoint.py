"""The former shape of what a central saves, until its callers have moved to `records`."""

import json
from typing import Any, NamedTuple

from lociq.budget.allowance import Allowance
from lociq.fleet.catalog import RolloutPlan
from lociq.fleet.central import Central
from lociq.fleet.records import SavedDevice, SavedFleet, save_device
from lociq.fleet.shadow import DeviceShadow
from lociq.model.model import Model


class DeviceRecord(NamedTuple):
    """One device. Empty bytes or text stand for none."""

    id: str
    share: int
    last_keyframe: bytes
    model: str
    status: str
    state: str
    epoch: int
    seq: int
    missing: str
    heard_at: float
    policy: int
    price_code: int
    credit: int
    toll: int
    last_grant: int
    readings: float
    booked_at: float
    cap_start: float
    cap_used_bytes: float
    data_bytes: float
    upkeep_bytes: float


class Checkpoint(NamedTuple):
    at: float
    """When it was last saved."""
    devices: list[DeviceRecord]
    groups: dict[str, tuple[str, str]]
    """The status and the state of each."""
    plan: RolloutPlan | None
    models: list[Model]
    """Those that the devices were running."""
    spent_bytes: float
    """In the present period of the budget."""
    bucket_used_bytes: float
    portion: float
    plugins: dict[str, bytes]


def memo_of(device: DeviceShadow) -> DeviceRecord:
    record = save_device(device)
    fields = record._asdict() | json.loads(record.saved)
    fields["last_keyframe"] = device.last_keyframe_payload
    return DeviceRecord(*(fields[name] for name in DeviceRecord._fields))


def used_bytes(allowance: Allowance) -> float:
    return allowance.used_bytes


def restore(central: Central, memory: Checkpoint, now: float) -> None:
    devices = []
    for memo in memory.devices:
        fields: dict[str, Any] = memo._asdict() | {
            "last_keyframe": memo.last_keyframe.hex(),
            "kind": "",
        }
        fields["saved"] = json.dumps(fields)
        devices.append(SavedDevice(*(fields[name] for name in SavedDevice._fields)))
    plans = {"": memory.plan} if memory.plan else {}
    budget = [json.dumps({"bucket_used_bytes": memory.bucket_used_bytes})]
    rest = memory.spent_bytes, memory.portion, memory.plugins
    central.restore(
        SavedFleet(memory.at, devices, memory.groups, plans, memory.models, budget, *rest), now
    )
