"""Playing the alternatives to one replay, on each link: other budgets and prices, `pull`, `raw`
and the rivals. They run without plug-ins, on a simulated link that loses nothing."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tqdm import tqdm

from lociq.budget.limit import Budget
from lociq.common.errors import LociqError
from lociq.fleet.plugin import Plugin
from lociq.model.forest import has_rivals
from lociq.plugins.pull import Pull, Select
from lociq.protocol.terms import Policy
from lociq.sim.options import LINK_KINDS, ReplayOptions
from lociq.sim.outcome import MONTH_S, Outcome
from lociq.sim.playlist import Playlist
from lociq.sim.replay import Replay
from lociq.sim.rivals.billing import billed
from lociq.sim.rivals.catalogue import RIVALS
from lociq.sim.rivals.choice import broken_cap
from lociq.sim.rivals.inputs import RivalInputs
from lociq.sim.rivals.labels import floor

PUSH = "lociq push"
MOST_CHATTY_READINGS = 50_000
"""`pull` and `raw` send for every reading, so past this they would take most of the time."""
_BUDGET_SHARES = (0.9, 0.75, 0.6, 0.45, 0.3, 0.15)
_PRICE_SHARES = (3, 1 / 3, 1 / 10)
_PULL_UNITS, _PULL_ROUNDS = 32, 2
"""A message costs far more than its units, so `pull` does best with many in few rounds."""


class Point(NamedTuple):
    """One replay, without its rows."""

    title: str
    flags: str
    """What makes `lociq replay` play it."""
    accuracy: float
    month_bytes: float
    """Data and upkeep of one source: a device, or all the members of a group that are deployed."""
    fits: bool = True
    """It keeps within the caps or, without any, spends no more than lociq does on its link."""
    devices: int = 1
    """Of one source."""
    bytes_per_reading: float = 0.0

    @property
    def merit(self) -> tuple[float, ...]:
        """Ranks first the most accurate that fits, or else the cheapest."""
        if self.fits:
            return 1, self.accuracy, -self.month_bytes
        return 0, -self.month_bytes, self.accuracy


@dataclass
class PolicySeries:
    """One policy at several settings."""

    title: str
    is_rival: bool
    points: list[Point]
    best: Point
    outcome: Outcome
    """Of `best`."""


class LinkComparison:
    """lociq and its alternatives on one link."""

    def __init__(self, options: ReplayOptions, ours: Outcome, title: str, sources: int) -> None:
        self.options, self.outcome, self._sources = options, ours, sources
        self.capped = bool(options.central.budget or options.central.device_cap)
        self.ours = self.point(title, "", ours)
        self.series: dict[str, PolicySeries] = {}
        self.floor: Point | None = None

    @property
    def rivals(self) -> list[Point]:
        return [point for s in self.series.values() if s.is_rival for point in s.points]

    def add(self, title: str, flags: str, outcome: Outcome) -> None:
        rival = outcome.extras.get("rival")
        point = self.point(rival["headline"] if rival else title, flags, outcome)
        series = self.series.setdefault(title, PolicySeries(title, bool(rival), [], point, outcome))
        series.points.append(point)
        if point.merit > series.best.merit:
            series.best, series.outcome = point, outcome

    def point(self, title: str, flags: str, outcome: Outcome) -> Point:
        month_bytes = self._month_bytes(outcome)
        if self.capped:
            fits = not broken_cap(outcome, self.options.central)
        else:
            fits = month_bytes <= self._month_bytes(self.outcome)
        devices, data_bytes = outcome.devices // self._sources, outcome.bill.data_bytes
        accuracy = outcome.accuracy or 0.0
        return Point(
            title, flags, accuracy, month_bytes, fits, devices, data_bytes / outcome.readings
        )

    def _month_bytes(self, outcome: Outcome) -> float:
        return sum(outcome.month or ()) * outcome.devices / self._sources


class Comparison:
    def __init__(
        self, playlist: Playlist, options: ReplayOptions, ours: Outcome, title: str
    ) -> None:
        self.model, self._trace = playlist.model, playlist.trace
        self.too_long = ours.readings > MOST_CHATTY_READINGS
        sources = len(playlist.tracks_by_source)
        self.own = LinkComparison(options, ours, title, sources)
        """On the link of the replay itself."""
        self.links = [self.own]
        for other in (options.on(kind) for kind in LINK_KINDS if kind != options.link):
            self.links.append(LinkComparison(other, self._push_as_asked(other), PUSH, sources))
        if ours.accuracy is not None and ours.bill.messages and has_rivals(self.model):
            self._play_alternatives(RivalInputs(playlist, options.dead_roles))

    def _play_alternatives(self, inputs: RivalInputs) -> None:
        for link in tqdm(self.links, "playing other budgets", leave=False, disable=None):
            truth = billed(inputs, floor(inputs), link.options)
            link.floor = link.point("one message per true change", "", truth)
            for flags, outcome in self._pushes(link.options):
                link.add(PUSH, flags, outcome)
        if not self.too_long:
            own, pull = self.own, Pull(_PULL_UNITS, _PULL_ROUNDS, Select.Q, 0.0)
            flags = f"--policy pull --units {_PULL_UNITS} --rounds {_PULL_ROUNDS}"
            own.add("lociq pull", flags, self._play(own.options, pull, policy=Policy.PULL))
            own.add("lociq raw", "--policy raw", self._play(own.options, policy=Policy.RAW))
        rivals = [rival for rival in RIVALS.values() if rival.suits(self.model)]
        for rival in tqdm(rivals, "playing the rivals", leave=False, disable=None):
            for setting in rival.settings:
                flags = f"--policy {rival.policy}"
                flags += f" --setting {setting:g}" if rival.meaning else ""
                outcomes = rival.play(inputs, setting, *(link.options for link in self.links))
                for link, outcome in zip(self.links, outcomes, strict=True):
                    link.add(rival.title, flags, outcome)

    def _push_as_asked(self, options: ReplayOptions) -> Outcome:
        """Under the replay's own caps, unless they cannot pay for this link at all."""
        asked = options.central
        try:
            return self._play(
                options, budget=asked.budget, device_cap=asked.device_cap, price=asked.price
            )
        except LociqError:
            return self._play(options, price=asked.price)

    def _pushes(self, options: ReplayOptions) -> Iterator[tuple[str, Outcome]]:
        yield "", (free := self._play(options))
        for share in (*_BUDGET_SHARES, *_shares_within_caps(free, options)):
            with suppress(LociqError):  # too small for one packet from each device
                budget = Budget(_rounded(share * free.bill.data_bytes / free.readings), "reading")
                yield f"--budget {budget}", self._play(options, budget=budget)
        for share in _PRICE_SHARES:
            price = _rounded(share * self.model.curve.best_price)
            yield f"--price {price:g}", self._play(options, price=price)

    def _play(self, options: ReplayOptions, *plugins: Plugin, **changes: Any) -> Outcome:
        plain: dict[str, Any] = dict.fromkeys(("budget", "device_cap", "price"))
        plain["policy"] = Policy.PUSH
        central = replace(options.central, **plain | changes)
        return Replay(self.model, self._trace, replace(options, central=central), plugins).run()


def _shares_within_caps(free: Outcome, options: ReplayOptions) -> Iterator[float]:
    """A cap per month lets a short trace spend in a burst. These shares of the data keep to the
    cap's own pace, with room for rounding."""
    month, caps = free.month, options.central
    for cap, devices in ((caps.budget, free.devices), (caps.device_cap, 1)):
        if cap and cap.by_time and month and month.data_bytes:
            spare_bytes = cap.bytes / devices * MONTH_S / cap.period_s - month.upkeep_bytes
            if 0 < spare_bytes < month.data_bytes:
                yield 0.95 * spare_bytes / month.data_bytes


def _rounded(number: float) -> float:
    return max(float(f"{number:.2g}"), 0.001)
