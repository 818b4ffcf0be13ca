"""What the constants in the choice of experts cost, each moved down and up from its value.

Wrong decisions above the best choice, summed over seven seeded streams of 6,000 readings.
"""

from unittest import mock

import numpy as np

from benchmarks.scoring import report
from lociq.bandits import bandit, lender, partition, relevance
from tests.bandits import streams
from tests.bandits.streams import play, site_for

WORLDS = [
    getattr(streams, name)
    for name in ["step", "waves", "niche", "chequers", "flat", "devices", "swap"]
]
TRIED = [
    (relevance, "CUT_NATS", (-2.0, 1.0)),
    (partition, "DRIFT_NATS", (6.0, np.inf)),
    (partition, "PRIOR_LABELS", (0.5, 8.0)),
    (partition, "HIDDEN_LOSS", (0.25, 1.0)),
    (bandit, "TRIAL_RATE", (3.0, 12.0)),
]


def run():
    _measure("as they are")
    for module, name, values in TRIED:
        for value in values:
            with mock.patch.object(module, name, value):
                _measure(f"{name} = {value:g}")
    _training()


def _training():
    for doubt in (0.02, 0.05, lender.TRAINED_DOUBT, np.inf):
        with mock.patch.object(lender, "TRAINED_DOUBT", doubt):
            together = np.mean([streams.cooperation(3000, seed) for seed in (10, 12, 14)], (0, 1))[
                1
            ]
        report(f"TRAINED_DOUBT = {doubt:g}: accuracy of two sites that cooperate", together)


def _measure(title):
    asking, given, runs = 0, 0, []
    seeds = range(10, 12)
    for stream in (world(6000, seed) for world in WORLDS for seed in seeds):
        played = play(site_for(stream, label_cost=1), stream)
        asking += played.regret[-1] + played.asked[-1]
        site = site_for(stream)
        given += play(site, stream, label_every=5).regret[-1]
        runs.append(site.runs / site.readings)
    report(f"{title}: regret plus labels, asking at a cost of 1", asking / len(seeds))
    report(f"{title}: regret with every 5th label", given / len(seeds))
    report(f"{title}: expert runs per reading with every 5th label", np.mean(runs))
