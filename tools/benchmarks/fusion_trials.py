"""What LoadStar's prediction adds to the published `pull`, measured within `train` splits."""

import numpy as np

from benchmarks.fusion import DSA_ROLES, fused_model
from benchmarks.scoring import report, trace_path
from lociq.fleet.loaded import Outcome
from lociq.fleet.plugin import Plugin
from lociq.fleet.settings import CentralSettings
from lociq.plugins.loadstar.markov import Chains
from lociq.plugins.pull import DEFAULT_ROUNDS, DEFAULT_UNITS, Pull, Select
from lociq.protocol.terms import Policy
from lociq.sim.replay import Replay, ReplayOptions
from lociq.traces.read import read_traces
from tests.support.groups import group_model, mixed_pumps

STAYS = 0.9
"""The probability that a component keeps its bin for one more reading. It was not tuned."""


class PredictFromReference(Plugin):
    """The faulty way: the chains take the reference vector for an observation of every component.

    One that is never asked for then seems never to change, and votes for the first reading's class.
    """

    def __init__(self):
        self._chains = {}

    def on_evidence(self, device, readings, now):
        known = device.evidence
        classifier, bins, told = known.classifier, known.reference.bins, len(known.knowledge)
        if device.id not in self._chains:
            self._chains[device.id] = Chains(bins.astype(np.int64), classifier.bin_probability)
        elif readings:
            self._chains[device.id].observe(bins.astype(np.int64), readings)
            self._chains[device.id].step()
        belief, tables = self._chains[device.id].belief, classifier.codebook.log_likelihood
        _add(known, np.einsum("jb,jbc->c", belief[told:], tables[told:]))


class PredictFromWhatWasTold(Plugin):
    """A component's last told value counts by the probability that it still holds."""

    def __init__(self):
        self._ages = {}

    def on_evidence(self, device, readings, now):
        known = device.evidence
        classifier, bins, told = known.classifier, known.reference.bins, len(known.knowledge)
        ages = self._ages.setdefault(device.id, np.zeros(len(bins)))
        ages += readings
        ages[:told][np.array(known.knowledge) < classifier.bins] = 0
        untold = np.arange(told, len(bins))
        _add(known, STAYS ** ages[untold] @ classifier.evidence[untold, bins[untold]])


def _add(known, evidence):
    score = known.classifier.score(known.knowledge) + np.rint(evidence).astype(np.int64)
    known._adopt(Outcome(b"", known.knowledge, score, *known.classifier.decide(score)))


def compare(name, model, trace):
    for title, published, more in (
        ("as published", True, []),
        ("with prediction from the reference", True, [PredictFromReference()]),
        ("with prediction from what was told", True, [PredictFromWhatWasTold()]),
        ("with corrections, the default", False, []),
    ):
        pull = Pull(DEFAULT_UNITS, DEFAULT_ROUNDS, Select.Q, 0.0, published)
        options = ReplayOptions(CentralSettings(policy=Policy.PULL))
        replay = Replay(model, trace, options, [pull, *more])
        report(f"{name}: pull {title}", replay.run().accuracy)
        assert not replay.notices  # the central goes on if a plug-in raises


def run():
    trace = read_traces([trace_path("dsa", "train")])
    fitted = trace.take(np.flatnonzero(trace.source < 3))
    held_out = trace.take(np.flatnonzero(trace.source == trace.source[-1]))
    compare("dsa as five", fused_model(fitted, DSA_ROLES), held_out)
    compare("pumps as three", group_model(), mixed_pumps(2, 600, seed=1))
