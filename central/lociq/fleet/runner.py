"""Calls the plug-ins in the order of their list, and keeps their exceptions from the fleet.

An exception over a device becomes that device's problem, until the same call next succeeds. Any
other becomes a notice.
"""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from lociq.common.arrays import Floats, Readings
from lociq.common.errors import LociqError
from lociq.fleet.events import Job, Label, Report, Samples
from lociq.fleet.host import PluginHost
from lociq.fleet.outbox import Outbox
from lociq.fleet.plugin import Plugin
from lociq.fleet.shadow import DeviceShadow
from lociq.model.model import Model

log = logging.getLogger(__name__)

PAUSE_S = 10.0
"""A timer that has raised rests this long, or it would be due again at once, for ever."""
NOTICE_S = 600.0
"""A call that keeps failing gets one notice in this time."""

_Result = TypeVar("_Result")


class PluginRunner:
    def __init__(self, plugins: Sequence[Plugin], outbox: Outbox) -> None:
        self._plugins, self._outbox = plugins, outbox
        self._paused_until = dict.fromkeys(plugins, -math.inf)
        self._notified_at: dict[str, float] = {}
        # Every packet causes these calls, and most plug-ins want none of them.
        self._evidence_hooks = self._overridden(Plugin.on_evidence)
        self._report_hooks = self._overridden(Plugin.on_report)
        self._judges = self._overridden(Plugin.judge)
        self._calibrators = self._overridden(Plugin.calibration_for)

    def start(self, host: PluginHost, now: float) -> None:
        """Not guarded: a central whose plug-in cannot start should not start either."""
        for plugin in self._plugins:
            plugin.start(host, now)

    def next_wake(self) -> float:
        return min(map(self._wake_of, self._plugins)) if self._plugins else math.inf

    def tick(self, now: float) -> None:
        for plugin in self._plugins:
            try:
                if now >= self._paused_until[plugin] and now >= plugin.next_wake():
                    plugin.tick(now)
            except Exception as error:
                self._paused_until[plugin] = now + PAUSE_S
                self._notify(plugin.tick, error, now)

    def judge(self, device: DeviceShadow, reading: Readings, now: float) -> Floats | None:
        """The first plug-in that has a verdict decides, and later ones do not see the reading."""
        for hook in self._judges:
            verdict: Floats | None = self._call(hook, now, device, reading, now, device=device)
            if verdict is not None and np.isfinite(verdict).all():
                return verdict
        return None

    def calibration_for(self, device: DeviceShadow, model: Model, now: float) -> bytes | None:
        for hook in self._calibrators:
            if blob := self._call(hook, now, device, model, now):
                return bytes(blob)
        return None

    def on_evidence(self, device: DeviceShadow, readings: int, now: float) -> None:
        for hook in self._evidence_hooks:
            try:
                hook(device, readings, now)
            except Exception as error:
                device.problems[_name_of(hook)] = self._notify(hook, error, now)
            else:
                if device.problems:
                    device.problems.pop(_name_of(hook), None)

    def on_samples(self, device: DeviceShadow, samples: Samples, now: float) -> None:
        for plugin in self._plugins:
            self._call(plugin.on_samples, now, samples, now, device=device)

    def on_run(
        self, device: DeviceShadow, times: Floats, rows: Readings, unusual: bool, now: float
    ) -> None:
        for plugin in self._plugins:
            self._call(plugin.on_run, now, device, times, rows, unusual, now, device=device)

    def on_columns(self, device: DeviceShadow, now: float) -> None:
        for plugin in self._plugins:
            self._call(plugin.on_columns, now, device, now, device=device)

    def on_label(self, label: Label, now: float) -> None:
        for plugin in self._plugins:
            self._call(plugin.on_label, now, label, now)

    def on_report(self, report: Report) -> None:
        for hook in self._report_hooks:
            try:
                hook(report, report.at)
            except Exception as error:
                self._notify(hook, error, report.at)

    def on_retire(self, subject: str, now: float) -> None:
        for plugin in self._plugins:
            self._call(plugin.on_retire, now, subject, now)

    def on_message(self, path: str, payload: bytes, now: float) -> int:
        """Return how many plug-ins refused it."""
        refusals = 0
        for plugin in self._plugins:
            if any(_matches(wanted, path) for wanted in plugin.topics):
                try:
                    plugin.on_message(path, payload, now)
                except LociqError as error:
                    refusals += 1
                    self._outbox.notify(f"refused a message on {path!r}: {error}", now)
                except Exception as error:
                    refusals += 1
                    self._notify(plugin.on_message, error, now)
        return refusals

    def finish(self, job: Job, now: float) -> None:
        """Take back a job that has been run."""
        self._call(job.done, now, job.outcome, now)

    def overviews(self, now: float) -> dict[str, dict[str, Any]]:
        return {p.name: self._call(p.overview, now) or {} for p in self._plugins if p.name}

    def save(self, now: float) -> dict[str, bytes]:
        """The states that have changed since the last call, by the plug-in's name."""
        states = ((p.name, self._call(p.save, now)) for p in self._plugins if p.name)
        return {name: state for name, state in states if state is not None}

    def load(self, saved: dict[str, bytes], now: float) -> None:
        for plugin in self._plugins:
            try:
                if plugin.name in saved:
                    plugin.load(saved[plugin.name], now)
            except Exception as error:
                self._outbox.notify(f"{plugin.name} starts afresh: {error}", now)

    def _overridden(self, default: Callable[..., object]) -> list[Callable[..., Any]]:
        hooks = (getattr(plugin, default.__name__) for plugin in self._plugins)
        return [hook for hook in hooks if getattr(hook, "__func__", None) is not default]

    def _wake_of(self, plugin: Plugin) -> float:
        try:
            return max(plugin.next_wake(), self._paused_until[plugin])
        except Exception:  # `tick` will meet it too, and knows the time
            return max(self._paused_until[plugin], 0.0)

    def _call(
        self,
        hook: Callable[..., _Result],
        now: float,
        *args: Any,
        device: DeviceShadow | None = None,
    ) -> _Result | None:
        try:
            result = hook(*args)
        except Exception as error:
            text = self._notify(hook, error, now)
            if device:
                device.problems[_name_of(hook)] = text
            return None
        if device and device.problems:
            device.problems.pop(_name_of(hook), None)
        return result

    def _notify(self, hook: Callable[..., object], error: Exception, now: float) -> str:
        name = _name_of(hook)
        text = f"the central's {name} failed: {error!r:.200}"
        if now >= self._notified_at.get(name, -math.inf) + NOTICE_S:
            self._notified_at[name] = now
            self._outbox.notify(text, now)
            log.error("%s raised", name, exc_info=error)
        return text


def _name_of(hook: Callable[..., object]) -> str:
    return str(getattr(hook, "__qualname__", "background job"))


def _matches(wanted: str, path: str) -> bool:
    """MQTT's rule: `+` stands for one level, and a last `#` for any number."""
    pattern, levels = wanted.split("/"), path.split("/")
    if pattern[-1] == "#":
        pattern, levels = pattern[:-1], levels[: len(pattern) - 1]
    return len(pattern) == len(levels) and all(
        part in ("+", level) for part, level in zip(pattern, levels, strict=True)
    )
