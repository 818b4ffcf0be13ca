"""The central's state machine. It does no I/O: it takes bytes and the time, and gives events.

Times are seconds since 1970, since budgets follow the calendar.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from lociq.budget.controller import BudgetController
from lociq.budget.saving import restore_budget
from lociq.common.errors import LociqError, MalformedError
from lociq.fleet.catalog import Catalog
from lociq.fleet.deadlines import Deadlines
from lociq.fleet.downlink import Downlinks
from lociq.fleet.events import Event, Job, Label, Publish, Renamed, Report, Retired
from lociq.fleet.fetcher import Fetcher
from lociq.fleet.groups import Group
from lociq.fleet.history import ChangeIntake
from lociq.fleet.host import PluginHost
from lociq.fleet.intake import Intake
from lociq.fleet.outbox import Outbox
from lociq.fleet.plans import Registration, RolloutPlan
from lociq.fleet.plugin import Plugin
from lociq.fleet.provisioning import Provisioner
from lociq.fleet.receiver import Receiver
from lociq.fleet.records import SavedDevice, SavedFleet, restore_device, stored_through
from lociq.fleet.reporter import Reporter
from lociq.fleet.runner import PluginRunner
from lociq.fleet.settings import CentralSettings
from lociq.fleet.shadow import DeviceShadow, HistoryPosition
from lociq.fleet.v1_adapter import V1Adapter
from lociq.model.model import Model
from lociq.protocol import frames, packets, v1
from lociq.protocol.topics import is_name

MAX_DEVICES = 200_000
ROLL_CALL_S = 30.0
"""A device that has not answered by then is taken for offline."""
REVOKED_PROBLEM = "its credentials were revoked"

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
        self.catalog = catalog = Catalog(models)
        self.registry = catalog.registry
        self.controller = controller = BudgetController(settings, now)
        self.devices: dict[str, DeviceShadow] = {}
        self.groups: dict[str, Group] = {}
        self._deadlines = Deadlines[str]()
        self._retired: dict[str, HistoryPosition] = {}
        """So that one which joins again does not repeat the changes that it still holds."""
        self._outbox = outbox = Outbox()
        self._runner = runner = PluginRunner(self.plugins, outbox)
        self._reporter = reporter = Reporter(self.groups, catalog.plans, outbox, runner.on_report)
        adapter = V1Adapter(settings, catalog, controller, reporter)
        self._downlinks = downlinks = Downlinks(controller, adapter, outbox)
        self._changes = changes = ChangeIntake(reporter, downlinks, settings.has_store)
        self.fetcher = fetcher = Fetcher(controller, downlinks)
        provisioner = Provisioner(settings, self.groups, catalog, controller, reporter, downlinks)
        intake = Intake(settings, catalog, changes, reporter, runner, outbox)
        self._provisioner, self._downloads = provisioner, provisioner.downloads
        self._receiver = Receiver(
            controller, adapter, intake, changes, provisioner, fetcher, runner, reporter, downlinks
        )
        self.touched = outbox.touched
        """The devices that have changed since whoever saves them last cleared this."""
        self.counts = self._receiver.counts
        """Packets that were `applied`, `ignored` or `malformed`, and side messages `refused`."""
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

    def drain(self) -> list[Event]:
        return self._outbox.drain()

    def reports(self) -> list[Report]:
        """What was last said of every device and group."""
        shown = [device.shown for device in self.devices.values()]
        return list(filter(None, shown + [group.shown for group in self.groups.values()]))

    def plugin(self, of_type: type[_Plugin]) -> _Plugin | None:
        return next((each for each in self.plugins if isinstance(each, of_type)), None)

    def link_lost(self, now: float) -> None:
        """Without the broker, silence no longer means "unchanged", and no will can be heard."""
        for device in self.devices.values():
            if device.listening:
                device.answer_by = min(device.answer_by, now + ROLL_CALL_S)
                self._watch(device)

    def roll_call(self, now: float) -> None:
        """The link to the broker is new, so anything may have been missed."""
        for share in self.settings.shares:
            self.events.append(Publish(self.settings.topics.roll_call(share), v1.ROLL_CALL))
        for device in self.devices.values():
            if device.listening:
                self.controller.charge_down(device.account, len(v1.ROLL_CALL), False, now)
                self.touched[device.id] = device
                device.answer_by = now + ROLL_CALL_S
                self._watch(device)

    def receive(self, device_id: str, payload: bytes, now: float) -> None:
        """Take a message of either version. A bad one is counted and dropped."""
        device = self.devices.get(device_id)
        if payload == v1.PROBE:
            return
        try:
            message = (v1.decode_uplink if v1.is_v1(payload) else packets.decode_uplink)(payload)
            if not device and _is_will(message):
                return  # such as that of a device that was retired
            device = device or self._admit(device_id, now)
        except MalformedError:
            self._receiver.refuse(device, now)
            return
        keyframe = device.keyframe
        self._receiver.take(device, message, len(payload), now)
        if device.keyframe is not keyframe:  # nothing else can bring its deadline forward
            self._watch(device)

    def receive_side(self, path: str, payload: bytes, now: float) -> None:
        """Take a message from one of the `side_topics`."""
        if path.startswith("revoked/"):
            # A broker sends no will for a device that was asleep, or that it never sees.
            if device := self.devices.get(path.removeprefix("revoked/")):
                self._receiver.disconnect(device, now)
                self._reporter.set_problem(device, "revoked", REVOKED_PROBLEM, now)
                self._reporter.report(device, now)
        elif refusals := self._runner.on_message(path, payload, now):
            self.counts["refused"] += refusals

    def label(self, label: Label, now: float) -> None:
        self._runner.on_label(label, now)

    def finish(self, job: Job, now: float) -> None:
        """Take back a job that has been run."""
        self._runner.finish(job, now)

    def notify(self, text: str, now: float) -> None:
        self._outbox.notify(text, now)

    def next_wake(self) -> float:
        return min(self.quiet_until(), self._deadlines.next_wake())

    def quiet_until(self) -> float:
        """Before this, the central sends only in answer to a packet, a label or a command."""
        return min(
            self.controller.next_wake(), self._downloads.next_wake(), self._runner.next_wake()
        )

    def tick(self, now: float) -> None:
        for name in self._deadlines.take_due(now):
            if device := self.devices.get(name):
                self._check_overdue(device, now)
        if now >= self.controller.next_wake():
            self._serve([self.devices[account.id] for account in self.controller.tick(now)], now)
        if now >= self._downloads.next_wake():
            self._serve(self._downloads.take_waiting(), now)
        self._runner.tick(now)

    def clock_stepped(self, step_s: float, now: float) -> None:
        """The clock has been set forward by so much, and no time has passed for the devices."""
        self.controller.clock_stepped(step_s)
        for device in self.devices.values():
            device.heard_at += step_s
            device.answer_by += step_s
            device.evidence_at += step_s

    # What an operator may do.

    def overviews(self, now: float) -> dict[str, dict[str, Any]]:
        """What each plug-in has to show, by its name."""
        return self._runner.overviews(now)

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

    def roll_back(self, now: float, kind: str = "") -> None:
        self.follow(self.catalog.plan_for(kind).rolled_back(), now, kind)

    def follow(self, plan: RolloutPlan, now: float, kind: str = "") -> None:
        """Take up a plan, wherever it was made."""
        before = self.catalog.plans.get(kind)
        self.catalog.follow(plan, kind)
        if before and (names := plan.renames(before)):
            self._rename(kind, names)
        self._spread(now)

    def rename_states(self, kind: str, names: Mapping[str, str], now: float) -> None:
        """From shown names to new ones. Nothing is sent to any device."""
        self.follow(self.catalog.plan_for(kind).renamed(names), now, kind)

    def register(self, subject: str, registration: Registration, now: float) -> None:
        """Its kind and its tags may change the model that a subject should run."""
        self.registry[subject] = registration
        self._reconsider(list(self.host.members(subject).values()), now)

    def retire(self, subject: str, now: float) -> None:
        """Forget a device, or a group and its members, but for their entries in the registry.

        One that speaks again joins anew.
        """
        if not (members := list(self.host.members(subject).values())):
            raise LociqError(f"there is no device or group {subject!r}")
        for device in members:
            self._provisioner.leave_group(device, device.group, now)
            device.connected = False
            del self.devices[device.id]
            self._retired[device.id] = device.history
            if len(self._retired) > MAX_DEVICES:
                del self._retired[next(iter(self._retired))]
            self.touched.pop(device.id, None)
            self._downloads.forget(device)
            self.fetcher.forget(device)
            self.controller.close(device.account, now)
        emptied = {d.subject for d in members if d.group and d.group not in self.groups}
        for name in [*(device.id for device in members), *emptied]:
            self.events.append(Retired(name))
            self._runner.on_retire(name, now)

    # The store.

    def save_plugins(self, now: float) -> dict[str, bytes]:
        """The states that have changed since the last call, by the plug-in's name."""
        return self._runner.save(now)

    def stored(self, records: Iterable[SavedDevice], now: float) -> None:
        """These are committed, with every change before them, so their devices may be told."""
        for record in records:
            device = self.devices.get(record.id)
            if device and device.history.stored < device.history.taken:
                self._changes.stored(device, stored_through(device, record), now)

    def lost(self, subjects: Iterable[str], now: float) -> None:
        """Changes of theirs have been dropped on the way to the store."""
        for device in filter(None, map(self.devices.get, subjects)):
            self._changes.lost(device, now)
            self.touched[device.id] = device

    def restore(self, saved: SavedFleet, now: float) -> None:
        """Bring a new central to where the last one was."""
        for model in saved.models:
            self.catalog.learn(model)
        for kind, plan in saved.plans.items():
            self.catalog.follow(plan, kind)
        for record in saved.devices:
            device = self._admit(record.id, now)
            restore_device(device, record, self.settings, self.catalog, self.controller, now)
            # A fleet that began with no model may have a single one by now, and more kinds to come.
            self.catalog.expects_new_kinds |= bool(device.columns)
            self._provisioner.reconsider(device, now)
        restore_budget(self.controller, saved.budget, saved.ledger_bytes)
        for name, group in self.groups.items():
            group.recorded = saved.groups.get(name, ("", ""))[1] or None
            group.since = (
                max((member.group_since for member in group.members.values()), default=0.0) or None
            )
        for device in self.devices.values():
            self._reporter.report(device, saved.at)
            self._watch(device)
        self._runner.load(saved.plugins, now)

    def _admit(self, device_id: str, now: float) -> DeviceShadow:
        if not is_name(device_id) or len(self.devices) >= MAX_DEVICES:
            raise MalformedError("a device that cannot be admitted")
        account = self.controller.open(device_id, now)
        device = self.devices[device_id] = DeviceShadow(device_id, account)
        device.history = self._retired.pop(device_id, device.history)
        return device

    def _watch(self, device: DeviceShadow) -> None:
        if device.connected:
            self._deadlines.set(device.id, device.overdue_at)

    def _check_overdue(self, device: DeviceShadow, now: float) -> None:
        if device.connected and now >= device.overdue_at:
            if now >= device.answer_by:
                self._downlinks.resync(device, now)  # once more, in case only its answer was lost
            self._receiver.disconnect(device, now)
            self._reporter.report(device, now)
        self._watch(device)

    def _spread(self, now: float) -> None:
        running = (device.keyframe.model for device in self.devices.values() if device.keyframe)
        self.catalog.forget_all_but(running)
        self._reconsider(list(self.devices.values()), now)

    def _reconsider(self, devices: list[DeviceShadow], now: float) -> None:
        for device in devices:
            self._provisioner.reconsider(device, now)
        self._serve(devices, now)

    def _serve(self, devices: list[DeviceShadow], now: float) -> None:
        for device in devices:
            self._provisioner.update(device, now)

    def _rename(self, kind: str, names: dict[str, str]) -> None:
        subjects: dict[str, DeviceShadow | Group] = {g.subject: g for g in self.groups.values()}
        subjects = {name: s for name, s in (subjects | self.devices).items() if s.kind == kind}
        for subject in subjects.values():
            subject.recorded = subject.recorded and names.get(subject.recorded, subject.recorded)
        self.events.append(Renamed(kind, tuple(subjects), names))


def _is_will(message: packets.UplinkPacket | v1.V1Uplink) -> bool:
    if isinstance(message, packets.UplinkPacket):
        return not message.seq and [type(frame) for frame in message.frames] == [frames.Gone]
    return isinstance(message, v1.V1Gone)
