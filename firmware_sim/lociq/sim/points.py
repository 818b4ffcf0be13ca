"""One replay as the few figures by which the report compares it with others."""

from typing import NamedTuple, Self

from lociq.sim.options import ReplayOptions
from lociq.sim.outcome import Outcome
from lociq.sim.plans import broken_cap
from lociq.sim.scores import Detection

LEAST_SKILL, GOOD_SKILL = 0.2, 0.7
"""Shares of guessing's mistakes that are avoided. Below the first, Cohen's κ is called slight, and
the second is well within what is called substantial."""


class Point(NamedTuple):
    title: str
    flags: str
    """What makes `lociq replay` play it."""
    accuracy: float
    month_bytes: float
    """Data and upkeep of a site, or else of one source: a device, or a group's deployed members."""
    fits: bool = True
    """It keeps within the caps or, without any, spends no more than lociq does on its link."""
    serves: bool = True
    devices: int = 1
    """That share `month_bytes`."""
    heartbeat_s: float = 0.0
    bytes_per_reading: float = 0.0
    balanced_accuracy: float | None = None
    detection: Detection | None = None
    hours_error: float | None = None
    """The greatest over the states, as a share of the true hours."""

    @classmethod
    def of(cls, title: str, flags: str, outcome: Outcome, asked: ReplayOptions) -> Self:
        among = 1 if asked.site else len(outcome.playlist.tracks_by_source)
        totals = [each for each in outcome.totals().values() if each["true_hours"]]
        return cls(
            title,
            flags,
            outcome.accuracy or 0.0,
            sum(outcome.month) * len(outcome.bills) / among,
            not broken_cap(outcome, asked.central),
            serves(outcome),
            outcome.devices // among,
            asked.upkeep(len(outcome.bills)).heartbeat_s,
            outcome.bill.data_bytes / outcome.readings,
            outcome.balanced_accuracy,
            outcome.detection(),
            max((abs(each["hours"] / each["true_hours"] - 1) for each in totals), default=None),
        )

    def repeats(self, other: Self) -> bool:
        return (self.accuracy, self.month_bytes) == (other.accuracy, other.month_bytes)

    @property
    def merit(self) -> tuple[float, ...]:
        """Ranks first the most accurate that fits, or else the cheapest."""
        if self.fits:  # without labels, the most that can be afforded is the best guess
            return 1, self.accuracy, self.month_bytes * (-1 if self.accuracy else 1)
        return 0, -self.month_bytes, self.accuracy


def serves(outcome: Outcome) -> bool:
    """Whether anyone would use it: it is mostly right, and clearly better than guessing.

    Missing most changes is excused only by being right far more often, as where labels flicker.
    Balanced accuracy counts too, so that a model which finds a rare alarm is not dismissed.
    """
    if outcome.accuracy is None:
        return False
    found = outcome.detection()
    least = GOOD_SKILL if 2 * found.missed > found.changes else LEAST_SKILL
    pairs = [
        (outcome.accuracy, outcome.guessing_accuracy),
        (outcome.balanced_accuracy or 0, 1 / len(outcome.recalls())),
    ]
    return any(score > 0.5 and score - guess >= least * (1 - guess) for score, guess in pairs)
