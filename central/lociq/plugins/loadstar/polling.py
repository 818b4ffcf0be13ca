"""The policies for devices that speak only when polled.

Each tick adds a device's need to its urgency, the most urgent are polled, and a poll clears it.
Polling by the need alone would starve a device that looks calm, however long ago it was seen.
"""

import heapq
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from lociq.fleet.plugin import Plugin
from lociq.fleet.shadow import DeviceShadow
from lociq.plugins.loadstar.need import Forecast, Measure, needs

DEFAULT_SHARE = 0.2
LISTED_DEVICES = 10


@dataclass(slots=True, eq=False)
class PolledDevice:
    device: DeviceShadow
    forecast: Forecast | None = None
    seen_tick: int = 0
    urgency: float = 0.0
    polls: int = 0
    bytes_saved: float = 0.0
    """Towards a poll, under the device's own cap."""


class Polling(Plugin):
    name = "polling"

    def __init__(self, measure: Measure, share: float) -> None:
        """Each tick polls `share` of the devices, or as many of those as the budget allows."""
        self._measure, self._share = measure, share
        self._rng = np.random.default_rng(0)
        self._polled: dict[str, PolledDevice] = {}
        self._wake_at = math.inf
        self._ticks = self._device_ticks = 0
        self._polls_saved = self._bytes_saved = 0.0

    def next_wake(self) -> float:
        return self._wake_at

    def on_evidence(self, device: DeviceShadow, readings: int, now: float) -> None:
        if self._wake_at == math.inf:
            self._schedule(now)
        polled = self._polled.setdefault(device.id, PolledDevice(device))
        classifier, reference = device.evidence.classifier, device.evidence.reference
        if self._measure.predicts and device.loaded_model and classifier and reference:
            forecast, bins = polled.forecast, np.array(reference.values)
            if forecast and forecast.classifier is classifier:
                forecast.chains.observe(bins, self._ticks - polled.seen_tick)
            else:
                polled.forecast = Forecast(device.loaded_model, classifier, bins)
        polled.seen_tick, polled.urgency = self._ticks, 0.0

    def tick(self, now: float) -> None:
        self._schedule(now)
        self._ticks += 1
        # One that the central has lost track of is polled too, as it would never speak again.
        present = [polled for polled in self._polled.values() if polled.device.active]
        self._grow_urgency(present)
        self._device_ticks += len(present)
        self._polls_saved += self._share * len(present)
        self._bytes_saved += self._earned_bytes(now)
        reachable = [w for w in present if w.device.listening and self._cap_allows(w, now)]
        count = int(self._polls_saved + 1e-9)  # five fifths must make one
        self._polls_saved -= count
        for polled in heapq.nlargest(count, reachable, key=lambda polled: polled.urgency):
            if not self._poll(polled, now):
                return
        if count:
            self._bytes_saved = 0.0  # the pace already counts what was left unspent

    def on_retire(self, subject: str, now: float) -> None:
        self._polled.pop(subject, None)

    def overview(self) -> dict[str, Any]:
        polls = sum(polled.polls for polled in self._polled.values())
        share = polls / max(self._device_ticks, 1)
        most = heapq.nlargest(LISTED_DEVICES, self._polled.values(), key=lambda w: w.polls)
        rows = [[polled.device.id, polled.polls] for polled in most]
        return {
            "headline": f"{polls:,} polls by {self._measure}: {share:.1%} of the devices a tick.",
            "tables": [{"title": "Most polled", "columns": ["device", "polls"], "rows": rows}],
            "polls": polls,
            "polled_share": share,
        }

    def _schedule(self, now: float) -> None:
        """Ticks fall on whole rows, so that in a replay a poll sees the reading of its instant."""
        parts = (plan.current.roles[0].part for plan in self.host.plans.values())
        part = min(parts, key=lambda part: part.period_s)
        rows = part.window_rows or 1
        row_s = part.period_s / rows
        self._wake_at = (round(now / row_s) + rows) * row_s

    def _grow_urgency(self, present: list[PolledDevice]) -> None:
        # While a rollout changes the classes, a group's old and new members are judged apart.
        subjects: defaultdict[object, list[tuple[PolledDevice, Forecast]]] = defaultdict(list)
        for polled in present:
            device, forecast = polled.device, polled.forecast
            if forecast:
                forecast.chains.step()
                subject = (device.group, forecast.loaded_model.model) if device.group else device.id
                subjects[subject].append((polled, forecast))
            elif self._measure is Measure.RANDOM:
                polled.urgency = self._rng.random()
            else:
                polled.urgency += 1
        for members in subjects.values():
            found = needs(self._measure, [forecast for _, forecast in members], self._rng)
            for (polled, _), need in zip(members, found, strict=True):
                polled.urgency += need

    def _earned_bytes(self, now: float, device: DeviceShadow | None = None) -> float:
        """What one tick may spend of the fleet's budget, or of that device's cap."""
        return self.host.pace(now, device) * self.host.catalog.period_s

    def _cap_allows(self, polled: PolledDevice, now: float) -> bool:
        poll_bytes = self.host.poll_bytes(polled.device)
        if polled.bytes_saved < poll_bytes:
            polled.bytes_saved += self._earned_bytes(now, polled.device)
        return polled.bytes_saved >= poll_bytes

    def _poll(self, polled: PolledDevice, now: float) -> bool:
        """Return False once the tick's bytes are spent."""
        poll_bytes = self.host.poll_bytes(polled.device)
        if poll_bytes > self._bytes_saved:
            return False
        # Cleared now, or a device that does not answer would take every poll.
        polled.urgency = 0.0
        if self.host.poll(polled.device, now):
            self._bytes_saved -= poll_bytes
            polled.bytes_saved, polled.polls = 0.0, polled.polls + 1
        return True
