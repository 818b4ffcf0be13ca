"""The agent on a real device: its driver, run by a sensor, a link and a clock."""

import logging
import math
import random
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from lociq.agent.decider import Columns, Decision
from lociq.agent.driver import AgentDriver
from lociq.agent.folder import StateFolder, clock_id
from lociq.agent.inbox import Arrival, Inbox
from lociq.agent.inputs.block import Block
from lociq.agent.inputs.rates import CounterRates
from lociq.agent.local import LocalDevice
from lociq.agent.machine import Agent
from lociq.agent.settings import AgentSettings
from lociq.agent.storage import AgentStorage
from lociq.common.arrays import Floats
from lociq.common.systemd import Watchdog
from lociq.inference.backend import Backend
from lociq.inference.onnx import onnxruntime_fault
from lociq.parsing.selection import absent
from lociq.protocol.frames import BOOT_IDS
from lociq.protocol.topics import Topics
from lociq.transport.connect import LinkAddress, open_link
from lociq.transport.link import Signal

log = logging.getLogger(__name__)

LAST_CALL_S = 8.0
"""How long an agent whose input has ended waits for the central, beyond the link's round trip. The
spool keeps the rest."""
SITE_TURN_S = 0.02
"""A site deals with its readings at most this often, so that each turn's cost is shared."""
SHOW_RETRY_S = 1.0
KEPT_HEAP_BYTES = 6 << 20

View = tuple[Decision | None, str]
"""A device's decision, and its input's problem."""
Show = Callable[[Mapping[str, View]], bool]
"""Takes the views that have changed, by source. Returns False to be called again soon."""


def clock() -> float:
    """Never steps, and on Linux goes on while a phone is suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class LiveAgent:
    """`run` blocks. The offers, `finish` and `stop` are for other threads."""

    def __init__(
        self,
        settings: AgentSettings,
        address: LinkAddress,
        topics: Topics,
        folder: StateFolder,
        backend: Backend,
        show: Show = lambda _: True,
        rates: CounterRates | None = None,
    ) -> None:
        storage = AgentStorage(folder, clock_id(), clock())
        self._link = open_link(
            address,
            topics,
            settings.id,
            settings.group,
            keepalive_s=settings.keepalive_s,
            memory=storage.state.link_memory,
            clock=clock,
        )
        boot, onnx_fault = random.SystemRandom().randrange(1, BOOT_IDS), cache(onnxruntime_fault)
        costs = self._link.costs
        self.agent = Agent(settings, costs, backend, boot, clock(), storage.state, onnx_fault)
        self._driver = AgentDriver(self.agent, self._link, storage)
        self._inbox = Inbox(self._link.wake, wants_columns=not settings.site)
        self._show, self._rates = show, rates or CounterRates()
        self._shown: dict[str, View] = {}
        self._unshown: dict[str, View] = {}
        self._checked_models: set[int] = set()
        self._now = clock()
        self._finished_at = math.inf
        self._stopping = self._was_short = False
        self.agent.site.on_event = self._note_view
        for news in self.agent.site.sources.values():
            self._note_view(news.device)

    def offer(self, block: Block, patient: bool = False) -> None:
        self._inbox.put(Arrival(clock(), block), patient)

    def finish(self) -> None:
        """Stop once every reading so far has been dealt with."""
        self._finished_at = clock()
        self._link.wake()

    def stop(self) -> None:
        self._stopping = True
        self._link.wake()

    def run(self) -> None:
        # glibc keeps twice the largest block that it has freed. With less, it would return each
        # batch's arrays to the system and fault them in again, which can be half of the work.
        np.empty(KEPT_HEAP_BYTES // 2, np.uint8)
        watchdog = Watchdog()
        watchdog.ready()
        try:
            while not self._stopping and clock() < self._done_at():
                self._turn(watchdog.interval_s)
                watchdog.feed()
        finally:
            self._driver.stop(clock())
            self._link.close()
            self._show(dict.fromkeys(self._shown, (None, "")))

    def _turn(self, longest_s: float) -> None:
        agent, driver = self.agent, self._driver
        wait_s = min(driver.next_wake(), self._done_at()) - clock()
        if not self._show_views():
            wait_s = min(wait_s, SHOW_RETRY_S)
        if agent.settings.site:
            time.sleep(max(self._now + SITE_TURN_S - clock(), 0) if self._inbox.is_short else 0)
        if self._inbox and agent.takes_readings:
            wait_s = 0
        events = self._link.poll(min(max(wait_s, 0), longest_s))
        # Readings go first, as they have waited, and a timer must not overtake them.
        if self._inbox and agent.takes_readings:
            self._feed()
        self._now = clock()
        if self._inbox and not agent.takes_readings:
            agent.see_columns(self._inbox.columns, self._now)
        for event in events:
            driver.handle(event, self._now)
            if event is Signal.CONNECTED and agent.connection.number == 1:
                self._finished_at = max(self._finished_at, self._now)
        driver.tick(self._now)
        self._warn_if_short()

    def _feed(self) -> None:
        agent, inbox = self.agent, self._inbox
        if inbox.dropped.bit_length() > agent.packer.dropped.bit_length():
            log.warning("the input is too fast: %d readings dropped so far", inbox.dropped)
        agent.packer.dropped = inbox.dropped
        for times, blocks in inbox.take():
            if (first := blocks[0]).available is None:
                self._feed_blocks(np.maximum(times, self._now), blocks)
            else:
                agent.set_available(first.source, first.available, first.problem, clock())

    def _feed_blocks(self, times: Floats, blocks: list[Block]) -> None:
        agent, source = self.agent, blocks[0].source
        if self._rates.counters:  # those that came before the model lack the rates that it reads
            starts = np.cumsum([0, *map(len, blocks[:-1])])
            blocks = list(map(self._rates.added_to, blocks, times[starts].tolist()))
        whole = blocks[0]
        if len(blocks) > 1:
            whole = replace(whole, values=np.concatenate([block.values for block in blocks]))
        rows, columns, start = whole.rows, whole.columns, 0
        while start < len(rows):
            start += agent.feed(times[start:], rows[start:], columns, source)
            if not agent.settings.site:
                if agent.sender.has_packets:
                    self._driver.flush(times.item(max(start - 1, 0)))
                self._show_views()
        part = (news := agent.site.sources.get(source)) and news.device.part
        if part and part.id not in self._checked_models:
            self._checked_models.add(part.id)
            _warn_of_missing(part.columns, columns)

    def _note_view(self, device: LocalDevice) -> None:
        if device.part:
            self._rates.want(device.part.columns)
        before, view = self._shown.get(device.source), (device.decider.decision, device.problem)
        if view != before:
            self._shown[device.source] = self._unshown[device.source] = view
            if view[1] and not (before and before[1]):
                log.info("%s", ": ".join(filter(None, (device.source, view[1]))))

    def _show_views(self) -> bool:
        if self._unshown and self._show(self._unshown):
            self._unshown = {}
        return not self._unshown

    def _warn_if_short(self) -> None:
        sender = self.agent.sender
        holds_back = sender.throttled and self.agent.is_answered  # not for want of an answer
        is_short = holds_back or (self.agent.packer.owes_keyframe and not sender.wants_link)
        if is_short and not self._was_short:
            log.warning("this device is short of bytes, so its news will be late")
        self._was_short = is_short

    def _done_at(self) -> float:
        agent = self.agent
        if self._finished_at == math.inf or self._inbox:
            return math.inf
        last_call_at = self._finished_at + LAST_CALL_S + self._link.costs.answer_s
        if agent.online:
            return agent.quiet_at() if agent.is_answered else last_call_at
        if not agent.sender.wants_link:
            return self._finished_at
        # Every attempt to connect ends by itself.
        return math.inf if self._link.dial_at == math.inf else last_call_at


def _warn_of_missing(wanted: Columns, columns: Columns) -> None:
    if missing := absent(wanted, columns):
        log.warning(
            "the model needs %s, which this reading lacks; it has %s",
            ", ".join(missing[:8]),
            ", ".join(columns[:8]) or "no values",
        )
