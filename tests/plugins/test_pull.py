"""`pull` on the simulator's clock: every request is checked against LOCI by brute force."""

import json
import math
from collections import Counter, defaultdict

import numpy as np
import pytest

from lociq.budget.limit import Budget
from lociq.fleet.events import Report, Send, Status
from lociq.fleet.fetcher import Fetcher
from lociq.fleet.settings import CentralSettings
from lociq.inference.backend import load_backend
from lociq.inference.encoder import Encoder
from lociq.plugins.pull import Pull, Select
from lociq.protocol import frames
from lociq.protocol.terms import Policy
from lociq.sim.network import Faults, FaultyNetwork
from lociq.sim.replay import Replay, ReplayOptions
from lociq.traces.trace import Trace
from tests.inference.oracle import Oracle
from tests.protocol.books import model_of, part_of, random_codebook, wandering
from tests.support.fleet import listened, write_csv

D, L, VECTORS, DEVICES = 8, 3, 3, 4
BOOK = random_codebook(7, components=D, value_bits=L)
MODEL = model_of(part_of(BOOK))
ROUNDING = 0.02


def fleet(ticks):
    """A trace whose labels are what the model makes of whole readings, and its bins."""
    values = np.vstack([wandering(seed, ticks) for seed in range(DEVICES)])
    encoder = Encoder(BOOK, load_backend("numpy"))
    bins = encoder.encode(values)
    times, source = np.tile(np.arange(float(ticks)), DEVICES), np.arange(DEVICES).repeat(ticks)
    label = encoder.posteriors(bins).argmax(axis=1)
    trace = Trace(MODEL.inputs, values, times, tuple("abcd"), source, MODEL.classes, label)
    return trace, bins.reshape(DEVICES, ticks, D)


def play(trace, units, rounds=3, select=Select.Q, network=None, published=True, **settings):
    """The outcome, and each tick's requests."""
    options = ReplayOptions(CentralSettings(Policy.PULL, **settings))
    replay = Replay(MODEL, trace, options, [Pull(units, rounds, select, 0.0, published)], network)
    asks = defaultdict(list)

    def listen(event):
        for frame in event.message.frames if isinstance(event, Send) else ():
            if isinstance(frame, frames.Ask):
                asks[round(replay.world.now)].append((int(event.device[1:]), frame))

    replay.world.listeners.append(listen)
    return replay.run(), asks


class Published:
    """One source as Wang and Yang describe it."""

    oracle = Oracle(BOOK)

    def __init__(self, reference):
        self.reference = list(reference)

    def read(self, bins):
        self.bins, self.vectors, self.sent = bins, 1, 0

    @property
    def known(self):
        pairs = list(zip(self.bins, self.reference, strict=True))[: self.vectors * L]
        return [{old} if new == old else self.oracle.bins - {old} for new, old in pairs]

    @property
    def unsent(self):
        return [j for j, bins in enumerate(self.known) if len(bins) > 1]

    def q(self):
        if self.vectors == VECTORS and not self.unsent:
            return math.inf
        beta = math.log(D + VECTORS - (self.vectors + self.sent) + 1)
        return self.oracle.alpha(self.known) / beta

    def obey(self, ask):
        """Check that the request is for the better unit, and send it."""
        oracle, known = self.oracle, self.known
        following = self.reference[len(known) : len(known) + L]
        gamma_b = oracle.gamma_b(known, following) if following else -math.inf
        best = max(self.unsent, key=lambda j: oracle.information(j, known[j]), default=None)
        gamma_c = -math.inf if best is None else oracle.gamma_c(known, best)
        if ask.components:
            assert (ask.vectors, ask.components) == (self.vectors, bytes([best]))
            assert gamma_c > gamma_b - ROUNDING
            self.reference[best], self.sent = self.bins[best], self.sent + 1
        else:
            assert ask.vectors == self.vectors + 1
            assert gamma_b > gamma_c - ROUNDING
            self.vectors += 1


def test_with_one_unit_a_round_it_is_the_published_method():
    trace, bins = fleet(40)
    outcome, asks = play(trace, units=3, rounds=0)
    confidences = outcome.confidences.reshape(DEVICES, -1)
    sources, kinds = [Published(own[0]) for own in bins], Counter()
    for tick in range(1, 40):
        for source, own in zip(sources, bins, strict=True):
            source.read(own[tick])
        for device, ask in asks[tick]:
            assert sources[device].q() < min(source.q() for source in sources) + ROUNDING / 2
            sources[device].obey(ask)
            kinds[bool(ask.components)] += 1
        assert len(asks[tick]) == 2 * DEVICES or all(s.q() == math.inf for s in sources)
        expected = [source.oracle.posterior(source.known).max() for source in sources]
        assert confidences[:, tick] == pytest.approx(expected, abs=ROUNDING)
    assert min(kinds[True], kinds[False]) > 50


def units_asked(asks):
    vectors = {device: ask.vectors - 1 for device, ask in asks}
    return sum(vectors.values()) + sum(len(ask.components) for _, ask in asks)


@pytest.mark.parametrize("rounds", [1, 2, 3])
def test_rounds_bound_the_messages_and_units_bound_what_they_ask_for(rounds):
    _, asks = play(fleet(40)[0], units=3, rounds=rounds)
    assert max(max(Counter(d for d, _ in tick).values()) for tick in asks.values()) == rounds
    assert max(map(units_asked, asks.values())) == 2 * DEVICES


def test_one_unit_asks_nothing_and_enough_units_equal_the_whole_reading():
    trace, _ = fleet(40)
    assert not play(trace, units=1)[1]
    assert np.array_equal(play(trace, units=D + VECTORS, rounds=0)[0].states, trace.label)


def test_the_lowest_q_beats_chance_and_taking_turns():
    trace, _ = fleet(120)
    wrong = {s: (play(trace, 2, 0, s)[0].states != trace.label).sum() for s in Select}
    assert wrong[Select.Q] < 0.9 * min(wrong[Select.RANDOM], wrong[Select.ROUND_ROBIN])


def test_lost_requests_and_answers_hold_up_no_later_tick():
    trace, _ = fleet(100)
    outcome, asks = play(trace, units=6, network=FaultyNetwork(Faults(loss=0.03)))
    assert set(range(60, 100)) <= asks.keys()
    assert (outcome.states == trace.label).reshape(DEVICES, -1)[:, 60:].mean() > 0.8


def test_requests_stay_within_a_budget():
    trace, _ = fleet(100)
    free, capped = (play(trace, 4, budget=b)[0].bill for b in (None, Budget.parse("250B/reading")))
    assert 150 * len(trace) < capped.data_bytes <= 250 * len(trace) < free.data_bytes


def test_corrections_follow_every_reading_with_fewer_requests_than_the_published_method():
    trace, _ = fleet(200)
    (exact, asks), (published, more) = (play(trace, 5, published=flag) for flag in (False, True))
    assert exact.accuracy > 0.99 and exact.accuracy > published.accuracy + 0.02
    assert sum(map(len, asks.values())) < sum(map(len, more.values())) / 4
    changes = (np.diff(trace.label.reshape(DEVICES, -1)) != 0).sum()
    assert sum(map(len, asks.values())) <= changes


def test_corrections_spend_no_more_units_than_the_readings_have_earned(monkeypatch):
    spent, ask = [], Fetcher.ask

    def counted(self, device, *words):
        spent.append(device.evidence.dispute)
        return ask(self, device, *words)

    monkeypatch.setattr(Fetcher, "ask", counted)
    trace, _ = fleet(200)
    assert not play(trace, 1, published=False)[1]
    outcome, _ = play(trace, 2, published=False)
    assert len(trace) / 2 < sum(spent) <= len(trace)
    wrong = outcome.states != trace.label
    assert wrong.any() and outcome.confidences[wrong].mean() < outcome.confidences[~wrong].mean()


def test_a_state_that_is_disputed_twice_running_is_not_shown_as_live():
    trace, _ = fleet(200)
    options = ReplayOptions(CentralSettings(Policy.PULL))
    replay = Replay(MODEL, trace, options, [Pull(1, 3, Select.Q, 0.0, False)])  # none to correct it
    reports = listened(replay, Report)
    wrong = (replay.run().states != trace.label).reshape(DEVICES, -1)
    twice = np.argwhere(wrong[:, 1:] & wrong[:, :-1])
    assert len(twice) > 50
    for device, tick in twice:
        shown = [r for r in reports if r.subject == f"d{device}" and r.at < tick + 1.5][-1]
        assert (shown.status, shown.confidence) == (Status.THROTTLED, 0)


def test_from_the_command_line_more_units_buy_accuracy(lociq, tmp_path):
    MODEL.save(tmp_path / "model.lq")
    write_csv(fleet(40)[0], tmp_path / "trace.csv")
    few, many = (
        json.loads(lociq(*f"replay model.lq trace.csv --policy pull --json {units}".split()).out)
        for units in ("--units 1", "--units 11 --rounds 0 --published")
    )
    assert few["accuracy"] < many["accuracy"] == 1
    assert few["messages"] == few["readings"] < many["messages"]
