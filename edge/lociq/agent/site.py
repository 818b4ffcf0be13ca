"""An agent's devices: who they are, their timers, and the room in their journals.

An agent of one sensor is a site of one, whose only source is `ALONE`.
"""

import logging
import math
from collections.abc import Callable
from itertools import count

from lociq.agent.decider import Columns, Decider
from lociq.agent.inputs.sources import device_name
from lociq.agent.journal import MAX_CHANGES, MAX_CHANGES_PER_DEVICE
from lociq.agent.local import MAX_PROBLEM_CHARS, LocalDevice
from lociq.agent.occasions import DeviceNews
from lociq.agent.packer import Packer
from lociq.agent.pipeline import Scanned
from lociq.agent.ring import RING_BYTES
from lociq.agent.sender import Sender
from lociq.agent.settings import AgentSettings
from lociq.agent.state import ALONE, AgentState
from lociq.common.arrays import Floats, Readings
from lociq.common.deadlines import Deadlines
from lociq.inference.backend import Backend
from lociq.protocol.frames import MAX_SITE_DEVICES, Assignment
from lociq.protocol.part import DevicePart
from lociq.protocol.terms import TermsFlags

log = logging.getLogger(__name__)

SITE_RING_BYTES = 48 << 10
"""For each device, so that 200 of them add about 10 MB."""
MAX_SOURCE_CHARS = 200
FULL_PROBLEM = (
    f"its site has {MAX_SITE_DEVICES} devices, and refuses further ones; "
    "retire some, or leave them out with --exclude"
)


class LocalSite:
    def __init__(
        self,
        settings: AgentSettings,
        state: AgentState,
        packer: Packer,
        sender: Sender,
        backend: Backend,
        onnx_fault: Callable[[], str | None],
    ) -> None:
        self.sources: dict[str, DeviceNews] = {}
        self.changes = 0
        """Of all the devices, in this start."""
        self.on_event: Callable[[LocalDevice], object] = lambda _: None
        """Called whenever a device's decision, problem or model may have changed."""
        self._settings, self._state, self._packer, self._sender = settings, state, packer, sender
        self._backend, self._onnx_fault = backend, onnx_fault
        self._timers = Deadlines[str]()
        self._input_problem, self._is_full = "", False

    # Who they are.

    def resume(self, now: float) -> None:
        stored = [source for source in self._state.devices if source != ALONE]
        for source in stored if self._settings.site else [ALONE]:
            self._add(source, now)

    def admit(self, source: str, now: float) -> DeviceNews | None:
        if not (self._settings.site and 0 < len(source) <= MAX_SOURCE_CHARS):
            return None
        if len(self.sources) < MAX_SITE_DEVICES:
            return self._add(source, now)
        if not self._is_full:
            log.warning("cannot take on %r: %s", source, FULL_PROBLEM)
            self._is_full = True
            self._tell_problem(now)
        return None

    def retire(self, news: DeviceNews, now: float) -> None:
        del self.sources[news.device.source], self._state.devices[news.device.source]
        self._state.models.withdraw([news.number])
        self._state.revision += 1
        self._packer.forget(news)
        self._is_full = False
        self._tell_problem(now)

    # What the central sets.

    def assign(self, news: DeviceNews, assignment: Assignment | None, now: float) -> None:
        """With None, it takes up the link's new terms under the assignment that it has."""
        device, terms = news.device, self._state.terms
        if not self._settings.site:
            assignment = Assignment(terms.price_code, terms.flags & ~TermsFlags.CONFIRM.value)
        is_new = self._settings.site and assignment not in (None, device.saved.assignment)
        self.restarted(
            news, device.agree(assignment or device.saved.assignment, now) or is_new, now
        )

    def run(self, news: DeviceNews, part: DevicePart, now: float) -> None:
        self.restarted(news, news.device.run(part, now), now)
        in_use = {each.device.part.id for each in self.sources.values() if each.device.part}
        self._state.models.keep(part, in_use)
        self._state.account.has_alarms = any(n.device.alarms for n in self.sources.values())

    def restarted(self, news: DeviceNews, is_new: bool, now: float) -> None:
        if is_new:
            self._packer.introduce(news)
        self.note_event(news, now)
        self.note(news, now)

    def note(self, news: DeviceNews, now: float) -> None:
        """The device may have something to say."""
        self._packer.note(news)
        self._sender.look_at(now)

    # Readings and time.

    def scan(self, news: DeviceNews, times: Floats, rows: Readings, columns: Columns) -> Scanned:
        decider = news.device.decider
        used_onnx, had_columns = decider.pipeline and decider.pipeline.uses_onnx, decider.columns
        scanned = news.device.scan(times, rows, columns)
        if used_onnx and decider.pipeline and not decider.pipeline.uses_onnx:
            self._packer.introduce(news)
        elif not scanned.eventful and decider.columns is had_columns:
            self._timers.move(news.device.source, decider.wake_at)
            return scanned
        self.note_event(news, scanned.at)
        return Scanned(scanned.rows, scanned.readings, True, scanned.at)

    def next_wake(self) -> float:
        return self._timers.next_wake()

    def next_event(self, now: float) -> DeviceNews | None:
        """Let time pass for the devices, until something happens to one."""
        for source in self._timers.take_due(now):
            if not (news := self.sources.get(source)):
                continue
            if news.device.decider.wake_at <= now and news.device.tick(now).eventful:
                self.note_event(news, news.device.read_until)
                return news
            self._timers.set(
                source, max(news.device.decider.wake_at, math.nextafter(now, math.inf))
            )
        return None

    def set_available(self, source: str, available: bool, problem: str, now: float) -> None:
        """When a site's own input fails, none of its sources can be heard."""
        is_own = self._settings.site and source == ALONE
        if is_own:
            self._input_problem = "" if available else problem[:MAX_PROBLEM_CHARS]
            self._tell_problem(now)
        elif not available and source not in self.sources:  # it fails before its first reading
            self.admit(source, now)
        for news in self.sources.values() if is_own else filter(None, [self.sources.get(source)]):
            news.device.set_available(available, "" if is_own else problem, now)
            self.restarted(news, False, now)

    def stop(self, now: float) -> None:
        for news in self.sources.values():
            news.device.decider.stop(now)
            self.restarted(news, False, now)

    def note_event(self, news: DeviceNews, now: float) -> None:
        device = news.device
        self._timers.move(device.source, device.decider.wake_at)
        before = device.journal.last
        device.note_decision(now)
        news.note_change(now)
        if device.journal.last != before:
            self.changes += 1
            if self.changes % MAX_CHANGES_PER_DEVICE == 0:
                self._make_room()
        self.on_event(device)

    def _make_room(self) -> None:
        """The longest journal gives way, so a noisy device costs the others none of their past."""
        journals = [news.device.journal for news in self.sources.values()]
        most = MAX_CHANGES + MAX_CHANGES_PER_DEVICE * (len(journals) - 1)
        while sum(len(journal.entries) for journal in journals) > most:
            max(journals, key=lambda journal: len(journal.entries)).sum_up()
            self._state.revision += 1

    def _add(self, source: str, now: float) -> DeviceNews:
        settings, state, packer = self._settings, self._state, self._packer
        ring_bytes = SITE_RING_BYTES if settings.site else RING_BYTES
        decider = Decider(self._backend, self._onnx_fault, settings.stale_after_s, ring_bytes)
        name = source and device_name(source, min(40, 63 - len(settings.id)))
        device = LocalDevice(source, name, state, decider, ring_bytes)
        number = next(n for n in count() if n not in packer.devices)
        self.sources[source] = news = DeviceNews(
            number, device, settings.max_delay_s, packer.throttle.wait
        )
        packer.admit(news)
        state.unsaved[source] = None
        self.assign(news, None, now)
        models, model = state.models, device.saved.model
        if model is None and not settings.site and models.parts:
            model = models.parts[0].id
        if part := models.get(model or 0):
            self.restarted(news, device.run(part, now), now)
            state.account.has_alarms |= bool(device.alarms)
        return news

    def _tell_problem(self, now: float) -> None:
        self._packer.problem = self._input_problem or (FULL_PROBLEM if self._is_full else "")
        self._sender.look_at(now)
