"""Calls the plug-ins, in the order of their list."""

import math
from collections.abc import Sequence
from typing import Any

from lociq.common.arrays import Floats, Readings
from lociq.common.errors import LociqError
from lociq.fleet.events import Job, Label, Report, Samples
from lociq.fleet.host import PluginHost
from lociq.fleet.outbox import Outbox
from lociq.fleet.plugin import Plugin
from lociq.fleet.shadow import DeviceShadow


class PluginRunner:
    def __init__(self, plugins: Sequence[Plugin], outbox: Outbox) -> None:
        self._plugins, self._outbox = plugins, outbox

    def start(self, host: PluginHost, now: float) -> None:
        for plugin in self._plugins:
            plugin.start(host, now)

    def next_wake(self) -> float:
        return min((plugin.next_wake() for plugin in self._plugins), default=math.inf)

    def tick(self, now: float) -> None:
        for plugin in self._plugins:
            if now >= plugin.next_wake():
                plugin.tick(now)

    def judge(self, device: DeviceShadow, reading: Readings, now: float) -> Floats | None:
        """The first plug-in that has a verdict decides, and later ones do not see the reading."""
        verdicts = (plugin.judge(device, reading, now) for plugin in self._plugins)
        return next((verdict for verdict in verdicts if verdict is not None), None)

    def on_evidence(self, device: DeviceShadow, readings: int, now: float) -> None:
        for plugin in self._plugins:
            plugin.on_evidence(device, readings, now)

    def on_samples(self, device: DeviceShadow, samples: Samples, now: float) -> None:
        for plugin in self._plugins:
            plugin.on_samples(samples, now)

    def on_label(self, label: Label, now: float) -> None:
        for plugin in self._plugins:
            plugin.on_label(label, now)

    def on_report(self, report: Report) -> None:
        for plugin in self._plugins:
            plugin.on_report(report, report.at)

    def on_retire(self, subject: str, now: float) -> None:
        for plugin in self._plugins:
            plugin.on_retire(subject, now)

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
        return refusals

    def finish(self, job: Job, now: float) -> None:
        job.done(job.outcome, now)

    def overviews(self, now: float) -> dict[str, dict[str, Any]]:
        return {plugin.name: plugin.overview() for plugin in self._plugins if plugin.name}

    def save(self, now: float) -> dict[str, bytes]:
        states = ((plugin.name, plugin.save()) for plugin in self._plugins if plugin.name)
        return {name: state for name, state in states if state is not None}

    def load(self, saved: dict[str, bytes], now: float) -> None:
        for plugin in self._plugins:
            try:
                if plugin.name in saved:
                    plugin.load(saved[plugin.name], now)
            except LociqError as error:
                self._outbox.notify(f"{plugin.name} starts afresh: {error}", now)


def _matches(wanted: str, path: str) -> bool:
    """MQTT's rule: `+` stands for one level, and a last `#` for any number."""
    pattern, levels = wanted.split("/"), path.split("/")
    if pattern[-1] == "#":
        pattern, levels = pattern[:-1], levels[: len(pattern) - 1]
    return len(pattern) == len(levels) and all(
        part in ("+", level) for part, level in zip(pattern, levels, strict=True)
    )
