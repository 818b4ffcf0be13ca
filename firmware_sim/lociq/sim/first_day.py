"""The demo's live part: pumps that feed real agents, and an operator's first day with them."""

from collections.abc import Callable, Sequence
from itertools import chain, cycle
from threading import Event
from typing import TypeVar

import numpy as np

from lociq.agent import Device
from lociq.common.errors import LociqError
from lociq.fleet.central import Central
from lociq.plugins.states.plugin import States
from lociq.plugins.states.views import KindView, StateView
from lociq.service.live import LiveCentral
from lociq.sim.pumps import FEATURES, NOISE, TYPICAL, simulate_pumps

PERIOD_S = 0.1
SAMPLE_READINGS = 1200
"""Enough for the rarest of the pumps' states."""
ALARMS = ("cavitating", "worn bearing")
BLOCKED_OUTLET = (5, 3, 6.5, 11, 55, 85)
"""A state that no pump is in while the sample is taken."""
_POLL_S = 0.5

_Result = TypeVar("_Result")


class PumpFeeder:
    """At first the pumps change state every few seconds, so that the sample soon holds them all."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self.last_is_blocked = False
        self._devices = devices

    def run(self, ended: Event) -> None:
        count, rng = len(self._devices), np.random.default_rng(0)
        busy, calm = (
            simulate_pumps(count, rows, seed, dwell).values.reshape(count, rows, -1).swapaxes(0, 1)
            for rows, seed, dwell in ((400, 3, 30), (6000, 4, 400))
        )
        for readings in chain(busy, cycle(calm)):
            rows = readings.tolist()
            if self.last_is_blocked:
                rows[-1] = rng.normal(BLOCKED_OUTLET, NOISE / 2).tolist()
            for device, row in zip(self._devices, rows, strict=True):
                device.feed(dict(zip(FEATURES, row, strict=True)))
            if ended.wait(PERIOD_S):
                return


class FirstDay:
    """Does what an operator would on the page, and says so. It stops early once `ended` is set."""

    def __init__(
        self, live: LiveCentral, states: States, ended: Event, say: Callable[[str], None]
    ) -> None:
        self._live, self._states, self._ended, self._say = live, states, ended, say

    def play(self, feeder: PumpFeeder) -> None:
        states, say = self._states, self._say
        say("1. The central has no model, and samples the pumps' readings ...")
        if not (
            view := self._await(lambda v: bool(v.sample and v.sample.readings >= SAMPLE_READINGS))
        ):
            return
        kind = view.kind
        say("2. It finds the states in that sample (lociq states find) ...")
        self._do(lambda _, now: states.find(kind, None, now))
        if not (view := self._await(lambda v: bool(v.states) and not v.busy)):
            return
        say("3. We name them by their typical values (lociq states rename, merge and alarm):")
        self._name(view)
        say("4. We roll them out (lociq states rollout) ...")
        self._do(lambda _, now: states.roll_out(kind, now))
        if self._await(lambda v: v.rolled_out and not v.busy and self._all_have_states()):
            say("   Every pump now shows a named state.")
            feeder.last_is_blocked = True
            say("5. The last pump's outlet is blocked now. That is unlike every state so far ...")
            if self._await(lambda v: bool(v.offers)):
                say("   It is on offer under States, for you to name and roll out.")

    def _name(self, view: KindView) -> None:
        found: dict[str, list[str]] = {}
        for state in view.states:
            found.setdefault(_nearest_name(state), []).append(state.name)
            medians = (f"{name} {state.typical[name][1]:.3g}" for name in state.distinctive[:3])
            self._say(f"   {state.name}, with {', '.join(medians)}, is {_nearest_name(state)}")

        def edit(_: Central, now: float) -> None:
            for name, parts in found.items():
                for part in parts:  # a second that gets the same name is merged with the first
                    self._states.rename(view.kind, part, name, now)
                self._states.mark_alarm(view.kind, name, name in ALARMS, now)

        self._do(edit)

    def _all_have_states(self) -> bool:
        return self._do(lambda central, _: all(r.state or r.site for r in central.reports()))

    def _await(self, is_ready: Callable[[KindView], bool]) -> KindView | None:
        while not self._ended.wait(_POLL_S):
            for view in self._do(lambda _, now: self._states.views(now)):
                if view.problem:
                    raise LociqError(view.problem)
                if FEATURES[0] in view.columns and is_ready(view):
                    return view
        return None

    def _do(self, action: Callable[[Central, float], _Result]) -> _Result:
        return self._live.call(action, timeout_s=120)


def _nearest_name(state: StateView) -> str:
    medians = np.array([state.typical[column][1] for column in FEATURES])
    return min(TYPICAL, key=lambda name: float(np.linalg.norm((medians - TYPICAL[name]) / NOISE)))
