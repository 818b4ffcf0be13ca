"""The central's state machine. It does no I/O: it takes bytes and the time, and gives events.

Times are seconds since 1970, since budgets follow the calendar.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lociq.budget.controller import BudgetController
from lociq.budget.costs import LinkProfile, link_costs
from lociq.common.errors import LociqError, MalformedError
from lociq.fleet.catalog import Catalog
from lociq.fleet.downloads import Downloads
from lociq.fleet.events import Event, Job, Label, Publish, Renamed, Report, Retired, Status
from lociq.fleet.fetcher import Fetcher
from lociq.fleet.groups import Group
from lociq.fleet.host import PluginHost
from lociq.fleet.intake import NEWS, Intake
from lociq.fleet.outbox import Outbox
from lociq.fleet.plans import Registration, RolloutPlan
from lociq.fleet.plugin import Plugin
from lociq.fleet.records import SavedFleet, restore_device
from lociq.fleet.reporter import Reporter
from lociq.fleet.runner import PluginRunner
from lociq.fleet.settings import CentralSettings
from lociq.fleet.shadow import DeviceShadow
from lociq.model.model import Model
from lociq.protocol import frames
from lociq.protocol.topics import is_name

MAX_DEVICES = 200_000
ROLL_CALL_S = 30.0
"""A device that has not answered by then is taken for offline."""
REVIEW_READINGS = 32
"""Throttled devices are looked at again after the time of this many readings."""
ONNX_PROBLEM = "its ONNX model does not run, so it uses naive Bayes; see `lociq doctor`"
_EVIDENCE = frames.Keyframe, frames.Delta, frames.Reading


class _FormerHost(PluginHost):
    """Until the plug-ins have moved to `PluginHost`."""

    central: "Central"

    def __getattr__(self, name: str) -> Any:
        return getattr(self.central, name)

    def deploy(self, *args: Any, **options: Any) -> None:
        given: Any = args if isinstance(args[0], str) else (next(iter(self.plans)), *args)
        super().deploy(*given, **options)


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
        self.counts: Counter[str] = Counter()
        """Frames that were `applied`, `ignored` or `malformed`, and side messages `refused`."""
        self.keyframes = 0
        self._outbox = outbox = Outbox(controller)
        self.touched = outbox.touched
        """The devices that have changed since whoever saves them last cleared this."""
        self._runner = runner = PluginRunner(self.plugins, outbox)
        self._reporter = reporter = Reporter(self.groups, catalog.plans, outbox, runner.on_report)
        self.fetcher = Fetcher(controller, outbox)
        self._intake = Intake(catalog, controller, outbox, reporter, runner)
        self._downloads = Downloads(catalog, controller, outbox, reporter)
        self._deadlines: list[tuple[float, str]] = []
        self._watched: set[str] = set()
        self._queue: dict[str, DeviceShadow] = {}
        self._started_at, self._review_at = now, math.inf
        self._follow_prices()
        self.host = _FormerHost(
            settings,
            self.devices,
            self.groups,
            catalog,
            controller,
            self.fetcher,
            reporter,
            outbox,
            self.follow,
            runner.on_label,
        )
        self.host.central = self
        runner.start(self.host, now)
        controller.keeps_pool |= any(plugin.needs_pool for plugin in self.plugins)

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

    def roll_call(self, now: float) -> None:
        """The link to the broker is new, so anything may have been missed."""
        payload = frames.encode(frames.ROLL_CALL)
        topics = self.settings.topics
        self._outbox.events += [Publish(topics.roll_call(n), payload) for n in self.settings.shares]
        for device in self.devices.values():
            if device.listening:
                self._outbox.charge(device, payload, True, now)
                device.answer_by = now + ROLL_CALL_S
        self._deadlines = sorted((self.devices[name].overdue_at, name) for name in self._watched)

    def receive(self, device_id: str, payload: bytes, now: float) -> None:
        """Take a frame. A bad one is counted and dropped."""
        try:
            frame = frames.decode_uplink(payload)
            device = self.devices.get(device_id) or self.admit(device_id, now)
            state, group = device.state, device.group
            applied = self._intake.take(device, frame, payload, now)
        except MalformedError:
            self.counts["malformed"] += 1
            return
        self.counts["applied" if applied else "ignored"] += 1
        self.keyframes += isinstance(frame, frames.Keyframe)
        if not isinstance(frame, frames.Gone) or frame.orderly:
            is_data = device.state != state or not frames.is_upkeep(frame)
            wire_bytes = device.account.tariff.uplink + len(payload) + (len(payload) > 100)
            self.controller.charge(device.account, wire_bytes, is_data, now)
        if applied:
            self._follow_up(device, frame, group, now)
        self.report(device, now)

    def receive_side(self, path: str, payload: bytes, now: float) -> None:
        """Take a message from a topic that a plug-in asked for."""
        if refusals := self._runner.on_message(path, payload, now):
            self.counts["refused"] += refusals

    def label(self, label: Label, now: float) -> None:
        self._runner.on_label(label, now)

    def finish(self, job: Job, now: float) -> None:
        """Take back a job that has been run."""
        self._runner.finish(job, now)

    def notify(self, text: str, now: float) -> None:
        self._outbox.notify(text, now)

    def overviews(self, now: float) -> dict[str, dict[str, Any]]:
        """What each plug-in has to show, by its name."""
        return self._runner.overviews(now)

    def save_plugins(self, now: float) -> dict[str, bytes]:
        """The states that have changed since the last call, by the plug-in's name."""
        return self._runner.save(now)

    def next_wake(self) -> float:
        return min(self.quiet_until(), self._deadlines[0][0] if self._deadlines else math.inf)

    def quiet_until(self) -> float:
        """Before this, the central sends only in answer to a frame, a label or a command."""
        return min(self._review_at, self._downloads.next_wake(), self._runner.next_wake())

    def tick(self, now: float) -> None:
        while self._deadlines and self._deadlines[0][0] <= now:
            device = self.devices[heapq.heappop(self._deadlines)[1]]
            self._watched.remove(device.id)
            if device.connected and now >= device.answer_by:
                self._intake.resync(device, now)  # once more, in case only its answer was lost
            device.connected &= now < device.overdue_at
            self.report(device, now)
        if now >= self._review_at:
            self._review(now)
        if now >= self._downloads.next_wake():
            self._downloads.tick(now)
        self._runner.tick(now)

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
        for device in list(self.host.members(subject).values()):
            self._reconsider(device, now)

    def retire(self, subject: str, now: float) -> None:
        """Forget a device, or a group and its members. One that speaks again joins anew."""
        if not (members := list(self.host.members(subject).values())):
            raise LociqError(f"there is no device or group {subject!r}")
        for device in members:
            device.connected = False
            self._leave_group(device, device.group, now)
            for held in (self.devices, self.touched, self._queue):
                held.pop(device.id, None)
            self._downloads.forget(device)
            self.fetcher.forget(device)
            self.controller.close(device.account, now)
            self._forget(device.id, now)
        for name in {device.group for device in members if device.group} - self.groups.keys():
            self._forget(f"group/{name}", now)
        self._watched &= self.devices.keys()
        self._deadlines = sorted(entry for entry in self._deadlines if entry[1] in self._watched)

    def clock_stepped(self, step_s: float, now: float) -> None:
        """The clock has been set forward by so much, and no time has passed for the devices."""
        for device in self.devices.values():
            device.heard_at += step_s
            device.answer_by += step_s
            device.account.booked_at += step_s
            device.account.counted_at += step_s
        self._deadlines = [(at + step_s, name) for at, name in self._deadlines]

    def restore(self, saved: SavedFleet, now: float) -> None:
        """Bring a new central to where the last one was."""
        for model in saved.models:
            self.catalog.learn(model)
        for kind, plan in saved.plans.items():
            self.catalog.follow(plan, kind)
        self.controller.restore(saved.budget, saved.ledger_bytes)
        for record in saved.devices:
            device = self.admit(record.id, now)
            restore_device(device, record, self.catalog, self.controller)
            if device.group and device.loaded_model:
                self.groups.setdefault(device.group, Group(device.group)).seat(device, device.role)
        for name, group in self.groups.items():
            group.recorded = saved.groups.get(name, ("", ""))[1] or None
            group.shown = Report(
                group.subject, saved.at, Status.OFFLINE, group.recorded, 0.0, "", ""
            )
        for device in self.devices.values():
            self.report(device, saved.at)
        self._spread(now)
        self.controller.review(now)
        self._runner.load(saved.plugins, now)

    def admit(self, device_id: str, now: float) -> DeviceShadow:
        if not is_name(device_id) or len(self.devices) >= MAX_DEVICES:
            raise MalformedError("a device that cannot be admitted")
        account = self.controller.open(link_costs(LinkProfile(device_id), None, self.settings), now)
        device = self.devices[device_id] = DeviceShadow(device_id, account)
        return device

    def send(self, device: DeviceShadow, frame: frames.Downlink, now: float) -> None:
        self._outbox.send(device, frame, now)

    def publish(self, path: str, payload: bytes, retain: bool = False) -> None:
        self.host.publish(path, payload, retain)

    def complain(self, device: DeviceShadow, problem: str, now: float) -> None:
        self._reporter.set_problem(device, "onnx", problem, now)

    def report(self, device: DeviceShadow, now: float) -> None:
        """Announce what has changed about a device, and set the timers that it needs."""
        device.account.connected = device.connected
        device.account.present = device.connected and device.takes_readings
        self._reporter.report(device, now)
        if device.connected and device.id not in self._watched:
            self._watched.add(device.id)
            heapq.heappush(self._deadlines, (device.overdue_at, device.id))
        if self.controller.capped and self._review_at == math.inf:
            self._review_at = now + max(REVIEW_READINGS * self.catalog.period_s, 1.0)

    def _follow_up(
        self, device: DeviceShadow, frame: frames.Uplink, group: str, now: float
    ) -> None:
        if isinstance(frame, frames.Gone):
            return
        told = False
        if isinstance(frame, frames.Keyframe):
            self._examine(device, frame, group, now)
            told = self._downloads.serve(device, now)
        if device.loaded_model and not told:
            self._offer_terms(device, now)
            if not isinstance(frame, NEWS):
                self.fetcher.catch_up(device, now)
        if device.current and isinstance(frame, _EVIDENCE):
            self._runner.on_evidence(device, frame.readings, now)

    def _examine(
        self, device: DeviceShadow, frame: frames.Keyframe, group: str, now: float
    ) -> None:
        for cause in (
            "model",
            "role",
            "onnx",
            *("clone",) * bool(frame.flags & frames.Flags.HEARTBEAT),
        ):
            device.problems.pop(cause, None)
        device.kind = self.catalog.kind_of(device)
        if frame.flags & frames.Flags.ONNX_FAILED:
            self._reporter.set_problem(device, "onnx", ONNX_PROBLEM, now)
        if group != frame.group:
            self._leave_group(device, group, now)
        if frame.group and self.catalog.wanted(device):
            joined = self.groups.setdefault(frame.group, Group(frame.group))
            if not joined.seat(device, frame.role):
                problem = f"another device is {frame.role} of {frame.group}"
                self._reporter.set_problem(device, "role", problem, now)

    def _leave_group(self, device: DeviceShadow, name: str, now: float) -> None:
        if group := self.groups.get(name):
            group.unseat(device)
            self._reporter.report_group(group, now)
            if not group.members:
                del self.groups[name]

    def _forget(self, subject: str, now: float) -> None:
        self.registry.pop(subject, None)
        self._outbox.events.append(Retired(subject))
        self._runner.on_retire(subject, now)

    def _rename(self, kind: str, names: dict[str, str]) -> None:
        subjects: dict[str, DeviceShadow | Group] = {g.subject: g for g in self.groups.values()}
        subjects = {name: s for name, s in (subjects | self.devices).items() if s.kind == kind}
        for subject in subjects.values():
            subject.recorded = subject.recorded and names.get(subject.recorded, subject.recorded)
        self._outbox.events.append(Renamed(kind, tuple(subjects), names))

    def _offer_terms(self, device: DeviceShadow, now: float) -> None:
        """While the fleet's bytes are short, the device that ran dry first is served first: it is
        the likeliest to be wrong by now, and one that has just spoken the least."""
        account, queue = device.account, self._queue
        its_turn = not (account.exhausted and queue) or next(iter(queue)) == device.id
        if its_turn and (terms := self.controller.new_terms(account, now)):
            self._outbox.send(device, frames.NewTerms(device.position, terms), now)
        if account.exhausted and not (its_turn and self.controller.pool_can_pay(account, now)):
            queue[device.id] = device
        else:
            queue.pop(device.id, None)

    def _review(self, now: float) -> None:
        self.controller.release()
        self.controller.review(now)
        self._review_at = math.inf
        waiting, self._queue = self._queue, {}
        for device in (waiting | self.devices).values():
            if device.listening and device.loaded_model and device.account.exhausted:
                self._offer_terms(device, now)
                self.report(device, now)
        if any(device.connected for device in self.devices.values()):
            self._review_at = now + max(REVIEW_READINGS * self.catalog.period_s, 1.0)

    def _spread(self, now: float) -> None:
        self._follow_prices()
        self.catalog.forget_all_but(
            d.last_keyframe.model for d in self.devices.values() if d.last_keyframe
        )
        for device in self.devices.values():
            self._reconsider(device, now)

    def _reconsider(self, device: DeviceShadow, now: float) -> None:
        if not device.last_keyframe:
            return
        if device.loaded_model:
            device.loaded_model = self.catalog.loaded_model(device.last_keyframe.model)
        device.kind = self.catalog.kind_of(device)
        # Any other is served at its next keyframe.
        if device.listening and device.heard_at >= self._started_at:
            self._downloads.serve(device, now)
        elif self.catalog.wanted(device) is device.loaded_model:
            device.problems.pop("model", None)
        self.report(device, now)

    def _follow_prices(self) -> None:
        for plan in list(self.catalog.plans.values())[:1]:
            self.controller.follow(plan.current)
