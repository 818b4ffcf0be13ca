"""The agent on a real device: its state machine, driven by a sensor, a broker and a clock."""

import logging
import math
import random
import time
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from lociq.agent.flusher import SpoolFlusher
from lociq.agent.folder import StateFolder
from lociq.agent.inbox import Inbox
from lociq.agent.machine import Agent, Decision
from lociq.agent.settings import AgentSettings
from lociq.common.systemd import Watchdog
from lociq.inference.backend import Backend
from lociq.inference.onnx import onnxruntime_fault
from lociq.protocol import frames
from lociq.protocol.topics import Topics
from lociq.transport.mqtt.broker import Broker
from lociq.transport.mqtt.link import Link, Message, Signal

log = logging.getLogger(__name__)

LINGER_S = 2.0
"""How long a link must have been quiet before a hang-up: the central may still have an answer."""
LAST_CALL_S = 10.0
"""How long an agent whose input has ended waits for a broker. The spool keeps the rest."""


def clock() -> float:
    """Never steps, and on Linux goes on while a phone is suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class LiveAgent:
    """`run` blocks. `offer`, `finish` and `stop` are for other threads."""

    def __init__(
        self,
        settings: AgentSettings,
        broker: Broker,
        topics: Topics,
        folder: StateFolder,
        backend: Backend,
        on_decision: Callable[[Decision | None], None] = lambda _: None,
    ) -> None:
        last_epoch, journal = folder.load_spool(clock())
        boot = random.SystemRandom().randrange(1, frames.BOOT_IDS)
        shelf, onnx_fault = folder.load_shelf(), cache(onnxruntime_fault)
        self.agent = Agent(settings, backend, boot, last_epoch + 1, shelf, journal, onnx_fault)
        self._keeper = SpoolFlusher(folder, self.agent, clock())
        self._uplink = topics.uplink(settings.id, settings.group)
        self._link = Link(
            broker,
            topics.client_id(settings.id),
            topics.heard_by(settings.id, settings.group),
            keepalive_s=settings.keepalive_s,
            will=lambda: Message(self._uplink, frames.encode(self.agent.will()), retained=False),
            metered=True,
            max_backlog_bytes=1 << 20,
        )
        self._inbox = Inbox(self._link.wake)
        self._on_decision, self._shown = on_decision, self.agent.decision
        self._sent_at = self._finished_at = -math.inf
        self._finishing = self._stopping = False
        self._checked_model = 0

    def offer(self, values: Mapping[str, float], patient: bool = False) -> None:
        self._inbox.put(clock(), values, patient)

    def finish(self) -> None:
        """Stop once every reading so far has been dealt with."""
        self._finishing, self._finished_at = True, clock()
        self._link.wake()

    def stop(self) -> None:
        self._stopping = True
        self._link.wake()

    def run(self) -> None:
        watchdog = Watchdog()
        watchdog.ready()
        try:
            while not self._stopping and not self._done():
                self._turn(watchdog.interval_s)
                watchdog.feed()
        finally:
            self.agent.say_goodbye()
            self._flush()
            self._link.close()
            self._keeper.close(clock())
            self._on_decision(None)

    def _turn(self, longest_s: float) -> None:
        agent, link, now = self.agent, self._link, clock()
        link.wanted = agent.wants_link(now)
        wakes = (agent.next_wake(), self._keeper.next_wake())
        # A sleeper's heartbeat stays due while the link is dialling.
        wait_s = min((at - now for at in wakes if at > now or link.connected), default=math.inf)
        if self._finishing or (agent.settings.sleeps and link.connected):
            wait_s = min(wait_s, LINGER_S / 4)
        for event in link.poll(min(wait_s, longest_s)):
            self._handle(event)
        self._keeper.keep_models()
        if agent.part and self._inbox:
            self._feed()
        agent.tick(clock())
        self._flush()
        self._keeper.tick(clock())
        if agent.settings.sleeps and link.connected and self._quiet():
            link.hang_up()
            agent.disconnected(on_purpose=True)

    def _handle(self, event: Message | Signal) -> None:
        if isinstance(event, Message):
            if not event.retained:
                self.agent.receive(event.payload, clock())
        elif event is Signal.CONNECTED:
            self.agent.connected(clock())
        else:
            self.agent.disconnected()

    def _feed(self) -> None:
        agent, arrivals = self.agent, self._inbox.take()
        assert agent.part
        columns = agent.part.columns
        times = np.array([at for at, _ in arrivals])
        table = [[values.get(name, math.nan) for name in columns] for _, values in arrivals]
        with np.errstate(over="ignore"):
            rows = np.array(table, np.float32)
        if self._checked_model != agent.part.id:
            self._checked_model = agent.part.id
            _warn_of_missing(columns, arrivals[-1][1])
        if self._inbox.dropped.bit_length() > agent.dropped.bit_length():
            log.warning("the input is too fast: %d readings dropped so far", self._inbox.dropped)
        agent.dropped = self._inbox.dropped
        start = 0
        while start < len(rows):
            start += agent.feed(times[start:], rows[start:])
            self._flush()

    def _flush(self) -> None:
        for frame in self.agent.drain():
            self._sent_at = time.monotonic()
            if not self._link.publish(self._uplink, frames.encode(frame)):
                self.agent.lost_frame()
        if self.agent.decision != self._shown:
            self._shown = self.agent.decision
            self._on_decision(self._shown)

    def _quiet(self) -> bool:
        return time.monotonic() > max(self._sent_at, self._link.active_at) + LINGER_S

    def _done(self) -> bool:
        if not self._finishing or self._inbox:
            return False
        if self._link.connected:
            return self._quiet()
        return not self._link.wanted or clock() > self._finished_at + LAST_CALL_S


def _warn_of_missing(columns: tuple[str, ...], values: Mapping[str, float]) -> None:
    if missing := [name for name in columns if name not in values]:
        log.warning(
            "the model needs %s, which this reading lacks; it has %s",
            ", ".join(missing[:8]),
            ", ".join(list(values)[:8]) or "no values",
        )
