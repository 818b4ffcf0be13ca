"""The central's state machine. It does no I/O: it takes bytes and the time, and gives events.

Times are seconds since 1970, since budgets follow the calendar.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from lociq.budget.controller import BudgetController
from lociq.budget.saving import restore_budget
from lociq.common.deadlines import Deadlines
from lociq.common.errors import LociqError, MalformedError
from lociq.fleet.catalog import Catalog
from lociq.fleet.downlink import Downlinks
from lociq.fleet.events import Event, Publish, Renamed, Report
from lociq.fleet.fetcher import Fetcher
from lociq.fleet.groups import Group
from lociq.fleet.history import ChangeIntake
from lociq.fleet.host import PluginHost
from lociq.fleet.intake import Intake
from lociq.fleet.members import Members
from lociq.fleet.outbox import Outbox
from lociq.fleet.plans import Registration, RolloutPlan
from lociq.fleet.plugin import Plugin
from lociq.fleet.provisioning import Provisioner
from lociq.fleet.receiver import Receiver
from lociq.fleet.records import SavedDevice, SavedFleet, stored_through
from lociq.fleet.reporter import Reporter
from lociq.fleet.restoring import Restorer, restore_group
from lociq.fleet.runner import PluginRunner
from lociq.fleet.settings import CentralSettings
from lociq.fleet.shadow import DeviceShadow, LinkShadow
from lociq.model.model import Model
from lociq.protocol import frames, packets
from lociq.protocol.packets import ROLL_CALL
from lociq.protocol.topics import SHARES

ROLL_CALL_S = 30.0
"""A device that has not answered by then is taken for offline."""
REVOKED_PROBLEM = "its credentials were revoked"
VERSION_PROBLEM = "it speaks version 1 of the protocol; upgrade this agent"

_Plugin = TypeVar("_Plugin", bound=Plugin)


class Central:
    def __init__(
        self,
        models: Model | Mapping[str, Model],
        settings: CentralSettings,
        now: float,
        plugins: Sequence[Plugin] = (),
    ) -> None:
        """`models` are by kind, and there may be none. `plugins` are called in this order."""
        self.settings = settings
        self.plugins = tuple(plugins)
        self.catalog = catalog = Catalog(models, shared=len(settings.shares) < SHARES)
        self.registry = catalog.registry
        self.controller = controller = BudgetController(settings, now)
        self.groups: dict[str, Group] = {}
        self._deadlines = Deadlines[str]()
        self._outbox = outbox = Outbox()
        self._runner = runner = PluginRunner(self.plugins, outbox)
        self._reporter = reporter = Reporter(self.groups, catalog.plans, outbox, runner.on_report)
        self._members = members = Members(controller, reporter, outbox, self._let_go)
        self.links, self.devices = members.links, members.devices
        self._downlinks = downlinks = Downlinks(controller, outbox)
        self._changes = changes = ChangeIntake(settings, reporter, downlinks)
        self.fetcher = fetcher = Fetcher(controller, downlinks)
        calibration = runner.calibration_for
        self._provisioner = provisioner = Provisioner(
            settings, self.groups, catalog, controller, changes, reporter, downlinks, calibration
        )
        intake = Intake(settings, catalog, changes, reporter, runner, outbox)
        self._downloads = provisioner.downloads
        self._receiver = Receiver(
            controller, members, intake, provisioner, fetcher, runner, reporter, downlinks
        )
        self.touched = outbox.touched
        """The devices and sites that have changed since whoever saves them last cleared this."""
        self.counts = self._receiver.counts
        """Packets that were `applied`, `ignored` or `malformed`, and side messages `refused`."""
        self.drain, self.notify = outbox.drain, outbox.notify
        self.label, self.finish = runner.on_label, runner.finish
        self.overviews, self.save_plugins = runner.overviews, runner.save
        self.host = PluginHost(
            settings=settings,
            devices=self.devices,
            groups=self.groups,
            catalog=catalog,
            controller=controller,
            fetcher=fetcher,
            provisioner=provisioner,
            reporter=reporter,
            outbox=outbox,
            follow=self.follow,
            label=runner.on_label,
            watch_limits=self._watch_limits,
        )
        runner.start(self.host, now)

    # Messages, the time, and what comes of them.

    @property
    def keyframes(self) -> int:
        return self._receiver.keyframes

    @property
    def side_topics(self) -> list[str]:
        """The filters, without the prefix, whose messages `receive_side` wants."""
        return sorted({"revoked/+"}.union(*(plugin.topics for plugin in self.plugins)))

    @property
    def events(self) -> list[Event]:
        """Those that wait to be drained."""
        return self._outbox.events

    def reports(self) -> list[Report]:
        """What was last said of every device and group."""
        shown = [device.shown for device in self.devices.values()]
        return list(filter(None, shown + [group.shown for group in self.groups.values()]))

    def plugin(self, of_type: type[_Plugin]) -> _Plugin | None:
        return next((each for each in self.plugins if isinstance(each, of_type)), None)

    def link_lost(self, now: float) -> None:
        """Without the broker, silence no longer means "unchanged", and no will can be heard."""
        for link in self.links.values():
            if link.listening:
                link.watched_until(now)
                link.answer_by = min(link.answer_by, now + ROLL_CALL_S)
                self._watch(link)

    def roll_call(self, now: float) -> None:
        """The link to the broker is new, so anything may have been missed."""
        for share in self.settings.shares:
            self.events.append(Publish(self.settings.topics.roll_call(share), ROLL_CALL))
        for link in self.links.values():
            if link.listening:
                self.controller.charge_down(link.account, len(ROLL_CALL), False, now)
                link.answer_by = now + ROLL_CALL_S
                self._watch(link)

    def receive(self, link_id: str, payload: bytes, now: float) -> None:
        """A bad message is counted and dropped."""
        link = self.links.get(link_id)
        try:
            if payload and payload[0] >> 4 == 1:
                self._meet_old_agent(link or self._members.add_link(link_id, now), now)
            packet = packets.decode_uplink(payload)
            if not link and _is_will(packet):
                return  # such as that of a device that was retired
            link = link or self._members.add_link(link_id, now)
        except MalformedError:
            self._receiver.refuse(link, now)
            return
        keyframe = link.keyframe
        self._receiver.take(link, packet, len(payload), now)
        if link.keyframe is not keyframe:  # nothing else can bring its deadline forward
            self._watch(link)

    def receive_side(self, path: str, payload: bytes, now: float) -> None:
        """Take a message from one of the `side_topics`."""
        if path.startswith("revoked/"):
            # A broker sends no will for a device that was asleep, or that it never sees.
            if link := self.links.get(path.removeprefix("revoked/")):
                self._shut_out(link, "revoked", REVOKED_PROBLEM, now)
        elif refusals := self._runner.on_message(path, payload, now):
            self.counts["refused"] += refusals

    def next_wake(self) -> float:
        return min(self.quiet_until(), self._deadlines.next_wake())

    def quiet_until(self) -> float:
        """Before this, the central sends only in answer to a packet, a label or a command."""
        return min(
            self.controller.next_wake(), self._downloads.next_wake(), self._runner.next_wake()
        )

    def tick(self, now: float) -> None:
        for name in self._deadlines.take_due(now):
            if link := self.links.get(name):
                self._check_overdue(link, now)
        if now >= self.controller.next_wake():
            for account in self.controller.tick(now):
                self._provisioner.update(link := self.links[account.id], now)
                self._reporter.report_link(link, now)
        if now >= self._downloads.next_wake():
            self._serve(self._downloads.take_waiting(), now)
        self._runner.tick(now)

    def clock_stepped(self, step_s: float, now: float) -> None:
        """The clock has been set forward by so much, and no time has passed for the devices."""
        self.controller.clock_stepped(step_s)
        for link in self.links.values():
            link.shift_clock(step_s)
        for device in self.devices.values():
            device.evidence.at += step_s

    # What an operator may do.

    def deploy(
        self,
        model: Model,
        now: float,
        percent: int = 100,
        kind: str = "",
        first: Iterable[str] = (),
        tags: Iterable[str] = (),
    ) -> None:
        """Send `model` to that part of a kind. Old and new run side by side meanwhile."""
        plan = self.catalog.deployed(kind, model, self.devices, percent, first, tags)
        self.follow(plan, now, kind)

    def follow(self, plan: RolloutPlan, now: float, kind: str = "") -> None:
        """Take up a plan, wherever it was made."""
        before = self.catalog.plans.get(kind)
        self.catalog.follow(plan, kind)
        if before and (names := plan.renames(before)):
            self._rename(kind, names)
        self.catalog.forget_all_but(device.running_model for device in self.devices.values())
        self._reconsider(list(self.devices.values()), now)

    def register(self, subject: str, registration: Registration, now: float) -> None:
        """Its kind and its tags may change the model that a subject should run."""
        self.registry[subject] = registration
        self._reconsider(list(self.host.members(subject).values()), now)

    def retire(self, subject: str, now: float) -> None:
        """Forget a device, or those of a group or a site, but for their entries in the registry.

        One that speaks again joins anew.
        """
        link = self.links.get(subject)
        members = list((link.devices if link else self.host.members(subject)).values())
        if not (link or members):
            raise LociqError(f"there is no device or group {subject!r}")
        for device in members:
            self._members.retire(device, now)
        if link:
            link.disconnect()  # or a site would stay, with no devices
        for each in [link] if link else dict.fromkeys(device.link for device in members):
            self._members.drop_if_empty(each, now)
            self._provisioner.update(each, now)

    # The store.

    def stored(self, records: Iterable[SavedDevice], now: float) -> None:
        """These are committed, with every change before them, so their devices may be told."""
        for record in records:
            device = self.devices.get(record.id)
            if device and device.history.stored < device.history.taken:
                self._changes.stored(device, stored_through(record), now)

    def lost(self, subjects: Iterable[str], now: float) -> None:
        """Changes of theirs have been dropped on the way to the store."""
        for device in filter(None, map(self.devices.get, subjects)):
            self._changes.lost(device)
            self._provisioner.remind(device)
            self._provisioner.update(device.link, now)
            self.touched[device.id] = device

    def restore(self, saved: SavedFleet, now: float) -> None:
        """Bring a new central to where the last one was."""
        for model in saved.models:
            self.catalog.learn(model)
        for kind, plan in saved.plans.items():
            self.catalog.follow(plan, kind)
        watched = [name for name, _ in self.settings.values]
        restorer = Restorer(self._members, self.catalog, self.controller, watched, saved.at, now)
        for record in sorted(saved.devices, key=lambda each: each.site != each.id):  # sites first
            restorer.restore(record)
        for device in self.devices.values():
            # A fleet that began with no model may have a single one by now, and more kinds to come.
            self.catalog.expects_new_kinds |= bool(device.columns)
            self._provisioner.reconsider(device, now)
        restore_budget(self.controller, saved.budget, saved.ledger_bytes, now)
        for name, group in self.groups.items():
            restore_group(group, *saved.groups.get(name, ("", "")), self.catalog)
        for link in self.links.values():
            self._reporter.report_link(link, saved.at)
            self._watch(link)
            if link.listening:  # it is saved once it has answered the roll call, or has not
                for name in link.devices:
                    del self.touched[name]
        self._runner.load(saved.plugins, now)

    def _meet_old_agent(self, link: LinkShadow, now: float) -> None:
        """Agents of version 2 have also sent such a packet, to find out an older central."""
        if not link.connected:
            if not link.devices:
                self._members.add_device(link, link.id)
            self._shut_out(link, "version", VERSION_PROBLEM, now)

    def _shut_out(self, link: LinkShadow, cause: str, problem: str, now: float) -> None:
        if link.connected or cause not in link.problems:
            link.disconnect()
            self._reporter.set_problem(link, cause, problem, now)
            self._reporter.report_link(link, now)

    def _let_go(self, device: DeviceShadow, now: float) -> None:
        self._provisioner.leave_group(device, device.group, now)
        self._downloads.forget(device)
        self.fetcher.forget(device)
        has_emptied = device.group and device.group not in self.groups
        for name in [device.id, device.subject] if has_emptied else [device.id]:
            self._outbox.retire(name)
            self._runner.tell("on_retire", now, name)

    def _watch(self, link: LinkShadow) -> None:
        if link.connected:
            self._deadlines.set(link.id, link.overdue_at)

    def _check_overdue(self, link: LinkShadow, now: float) -> None:
        if link.connected and now >= link.overdue_at:
            if now >= link.answer_by:
                self._downlinks.resync(link, now)  # once more, in case only its answer was lost
            link.disconnect()
            self._reporter.report_link(link, now)
        self._watch(link)

    def _watch_limits(self, limits: Iterable[tuple[str, float, float]], now: float) -> None:
        if self._provisioner.watch_limits(limits):
            self._reconsider(list(self.devices.values()), now)

    def _reconsider(self, devices: list[DeviceShadow], now: float) -> None:
        for device in devices:
            self._provisioner.reconsider(device, now)
        self._serve(devices, now)

    def _serve(self, devices: list[DeviceShadow], now: float) -> None:
        for link in dict.fromkeys(device.link for device in devices):
            self._provisioner.update(link, now)
        for device in devices:
            self._reporter.report(device, now)

    def _rename(self, kind: str, names: dict[str, str]) -> None:
        subjects: list[DeviceShadow | Group] = [*self.groups.values(), *self.devices.values()]
        ids = (s.subject if isinstance(s, Group) else s.id for s in subjects if s.kind == kind)
        self.events.append(Renamed(kind, tuple(ids), names))


def _is_will(packet: packets.UplinkPacket) -> bool:
    return not packet.seq and [type(frame) for frame in packet.frames] == [frames.Gone]
