"""What a central must remember in order to go on after a restart.

References and scores are not among it. Devices have moved on meanwhile, so each is `stale` until
it answers the roll call. Its position is saved together with its history, so whatever came after
the last save is recalled from its spool, and nothing twice.
"""

import json
from typing import NamedTuple

from lociq.budget.allowance import Allowance, Calendar
from lociq.budget.costs import LinkProfile, link_costs
from lociq.common.errors import LociqError
from lociq.fleet.catalog import RolloutPlan
from lociq.fleet.central import Central
from lociq.fleet.events import Report, Status
from lociq.fleet.groups import Group
from lociq.fleet.shadow import DeviceShadow
from lociq.model.model import Model
from lociq.protocol import frames
from lociq.protocol.frames import Recall, Stamp
from lociq.protocol.terms import Policy, Terms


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
    account, shown = device.account, device.shown
    terms, cap = account.terms, account.cap
    return DeviceRecord(
        device.id,
        device.share,
        device.last_keyframe_payload,
        shown.model if shown else "",
        str(shown.status if shown else Status.OFFLINE),
        device.recorded or "",
        device.position.epoch,
        device.position.seq,
        json.dumps(device.missing) if device.missing else "",
        device.heard_at,
        int(terms.policy),
        terms.price_code,
        terms.credit,
        terms.toll,
        account.last_grant,
        float(account.readings),
        account.booked_at,
        _start(cap) if cap else -1.0,
        used_bytes(cap) if cap else 0.0,
        account.data_bytes,
        account.upkeep_bytes,
    )


def used_bytes(allowance: Allowance) -> float:
    """What is spent, less what readings have earned. It outlasts a change of rate."""
    budget = allowance.budget
    return allowance.spent - (0.0 if budget.by_time else budget.bytes * allowance.readings)


def restore(central: Central, memory: Checkpoint, now: float) -> None:
    """Bring a new central to where the last one was."""
    for model in memory.models:
        central.catalog.learn(model)
    if allowance := central.controller.allowance:
        by_time = allowance.budget.by_time
        allowance.spent = memory.spent_bytes if by_time else memory.bucket_used_bytes
    for memo in memory.devices:
        _restore_device(central, memo, now)
    for name, group in central.groups.items():
        group.recorded = memory.groups.get(name, ("", ""))[1] or None
        group.shown = Report(group.subject, memory.at, Status.OFFLINE, group.recorded, 0.0, "", "")
    for device in central.devices.values():
        central.report(device, memory.at)
    if memory.plan:
        central.follow(memory.plan, now)
    central.controller.review(now)
    for plugin in central.plugins:
        try:
            if plugin.name in memory.plugins:
                plugin.load(memory.plugins[plugin.name], now)
        except LociqError as error:
            central.notify(f"{plugin.name} starts afresh: {error}", now)


def _restore_device(central: Central, memo: DeviceRecord, now: float) -> None:
    device = central.admit(memo.id, now)
    account = device.account
    device.position, device.heard_at = Stamp(memo.epoch, memo.seq), memo.heard_at
    device.missing = [Recall(Stamp(*a), Stamp(*b)) for a, b in json.loads(memo.missing or "[]")]
    device.state = device.recorded = memo.state or None
    account.data_bytes, account.upkeep_bytes = memo.data_bytes, memo.upkeep_bytes
    account.readings, account.last_grant = int(memo.readings), memo.last_grant
    account.booked_at = memo.booked_at
    if account.cap and _start(account.cap) == memo.cap_start:
        account.cap.spent = memo.cap_used_bytes
    if not memo.last_keyframe:
        return
    last_keyframe = frames.decode_uplink(memo.last_keyframe)
    assert isinstance(last_keyframe, frames.Keyframe)
    device.greet(last_keyframe, memo.last_keyframe)
    device.connected = memo.status != Status.OFFLINE
    device.loaded_model = loaded_model = central.catalog.loaded_model(last_keyframe.model)
    device.classifier = loaded_model.classifier_for(last_keyframe.flags) if loaded_model else None
    part = loaded_model.part if loaded_model else None
    tariff = link_costs(LinkProfile.of(device.id, last_keyframe), part, central.settings)
    terms = Terms(Policy(memo.policy), memo.price_code, memo.credit, memo.toll)
    central.controller.record(account, terms, tariff)
    if last_keyframe.group and loaded_model:
        central.groups.setdefault(last_keyframe.group, Group(last_keyframe.group)).seat(
            device, last_keyframe.role
        )


def _start(allowance: Allowance) -> float:
    return allowance.start if isinstance(allowance, Calendar) else 0.0
