"""Each rival against a plain loop that does the same, row by row."""

import zlib
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from lociq.agent.settings import AgentSettings
from lociq.budget.limit import Budget
from lociq.fleet.settings import CentralSettings
from lociq.model.forest import rival_forest
from lociq.model.rules import parse_rules
from lociq.sim.options import ReplayOptions
from lociq.sim.playlist import Playlist
from lociq.sim.points import Point
from lociq.sim.pumps import simulate_pumps
from lociq.sim.replay import Replay
from lociq.sim.rivals.billing import billed
from lociq.sim.rivals.catalogue import RIVALS
from lociq.sim.rivals.inputs import RivalInputs
from lociq.sim.rivals.labels import floor
from tests.model.problems import trace_of
from tests.support.fleet import small_model
from tests.support.groups import group_model

ROWS, GAP_AT = 150, 100
STREAMS = [range(GAP_AT), range(GAP_AT, ROWS), range(ROWS, 2 * ROWS)]
EMPTY_MESSAGE_BYTES = 2 + 2 + len("lq/0/d0") + 104


@pytest.fixture(scope="module")
def trace():
    """Two pumps, the first of which is off for an hour."""
    made = simulate_pumps(2, ROWS, seed=3, dwell_rows=20)
    return replace(made, times_s=made.times_s + 3600 * np.isin(np.arange(2 * ROWS), STREAMS[1]))


def play(policy, setting, model, trace, **options):
    options = ReplayOptions(**options)
    inputs = RivalInputs(Playlist(model, trace), options.dead_roles)
    return RIVALS[policy].play(inputs, setting, options)[0]


def on_change(labels, repeats):
    """The label held at each row, and the number of messages."""
    held, messages = [], 0
    for stream in STREAMS:
        for row in stream:
            recent = labels[max(row - repeats + 1, stream[0]) : row + 1].tolist()
            news = row == stream[0] or (recent == [labels[row]] * repeats and recent[0] != held[-1])
            held.append(labels[row] if news else held[-1])
            messages += news
    return np.array(held), messages


def own_labels(model, trace, role):
    columns = [trace.features.index(name) for name in role.part.columns]
    return rival_forest(model, role.name).posteriors(trace.values[:, columns]).argmax(axis=1)


@pytest.mark.parametrize(
    ("policy", "setting"), [("raw-forest", 1), ("periodic", 7), ("deadband", 0.5), ("deadband", 2)]
)
def test_the_centre_judges_the_last_reading_sent(trace, policy, setting):
    model, sent, held = small_model(), [], []
    for stream in STREAMS:
        for row in stream:
            due = (row - stream[0]) % setting == 0
            if policy == "deadband" and row != stream[0]:
                moved = abs(trace.values[row] - trace.values[sent[-1]])
                due = (moved > setting * trace.values.std(axis=0)).any()
            sent += [row] * bool(due)
            held.append(sent[-1])
    outcome = play(policy, setting, model, trace)
    expected = rival_forest(model).posteriors(trace.values[held]).argmax(axis=1)
    assert outcome.states.tolist() == expected.tolist()
    assert outcome.bill.data_bytes == len(sent) * (EMPTY_MESSAGE_BYTES + 4 * 6)
    assert outcome.bill.connections == len(STREAMS)


def test_batches_carry_every_reading_and_tell_nothing_early(trace, monkeypatch):
    packed, compress = [], zlib.compress
    monkeypatch.setattr(zlib, "compress", lambda raw, **k: packed.append(raw) or compress(raw, **k))
    playlist = Playlist(small_model(), trace)
    packed.clear()
    outcome = RIVALS["batch"].play(RivalInputs(playlist), 16, ReplayOptions())[0]
    batches = [np.frombuffer(raw, "<f4").reshape(6, -1).T for raw in packed]
    assert np.array_equal(np.concatenate(batches), trace.values)
    assert max(map(len, batches)) == 16
    assert outcome.bill.messages == len(batches)
    arrivals = np.cumsum([len(batch) for batch in batches]) - 1
    assert set(np.flatnonzero(np.diff(outcome.confidences)) + 1) <= set(arrivals)


@pytest.mark.parametrize(
    ("policy", "repeats"), [("on-change", 1), ("debounce", 2), ("debounce", 5)]
)
def test_a_label_is_sent_once_it_has_held(trace, policy, repeats):
    model = small_model()
    held, messages = on_change(own_labels(model, trace, model.roles[0]), repeats)
    outcome = play(policy, repeats, model, trace)
    assert outcome.states.tolist() == held.tolist()
    assert outcome.bill.data_bytes == messages * (EMPTY_MESSAGE_BYTES + 1)


@pytest.mark.parametrize("dead", [(), ("node0",)])
def test_the_vote_and_the_best_unit(trace, dead):
    model = group_model()
    roles = [role for role in model.roles if role.name not in dead]
    units = [on_change(own_labels(model, trace, role), 2) for role in roles]
    units.sort(key=lambda unit: -np.mean(unit[0] == trace.label))
    votes = [Counter(said).most_common(1)[0][0] for said in np.stack([held for held, _ in units]).T]

    vote, best = (
        play(policy, 2, model, trace, dead_roles=dead) for policy in ("vote", "best-unit")
    )
    assert vote.states.tolist() == votes
    assert vote.bill.messages == sum(messages for _, messages in units)
    assert best.states.tolist() == units[0][0].tolist()
    assert (best.bill.messages, best.devices) == (units[0][1], 2)
    assert best.readings == vote.readings == len(trace) * len(roles)


def test_the_floor_is_one_message_for_each_true_change(trace):
    inputs = RivalInputs(Playlist(small_model(), trace))
    outcome = billed(inputs, floor(inputs), ReplayOptions())
    assert outcome.accuracy == 1
    assert outcome.bill.messages == on_change(trace.label, 1)[1]


@pytest.mark.parametrize("policy", ["batch", "periodic", "deadband", "debounce"])
def test_the_order_of_a_files_rows_changes_nothing(trace, policy):
    order = np.random.default_rng(0).permutation(len(trace))
    plain, shuffled = (play(policy, 2, small_model(), each) for each in (trace, trace.take(order)))
    assert shuffled.states.tolist() == plain.states[order].tolist()
    assert shuffled.bill == plain.bill


def test_rivals_pay_for_tls_for_sleeping_and_for_keepalives(trace):
    def bill(tls=False, **settings):
        device = AgentSettings("d0", **settings)
        return play("debounce", 3, small_model(), trace, device=device, tls=tls).bill

    plain = bill()
    assert bill(tls=True).data_bytes == plain.data_bytes + 22 * plain.messages
    assert bill(sleeps=True).connections == plain.messages
    assert bill(keepalive_s=50).recurring_bytes == pytest.approx(24 * plain.recurring_bytes)
    assert plain.recurring_bytes == pytest.approx(160 * 2 * ROWS / 1200)


@pytest.mark.parametrize(
    "link",
    [
        {},
        {"link": "coap"},
        {"tls": True, "idle_limit_s": 120},
        {"device": AgentSettings("d0", sleeps=True)},
    ],
    ids=str,
)
def test_with_nothing_to_tell_a_rival_has_the_same_upkeep_as_lociq(link):
    model, week = small_model(), simulate_pumps(1, 2000, seed=1, dwell_rows=1e9, period_s=300)
    role = model.roles[0]
    model = replace(model, roles=(replace(role, part=replace(role.part, period_s=300)),))
    ours = Replay(model, week, ReplayOptions(**link)).run().month
    rival = play("debounce", 8, model, week, **link).month
    # lociq's heartbeat has a header of a few bytes, and a rival's is empty.
    assert 0.93 * ours.upkeep_bytes < rival.upkeep_bytes <= ours.upkeep_bytes


def test_the_best_setting_is_the_most_accurate_that_fits_or_else_the_cheapest(trace):
    attempts = [play("periodic", setting, small_model(), trace) for setting in (2, 8, 16, 64)]

    def chosen(budget):
        options = ReplayOptions(CentralSettings(budget=budget and Budget.parse(budget)))
        best = max(attempts, key=lambda each: Point.of("", "", each, options).merit)
        return best.extras["rival"]["setting"]

    assert chosen(None) == 2
    assert chosen("20B/reading") == 8
    assert chosen("0.1B/reading") == 64
    assert chosen("2MB/day") == 16  # two pumps, each 139 bytes every 16 s, and keepalives


def test_a_threshold_waits_out_pauses_and_dates_its_changes_back():
    wash, labels = np.repeat([500, 2, 500, 2], [40, 6, 40, 114]), np.repeat([1, 0], [86, 114])
    power = np.random.default_rng(0).normal(np.tile(wash, 8), 0.2)
    trace = trace_of(power[:, None], np.tile(labels, 8), times_s=10.0 * np.arange(len(power)))
    (off, on), (column,) = trace.classes, trace.features
    states = f'[[state]]\nname = "{on}"\nwhen.{column}.above = 9\n[[state]]\nname = "{off}"'
    model = parse_rules(f"version = 1\n{states}")
    patient, hasty = (play("threshold", factor, model, trace) for factor in (1, 0.01))
    assert 2 * patient.bill.messages == 32 <= hasty.bill.messages
    assert patient.summary()["history_accuracy"] > 0.999 > patient.accuracy
    assert "through breaks of under" in patient.extras["rival"]["headline"]
    assert not RIVALS["debounce"].suits(model)


@pytest.mark.parametrize("delay_s", [0, 20])
def test_on_a_site_a_rival_shares_its_link_and_its_packets(trace, delay_s):
    model, device = small_model(), AgentSettings("d0", max_delay_s=delay_s)
    apart, site = (
        play("periodic", 7, model, trace, **how) for how in ({}, {"site": True, "device": device})
    )
    sent_s = sorted(trace.times_s[row] for stream in STREAMS for row in stream[::7])
    leaving_s = []
    for at in sent_s:
        if not leaving_s or at > leaving_s[-1]:
            leaving_s.append(at + delay_s)
    assert (site.bill.messages, site.bill.connections) == (len(leaving_s), 1)
    assert site.bill.payload_bits == apart.bill.payload_bits + 8 * len(sent_s)
    assert site.totals() == apart.totals()
    assert (site.accuracy < apart.accuracy) == bool(delay_s)
