"""Calls the plug-ins in the order of their list, and keeps their exceptions from the fleet.

An exception over a device becomes that device's problem, until the same call next succeeds. Any
other becomes a notice.
"""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lociq.common.arrays import Floats, Readings
from lociq.common.errors import LociqError
from lociq.fleet.events import Job, Label, Report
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


class PluginRunner:
    def __init__(self, plugins: Sequence[Plugin], outbox: Outbox) -> None:
        self._plugins, self._outbox = plugins, outbox
        self._paused_until = dict.fromkeys(plugins, -math.inf)
        self._notified_at: dict[str, float] = {}
        self._hooks = {name: _overriding(plugins, name) for name in vars(Plugin) if name[0] != "_"}
        """By name. Every packet causes some of these calls, and most plug-ins want none of them."""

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
        for hook in self._hooks["judge"]:
            verdict: Floats | None = self._call([hook], (device, reading, now), now, device)
            if verdict is not None and np.isfinite(verdict).all():
                return verdict
        return None

    def calibration_for(self, device: DeviceShadow, model: Model, now: float) -> bytes | None:
        return self._call(self._hooks["calibration_for"], (device, model, now), now) or None

    def tell(self, hook: str, now: float, *args: object, about: DeviceShadow | None = None) -> None:
        """Call that hook of every plug-in, with `args` and the time."""
        if hooks := self._hooks[hook]:
            self._call(hooks, (*args, now), now, about)

    def on_label(self, label: Label, now: float) -> None:
        self.tell("on_label", now, label)

    def on_report(self, report: Report) -> None:
        self._call(self._hooks["on_report"], (report, report.at), report.at)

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
        self._call([job.done], (job.outcome, now), now)

    def overviews(self, now: float) -> dict[str, dict[str, Any]]:
        return {p.name: self._call([p.overview], (), now) or {} for p in self._plugins if p.name}

    def save(self, now: float) -> dict[str, bytes]:
        """The states that have changed since the last call, by the plug-in's name."""
        states = ((p.name, self._call([p.save], (), now)) for p in self._plugins if p.name)
        return {name: state for name, state in states if state is not None}

    def load(self, saved: dict[str, bytes], now: float) -> None:
        for plugin in self._plugins:
            try:
                if plugin.name in saved:
                    plugin.load(saved[plugin.name], now)
            except Exception as error:
                self._outbox.notify(f"{plugin.name} starts afresh: {error}", now)

    def _wake_of(self, plugin: Plugin) -> float:
        try:
            return max(plugin.next_wake(), self._paused_until[plugin])
        except Exception:  # `tick` will meet it too, and knows the time
            return max(self._paused_until[plugin], 0.0)

    def _call(
        self,
        hooks: Sequence[Callable[..., Any]],
        args: tuple[object, ...],
        now: float,
        device: DeviceShadow | None = None,
    ) -> Any:
        """Call them in turn, until one returns something."""
        for hook in hooks:
            try:
                result = hook(*args)
            except Exception as error:
                text = self._notify(hook, error, now)
                if device:
                    device.problems[_name_of(hook)] = text
                continue
            if device and device.problems:
                device.problems.pop(_name_of(hook), None)
            if result is not None:
                return result
        return None

    def _notify(self, hook: Callable[..., object], error: Exception, now: float) -> str:
        name = _name_of(hook)
        text = f"the central's {name} failed: {error!r:.200}"
        if now >= self._notified_at.get(name, -math.inf) + NOTICE_S:
            self._notified_at[name] = now
            self._outbox.notify(text, now)
            log.error("%s raised", name, exc_info=error)
        return text


def _overriding(plugins: Sequence[Plugin], name: str) -> list[Callable[..., Any]]:
    default = getattr(Plugin, name)
    return [getattr(p, name) for p in plugins if getattr(type(p), name) is not default]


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
