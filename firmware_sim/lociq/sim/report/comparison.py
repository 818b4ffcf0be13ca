"""One replay beside its alternatives: the other link, a site, other plans, budgets and prices,
`pull`, `raw` and the rivals. They are played on all cores."""

import multiprocessing
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Any

from lociq.budget.limit import Budget
from lociq.common.errors import LociqError
from lociq.protocol.terms import Policy
from lociq.sim.options import ReplayOptions
from lociq.sim.outcome import Outcome
from lociq.sim.plans import SimPlan
from lociq.sim.points import Point
from lociq.sim.progress import counting
from lociq.sim.report.player import (
    PULL_ROUNDS,
    PULL_UNITS,
    PUSH,
    SAME_ACCURACY,
    Player,
    as_push,
    without_caps,
)
from lociq.sim.rivals.catalogue import RIVALS

MOST_CHATTY_READINGS = 50_000
"""`pull` and `raw` send for every reading, so past this they would take most of the time."""
MANY_MESSAGES = 2000
"""A replay's time goes by its messages, so past this every second setting is left out."""
_BUDGET_SHARES = (0.6, 0.8, 0.3, 0.15)
_PRICE_SHARES = (1 / 3, 1 / 10, 3)

_Task = tuple[methodcaller, Callable[[Any], None]]
"""A call of the player, and what to do with its result."""


class LinkComparison:
    """lociq and its alternatives on one link."""

    def __init__(self, options: ReplayOptions, burst: Outcome, steady: Outcome, title: str) -> None:
        self.options, self.burst, self.outcome = options, burst, steady
        self.is_paced = steady is not burst
        self.capped = bool(options.central.budget or options.central.device_cap)
        self.as_asked = self.ours = Point.of(title, "", burst, options)
        if self.is_paced:
            self.ours = Point.of(f"{PUSH} at the cap's pace", "", steady, options)
        self.plan, self.upkeep = SimPlan.of(steady, options), options.upkeep(len(steady.bills))
        self.series: dict[str, list[Point]] = {}
        """Each policy at its settings, by its title."""
        self.floor: Point | None = None
        self.smaller_plan: Point | None = None
        """Under the smallest `--device-cap` that is as accurate."""
        self.other_links: Point | None = None
        """Beside a site, a link for each device; otherwise one link for all."""

    @property
    def rivals(self) -> list[Point]:
        titles = {rival.title for rival in RIVALS.values()}
        return [p for title, points in self.series.items() if title in titles for p in points]

    def add(self, title: str, points: list[Point]) -> None:
        for point in points:
            series = self.series.setdefault(title, [])
            fits = point.fits if self.capped else point.month_bytes <= self.ours.month_bytes
            # A flag that changes nothing is not worth naming.
            if title != PUSH or not any(point.repeats(other) for other in series):
                series.append(point._replace(fits=fits))


class Comparison:
    def __init__(self, options: ReplayOptions, ours: Outcome, title: str) -> None:
        self.model = ours.playlist.model
        self.player = player = Player(ours.playlist, options.dead_roles)
        self.too_long = ours.readings > MOST_CHATTY_READINGS
        self.own = LinkComparison(options, ours, player.steadily(options, ours), title)
        self.links = [self.own]
        self.refusal = ""
        """Why the other link cannot be played under the caps."""
        other = replace(as_push(options), link="mqtt" if options.link == "coap" else "coap")
        self._is_judged = ours.accuracy is not None and ours.bill.messages and len(ours.classes) > 1
        # Forked workers start with the kernels loaded and the forests run, or each would do that.
        if self._is_judged and RIVALS["raw-forest"].suits(self.model):
            _ = player.inputs.posteriors, player.inputs.own_states
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
        with ProcessPoolExecutor(None, context, _start_worker, (player,)) as pool:
            tasks = [(pool.submit(_work, call), keep) for call, keep in self._tasks(ours, other)]
            for task, keep in counting(tasks, " alternatives"):
                keep(task.result())

    def _tasks(self, ours: Outcome, other: ReplayOptions) -> Iterator[_Task]:
        own, player, options = self.own, self.player, self.own.options
        if len(ours.playlist.tracks_by_source) > 1 and not self.model.fused:
            yield methodcaller("other_links", options), partial(setattr, own, "other_links")
        if self._is_judged:
            for title, flags, changes in self._variants(ours):
                yield methodcaller("lociq", title, flags, options, changes), partial(own.add, title)
            for rival in (rival for rival in RIVALS.values() if rival.suits(self.model)):
                call = methodcaller("rival", rival.policy, [options, other])
                yield call, partial(self._add_rival, rival.title)
        try:
            burst = player.play(other)
            self.links.append(LinkComparison(other, burst, player.steadily(other, burst), PUSH))
        except LociqError as refusal:
            self.refusal = f"Over {other.link_title}, {refusal}."
        for link in self.links if self._is_judged else ():
            link.floor = player.floor(link.options)
            link.series.setdefault(PUSH, [link.ours])
            if link.ours.serves:
                facts = link.options, link.plan, link.ours.accuracy, link.outcome.bills
                yield methodcaller("smaller_plan", *facts), partial(setattr, link, "smaller_plan")

    def _add_rival(self, title: str, by_setting: list[list[Point]]) -> None:
        for link, points in zip(self.links, zip(*by_setting, strict=True), strict=False):
            link.add(title, list(points))

    def _variants(self, free: Outcome) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """A title, flags, and what they change in the central's settings."""
        own, point = self.own, self.own.as_asked
        if own.options != without_caps(own.options):
            free = self.player.play(without_caps(own.options))
            point = Point.of(PUSH, "", free, own.options)
        own.add(PUSH, [point])
        is_row_by_row = own.options.site and self.too_long  # as a site under such a budget is
        step = 2 if free.bill.messages > MANY_MESSAGES or is_row_by_row else 1
        for share in _BUDGET_SHARES[::step]:
            budget = Budget(_rounded(share * point.bytes_per_reading), "reading")
            yield PUSH, f"--budget {budget}", {"budget": budget}
        if point.accuracy < 1 - SAME_ACCURACY and not self.model.roles[0].part.rules:
            for share in _PRICE_SHARES[::step]:
                price = _rounded(share * self.model.curve.best_price)
                yield PUSH, f"--price {price:g}", {"price": price}
        if not self.too_long:
            flags = f"--policy pull --units {PULL_UNITS} --rounds {PULL_ROUNDS}"
            yield "lociq pull", flags, {"policy": Policy.PULL}
            yield "lociq raw", "--policy raw", {"policy": Policy.RAW}


_player: Player
"""Of a worker process."""


def _start_worker(player: Player) -> None:
    global _player
    _player = player


def _work(task: methodcaller) -> Any:
    return task(_player)


def _rounded(number: float) -> float:
    return max(float(f"{number:.2g}"), 0.001)
