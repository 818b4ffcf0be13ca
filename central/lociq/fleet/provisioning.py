"""What each device should run, and telling it so: its model, its terms and its calibration."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lociq.budget.controller import BudgetController
from lociq.budget.purpose import Purpose
from lociq.fleet.catalog import Catalog
from lociq.fleet.downlink import Downlinks
from lociq.fleet.downloads import Downloads
from lociq.fleet.groups import Group
from lociq.fleet.history import ChangeIntake
from lociq.fleet.reporter import Reporter
from lociq.fleet.settings import CentralSettings
from lociq.fleet.shadow import DeviceShadow, LinkShadow, SiteRoster
from lociq.model.model import Model
from lociq.protocol import frames
from lociq.protocol.terms import Policy, Terms, TermsFlags, Threshold, WatchedColumn, price_code

REMINDER_PAUSE_S = 60.0
SHARE_PROBLEM = "it is waiting for a share of the budget"


@dataclass
class Provisioner:
    _settings: CentralSettings
    _groups: dict[str, Group]
    _catalog: Catalog
    _controller: BudgetController
    _changes: ChangeIntake
    _reporter: Reporter
    _downlinks: Downlinks
    _calibration_for: Callable[[DeviceShadow, Model, float], bytes | None]

    def __post_init__(self) -> None:
        self.downloads = Downloads()
        self._devices_decide = self._settings.policy in (Policy.PUSH, Policy.PULL)
        self._thresholds: tuple[Threshold, ...] = ()
        self._wishes = lru_cache(256)(self._make_wishes)

    # Settling. Nothing is sent.

    def join(self, device: DeviceShadow, group: str, role: str, now: float) -> None:
        """The device has been introduced."""
        former_group, device.group, device.role = device.group, group, role
        if former_group != group:
            self.leave_group(device, former_group, now)
        if device.link.is_site or device.link.awaits_welcome_since is not None:
            device.remind_at = now
            self.downloads.offer_afresh(device)
        self.reconsider(device, now)
        loaded = device.loaded_model
        is_new = loaded and loaded.part.id != device.calibration_wanted.model
        if loaded and is_new and (blob := self._calibration_for(device, loaded.model, now)):
            device.calibration_wanted = frames.Calibrate(loaded.part.id, blob)
            device.remind_at = now

    def reconsider(self, device: DeviceShadow, now: float) -> None:
        """Settle its kind, model, terms and place in its group."""
        if not (own := device.introduction):
            return
        catalog, link = self._catalog, device.link
        if device.loaded_model:
            device.loaded_model = catalog.loaded_model(own.model)
        device.kind = catalog.kind_of(device)
        before, wanted = device.wanted, catalog.wanted(device)
        device.wanted, problem = wanted, "" if wanted else catalog.obstacle(device)
        if wanted and wanted.part.id == own.refused_model:
            problem = f"its agent cannot run model {wanted.model.id}; upgrade the agent"
        self._reporter.set_problem(device, "model", problem, now)
        wanted_id = wanted.part.id if wanted else 0
        if wanted_id == own.model or (before and wanted_id != before.part.id):
            self.downloads.forget(device)
        if wanted:
            self._controller.expect(link.account, wanted.part, len(link.devices))
        model = device.loaded_model or wanted
        best_price = model.model.curve.best_price if model else 1.0
        device.wishes = self._wishes(best_price, self._flags(device))
        device.journals = self._devices_decide and not (model and model.part.second_opinion)
        self._join_group(device, now)
        self.remind(device)

    def remind(self, device: DeviceShadow) -> None:
        """It may lack something, so it is looked at when its link is next served."""
        if device.link.roster and device.number is not None:
            device.link.roster.unserved[device] = None

    def watch_limits(self, limits: Iterable[tuple[str, float, float]]) -> bool:
        """Return whether they are new."""
        places = {name: index for index, (name, _) in enumerate(self._settings.values)}
        thresholds = {
            Threshold(places[column], _as_sent(low), _as_sent(high))
            for column, low, high in limits
            if column in places
        }
        before, self._thresholds = self._thresholds, tuple(sorted(thresholds))
        self._wishes.cache_clear()
        return self._thresholds != before

    def leave_group(self, device: DeviceShadow, name: str, now: float) -> None:
        if group := self._groups.get(name):
            group.unseat(device)
            self._reporter.report_group(group, now)
            if not group.members:
                del self._groups[name]

    # Telling.

    def serve(self, link: LinkShadow, heard: Iterable[DeviceShadow], now: float) -> None:
        """Queue whatever the link and its devices lack. It must be within reach."""
        wishes = link.alone.wishes if link.alone else self._wishes(1.0, 0)
        is_new = link.awaits_welcome_since is not None
        terms = self._controller.terms_for(link.account, wishes, now, is_new)
        if is_new and not self._welcome(link, terms is not None, now):
            return
        if terms:
            link.values_serial = min(link.values_serial, terms.serial)
            self._downlinks.queue_for_link(link, terms)
        if link.roster:
            link.roster.unserved |= dict.fromkeys(heard)
            self._serve_site(link, link.roster, now)
        elif link.alone:
            self._serve_device(link.alone, now)

    def send_piece(self, device: DeviceShadow, asked: frames.WantPiece, now: float) -> None:
        if piece := self.downloads.piece(device, asked, now):
            self._downlinks.queue(device, piece)

    def calibrate(self, device: DeviceShadow, part_id: int, blob: bytes, now: float) -> None:
        """Have the device correct its readings while it runs that part. An empty blob ends it."""
        device.calibration_wanted, device.remind_at = frames.Calibrate(part_id, blob), now
        self.remind(device)
        self.update(device.link, now)
        self._reporter.report(device, now)

    def update(self, link: LinkShadow, now: float) -> None:
        """One that is out of reach, or has yet to answer a roll call, is served when it speaks."""
        if link.in_step and self._downlinks.reaches(link):
            self.serve(link, (), now)
            self._downlinks.flush(link, now)

    def _welcome(self, link: LinkShadow, has_share: bool, now: float) -> bool:
        """One that has no share of the budget cannot be welcomed."""
        assert link.keyframe
        assert link.awaits_welcome_since is not None
        self._reporter.set_problem(link, "share", "" if has_share else SHARE_PROBLEM, now)
        if has_share:
            link.awaits_welcome_since = None
            self._downlinks.queue_for_link(link, frames.Welcome(link.keyframe.boot, int(now)))
        elif (waited_s := now - link.awaits_welcome_since) > link.heartbeat_s:
            away_s = self._controller.absence_s(waited_s, now)
            self._downlinks.queue_for_link(link, frames.ComeBack(int(away_s)))
        return has_share

    def _serve_site(self, link: LinkShadow, roster: SiteRoster, now: float) -> None:
        for device_id, number in list(roster.retiring.items()):
            if number is not None and self._downlinks.has_room(link):
                self._downlinks.queue_for_link(link, frames.Retire(), number)
                del roster.retiring[device_id]
                roster.told_at.setdefault(device_id, now)
        for device in list(roster.unserved):
            if not self._downlinks.has_room(link):
                return
            del roster.unserved[device]
            if device.number is not None and self._serve_device(device, now):
                roster.unserved[device] = None

    def _serve_device(self, device: DeviceShadow, now: float) -> bool:
        """Return whether it has yet to confirm something."""
        own, wishes, wanted = device.introduction, device.wishes, device.wanted
        assert own
        lacks_assignment = device.link.is_site and (
            (own.price_code, own.terms_flags) != (wishes.price_code, wishes.flags)
        )
        lacks_calibration = not device.calibrated
        if (lacks_assignment or lacks_calibration) and now >= device.remind_at:
            device.remind_at = now + REMINDER_PAUSE_S
            if lacks_assignment:
                self._downlinks.queue(device, frames.Assignment(wishes.price_code, wishes.flags))
            if lacks_calibration:
                self._send_calibration(device, now)
        lacks_model = wanted is not None and wanted.part.id not in (own.model, own.refused_model)
        if wanted and lacks_model and (offer := self.downloads.offer(device, now)):
            if blob := self._calibration_for(device, wanted.model, now):
                self._downlinks.queue(device, frames.Calibrate(offer.model, blob))
            self._downlinks.queue(device, offer)
        if lacks_changes := device.history.announced > device.history.taken:
            self._changes.recall(device, now)
        return lacks_model or lacks_changes or lacks_assignment or lacks_calibration

    def _join_group(self, device: DeviceShadow, now: float) -> None:
        problem = ""
        if device.group and device.wanted:
            group = self._groups.setdefault(device.group, Group(device.group))
            if not group.seat(device, device.role) and device.connected:
                problem = f"another device is {device.role} of {device.group}"
        self._reporter.set_problem(device, "role", problem, now)

    def _flags(self, device: DeviceShadow) -> int:
        flags = 0
        if self._catalog.needs_columns and not (device.wanted and device.columns):
            flags |= TermsFlags.TELL_COLUMNS
        # One that has yet to tell its columns keeps its readings for the model that it may get.
        if not device.wanted and (device.columns or not flags or not self._catalog.plans):
            flags |= TermsFlags.NO_MODEL
            if device.running_model and not device.loaded_model:
                flags |= TermsFlags.UNKNOWN_MODEL
        return int(flags)

    def _make_wishes(self, best_price: float, flags: int) -> Terms:
        settings = self._settings
        return Terms(
            policy=settings.policy,
            price_code=price_code(settings.price or best_price),
            flags=flags,
            watched=tuple(WatchedColumn(name, _as_sent(step)) for name, step in settings.values),
            thresholds=self._thresholds,
        )

    def _send_calibration(self, device: DeviceShadow, now: float) -> None:
        frame, account = device.calibration_wanted, device.account
        if frame.model != device.running_model:
            frame = frames.Calibrate(device.running_model)
        wire_bytes = account.costs.down(len(frame.blob)) + account.packet_bytes
        if self._controller.approve(Purpose.FETCH, wire_bytes, now, account):
            self._downlinks.queue(device, frame)


def _as_sent(number: float) -> float:
    """As a float32, so that terms which are read back are the same terms."""
    with np.errstate(over="ignore"):
        return float(np.float32(number))
