"""Additions to `push` and `pull` that were tried and left out, measured within `train` splits."""

import math

import numpy as np

from benchmarks.fusion import DSA_ROLES, fused_model
from benchmarks.scoring import report, trace_path
from lociq.fleet.plugin import Plugin
from lociq.fleet.settings import CentralSettings
from lociq.plugins.loadstar.markov import Chains
from lociq.plugins.loadstar.need import LEAST_RISK, Forecast, Measure, needs
from lociq.plugins.loadstar.polling import Polling
from lociq.plugins.pull import DEFAULT_ROUNDS, DEFAULT_UNITS, Pull, Select
from lociq.protocol.terms import Policy
from lociq.sim.replay import Replay, ReplayOptions
from lociq.traces.read import read_traces
from tests.support.groups import group_model, mixed_pumps

PRICES = (0.35, 0.7, 1.4, 2.8, 5.6)
WIDE_MARGIN = 0.9
DEARER_STEPS = 16


class AskTheOthers(Polling):
    """When a member speaks against its group, poll the other member with the highest Q_obs."""

    def __init__(self):
        super().__init__(Measure.Q_OBS, 0.0)
        self._doubted, self._polled_at = {}, -math.inf

    def on_evidence(self, device, readings, now):
        super().on_evidence(device, readings, now)
        if now != self._polled_at:
            self._doubted[device.group] = device

    def tick(self, now):
        self._schedule(now)
        self._ticks += 1
        for polled in self._polled.values():
            polled.forecast.chains.step()
        doubted, self._doubted = self._doubted, {}
        for name, speaker in doubted.items():
            group = self.host.groups[name]
            members = [self._polled[m.id] for m in group.members.values() if m.current]
            if speaker.state != group.shown.state and len(members) > 1:
                gains = needs(Measure.Q_OBS, [member.forecast for member in members], self._rng)
                gain, best = max(zip(gains, members, strict=True), key=lambda pair: pair[0])
                if best.device is not speaker and gain > LEAST_RISK:
                    self._polled_at = now
                    self.host.poll(best.device, now)


class SendTheMargin(Plugin):
    """A member that its sure group has overruled twice running gets four times the price."""

    def start(self, host, now):
        super().start(host, now)
        self._overruled = {}
        usual = host._controller._price
        host._controller._price = lambda account, now: (
            usual(account, now) + DEARER_STEPS * (self._overruled.get(account, 0) >= 2)
        )

    def on_evidence(self, device, readings, now):
        group = self.host.groups[device.group]
        report = group.report(now)
        idle = group.shown and report.state == group.shown.state and report.confidence > WIDE_MARGIN
        count = self._overruled.get(device.account, 0)
        self._overruled[device.account] = count + 1 if idle else 0


class Predict(Plugin):
    """Take the Markov prediction for whatever the central has not been told of this reading."""

    def __init__(self, between_frames):
        self._between_frames, self._chains, self._seen_at = between_frames, {}, {}
        self._wake_at = math.inf

    def next_wake(self):
        return self._wake_at

    def on_evidence(self, device, readings, now):
        period_s = device.loaded_model.part.period_s
        if self._between_frames:
            self._wake_at = min(self._wake_at, now + period_s)
        bins = np.array(device.reference.values)
        if device.id not in self._chains:
            self._chains[device.id] = Chains(bins, device.classifier.bin_probability)
        elif readings:
            self._chains[device.id].observe(bins, readings)
            self._chains[device.id].step()
        self._seen_at[device.id] = now
        self._conclude(device, len(device.knowledge))

    def tick(self, now):
        self._wake_at = now + self.host.plans[""].current.period_s
        for name, chains in self._chains.items():
            if (device := self.host.devices[name]).current and self._seen_at[name] < now:
                chains.step()
                self._conclude(device, 0)
                self.host.report(device, now)

    def _conclude(self, device, known):
        tables, belief = device.classifier.codebook.log_likelihood, self._chains[device.id].belief
        predicted = np.einsum("jb,jbc->c", belief[known:], tables[known:])
        told = device.classifier.score(np.array(device.knowledge[:known], np.int64))
        device.conclude(told + np.rint(predicted).astype(np.int64))


class PullByRisk(Pull):
    """`pull`, with 1/Q_obs in place of a member's own margin α."""

    def start(self, host, now):
        super().start(host, now)
        self._forecasts, self._risks, self._draws = {}, {}, np.random.default_rng(0)

    def tick(self, now):
        for group in self.host.groups.values() if now >= self._opens_at else ():
            if members := [member for member in group.members.values() if member.reference]:
                risks = needs(Measure.Q_OBS, list(map(self._forecast, members)), self._draws)
                self._risks.update(zip(members, risks, strict=True))
        super().tick(now)

    def _forecast(self, device):
        bins = np.array(device.reference.values)
        if forecast := self._forecasts.get(device):
            forecast.chains.observe(bins, 1)
        else:
            forecast = self._forecasts[device] = Forecast(
                device.loaded_model, device.classifier, bins
            )
        forecast.chains.step()
        return forecast

    def _push(self, source):
        source.alpha = 1 / self._risks.get(source.device, 1)
        super()._push(source)


def played(model, trace, plugins, **settings):
    outcome = Replay(model, trace, ReplayOptions(CentralSettings(**settings)), plugins).run()
    return outcome.bill.data_bytes / outcome.readings, outcome.accuracy


def against_push(name, model, trace, trials):
    """Each trial at two prices, against plain `push` at the same bytes."""
    spent, accuracy = zip(*sorted(played(model, trace, [], price=p) for p in PRICES), strict=True)
    for title, make in trials.items():
        gains = []
        for price in PRICES[2:4]:
            cost, found = played(model, trace, [make()], price=price)
            gains.append(found - np.interp(np.log(cost), np.log(spent), accuracy))
        report(f"{name}: {title}: accuracy gained at equal bytes", np.mean(gains))


def against_pull(name, model, trace):
    def accuracy(kind, *more):
        pull = kind(DEFAULT_UNITS, DEFAULT_ROUNDS, Select.Q, 0.0)
        return played(model, trace, [pull, *more], policy=Policy.PULL)[1]

    plain = accuracy(Pull)
    report(f"{name}: pull with prediction: accuracy gained", accuracy(Pull, Predict(False)) - plain)
    report(f"{name}: pull by Q_obs: accuracy gained", accuracy(PullByRisk) - plain)


def run():
    trace = read_traces([trace_path("dsa", "train")])
    fitted, held_out = (trace.take(np.flatnonzero((trace.source < 3) == b)) for b in (True, False))
    trials = {
        "poll another member": AskTheOthers,
        "margin as price": SendTheMargin,
        "push with prediction": lambda: Predict(True),
    }
    problems = {
        "dsa as five": (fused_model(fitted, DSA_ROLES), held_out),
        "pumps as three": (group_model(), mixed_pumps(8, 600, seed=1)),
    }
    for name, (model, trace) in problems.items():
        against_push(name, model, trace, trials)
        against_pull(name, model, trace.take(np.flatnonzero(trace.source == trace.source[-1])))
