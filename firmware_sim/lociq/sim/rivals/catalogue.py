"""The rivals by name, and the settings among which each may choose."""

from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Literal

import numpy as np

from lociq.common.errors import LociqError
from lociq.model.model import Model
from lociq.sim.options import ReplayOptions
from lociq.sim.outcome import Outcome
from lociq.sim.rivals.billing import billed
from lociq.sim.rivals.inputs import RivalInputs, has_forest


@dataclass(frozen=True)
class Rival:
    policy: str
    title: str
    method: str
    """A module beside this one, and its function. Importing them all would load Numba."""
    settings: tuple[float, ...] = (1,)
    meaning: str = ""
    """Of a setting, which stands for the braces. Empty if there is nothing to set."""
    needs: Literal["lone devices", "groups", None] = None

    def suits(self, model: Model) -> bool:
        fleet = "groups" if model.fused else "lone devices"
        return self.needs in (None, fleet) and has_forest(model)

    def play(self, inputs: RivalInputs, setting: float, *links: ReplayOptions) -> list[Outcome]:
        """One run, as it would be billed under each of those options."""
        run = resolve_name(f"{__package__}.{self.method}")(inputs, setting)
        headline = self.title + (f" ({self.meaning.format(f'{setting:g}')})" * bool(self.meaning))
        about = {"headline": headline, "setting": setting if self.meaning else None}
        return [replace(billed(inputs, run, link), extras={"rival": about}) for link in links]

    def check(self, model: Model, setting: float | None) -> None:
        if not has_forest(model):
            raise LociqError(f"this model holds no forest for --policy {self.policy} to play")
        if not self.suits(model):
            others = ", ".join(name for name, rival in RIVALS.items() if rival.suits(model))
            raise LociqError(
                f"--policy {self.policy} is for {self.needs}, and this model was trained "
                f"{'with' if model.fused else 'without'} --device; its rivals are {others}"
            )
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
_IN_A_ROW = "after {} in a row"
_BANDS = tuple(float(f"{band:.2g}") for band in np.geomspace(1 / 16, 32, 28))

RIVALS = {
    rival.policy: rival
    for rival in (
        Rival("raw-forest", "raw to a forest", "readings:periodic"),
        Rival("batch", "raw in batches", "readings:batches", _ladder(256, 1), "{} to a message"),
        Rival("periodic", "periodic sampling", "readings:periodic", _ladder(8192, 3), "1 in {}"),
        Rival("deadband", "deadband", "readings:deadband", _BANDS, "{} standard deviations"),
        Rival("on-change", "label on change", "labels:best_unit", needs="lone devices"),
        Rival(
            "debounce", "debounced label", "labels:best_unit", _REPEATS, _IN_A_ROW, "lone devices"
        ),
        Rival("vote", "vote of the units", "labels:vote", (1, *_REPEATS), _IN_A_ROW, "groups"),
        Rival("best-unit", "best unit", "labels:best_unit", (1, *_REPEATS), _IN_A_ROW, "groups"),
    )
}
