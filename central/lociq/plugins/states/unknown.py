"""Gathering the readings that one kind's model calls `unknown`, to offer them as new states."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import filterfalse

from lociq.fleet.host import PluginHost
from lociq.plugins.states.runs import Run

RUN_READINGS, RUNS_PER_REQUEST = 16, 4
MAX_RUNS = 256
"""Once so many wait for the operator, no more are fetched."""
LEAST_WAIT_S = 2.0
CLOCK_SLACK_S = 0.5
MOST_REQUESTS = 32
"""In one tick, so that a fleet that turns unknown all at once is not asked all at once."""


@dataclass
class _Stretch:
    since: float
    until: float = math.inf


class UnknownStretches:
    """A device is asked once a stretch holds a run, and then after twice as long each time."""

    def __init__(self, features: tuple[str, ...], period_s: float) -> None:
        self.features = features
        self.runs: list[Run] = []
        self.wake_at = math.inf
        self._run_s = max(RUN_READINGS * period_s, LEAST_WAIT_S)
        self._latest: dict[str, _Stretch] = {}
        self._asked_at: dict[str, float] = {}
        self._requests: Counter[str] = Counter()

    def note(self, device: str, is_unknown: bool, now: float) -> None:
        stretch = self._latest.get(device)
        is_open = stretch is not None and stretch.until == math.inf
        if is_unknown and not is_open:
            self._latest[device] = _Stretch(now)
            self.wake_at = min(self.wake_at, self._due_at(device))
        elif stretch and is_open and not is_unknown:
            stretch.until = now

    def ask_anew(self) -> None:
        """Without the pauses that earlier requests have built up."""
        self._requests.clear()

    def forget(self, device: str) -> None:
        self._latest.pop(device, None)

    def tick(self, host: PluginHost, now: float) -> None:
        waiting = [name for name, stretch in self._latest.items() if stretch.until == math.inf]
        room = max(MAX_RUNS - len(self.runs), 0) // RUNS_PER_REQUEST
        due = sorted((name for name in waiting if self._due_at(name) <= now), key=self._due_at)
        for name in due[: min(room, MOST_REQUESTS)]:
            since = max(self._latest[name].since, self._asked_at.get(name, -math.inf))
            oldest_s = math.ceil(now - since + CLOCK_SLACK_S)
            host.sample(host.devices[name], RUN_READINGS, RUNS_PER_REQUEST, 0, now, oldest_s)
            self._asked_at[name] = now
            self._requests[name] += 1
        first_due = min(map(self._due_at, waiting), default=math.inf)
        self.wake_at = max(first_due, now + self._run_s) if room else math.inf

    def take(self, run: Run) -> bool:
        """Return whether it was kept: it has to lie within the device's latest stretch."""
        stretch = self._latest.get(run.device)
        kept = bool(
            stretch
            and stretch.since - CLOCK_SLACK_S <= run.times[0]
            and run.times[-1] <= stretch.until
            and run.rows.shape[1] == len(self.features)
            and len(self.runs) < MAX_RUNS
            and not any(map(run.repeats, self.runs))
        )
        if kept:
            self.runs = [*self.runs, run]
        return kept

    def remove(self, is_gone: Callable[[Run], bool], now: float) -> list[Run]:
        """Return those runs."""
        gone = list(filter(is_gone, self.runs))
        self.runs, self.wake_at = list(filterfalse(is_gone, self.runs)), now
        return gone

    def _due_at(self, device: str) -> float:
        pause_s = self._run_s * 2.0 ** min(self._requests[device] - 1, 20)
        asked_at = self._asked_at.get(device, -math.inf)
        return max(self._latest[device].since + self._run_s, asked_at + pause_s)
