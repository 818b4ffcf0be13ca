"""The rivals by name, and the settings among which each may choose."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lociq.common.errors import LociqError
from lociq.model.margins import MOST_COLUMNS
from lociq.model.model import Model
from lociq.sim.options import ReplayOptions
from lociq.sim.outcome import Outcome
from lociq.sim.rivals import labels, readings, threshold
from lociq.sim.rivals.billing import billed
from lociq.sim.rivals.inputs import RivalInputs, RivalRun


@dataclass(frozen=True)
class Rival:
    policy: str
    title: str
    method: Callable[[RivalInputs, float], RivalRun]
    settings: tuple[float, ...] = (1,)
    meaning: str = ""
    """Of a setting, which stands for the braces. Empty if there is nothing to set."""
    needs: Literal["lone devices", "groups", "few columns", None] = None

    def suits(self, model: Model) -> bool:
        return not self._objection(model)

    def _objection(self, model: Model) -> str:
        if self.needs == "few columns":
            is_plain = not (model.fused or model.roles[0].part.window_rows)
            fits = is_plain and len(model.inputs) <= MOST_COLUMNS
            return "" if fits else f"takes no windows, groups, or over {MOST_COLUMNS} columns"
        if not any(name.startswith("rival.") for name in model.arrays):
            return "needs a trained model, whose forest it plays"
        if self.needs not in (None, "groups" if model.fused else "lone devices"):
            trained = f"trained {'with' if model.fused else 'without'} --device"
            return f"is for {self.needs}, and this model was {trained}"
        return ""

    def play(self, inputs: RivalInputs, setting: float, *links: ReplayOptions) -> list[Outcome]:
        """One run, as it would be billed under each of those options."""
        run = self.method(inputs, setting)
        detail = run.about or self.meaning.format(f"{setting:g}")
        headline = self.title + f" ({detail})" * bool(detail)
        about = {"headline": headline, "setting": setting if self.meaning else None}
        return [replace(billed(inputs, run, link), extras={"rival": about}) for link in links]

    def check(self, model: Model, setting: float | None) -> None:
        if objection := self._objection(model):
            others = ", ".join(name for name, rival in RIVALS.items() if rival.suits(model))
            raise LociqError(f"--policy {self.policy} {objection}; try {others or 'push'}")
        if setting and not self.meaning:
            raise LociqError(f"--policy {self.policy} has nothing to set; leave out --setting")
        counts_rows = isinstance(self.settings[0], int)
        if setting and counts_rows and not (setting.is_integer() and setting <= 1e9):
            raise LociqError(
                f"--policy {self.policy} counts readings; give --setting a whole number up to 1e9"
            )


def _ladder(most: int, steps_per_doubling: int) -> tuple[int, ...]:
    steps = np.arange(steps_per_doubling, steps_per_doubling * np.log2(most) + 1)
    return tuple(dict.fromkeys(round(2 ** (step / steps_per_doubling)) for step in steps))


_REPEATS = _ladder(256, 3)
_DELAYS = (1.0, 0.01, 0.1, 0.25, 0.5, 2.0, 4.0)
_IN_A_ROW = "after {} in a row"
_BANDS = tuple(float(f"{band:.2g}") for band in np.geomspace(1 / 16, 32, 28))

RIVALS = {
    rival.policy: rival
    for rival in (
        Rival("threshold", "a threshold", threshold.with_delays, _DELAYS, "{}", "few columns"),
        Rival("raw-forest", "raw to a forest", readings.periodic),
        Rival("batch", "raw in batches", readings.batches, _ladder(256, 1), "{} to a message"),
        Rival("periodic", "periodic sampling", readings.periodic, _ladder(8192, 3), "1 in {}"),
        Rival("deadband", "deadband", readings.deadband, _BANDS, "{} standard deviations"),
        Rival("on-change", "label on change", labels.best_unit, needs="lone devices"),
        Rival("debounce", "debounced label", labels.best_unit, _REPEATS, _IN_A_ROW, "lone devices"),
        Rival("vote", "vote of the units", labels.vote, (1, *_REPEATS), _IN_A_ROW, "groups"),
        Rival("best-unit", "best unit", labels.best_unit, (1, *_REPEATS), _IN_A_ROW, "groups"),
    )
}
