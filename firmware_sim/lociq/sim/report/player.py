"""Playing one trace in other ways than the one asked for. These replays have no plug-ins."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from lociq.budget.limit import Budget
from lociq.common.errors import LociqError
from lociq.plugins.pull import Pull, Select
from lociq.protocol.terms import Policy
from lociq.sim.meter import Bill
from lociq.sim.options import ReplayOptions
from lociq.sim.outcome import MONTH_S, Outcome
from lociq.sim.plans import SimPlan, broken_cap, per_month, smaller_plans
from lociq.sim.playlist import Playlist, looped
from lociq.sim.points import Point
from lociq.sim.replay import Replay
from lociq.sim.rivals.billing import billed
from lociq.sim.rivals.catalogue import RIVALS
from lociq.sim.rivals.inputs import RivalInputs
from lociq.sim.rivals.labels import floor

PUSH = "lociq push"
SAME_ACCURACY = 0.005
PULL_UNITS, PULL_ROUNDS = 32, 2
"""A message costs far more than its units, so `pull` does best with many in few rounds."""
STEADY_BYTES, MOST_STEADY_ROWS = 5000, 2_000_000
"""To judge a cap, a trace is repeated until each link may spend the first, some 40 packets."""
_STEADY_ATTEMPTS = 4


class Player:
    """The methods that return points are what the report runs side by side."""

    def __init__(self, playlist: Playlist, dead_roles: tuple[str, ...]) -> None:
        self.playlist, self.inputs = playlist, RivalInputs(playlist, dead_roles)

    def play(self, options: ReplayOptions, repeats: int = 1) -> Outcome:
        pulls = options.central.policy is Policy.PULL
        plugins = [Pull(PULL_UNITS, PULL_ROUNDS, Select.Q, 0.0)] if pulls else []
        model, trace = self.playlist.model, looped(self.playlist.trace, repeats)
        return Replay(model, trace, options, plugins).run()

    def steadily(self, options: ReplayOptions, burst: Outcome) -> Outcome:
        """What `burst` comes to in the long run.

        A cap for a month lets a short trace spend faster than it could go on. Then the trace is
        played again with the cap's upkeep, and with its data at the pace that the rest pays for.
        """
        caps, links, outcome = options.central, len(burst.bills), burst
        upkeep = options.upkeep(links)
        device = replace(options.device, heartbeat_s=upkeep.heartbeat_s, sleeps=upkeep.sleeps)
        idle_bytes = upkeep.bytes_per_s * MONTH_S
        months = burst.bill.powered_s / MONTH_S
        timed = {"budget": per_month(caps.budget) / links, "device_cap": per_month(caps.device_cap)}
        limits: dict[str, Any] = {name: None for name, cap in timed.items() if cap < math.inf}
        spare_bytes = max(min(timed.values()) - idle_bytes, 1) * months / links
        repeats = min(STEADY_BYTES / spare_bytes, MOST_STEADY_ROWS / len(self.playlist.trace))
        for _ in range(_STEADY_ATTEMPTS):
            if not (cap := broken_cap(outcome, caps)) or not cap.by_time:
                break
            name = "budget" if cap is caps.budget else "device_cap"
            month = outcome.month if name == "budget" else outcome.busiest_month
            share = 0.95 * (0.99 * timed[name] - idle_bytes) / (sum(month) - idle_bytes)
            spent = (
                limits[name].bytes if limits[name] else month.data_bytes * months / burst.readings
            )
            limits[name] = Budget(max(share, 0.05) * spent, "reading")
            paced = as_push(replace(options, device=device), **limits)
            with suppress(LociqError):  # even so, too little for one packet from each device
                outcome = self.play(paced, max(math.ceil(repeats), 1))
        return outcome

    def floor(self, options: ReplayOptions) -> Point:
        truth = billed(self.inputs, floor(self.inputs), options)
        return Point.of("one message per true change", "", truth, options)

    def lociq(
        self, title: str, flags: str, asked: ReplayOptions, changes: dict[str, Any]
    ) -> list[Point]:
        with suppress(LociqError):  # a budget too small for one packet from each device
            return [Point.of(title, flags, self.play(without_caps(asked, **changes)), asked)]
        return []

    def other_links(self, asked: ReplayOptions) -> Point | None:
        """With `site` the other way. The point has the month of all the devices together."""
        options = replace(as_push(asked), site=not asked.site)
        with suppress(LociqError):  # the caps cannot pay for so many links
            outcome = self.steadily(options, self.play(options))
            return Point.of(PUSH, "", outcome, replace(asked, site=True))
        return None

    def rival(self, policy: str, links: list[ReplayOptions]) -> list[list[Point]]:
        """For each setting, a point on each link."""
        rival, points = RIVALS[policy], []
        with suppress(LociqError):  # no threshold fits
            for setting in rival.settings:
                flags = f"--policy {policy}" + f" --setting {setting:g}" * bool(rival.meaning)
                outcomes = rival.play(self.inputs, setting, *links)
                title = outcomes[0].extras["rival"]["headline"]
                points.append([*map(partial(Point.of, title, flags), outcomes, links)])
        return points

    def smaller_plan(
        self, asked: ReplayOptions, plan: SimPlan, accuracy: float, bills: Sequence[Bill]
    ) -> Point | None:
        """Under ever smaller plans, for as long as they are as accurate.

        One that cannot pay for its upkeep and half of the busiest link's news is not even played.
        """
        found, messages = None, max(b.messages * MONTH_S / b.powered_s for b in bills)
        with suppress(LociqError):  # too small for the upkeep
            for cap in smaller_plans(plan.plan_bytes):
                options = as_push(asked, device_cap=cap)
                idle_bytes = (upkeep := options.upkeep(len(bills))).bytes_per_s * MONTH_S
                if idle_bytes + messages * upkeep.wake_bytes / 2 > cap.bytes:
                    break
                outcome = self.steadily(options, self.play(options))
                point = Point.of(str(cap), f"--device-cap {cap}", outcome, options)
                if not (point.fits and point.accuracy >= accuracy - SAME_ACCURACY):
                    break
                found = point
        return found


def as_push(options: ReplayOptions, **changes: Any) -> ReplayOptions:
    """With those changes to the central's settings."""
    central = replace(options.central, policy=Policy.PUSH)
    return replace(options, central=replace(central, **changes))


def without_caps(options: ReplayOptions, **changes: Any) -> ReplayOptions:
    return as_push(options, **dict.fromkeys(("budget", "device_cap", "price")) | changes)
