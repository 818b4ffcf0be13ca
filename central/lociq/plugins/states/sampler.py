"""Gathering a sample of one kind's readings, before there is a model.

A quarter of the sample is wanted within a minute, so that an operator can start at once. The rest
is wanted evenly over a day. Each round asks for what is missing by then, from the devices that were
asked least lately. A device answers from the readings since its last answer: half of the runs
spread evenly in time, and half those that are least like them. Every request is paid from bytes
that the budget can spare, and one that it refuses is made up for later.

Such runs cannot show how long things last. So where a kind may be a load, a few of its devices
also give overviews, which cover all their time in coarser steps, and count towards the sample.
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
from lociq.plugins.states.runs import COARSE, OVERVIEW_STEP, Run, without_overviews
from lociq.plugins.states.views import SampleView
from lociq.protocol.runs import MAX_RUN_READINGS, run_bytes

RUN_READINGS = 32
"""Long enough to show that a state lasts, and the bounds of a packed run are then a fifth of it."""
MOST_READINGS, FEWEST_READINGS, MOST_VALUES = 16_384, 1024, 1 << 19
EARLY_SHARE, EARLY_S, DAY_S = 0.25, 60.0, 86_400.0
ROUND_DEVICES, MOST_RUNS = 32, 16
LEAST_PAUSE_S, LONGEST_PAUSE_S = 2.0, 3600.0
"""Between these, the pause between two rounds is a quarter of the time since the first."""
LONGEST_WAIT_S = DAY_S / 4
LABEL_RUNS = 2
FEW_COLUMNS, OVERVIEW_DEVICES = 4, 4
"""With so few columns, states may lie in a rhythm or in a machine's runs. Runs are then long."""
PAST_SHARE, DAY_SHARE = 0.125, 0.25
"""Of the sample, for overviews of what the devices have kept, and of the day that follows."""


@dataclass
class _Progress:
    """Of one device."""

    covered_until: float | None = None
    asked_at: float = -math.inf
    awaited_runs: int = 0
    wait_s: float = 0.0
    """After it was last asked: until it should have the readings for a whole run."""
    period_s: float = math.inf
    overview_until: float | None = None
    overview_points: int = 0


class Sampler:
    def __init__(self, columns: Sequence[str], now: float, runs: Iterable[Run] = ()) -> None:
        self.columns, self.started_at, self.wake_at = tuple(columns), now, now
        self.wanted = max(min(MOST_VALUES // len(columns), MOST_READINGS), FEWEST_READINGS)
        self._is_narrow = len(columns) <= FEW_COLUMNS
        self._run_readings = MAX_RUN_READINGS if self._is_narrow else RUN_READINGS
        self.runs: list[Run] = []
        self.readings = 0
        self._progress: defaultdict[str, _Progress] = defaultdict(_Progress)
        for run in runs:
            self._keep(run)
        for progress in self._progress.values():
            progress.overview_until = progress.covered_until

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
        missing = math.ceil((share * self.wanted - self.readings) / self._run_readings)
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
        if self._is_narrow and self._has_room() and self._has_floor():
            known = (device for device in devices if self._progress[device.id].covered_until)
            followed = heapq.nsmallest(OVERVIEW_DEVICES, known, key=lambda device: device.id)
            for device in followed:
                self._ask_for_overview(host, device, self.wanted / len(followed), now)

    def ask_about(self, host: PluginHost, device: DeviceShadow, label: Label, now: float) -> None:
        """Readings that have a label are the most useful of all."""
        oldest_s, newest_s = math.ceil(now - label.start), max(math.floor(now - label.end), 0)
        if label.start < label.end and self._has_room():
            host.sample(device, RUN_READINGS, LABEL_RUNS, 0, now, oldest_s, newest_s)

    def take(self, device: DeviceShadow, times: Floats, rows: Readings) -> None:
        """`rows` are in the order of the device's own columns."""
        progress = self._progress[device.id]
        ordered = np.full((len(rows), len(self.columns)), np.nan, np.float32)
        for place, name in enumerate(device.columns[: rows.shape[1]]):
            if name in self.columns:
                ordered[:, self.columns.index(name)] = rows[:, place]
        run = Run(device.id, times, ordered)
        if run.step_s > COARSE * progress.period_s:
            if self._has_room() and len(times) > 1:
                self._keep(run)
            return
        progress.awaited_runs = 0
        if len(times) > 1:
            lacking = self._run_readings + RUN_READINGS - len(times)
            progress.wait_s = min(run.step_s * lacking, LONGEST_WAIT_S)
        is_new = not any(map(run.repeats, without_overviews(self.runs)))
        if len(times) >= RUN_READINGS and self._has_room() and is_new:
            self._keep(run)

    def _ask(self, host: PluginHost, device: DeviceShadow, runs: int, now: float) -> None:
        """Where the budget cannot pay for so many runs, it may for fewer."""
        progress = self._progress[device.id]
        since = progress.covered_until
        oldest_s = 0 if since is None else max(math.ceil(now - since) - 1, 1)
        while runs and not host.sample(
            device, self._run_readings, runs - runs // 2, runs // 2, now, oldest_s
        ):
            runs //= 2
        progress.asked_at, progress.awaited_runs = now, runs
        if runs:  # an answer corrects this; a device with no new readings is asked ever more rarely
            progress.wait_s = min(max(2 * progress.wait_s, LEAST_PAUSE_S), LONGEST_WAIT_S)

    def _ask_for_overview(
        self, host: PluginHost, device: DeviceShadow, readings: float, now: float
    ) -> None:
        """`readings` is this device's part of the sample."""
        progress = self._progress[device.id]
        since = progress.overview_until
        oldest_s = 0 if since is None else math.ceil(now - since)
        if since is not None and oldest_s < OVERVIEW_STEP * 2 * RUN_READINGS * progress.period_s:
            return
        past = PAST_SHARE * readings - progress.overview_points
        points = max(past, DAY_SHARE * readings * min(oldest_s / DAY_S, 1), 2 * RUN_READINGS)
        runs = math.ceil(points / MAX_RUN_READINGS)
        if host.sample(device, round(points / runs), runs, 0, now, oldest_s, 0, OVERVIEW_STEP):
            progress.overview_until = now

    def _has_floor(self) -> bool:
        """Whether a column often lies at its least, as a load does. Only then do overviews pay."""
        rows = np.concatenate([np.zeros((0, len(self.columns))), *(run.rows for run in self.runs)])
        low, high = np.fmin.reduce(rows, initial=np.inf), np.fmax.reduce(rows, initial=-np.inf)
        return bool(len(rows) and (rows <= low + (high - low) / 20).mean(axis=0).max() >= 0.1)

    def _has_room(self) -> bool:
        """Answers that were on their way, and labels, may take the sample past what is wanted."""
        return self.readings < 1.5 * self.wanted

    def _keep(self, run: Run) -> None:
        self.runs.append(run)
        self.readings += len(run.times)
        progress = self._progress[run.device]
        progress.period_s = min(progress.period_s, run.step_s)
        if run.step_s <= COARSE * progress.period_s:
            progress.covered_until = max(progress.covered_until or -math.inf, float(run.times[-1]))
        else:
            progress.overview_points += len(run.times)
