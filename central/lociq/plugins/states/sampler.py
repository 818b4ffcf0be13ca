"""Gathering a sample of one kind's readings, before there is a model.

A quarter of the sample is wanted within a minute, so that an operator can start at once. The rest
is wanted evenly over a day. Each round asks for what is missing by then, from the devices that were
asked least lately. A device answers from the readings since its last answer: half of the runs
spread evenly in time, and half those that are least like them. Every request is paid from bytes
that the budget can spare, and one that it refuses is made up for later.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lociq.common.arrays import Floats, Readings
from lociq.fleet.events import Label
from lociq.fleet.host import PluginHost
from lociq.fleet.shadow import DeviceShadow
from lociq.plugins.states.runs import Run
from lociq.plugins.states.views import SampleView
from lociq.protocol.runs import run_bytes

RUN_READINGS = 32
"""Long enough to show that a state lasts, and the bounds of a packed run are then a fifth of it."""
MOST_READINGS, FEWEST_READINGS, MOST_VALUES = 16_384, 1024, 1 << 19
EARLY_SHARE, EARLY_S, DAY_S = 0.25, 60.0, 86_400.0
ROUND_DEVICES, MOST_RUNS = 32, 16
LEAST_PAUSE_S, LONGEST_PAUSE_S = 2.0, 3600.0
"""Between these, the pause between two rounds is a quarter of the time since the first."""
LABEL_RUNS = 2


@dataclass
class _Progress:
    """Of one device."""

    covered_until: float | None = None
    asked_at: float = -math.inf
    awaited_runs: int = 0
    wait_s: float = 0.0
    """After it was last asked: until it should have the readings for a whole run."""


class Sampler:
    def __init__(self, columns: Sequence[str], now: float, runs: Iterable[Run] = ()) -> None:
        self.columns, self.started_at, self.wake_at = tuple(columns), now, now
        self.wanted = max(min(MOST_VALUES // len(columns), MOST_READINGS), FEWEST_READINGS)
        self.runs: list[Run] = []
        self.readings = 0
        self._progress: defaultdict[str, _Progress] = defaultdict(_Progress)
        for run in runs:
            self._keep(run)

    def view(self) -> SampleView:
        return SampleView(
            self.readings,
            self.wanted,
            len({run.device for run in self.runs}),
            len({int(at // 3600 % 24) for run in self.runs for at in run.times[[0, -1]]}),
            sum(run_bytes(*run.rows.shape) for run in self.runs),
        )

    def tick(self, host: PluginHost, devices: Sequence[DeviceShadow], now: float) -> None:
        """`devices` are those of the kind that are connected."""
        age_s = now - self.started_at
        pause_s = min(max(age_s / 4, LEAST_PAUSE_S), LONGEST_PAUSE_S)
        self.wake_at = now + pause_s if devices and self.readings < self.wanted else math.inf
        share = EARLY_SHARE * min(age_s / EARLY_S, 1) + (1 - EARLY_SHARE) * min(age_s / DAY_S, 1)
        missing = math.ceil((share * self.wanted - self.readings) / RUN_READINGS)
        ready = []
        for device in devices:
            progress = self._progress[device.id]
            if progress.awaited_runs and host.is_deferred(device):
                missing -= progress.awaited_runs
            elif now >= progress.asked_at + progress.wait_s:
                ready.append(device)
        # At least two runs from each, so that one of them is chosen for being unusual.
        count = min(max(-(-missing // 2), 0), ROUND_DEVICES)
        chosen = heapq.nsmallest(count, ready, key=lambda d: self._progress[d.id].asked_at)
        for device in chosen:
            self._ask(host, device, min(max(missing // len(chosen), 2), MOST_RUNS), now)

    def ask_about(self, host: PluginHost, device: DeviceShadow, label: Label, now: float) -> None:
        """Readings that have a label are the most useful of all."""
        oldest_s, newest_s = math.ceil(now - label.start), max(math.floor(now - label.end), 0)
        if label.start < label.end and self._has_room():
            host.sample(device, RUN_READINGS, LABEL_RUNS, 0, now, oldest_s, newest_s)

    def take(self, device: DeviceShadow, times: Floats, rows: Readings) -> None:
        """`rows` are in the order of the device's own columns."""
        progress = self._progress[device.id]
        progress.awaited_runs = 0
        if len(times) > 1:
            period_s = (times[-1] - times[0]) / (len(times) - 1)
            progress.wait_s = period_s * (2 * RUN_READINGS - len(times))
        if len(times) < RUN_READINGS or not self._has_room():
            return
        ordered = np.full((len(rows), len(self.columns)), np.nan, np.float32)
        for place, name in enumerate(device.columns[: rows.shape[1]]):
            if name in self.columns:
                ordered[:, self.columns.index(name)] = rows[:, place]
        run = Run(device.id, times, ordered)
        if not any(map(run.repeats, self.runs)):
            self._keep(run)

    def _ask(self, host: PluginHost, device: DeviceShadow, runs: int, now: float) -> None:
        """Where the budget cannot pay for so many runs, it may for fewer."""
        progress = self._progress[device.id]
        since = progress.covered_until
        oldest_s = 0 if since is None else max(math.ceil(now - since) - 1, 1)
        while runs and not host.sample(
            device, RUN_READINGS, runs - runs // 2, runs // 2, now, oldest_s
        ):
            runs //= 2
        progress.asked_at, progress.awaited_runs = now, runs
        if runs:  # an answer corrects this; a device with no new readings is asked ever more rarely
            progress.wait_s = min(max(2 * progress.wait_s, LEAST_PAUSE_S), DAY_S)

    def _has_room(self) -> bool:
        """Answers that were on their way, and labels, may take the sample past what is wanted."""
        return self.readings < 1.5 * self.wanted

    def _keep(self, run: Run) -> None:
        self.runs.append(run)
        self.readings += len(run.times)
        progress = self._progress[run.device]
        progress.covered_until = max(progress.covered_until or -math.inf, float(run.times[-1]))
