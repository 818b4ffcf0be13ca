import numpy as np
import pytest

from lociq.bandits import history, saving
from lociq.bandits.experts import tags_between
from lociq.bandits.overview import overview
from lociq.bandits.requests import MAX_OPEN
from lociq.common.errors import MalformedError
from tests.bandits import streams
from tests.bandits.streams import Stream, play, site_for, stored


def learner_of(site):
    return overview(site)["learners"][0]


def regions_of(site):
    return {region["where"]: region["expert"] for region in learner_of(site)["regions"]}


@pytest.mark.slow
def test_regret_and_labels_grow_sublinearly():
    stream = streams.waves(100_000)
    site = site_for(stream, label_cost=1)
    played = play(site, stream)
    assert streams.exponent(played.regret) < 0.9
    assert streams.exponent(played.asked) < 0.9
    assert site.runs == len(stream) + 2 * site.labels
    assert len(site.learners[0].history.samples) <= history.MAX_SAMPLES


def test_dearer_labels_are_asked_for_less():
    stream = streams.step(3000)
    cheap, dear = (play(site_for(stream, label_cost=cost), stream).asked[-1] for cost in (1, 20))
    assert 0 < dear < cheap / 3


def test_unanswered_requests_block_nothing_and_lapse():
    stream = streams.step(1000)
    site = site_for(stream, label_cost=1, request_lifetime_s=300)
    played = play(site, stream, answers=False)
    assert np.array_equal(played.right, stream.values[:, 0] == 0)
    assert len(overview(site)["label_requests"]) == MAX_OPEN
    assert site.requests.made == 4 * MAX_OPEN
    assert site.runs == len(stream)


def test_relevance_finds_one_context_in_ten_and_beats_partitioning_all():
    stream = streams.step(5000, contexts=10)
    site = site_for(stream)
    regret = play(site, stream, label_every=4).regret[-1]
    assert learner_of(site)["relevant"] == ["x9"]
    rivals = [streams.partitioning_all(stream, n, label_every=4).regret[-1] for n in (32, 256)]
    assert regret < min(rivals) / 2


@pytest.mark.parametrize(
    ("world", "relevant"), [(streams.chequers, {"x1", "x3"}), (streams.flat, set())]
)
def test_relevance_names_pairs_and_nothing_else(world, relevant):
    stream = world(1200)
    site = site_for(stream)
    play(site, stream, label_every=1)
    assert set(learner_of(site)["relevant"]) == relevant


def test_units_do_not_matter():
    plain = streams.step(800)
    warped = Stream(np.exp(40 * plain.contexts) - 1e6, plain.accuracy, plain.seed)
    one, other = (play(site_for(s), s, label_every=1).right.mean() for s in (plain, warped))
    assert one == pytest.approx(other, abs=0.005)
    assert one > 0.85


def test_text_values_are_grouped_and_named():
    stream = streams.devices(3000)
    site = site_for(stream)
    play(site, stream, label_every=1, delay=50)
    listed = "pump0, pump12, pump15, pump18, pump21, pump24, pump27, pump3 or 2 more"
    assert regions_of(site) == {f"x0 is {listed}": "e0", f"x0 is not {listed}": "e1"}


def test_missing_values_are_a_place_of_their_own():
    stream = streams.step(600)
    stream.contexts = np.where(stream.contexts < 0.37, np.nan, 5.0)
    site = site_for(stream)
    play(site, stream, label_every=1)
    assert regions_of(site) == {"x0 is missing": "e0", "x0 is given": "e1"}


@pytest.mark.parametrize(("settings", "most"), [({"window": 200}, 10), ({}, 50)])
def test_it_recovers_when_the_experts_swap(settings, most):
    stream = streams.swap(4500)
    site = site_for(stream, **settings)
    regret = play(site, stream, label_every=3).regret
    assert regret[3100] - regret[3000] > 25
    assert regret[-1] - regret[-500] < most  # 150 without recovery
    assert site.learners[0].bandit.root_labels <= site.settings.window
    assert learner_of(site)["regret"][-1]["choices"] < 2 * regret[-1]


def test_the_estimated_regret_follows_the_true():
    stream = streams.step(6000, contexts=3)
    site = site_for(stream)
    regret = play(site, stream, label_every=10, delay=200).regret[-1]
    assert learner_of(site)["regret"][-1]["choices"] == pytest.approx(regret, rel=0.35)


def test_withdrawn_labels_leave_no_trace():
    stream = streams.witnesses(300)
    site = site_for(stream, [(0, 1), (2, 3)])
    play(site, stream, label_every=1)
    site.withdraw(tags_between("device", 0, 299), 300)
    assert regions_of(site) == {"everywhere": "e0"}
    assert site.hedge.mistakes == [0, 0, 0]


@pytest.mark.parametrize(
    ("world", "teams"), [(streams.devices, None), (streams.witnesses, [(0, 1), (2, 3), (4, 5)])]
)
def test_a_restart_changes_nothing(world, teams):
    stream = world(900)
    steady, restarted = site_for(stream, teams), site_for(stream, teams)
    play(steady, stream, label_every=2, rows=range(600))
    saving.restore(restarted, *stored(steady))
    for site in (steady, restarted):
        play(site, stream, label_every=2, rows=range(600, 900))
    assert overview(restarted) == overview(steady)


def test_what_was_learnt_outlives_a_new_expert_but_not_new_contexts():
    stream = streams.quarters(800)
    before = site_for(stream, [(0, 1)])
    play(before, stream, label_every=1)
    after = site_for(stream, [(2, 1, 0)])
    saving.restore(after, *stored(before))
    assert regions_of(after) == regions_of(before)
    assert len(regions_of(after)) > 1

    other = site_for(streams.chequers(1))
    saving.restore(other, *stored(before))
    assert other.labels == 0
    with pytest.raises(MalformedError, match="damaged"), saving.FORMAT.reading():
        saving.restore(other, {}, {})
