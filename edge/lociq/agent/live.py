"""The agent on a real device: its driver, run by a sensor, a link and a clock."""

import logging
import math
import random
import time
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from lociq.agent.decider import Columns, Decision
from lociq.agent.driver import AgentDriver
from lociq.agent.folder import StateFolder, clock_id
from lociq.agent.inbox import Arrival, Inbox
from lociq.agent.machine import Agent
from lociq.agent.settings import AgentSettings
from lociq.agent.storage import AgentStorage
from lociq.common.arrays import Readings
from lociq.common.systemd import Watchdog
from lociq.inference.backend import Backend
from lociq.inference.onnx import onnxruntime_fault
from lociq.parsing.selection import absent
from lociq.protocol.frames import BOOT_IDS
from lociq.protocol.topics import Topics
from lociq.transport.connect import LinkAddress, open_link

log = logging.getLogger(__name__)

LAST_CALL_S = 10.0
"""How long an agent whose input has ended waits for the central. The spool keeps the rest."""
SHOW_RETRY_S = 1.0

Show = Callable[[Decision | None, str], bool]
"""Takes the device's decision and its input's problem. Returns False to be called again soon."""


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
        show: Show = lambda *_: True,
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
        self._inbox = Inbox(self._link.wake)
        self._show = show
        self._shown: tuple[Decision | None, str] | None = None
        self._now = clock()
        self._finished_at = math.inf
        self._stopping = self._was_short = False
        self._checked_model = 0

    def offer(self, values: Mapping[str, float], patient: bool = False) -> None:
        with np.errstate(over="ignore"):
            self.offer_block(tuple(values), np.array([list(values.values())], np.float32), patient)

    def offer_block(self, columns: Columns, rows: Readings, patient: bool = False) -> None:
        self._inbox.put(Arrival(clock(), columns, rows), patient)

    def finish(self) -> None:
        """Stop once every reading so far has been dealt with."""
        self._finished_at = clock()
        self._link.wake()

    def stop(self) -> None:
        self._stopping = True
        self._link.wake()

    def run(self) -> None:
        watchdog = Watchdog()
        watchdog.ready()
        try:
            while not self._stopping and clock() < self._done_at():
                self._turn(watchdog.interval_s)
                watchdog.feed()
        finally:
            self._driver.stop(clock())
            self._link.close()
            self._show(None, "")

    def _turn(self, longest_s: float) -> None:
        agent, driver = self.agent, self._driver
        wait_s = min(driver.next_wake(), self._done_at()) - clock()
        if not self._show_decision():
            wait_s = min(wait_s, SHOW_RETRY_S)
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
        driver.tick(self._now)
        self._warn_if_short()

    def _feed(self) -> None:
        agent, inbox = self.agent, self._inbox
        if inbox.dropped.bit_length() > agent.dropped.bit_length():
            log.warning("the input is too fast: %d readings dropped so far", inbox.dropped)
        agent.dropped = inbox.dropped
        for times, rows, columns in inbox.take():
            if agent.part and self._checked_model != agent.part.id:
                self._checked_model = agent.part.id
                _warn_of_missing(agent.part.columns, columns)
            times, start = np.maximum(times, self._now), 0
            while start < len(rows):
                start += agent.feed(times[start:], rows[start:], columns)
                if agent.sender.outbox:
                    self._driver.flush(times.item(start - 1))
                self._show_decision()

    def _show_decision(self) -> bool:
        if (view := (self.agent.decision, self.agent.problem)) == self._shown:
            return True
        if view[1] and (not self._shown or not self._shown[1]):
            log.info("%s", view[1])
        self._shown = view if self._show(*view) else None
        return self._shown is not None

    def _warn_if_short(self) -> None:
        sender = self.agent.sender
        holds_back = sender.throttled and sender.answered  # until then, it waits for the central
        is_short = holds_back or (sender.owes_keyframe and not sender.wants_link)
        if is_short and not self._was_short:
            log.warning("this device is short of bytes, so its news will be late")
        self._was_short = is_short

    def _done_at(self) -> float:
        agent = self.agent
        if self._finished_at == math.inf or self._inbox:
            return math.inf
        if agent.online:
            unanswered = not agent.sender.answered
            return self._finished_at + LAST_CALL_S if unanswered else agent.quiet_at()
        return self._finished_at + LAST_CALL_S if agent.sender.wants_link else self._finished_at


def _warn_of_missing(wanted: Columns, columns: Columns) -> None:
    if missing := absent(wanted, columns):
        log.warning(
            "the model needs %s, which this reading lacks; it has %s",
            ", ".join(missing[:8]),
            ", ".join(columns[:8]) or "no values",
        )
