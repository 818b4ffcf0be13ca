"""An even sample of all the choices made, from which their regret is estimated in hindsight."""

from dataclasses import dataclass

import numpy as np

from lociq.bandits.bandit import ContextualBandit
from lociq.bandits.contexts import Point
from lociq.bandits.draws import draw
from lociq.common.bundle import Arrays

MAX_SAMPLES = 2048


@dataclass(slots=True)
class SampledChoice:
    reading: int
    labels: int
    """How many had come by then."""
    asked: int
    """How many of those answered a request."""
    expert: int
    point: Point
    regret: float = 0.0


class RegretHistory:
    def __init__(self) -> None:
        self.samples: list[SampledChoice] = []
        self.share = 1.0

    def wants(self, reading: int) -> bool:
        return draw(reading) < self.share

    def add(self, sample: SampledChoice) -> None:
        self.samples.append(sample)
        if len(self.samples) > MAX_SAMPLES:
            self.share /= 2
            self.samples = [kept for kept in self.samples if self.wants(kept.reading)]

    def review(self, bandit: ContextualBandit) -> None:
        """Judge each choice by what is known now, unless the labels of its time are forgotten."""
        oldest = bandit.labels - len(bandit.window)
        for sample in reversed(self.samples):
            if sample.labels < oldest:
                break
            cell = bandit.cell(sample.point)
            if sample.labels >= oldest + cell.forgotten:
                sample.regret = max(0.0, cell.worth[cell.ranking[0]] - cell.worth[sample.expert])

    def curve(self, points: int) -> list[tuple[int, float, int]]:
        """Readings, the regret up to there in wrong decisions, and the labels asked for."""
        regrets = np.cumsum([sample.regret for sample in self.samples]) / self.share
        shown = np.linspace(0, len(regrets) - 1, min(points, len(regrets))).astype(int)
        return [(self.samples[i].reading, float(regrets[i]), self.samples[i].asked) for i in shown]

    def to_arrays(self) -> Arrays:
        rows = [(s.reading, s.labels, s.asked, s.expert, s.regret, *s.point) for s in self.samples]
        return {"samples": np.array(rows, np.float64), "share": np.array(self.share)}

    def restore(self, arrays: Arrays, moved: dict[int, int]) -> None:
        """The choices of an expert that has gone are dropped."""
        self.share = float(arrays["share"])
        self.samples = [
            SampledChoice(
                int(reading), int(labels), int(asked), moved[expert], tuple(point), regret
            )
            for reading, labels, asked, expert, regret, *point in arrays["samples"].tolist()
            if expert in moved
        ]
