"""One replay beside its alternatives, on each link: other budgets, prices and plans, `pull`, `raw`,
a site, and the rivals. They are played on all cores."""

import multiprocessing
import os
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from dataclasses import replace
from itertools import product
from operator import methodcaller
from typing import Any

from tqdm import tqdm

from lociq.budget.limit import Budget
from lociq.common.errors import LociqError
from lociq.protocol.terms import Policy
from lociq.sim.options import LINK_KINDS, ReplayOptions
from lociq.sim.outcome import Outcome
from lociq.sim.report.plans import SimPlan
from lociq.sim.report.player import PULL_ROUNDS, PULL_UNITS, PUSH, Player, without_caps
from lociq.sim.report.points import Point
from lociq.sim.rivals.catalogue import RIVALS

MOST_CHATTY_READINGS = 50_000
"""`pull` and `raw` send for every reading, so past this they would take most of the time."""
_BUDGET_SHARES = (0.8, 0.6, 0.4, 0.2)
_PRICE_SHARES = (3, 1 / 3, 1 / 10)
_CAPPED, _OTHER_LINKS = "capped", "other links"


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

    def add(self, title: str, point: Point) -> None:
        if title == _CAPPED:
            self.smaller_plan = point
        elif title == _OTHER_LINKS:
            self.other_links = point
        else:
            if not self.capped:
                point = point._replace(fits=point.month_bytes <= self.ours.month_bytes)
            points = self.series.setdefault(title, [])
            # A flag that changes nothing is not worth naming.
            if title != PUSH or not any(point.repeats(other) for other in points):
                points.append(point)


class Comparison:
    def __init__(self, options: ReplayOptions, ours: Outcome, title: str) -> None:
        self.model = ours.playlist.model
        self.player = Player(ours.playlist, options.dead_roles)
        self.too_long = ours.readings > MOST_CHATTY_READINGS
        self.refusals: list[str] = []
        """Why a link could not be played under the caps."""
        self.links: list[LinkComparison] = []
        """That of the replay itself comes first."""
        self._tasks: dict[Future[list[Point]], str] = {}
        """With the title of the series that each adds to."""
        judged = bool(ours.accuracy is not None and ours.bill.messages)
        judged &= not ours.playlist.is_of_health
        kinds = sorted(LINK_KINDS, key=lambda kind: kind != options.link)
        links = [replace(options, link=kind) for kind in kinds]
        rivals = [rival for rival in RIVALS.values() if judged and rival.suits(self.model)]
        # Forked workers start with the kernels loaded, which takes longer than most replays.
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
        self._pool = ProcessPoolExecutor(_cores(), context, _start_worker, (self.player,))
        try:
            for rival in rivals:
                self._submit(rival.title, "rival", rival.policy, links)
            for link in links:
                self._compare_on(link, ours if link is links[0] else None, title, judged)
            self._collect()
        finally:
            self._pool.shutdown(cancel_futures=True)

    @property
    def own(self) -> LinkComparison:
        return self.links[0]

    def _compare_on(
        self, options: ReplayOptions, burst: Outcome | None, title: str, judged: bool
    ) -> None:
        is_own, player = burst is not None, self.player
        as_push = replace(options, central=replace(options.central, policy=Policy.PUSH))
        try:
            burst = burst or player.play(as_push)
        except LociqError as refusal:
            self.refusals.append(f"Over {options.link_title}, {refusal}.")
            return
        steady = player.steadily(as_push, burst)
        self.links.append(link := LinkComparison(options, burst, steady, title if is_own else PUSH))
        if is_own and len(player.playlist.tracks_by_source) > 1 and not self.model.fused:
            self._submit(_OTHER_LINKS, "other_links", as_push)
        if not judged:
            return
        if link.ours.serves:
            self._submit(_CAPPED, "capped", as_push, link.plan.plan_bytes, link.ours.accuracy)
        is_free = not is_own and as_push == without_caps(options)
        free = burst if is_free else player.play(without_caps(options))
        link.add(PUSH, Point.of(PUSH, "", free, options))
        link.floor = player.floor(options)
        for name, flags, changes in self._variants(free, is_own):
            self._submit(name, "lociq", name, flags, options, changes)

    def _variants(self, free: Outcome, is_own: bool) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """A title, flags, and what they change in the central's settings."""
        for share in _BUDGET_SHARES:
            budget = Budget(_rounded(share * free.bill.data_bytes / free.readings), "reading")
            yield PUSH, f"--budget {budget}", {"budget": budget}
        for share in () if self.model.roles[0].part.rules else _PRICE_SHARES:
            price = _rounded(share * self.model.curve.best_price)
            yield PUSH, f"--price {price:g}", {"price": price}
        if is_own and not self.too_long:
            flags = f"--policy pull --units {PULL_UNITS} --rounds {PULL_ROUNDS}"
            yield "lociq pull", flags, {"policy": Policy.PULL}
            yield "lociq raw", "--policy raw", {"policy": Policy.RAW}

    def _submit(self, title: str, method: str, *args: object) -> None:
        self._tasks[self._pool.submit(_work, methodcaller(method, *args))] = title

    def _collect(self) -> None:
        done, total = as_completed(self._tasks), len(self._tasks)
        for _ in tqdm(done, "playing the alternatives", total, leave=False, disable=None):
            pass
        for task, title in sorted(self._tasks.items(), key=lambda task: "lociq" not in task[1]):
            for point, link in product(task.result(), self.links):
                if point.link == link.options.link:
                    link.add(title, point)


_player: Player
"""Of a worker process."""


def _start_worker(player: Player) -> None:
    global _player
    _player = player


def _work(task: methodcaller) -> list[Point]:
    return list(task(_player))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _rounded(number: float) -> float:
    return max(float(f"{number:.2g}"), 0.001)
