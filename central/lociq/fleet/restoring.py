"""Reading back what `records` has saved, in this release or in an earlier one."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from lociq.budget.controller import BudgetController
from lociq.budget.saving import restore_account
from lociq.common.errors import LociqError
from lociq.fleet.catalog import Catalog
from lociq.fleet.events import Measurement, Status
from lociq.fleet.groups import Group
from lociq.fleet.journal import HistoryPosition, LatestRun
from lociq.fleet.records import VERSION, SavedDevice
from lociq.fleet.settings import CentralSettings
from lociq.fleet.shadow import DeviceShadow, LinkShadow, SiteRoster
from lociq.protocol import codec, frames
from lociq.protocol.conditions import Condition
from lociq.protocol.frames import NEVER, Stamp
from lociq.protocol.reference import Reference

_Saved = dict[str, Any]


def restore_record(
    link: LinkShadow,
    device: DeviceShadow | None,
    record: SavedDevice,
    settings: CentralSettings,
    catalog: Catalog,
    controller: BudgetController,
    saved_at: float,
    now: float,
) -> None:
    """A site's own record has no `device`, and comes before those of its devices."""
    saved = json.loads(record.saved)
    if saved["version"] > VERSION:
        raise LociqError("a later lociq has saved these devices; upgrade lociq")
    if saved["version"] < VERSION:
        plan = catalog.plans.get(record.kind)
        record = record._replace(state=(plan and plan.class_of(record.state)) or record.state)
        saved = _from_version_2(saved if saved["version"] == 2 else _from_version_1(saved))
    if record.id == link.id:
        _restore_link(link, record, saved, settings, saved_at, now)
        restore_account(controller, link.account, saved["account"], now)
    if device:
        _restore_device(device, record, saved, settings, catalog)


def restore_group(group: Group, status: str, name: str, catalog: Catalog) -> None:
    plan = catalog.plans.get(group.kind or "")
    group.last_state = (plan and plan.class_of(name)) or name or None
    since = max((member.group_since for member in group.members.values()), default=0.0) or None
    if status and not Status(status).has_state:
        group.run = LatestRun(group.last_state, lost_at=since)
    else:
        group.run = LatestRun(group.last_state, since or 0.0, since, group.last_state or "", since)


def _restore_link(
    link: LinkShadow,
    record: SavedDevice,
    saved: _Saved,
    settings: CentralSettings,
    saved_at: float,
    now: float,
) -> None:
    link.position, link.heard_at = Stamp(*saved["position"]), record.heard_at
    link.seen_until = saved.get("seen_until", record.heard_at)
    link.problems = saved.get("link_problems", {})
    if settings.values and saved.get("watched", [None])[0] == [n for n, _ in settings.values]:
        link.values_serial = saved["watched"][1]
    if saved["keyframe"]:
        keyframe = frames.Keyframe(*saved["keyframe"])
        stamp, last_change = Stamp(*keyframe.stamp), Stamp(*keyframe.last_change)
        link.describe(keyframe := keyframe._replace(stamp=stamp, last_change=last_change))
        link.terms_serial, link.roster = (
            keyframe.terms_serial,
            SiteRoster() if link.is_site else None,
        )
        link.connected = record.status != Status.OFFLINE and not saved.get("is_shut_out")
        link.watched_until(saved_at)
        link.account.set_link(keyframe)
        link.account.connection = keyframe.boot, keyframe.connection
    if "in_step" in saved:
        link.in_step, (link.terms_serial, link.throttled) = True, saved["in_step"]
        link.connected = now < link.overdue_at
    link.account.data_bytes, link.account.upkeep_bytes = record.data_bytes, record.upkeep_bytes


def _restore_device(
    device: DeviceShadow,
    record: SavedDevice,
    saved: _Saved,
    settings: CentralSettings,
    catalog: Catalog,
) -> None:
    link, taken, since = device.link, Stamp(*saved["taken"]), saved["since"]
    device.kind = record.kind or ("" if "" in catalog.plans else None)
    device.history = HistoryPosition(taken, taken, taken, ended_at=saved.get("ended_at"))
    state = record.state or (None if since is None else "")
    first_state, first_since = saved.get("run", (record.state, since))
    device.run = LatestRun(
        state, saved["changed_at"], since, first_state, first_since, saved.get("lost_at")
    )
    device.evidence.state = saved.get("last_state", record.state or None)
    device.group_since = saved.get("group_since", 0.0)
    device.columns, device.problems = tuple(saved.get("columns", ())), saved.get("problems", {})
    if "calibration" in saved:
        model, blob = saved["calibration"]
        device.calibration_wanted = frames.Calibrate(model, bytes.fromhex(blob))
    if values := saved.get("values"):
        device.values = {n: Measurement(*values[n]) for n, _ in settings.values if n in values}
    if "introduction" in saved:
        own = frames.Introduction(*saved["introduction"])
        device.introduction = own._replace(last_change=Stamp(*own.last_change))
    elif link.keyframe:
        device.introduction = frames.Introduction.within(link.keyframe)
        device.group, device.role = link.keyframe.group, link.keyframe.role
    if device.introduction:
        device.loaded_model = catalog.loaded_model(device.introduction.model)
        device.evidence.start_over(device.loaded_model, device.introduction.flags)
    if "evidence" in saved and link.in_step:
        _restore_evidence(device, saved["evidence"])


def _restore_evidence(device: DeviceShadow, saved: Mapping[str, Any]) -> None:
    evidence, history, device.number = device.evidence, device.history, saved.get("number", 0)
    if device.link.roster:
        device.link.roster.numbered[saved["number"]] = device
    evidence.throttled = saved.get("own_throttled", False)
    evidence.condition = Condition(saved["condition"])
    history.announced, history.has_more = Stamp(*saved["announced"]), saved.get("has_more", False)
    if evidence.classifier and saved["reference"]:
        value_bits = evidence.classifier.codebook.value_bits
        evidence.reference = Reference(bytes.fromhex(saved["reference"]), value_bits)
    if evidence.classifier and saved["score"]:
        evidence.score = np.array(saved["score"], np.int64)
        evidence.state, evidence.confidence, evidence.current, evidence.at = saved["decision"]
        history.judged_at = evidence.at


def _from_version_2(saved: _Saved) -> _Saved:
    """There a link and its one device were not told apart."""
    if "revoked" in saved.get("problems", ()):
        saved["link_problems"] = {"revoked": saved["problems"].pop("revoked")}
    if old_agent := saved.get("v1"):
        # Once upgraded, it has its old changes under the stamps of their packets.
        missing = json.loads(old_agent["missing"] or "[]")
        saved |= {"taken": missing[0][0] if missing else saved["position"], "is_shut_out": True}
    elif evidence := saved.get("evidence"):
        saved["in_step"] = evidence["terms_serial"], evidence["throttled"]
    return saved


def _from_version_1(saved: _Saved) -> _Saved:
    """It was the columns of a table, with the last keyframe in version 1 of the protocol: a byte,
    17 numbers, and the group and the role."""
    keyframe = None
    if frame := bytes.fromhex(saved["last_keyframe"] or ""):
        fields, at = [], 1
        for kind in [int] * 17 + [str] * 2:
            field, at = codec.reader(kind)(frame, at)
            fields.append(field)
        epoch, seq, boot, connection, _, model, *_, heartbeat_s, _, group, role = fields
        keyframe = frames.Keyframe(
            Stamp(epoch, seq), boot, connection, 0, model, 0, NEVER, heartbeat_s, 0, 0, 0, 0
        )._replace(group=group, role=role)
    return {
        "keyframe": keyframe,
        "position": (saved["epoch"], saved["seq"]),
        "changed_at": 0.0,
        "since": saved.get("since"),
        "account": saved,
        "v1": saved,
    }
