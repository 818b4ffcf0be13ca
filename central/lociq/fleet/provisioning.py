"""What each device should run, and telling it so: its model, its terms and its calibration."""

from functools import lru_cache

from lociq.budget.controller import BudgetController
from lociq.budget.purpose import Purpose
from lociq.fleet.catalog import Catalog
from lociq.fleet.downlink import Downlinks
from lociq.fleet.downloads import Downloads
from lociq.fleet.groups import Group
from lociq.fleet.reporter import Reporter
from lociq.fleet.settings import CentralSettings
from lociq.fleet.shadow import DeviceShadow
from lociq.protocol import frames
from lociq.protocol.terms import Policy, Terms, TermsFlags, WatchedColumn, price_code

CALIBRATION_PAUSE_S = 60.0
SHARE_PROBLEM = "it is waiting for a share of the budget"


class Provisioner:
    def __init__(
        self,
        settings: CentralSettings,
        groups: dict[str, Group],
        catalog: Catalog,
        controller: BudgetController,
        reporter: Reporter,
        downlinks: Downlinks,
    ) -> None:
        self._settings, self._groups, self._catalog = settings, groups, catalog
        self._controller, self._reporter, self._downlinks = controller, reporter, downlinks
        self.downloads = Downloads()
        self._wishes = lru_cache(256)(self._make_wishes)

    def reconsider(self, device: DeviceShadow, now: float, former_group: str = "") -> None:
        """Settle its kind, model, terms and place in its group. Nothing is sent."""
        if not (keyframe := device.keyframe):
            return
        catalog = self._catalog
        if device.loaded_model:
            device.loaded_model = catalog.loaded_model(keyframe.model)
        device.kind = catalog.kind_of(device)
        before, wanted = device.wanted, catalog.wanted(device)
        device.wanted, problem = wanted, "" if wanted else catalog.obstacle(device)
        if wanted and wanted.part.id == keyframe.refused_model:
            problem = f"its agent cannot run model {wanted.model.id}; upgrade the agent"
        self._reporter.set_problem(device, "model", problem, now)
        wanted_id = wanted.part.id if wanted else 0
        if wanted_id == keyframe.model or wanted_id != (before.part.id if before else 0):
            self.downloads.forget(device)
            self._reporter.set_problem(device, "download", "", now)
        if wanted:
            self._controller.expect(device.account, wanted.part)
        model = device.loaded_model or wanted
        device.wishes = self._wishes(
            model.model.curve.best_price if model else 1.0, self._flags(device)
        )
        decides = self._settings.policy in (Policy.PUSH, Policy.PULL) and not device.v1
        device.journals = decides and not (model and model.part.second_opinion)
        if former_group != device.group:
            self.leave_group(device, former_group, now)
        self._join_group(device, now)

    def serve(
        self, device: DeviceShadow, now: float, piece: frames.WantPiece | None = None
    ) -> None:
        """Queue whatever the device lacks. It must be within reach."""
        assert device.keyframe
        queue, welcome = self._downlinks.queue, device.awaits_welcome
        if not device.v1:
            terms = self._controller.terms_for(device.account, device.wishes, now, welcome)
            if welcome:
                self._reporter.set_problem(device, "share", "" if terms else SHARE_PROBLEM, now)
                if not terms:
                    return
                device.awaits_welcome = False
                queue(device, frames.Welcome(device.keyframe.boot, int(now)))
            if terms:
                device.values_serial = min(device.values_serial, terms.serial)
                queue(device, terms)
            if not device.calibrated and (welcome or now >= device.calibrate_at):
                self._send_calibration(device, now)
        if piece:
            download = self.downloads.piece(device, piece, now)
        else:
            download = self.downloads.offer(device, now, afresh=welcome)
        if download:
            queue(device, download)

    def calibrate(self, device: DeviceShadow, part_id: int, blob: bytes, now: float) -> None:
        """Have the device correct its readings while it runs that part. An empty blob ends it."""
        device.calibration_wanted, device.calibrate_at = frames.Calibrate(part_id, blob), now
        self.update(device, now)

    def update(self, device: DeviceShadow, now: float) -> None:
        """One that is out of reach, or has yet to answer a roll call, is served when it speaks."""
        if device.in_step and self._downlinks.reaches(device):
            self.serve(device, now)
            self._downlinks.flush(device, now)
        self._reporter.report(device, now)

    def leave_group(self, device: DeviceShadow, name: str, now: float) -> None:
        if group := self._groups.get(name):
            group.unseat(device)
            self._reporter.report_group(group, now)
            if not group.members:
                del self._groups[name]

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
        return int(flags)

    def _make_wishes(self, best_price: float, flags: int) -> Terms:
        settings = self._settings
        return Terms(
            policy=settings.policy,
            price_code=price_code(settings.price or best_price),
            flags=flags,
            watched=tuple(WatchedColumn(*column) for column in settings.values),
        )

    def _send_calibration(self, device: DeviceShadow, now: float) -> None:
        assert device.keyframe
        frame, account = device.calibration_wanted, device.account
        if frame.model != device.keyframe.model:
            frame = frames.Calibrate(device.keyframe.model)
        device.calibrate_at = now + CALIBRATION_PAUSE_S
        wire_bytes = account.costs.down(len(frame.blob)) + account.packet_bytes
        if self._controller.approve(Purpose.FETCH, wire_bytes, now, account):
            self._downlinks.queue(device, frame)
