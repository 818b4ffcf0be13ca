"""The central's state machine. It does no I/O: it takes bytes and the time, and gives events.

Times are seconds since 1970, since budgets follow the calendar.
"""

import heapq
import math
from collections import Counter
from collections.abc import Sequence

from paho.mqtt.client import topic_matches_sub

from lociq.budget.controller import BudgetController
from lociq.budget.costs import LinkProfile, link_costs
from lociq.common.errors import LociqError, MalformedError
from lociq.fleet.catalog import Catalog, RolloutPlan
from lociq.fleet.downloads import Downloads
from lociq.fleet.events import Change, Event, Label, Notice, Publish, Report, Samples, Send
from lociq.fleet.fetcher import Fetcher
from lociq.fleet.groups import Group
from lociq.fleet.intake import CLONE_PROBLEM, NEWS, Intake
from lociq.fleet.plugin import Plugin
from lociq.fleet.settings import CentralSettings
from lociq.fleet.shadow import DeviceShadow
from lociq.model.model import Model
from lociq.protocol import frames
from lociq.protocol.part import DevicePart
from lociq.protocol.topics import is_name

MAX_DEVICES = 200_000
ROLL_CALL_S = 30.0
"""A device that has not answered by then is taken for offline."""
REVIEW_READINGS = 32
"""Throttled devices are looked at again after the time of this many readings."""
ONNX_PROBLEM = "its ONNX model does not run, so it uses naive Bayes; see `lociq doctor`"
_EVIDENCE = frames.Keyframe, frames.Delta, frames.Reading


class Central:
    def __init__(
        self, model: Model, settings: CentralSettings, now: float, plugins: Sequence[Plugin] = ()
    ) -> None:
        self.settings = settings
        self.plugins = tuple(plugins)
        self.catalog = Catalog(model)
        self.controller = BudgetController(settings, model, now)
        self.devices: dict[str, DeviceShadow] = {}
        self.groups: dict[str, Group] = {}
        self.events: list[Event] = []
        self.touched: dict[str, DeviceShadow] = {}
        """The devices that have changed since whoever saves them last cleared this."""
        self.counts: Counter[str] = Counter()
        """Frames that were `applied`, `ignored` or `malformed`, and side messages `refused`."""
        self.keyframes = 0
        self.fetcher = Fetcher(self)
        self._intake = Intake(self)
        self._downloads = Downloads(self)
        self._deadlines: list[tuple[float, str]] = []
        self._watched: set[str] = set()
        self._queue: dict[str, DeviceShadow] = {}
        self._started_at, self._review_at = now, math.inf
        for plugin in self.plugins:
            plugin.start(self, now)

    # What the driver calls.

    def drain(self) -> list[Event]:
        events, self.events = self.events, []
        return events

    def reports(self) -> list[Report]:
        """What was last said of every device and group."""
        shown = [device.shown for device in self.devices.values()]
        return list(filter(None, shown + [group.shown for group in self.groups.values()]))

    def roll_call(self, now: float) -> None:
        """The link to the broker is new, so anything may have been missed."""
        payload = frames.encode(frames.ROLL_CALL)
        topics = self.settings.topics
        self.events += [Publish(topics.roll_call(n), payload) for n in self.settings.shares]
        for device in self.devices.values():
            if device.listening:
                self._charge_downlink(device, payload, True, now)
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
        for plugin in self.plugins:
            if any(topic_matches_sub(wanted, path) for wanted in plugin.topics):
                try:
                    plugin.on_message(path, payload, now)
                except LociqError as error:
                    self.counts["refused"] += 1
                    self.notify(f"refused a message on {path!r}: {error}", now)

    def label(self, label: Label, now: float) -> None:
        for plugin in self.plugins:
            plugin.on_label(label, now)

    def next_wake(self) -> float:
        return min(self.quiet_until(), self._deadlines[0][0] if self._deadlines else math.inf)

    def quiet_until(self) -> float:
        """Before this, the central sends only in answer to a frame, a label or a command."""
        wakes = (plugin.next_wake() for plugin in self.plugins)
        return min(self._review_at, self._downloads.next_wake(), *wakes)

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
        for plugin in self.plugins:
            if now >= plugin.next_wake():
                plugin.tick(now)

    def deploy(self, model: Model, now: float, percent: int = 100) -> None:
        """Send `model` to that share of the fleet. Old and new run side by side meanwhile."""
        self.catalog.deploy(model, percent)
        self._spread(now)

    def roll_back(self, now: float) -> None:
        self.catalog.roll_back()
        self._spread(now)

    def follow(self, plan: RolloutPlan, now: float) -> None:
        """Take up a plan that was made elsewhere, or before a restart."""
        self.catalog.follow(plan)
        self._spread(now)

    # What its parts and plug-ins call.

    def admit(self, device_id: str, now: float) -> DeviceShadow:
        if not is_name(device_id) or len(self.devices) >= MAX_DEVICES:
            raise MalformedError("a device that cannot be admitted")
        account = self.controller.open(link_costs(LinkProfile(device_id), None, self.settings), now)
        device = self.devices[device_id] = DeviceShadow(device_id, account)
        return device

    def send(self, device: DeviceShadow, frame: frames.Downlink, now: float) -> None:
        payload = frames.encode(frame)
        self._charge_downlink(device, payload, not frames.is_upkeep(frame), now)
        if isinstance(frame, frames.Resync):
            self.controller.repair_bytes += device.account.tariff.downlink + len(payload)
        self.events.append(Send(device.id, frame, payload))

    def send_model(self, device: DeviceShadow, part: DevicePart, blob: bytes, now: float) -> None:
        account, controller = device.account, self.controller
        assert device.last_keyframe
        self.touched[device.id] = device
        controller.charge(account, account.tariff.downlink + len(blob) + 20, False, now)
        tariff = link_costs(LinkProfile.of(device.id, device.last_keyframe), part, self.settings)
        controller.record(account, account.terms, tariff)
        frame = frames.NewModel(
            device.position, controller.opening_terms(account, now), part.id, blob
        )
        self.events.append(Send(device.id, frame, frames.encode(frame)))

    def publish(self, path: str, payload: bytes, retain: bool = False) -> None:
        self.events.append(Publish(self.settings.topics.side(path), payload, retain))

    def notify(self, text: str, now: float) -> None:
        self.events.append(Notice(now, text))

    def complain(self, device: DeviceShadow, problem: str, now: float) -> None:
        """Show a problem with the device's state, until its next keyframe finds none."""
        device.problem = problem
        if not device.shown or device.shown.problem != problem:
            self.notify(f"{device.id}: {problem}", now)

    def take_samples(self, samples: Samples, now: float) -> None:
        self.events.append(samples)
        for plugin in self.plugins:
            plugin.on_samples(samples, now)

    def report(self, device: DeviceShadow, now: float) -> None:
        """Announce whatever has changed about a device, and about its group."""
        self.touched[device.id] = device
        status, model = device.status, device.loaded_model.model.id if device.loaded_model else ""
        device.account.present = device.connected and device.takes_readings
        decided = device.state, round(device.confidence, 3)
        report = Report(device.id, now, status, *decided, model, device.problem)
        self._announce(device, report)
        if group := self.groups.get(device.group):
            self._announce(group, group.report(now))
        if device.connected and device.id not in self._watched:
            self._watched.add(device.id)
            heapq.heappush(self._deadlines, (device.overdue_at, device.id))
        if self.controller.capped and self._review_at == math.inf:
            self._review_at = now + max(REVIEW_READINGS * self.catalog.current.period_s, 1.0)

    def _announce(self, subject: DeviceShadow | Group, report: Report) -> None:
        if report.last_state and report.last_state != subject.recorded:
            subject.recorded = report.last_state
            change = Change(report.subject, report.at, report.last_state, report.confidence, False)
            self.events.append(change)
        if not subject.shown or report[2:] != subject.shown[2:]:
            subject.shown = report
            self.events.append(report)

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
            for plugin in self.plugins:
                plugin.on_evidence(device, frame.readings, now)

    def _examine(
        self, device: DeviceShadow, frame: frames.Keyframe, group: str, now: float
    ) -> None:
        if device.problem != CLONE_PROBLEM or frame.flags & frames.Flags.HEARTBEAT:
            device.problem = ""
        if frame.flags & frames.Flags.ONNX_FAILED:
            self.complain(device, ONNX_PROBLEM, now)
        if group != frame.group and (former := self.groups.get(group)):
            former.unseat(device)
            self._announce(former, former.report(now))
            if not former.members:
                del self.groups[group]
        if frame.group and self.catalog.wanted(device.id, frame.group, frame.role):
            joined = self.groups.setdefault(frame.group, Group(frame.group))
            if not joined.seat(device, frame.role):
                self.complain(device, f"another device is {frame.role} of {frame.group}", now)

    def _offer_terms(self, device: DeviceShadow, now: float) -> None:
        """While the fleet's bytes are short, the device that ran dry first is served first: it is
        the likeliest to be wrong by now, and one that has just spoken the least."""
        account, queue = device.account, self._queue
        its_turn = not (account.exhausted and queue) or next(iter(queue)) == device.id
        if its_turn and (terms := self.controller.new_terms(account, now)):
            self.send(device, frames.NewTerms(device.position, terms), now)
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
            self._review_at = now + max(REVIEW_READINGS * self.catalog.current.period_s, 1.0)

    def _spread(self, now: float) -> None:
        self.controller.follow(self.catalog.current)
        self.catalog.forget_all_but(
            d.last_keyframe.model for d in self.devices.values() if d.last_keyframe
        )
        for device in self.devices.values():
            if device.last_keyframe and device.loaded_model:
                device.loaded_model = self.catalog.loaded_model(device.last_keyframe.model)
            # One that has yet to answer a roll call is served when it does.
            if device.listening and device.last_keyframe and device.heard_at >= self._started_at:
                self._downloads.serve(device, now)
                self.report(device, now)

    def _charge_downlink(
        self, device: DeviceShadow, payload: bytes, is_data: bool, now: float
    ) -> None:
        self.touched[device.id] = device
        wire_bytes = device.account.tariff.downlink + len(payload) + (len(payload) > 100)
        self.controller.charge(device.account, wire_bytes, is_data, now)
