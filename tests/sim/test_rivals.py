"""Each rival against a plain loop that does the same, row by row."""

import zlib
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from lociq.agent.settings import AgentSettings
from lociq.budget.limit import Budget
from lociq.model.forest import rival_forest
from lociq.sim.playlist import Playlist
from lociq.sim.pumps import simulate_pumps
from lociq.sim.replay import ReplayOptions
from lociq.sim.rivals.arena import Arena
from lociq.sim.rivals.choice import merit_within
from lociq.sim.rivals.labels import floor
from lociq.sim.rivals.roster import RIVALS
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


def arena_of(model, trace, **options):
    return Arena(Playlist(model, trace), ReplayOptions(**options))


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
    outcome = RIVALS[policy].play(arena_of(model, trace), setting)
    expected = rival_forest(model).posteriors(trace.values[held]).argmax(axis=1)
    assert outcome.states.tolist() == expected.tolist()
    assert outcome.bill.data_bytes == len(sent) * (EMPTY_MESSAGE_BYTES + 4 * 6)
    assert outcome.bill.connections == len(STREAMS)


def test_batches_carry_every_reading_and_tell_nothing_early(trace, monkeypatch):
    packed, compress = [], zlib.compress
    monkeypatch.setattr(zlib, "compress", lambda raw, **k: packed.append(raw) or compress(raw, **k))
    playlist = Playlist(small_model(), trace)
    packed.clear()
    outcome = RIVALS["batch"].method(Arena(playlist, ReplayOptions()), 16)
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
    outcome = RIVALS[policy].play(arena_of(model, trace), repeats)
    assert outcome.states.tolist() == held.tolist()
    assert outcome.bill.data_bytes == messages * (EMPTY_MESSAGE_BYTES + 1)


@pytest.mark.parametrize("dead", [(), ("node0",)])
def test_the_vote_and_the_best_unit(trace, dead):
    model = group_model()
    arena = arena_of(model, trace, dead_roles=dead)
    roles = [role for role in model.roles if role.name not in dead]
    units = [on_change(own_labels(model, trace, role), 2) for role in roles]
    units.sort(key=lambda unit: -np.mean(unit[0] == trace.label))
    votes = [Counter(said).most_common(1)[0][0] for said in np.stack([held for held, _ in units]).T]

    vote, best = (RIVALS[policy].play(arena, 2) for policy in ("vote", "best-unit"))
    assert vote.states.tolist() == votes
    assert vote.bill.messages == sum(messages for _, messages in units)
    assert best.states.tolist() == units[0][0].tolist()
    assert (best.bill.messages, best.devices) == (units[0][1], 2)
    assert best.readings == vote.readings == len(trace) * len(roles)


def test_the_floor_is_one_message_for_each_true_change(trace):
    outcome = floor(arena_of(small_model(), trace))
    assert outcome.accuracy == 1
    assert outcome.bill.messages == on_change(trace.label, 1)[1]


@pytest.mark.parametrize("policy", ["batch", "periodic", "deadband", "debounce"])
def test_the_order_of_a_files_rows_changes_nothing(trace, policy):
    order = np.random.default_rng(0).permutation(len(trace))
    plain, shuffled = (
        RIVALS[policy].play(arena_of(small_model(), each), 2) for each in (trace, trace.take(order))
    )
    assert shuffled.states.tolist() == plain.states[order].tolist()
    assert shuffled.bill == plain.bill


def test_rivals_pay_for_tls_and_for_sleeping(trace):
    def bill(**settings):
        arena = arena_of(small_model(), trace, device=AgentSettings("d0", **settings))
        return RIVALS["debounce"].play(arena, 3).bill

    plain = bill()
    assert bill(tls=True).data_bytes == plain.data_bytes + 22 * plain.messages
    assert bill(sleeps=True).connections == plain.messages
    assert bill(keepalive_s=50).upkeep_bytes == plain.upkeep_bytes + (2 + 1 + 3) * 160


def test_the_best_setting_is_the_most_accurate_that_fits_or_else_the_cheapest(trace):
    rival, arena = RIVALS["periodic"], arena_of(small_model(), trace)
    attempts = [rival.play(arena, setting) for setting in (2, 8, 16, 64)]

    def chosen(budget):
        best = max(attempts, key=merit_within(budget and Budget.parse(budget)))
        return best.extras["rival"]["setting"]

    assert chosen(None) == 2
    assert chosen("20B/reading") == 8
    assert chosen("0.1B/reading") == 64
    assert chosen("2MB/day") == 16  # two pumps, each 139 bytes every 16 s, and keepalives
