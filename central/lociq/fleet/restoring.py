"""Reading back what `records` has saved, in this release or in an earlier one."""

import json
import math
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from lociq.budget.controller import BudgetController
from lociq.budget.saving import restore_account
from lociq.common.errors import LociqError
from lociq.fleet.catalog import Catalog
from lociq.fleet.events import Status
from lociq.fleet.groups import Group
from lociq.fleet.journal import LatestRun
from lociq.fleet.members import Members
from lociq.fleet.records import VERSION, SavedDevice, SavedEvidence, SavedShadow
from lociq.fleet.shadow import DeviceShadow, LinkShadow, SiteRoster
from lociq.protocol import codec, frames
from lociq.protocol.frames import NEVER, Stamp
from lociq.protocol.reference import Reference

_Saved = dict[str, Any]
_decode = msgspec.json.Decoder(SavedShadow).decode


@dataclass
class Restorer:
    members: Members
    catalog: Catalog
    controller: BudgetController
    watched: list[str]
    saved_at: float
    now: float

    def restore(self, record: SavedDevice) -> None:
        """A site's own record comes before those of its devices."""
        try:
            saved = _decode(record.saved)
        except msgspec.DecodeError:
            record, saved = self._upgraded(record)
        members = self.members
        link = members.links.get(record.site) or members.add_link(
            record.site or record.id, self.now
        )
        if saved.account:
            self._restore_link(link, record, saved)
            restore_account(self.controller, link.account, saved.account, self.now)
        if record.site != record.id:
            self._restore_device(members.add_device(link, record.id), record, saved)

    def _upgraded(self, record: SavedDevice) -> tuple[SavedDevice, SavedShadow]:
        saved = json.loads(record.saved)
        if saved["version"] > VERSION:
            raise LociqError("a later lociq has saved these devices; upgrade lociq")
        if saved["version"] < VERSION:
            plan = self.catalog.plans.get(record.kind)
            record = record._replace(state=(plan and plan.class_of(record.state)) or record.state)
            saved = _from_version_2(saved if saved["version"] == 2 else _from_version_1(saved))
        return record, msgspec.convert(saved | {"version": VERSION}, SavedShadow, strict=False)

    def _restore_link(self, link: LinkShadow, record: SavedDevice, saved: SavedShadow) -> None:
        link.heard_at, link.seen_until = record.heard_at, saved.seen_until or record.heard_at
        link.problems = saved.link_problems or link.problems
        if saved.watched and saved.watched[0] == self.watched:
            link.values_serial = saved.watched[1]
        if keyframe := saved.keyframe:
            link.describe(keyframe, saved.position)
            link.terms_serial = keyframe.terms_serial
            link.roster = SiteRoster(retiring=saved.retiring or {}) if link.is_site else None
            link.connected = record.status != "offline" and not saved.is_shut_out
            link.watched_until(self.saved_at)
            link.account.set_link(keyframe)
            link.account.connection = keyframe.boot, keyframe.connection
        if saved.in_step:
            link.in_step, (link.terms_serial, link.throttled) = True, saved.in_step
            link.connected = self.now < link.overdue_at
        link.account.data_bytes, link.account.upkeep_bytes = record.data_bytes, record.upkeep_bytes

    def _restore_device(
        self, device: DeviceShadow, record: SavedDevice, saved: SavedShadow
    ) -> None:
        link, history, run = device.link, device.history, device.run
        device.kind = record.kind or ("" if "" in self.catalog.plans else None)
        history.announced = history.taken = history.stored = saved.taken
        history.ended_at, history.ended_epoch = saved.ended_at, saved.ended_epoch
        run.state = record.state or (None if saved.since is None else "")
        run.changed_at, run.class_since, run.lost_at = saved.changed_at, saved.since, saved.lost_at
        run.first_state, run.first_since = saved.run or (record.state, saved.since)
        is_last_class = saved.last_state is msgspec.UNSET
        device.evidence.state = (record.state if is_last_class else saved.last_state) or None
        device.group_since, device.columns = saved.group_since or 0.0, saved.columns
        device.problems = saved.problems or device.problems
        if saved.calibration:
            model, blob = saved.calibration
            device.calibration_wanted = frames.Calibrate(model, bytes.fromhex(blob))
        if saved.values:
            device.values = {n: saved.values[n] for n in self.watched if n in saved.values}
        if saved.introduction:
            device.introduction = saved.introduction
        elif link.keyframe:
            device.introduction = frames.Introduction.within(link.keyframe)
            device.group, device.role = link.keyframe.group, link.keyframe.role
        if device.introduction:
            device.loaded_model = self.catalog.loaded_model(device.introduction.model)
            device.evidence.start_over(device.loaded_model, device.introduction.flags)
        if saved.evidence and link.in_step:
            _restore_evidence(device, saved.evidence)


def restore_group(group: Group, status: str, name: str, catalog: Catalog) -> None:
    plan = catalog.plans.get(group.kind or "")
    group.last_state = (plan and plan.class_of(name)) or name or None
    since = max((member.group_since for member in group.members.values()), default=0.0) or None
    if status and not Status(status).has_state:
        group.run = LatestRun(group.last_state, lost_at=since)
    else:
        group.run = LatestRun(group.last_state, since or 0.0, since, group.last_state or "", since)


def _restore_evidence(device: DeviceShadow, saved: SavedEvidence) -> None:
    evidence, history, device.number = device.evidence, device.history, saved.number
    if device.link.roster:
        device.link.roster.numbered[saved.number] = device
    evidence.throttled, evidence.condition = saved.own_throttled, saved.condition
    history.announced, history.has_more = saved.announced, saved.has_more
    if evidence.classifier and saved.reference:
        value_bits = evidence.classifier.codebook.value_bits
        evidence.reference = Reference(bytes.fromhex(saved.reference), value_bits)
    if evidence.classifier and saved.score:
        evidence.score = np.array(saved.score, np.int64)
        evidence.state, evidence.confidence, evidence.current, at = saved.decision
        history.judged_at = evidence.at = -math.inf if at is None else at


def _from_version_2(saved: _Saved) -> _Saved:
    """There a link and its one device were not told apart."""
    saved["keyframe"] = saved["keyframe"] or None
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
        "since": saved.get("since"),
        "account": saved,
        "v1": saved,
    }
