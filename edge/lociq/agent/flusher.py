"""When to write to the SD card: when something would otherwise be lost, and seldom."""

import math

from lociq.agent.folder import StateFolder
from lociq.agent.machine import Agent

BURST_WRITES = 10
SUSTAINED_WRITE_S = 60.0
SLEEPER_GRACE_S = 30.0
"""A sleeping device is offline at every change, and usually connects within this."""


class SpoolFlusher:
    """Changes are spooled only while they cannot be sent. A healthy device writes once a start."""

    def __init__(self, folder: StateFolder, agent: Agent, now: float) -> None:
        self._folder, self._agent = folder, agent
        self._models = [frame.model for frame in agent.shelf.frames]
        self._rested_at = -math.inf
        self._safe_at, self._was_at_risk = now, False
        self._save_spool(now)

    def next_wake(self) -> float:
        if not self._at_risk():
            return math.inf
        grace_s = SLEEPER_GRACE_S * self._agent.settings.sleeps
        allowed_at = self._rested_at - (BURST_WRITES - 1) * SUSTAINED_WRITE_S
        return max(self._safe_at + grace_s, allowed_at)

    def keep_models(self) -> None:
        """Call it before sending, so that a model is on disk once the central hears of its use."""
        shelf = self._agent.shelf
        if self._models != (models := [frame.model for frame in shelf.frames]):
            self._models = models
            self._folder.save_shelf(shelf)

    def tick(self, now: float) -> None:
        agent = self._agent
        if not self._was_at_risk:
            self._safe_at = now
        self._was_at_risk = self._at_risk()
        if now >= self.next_wake() or agent.stamp.epoch != self._epoch:
            self._save_spool(now)

    def close(self, now: float) -> None:
        if self._unsaved():
            self._save_spool(now)

    def _unsaved(self) -> bool:
        entries = self._agent.journal.entries
        return bool(entries) and entries[-1].stamp > self._saved_through

    def _at_risk(self) -> bool:
        return self._agent.behind and self._unsaved()

    def _save_spool(self, now: float) -> None:
        agent = self._agent
        self._epoch, self._saved_through = agent.stamp.epoch, agent.stamp
        self._rested_at = max(self._rested_at, now) + SUSTAINED_WRITE_S
        self._folder.save_spool(agent.stamp.epoch, agent.journal, now)
