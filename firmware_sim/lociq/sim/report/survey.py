"""Playing the alternatives to one replay: other budgets and prices, `pull`, `raw`, the rivals."""

from collections.abc import Iterable, Iterator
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
from lociq.sim.month import with_month
from lociq.sim.outcome import Outcome
from lociq.sim.playlist import Playlist
from lociq.sim.replay import Replay, ReplayOptions
from lociq.sim.rivals.arena import Arena
from lociq.sim.rivals.choice import merit_within, spending
from lociq.sim.rivals.labels import floor
from lociq.sim.rivals.roster import RIVALS, Rival

MOST_CHATTY_READINGS = 50_000
"""`pull` and `raw` send for every reading, so past this they would take most of the time."""
_BUDGET_SHARES = (0.8, 0.6, 0.4, 0.25, 0.12)
_PRICE_SHARES = (1 / 3, 1 / 10)
_PULL_UNITS, _PULL_ROUNDS = 32, 2
"""A message costs far more than its units, so `pull` does best with many in few rounds."""


class Point(NamedTuple):
    """One replay, without its rows."""

    title: str
    flags: str
    """What makes `lociq replay` play it."""
    accuracy: float
    cost: float
    """In the budget's own unit."""
    bytes_per_reading: float
    month_bytes: float
    """With upkeep, shared among all the fleet's devices, even if a rival leaves some out."""


@dataclass(frozen=True)
class Series:
    title: str
    is_rival: bool
    points: list[Point]
    best: Point
    """Within the allowance, or else the cheapest."""
    outcome: Outcome
    """Of `best`."""


class Survey:
    """The alternatives run without plug-ins, on a simulated link that loses nothing."""

    def __init__(
        self, playlist: Playlist, options: ReplayOptions, ours: Outcome, title: str
    ) -> None:
        self.model, self.options, self.outcome = playlist.model, options, ours
        self._trace, budget = playlist.trace, options.central.budget
        self.per = budget.per if budget else "reading"
        self.ours = self._point(title, "", ours)
        self.allowance = Budget(max(self.ours.cost, budget.bytes if budget else 0), self.per)
        """What an alternative may spend: the budget, or without one as much as this replay."""
        self.series: list[Series] = []
        self.floor: Point | None = None
        self.too_long = ours.readings > MOST_CHATTY_READINGS
        if ours.accuracy is None or not ours.bill.messages or not has_rivals(self.model):
            return
        arena = Arena(playlist, options)
        truth = with_month(floor(arena), playlist, options, heartbeats=False)
        self.floor = self._point("one message per true change", "", truth)
        plans = [("lociq push", False, self._pushes())]
        if not self.too_long:
            plans += [("lociq pull", False, self._pull()), ("lociq raw", False, self._raw())]
        plans += [
            (r.title, True, _rivalry(r, arena)) for r in RIVALS.values() if r.suits(self.model)
        ]
        for plan in tqdm(plans, "playing the alternatives", leave=False, disable=None):
            self.series.append(self._series(*plan))

    def _series(self, title: str, is_rival: bool, played: Iterable[tuple[str, Outcome]]) -> Series:
        merit, points = merit_within(self.allowance), []
        best: tuple[Point, Outcome] | None = None
        for flags, outcome in played:
            name = outcome.extras["rival"]["headline"] if is_rival else title
            points.append(self._point(name, flags, outcome))
            if best is None or merit(outcome) > merit(best[1]):
                best = points[-1], outcome
        assert best
        return Series(title, is_rival, sorted(points, key=lambda point: point.cost), *best)

    def _point(self, title: str, flags: str, outcome: Outcome) -> Point:
        costs = spending(outcome, self.per), spending(outcome, "reading")
        month_bytes = spending(outcome, "month") / self.outcome.devices
        return Point(title, flags, outcome.accuracy or 0.0, *costs, month_bytes)

    def _pushes(self) -> Iterator[tuple[str, Outcome]]:
        yield "", (free := self._play())
        for share in _BUDGET_SHARES:
            with suppress(LociqError):  # too small for one frame from each device
                budget = Budget(_rounded(share * spending(free, "reading")), "reading")
                yield f"--budget {budget}", self._play(budget=budget)
        for share in _PRICE_SHARES:
            price = _rounded(share * self.model.curve.best_price)
            yield f"--price {price:g}", self._play(price=price)

    def _pull(self) -> Iterator[tuple[str, Outcome]]:
        outcome = self._play(Pull(_PULL_UNITS, _PULL_ROUNDS, Select.Q, 0.0), policy=Policy.PULL)
        yield f"--policy pull --units {_PULL_UNITS} --rounds {_PULL_ROUNDS}", outcome

    def _raw(self) -> Iterator[tuple[str, Outcome]]:
        yield "--policy raw", self._play(policy=Policy.RAW)

    def _play(self, *plugins: Plugin, **changes: Any) -> Outcome:
        plain: dict[str, Any] = {
            "policy": Policy.PUSH,
            "budget": None,
            "device_cap": None,
            "price": None,
        }
        options = replace(self.options, central=replace(self.options.central, **plain | changes))
        replay = Replay(self.model, self._trace, options, plugins)
        return with_month(replay.run(), replay.playlist, options)


def _rounded(number: float) -> float:
    return max(float(f"{number:.2g}"), 0.001)


def _rivalry(rival: Rival, arena: Arena) -> Iterator[tuple[str, Outcome]]:
    for setting in rival.settings:
        flags = f"--policy {rival.policy}" + f" --setting {setting:g}" * bool(rival.meaning)
        yield flags, rival.play(arena, setting)
