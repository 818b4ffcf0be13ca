import numpy as np
import pytest

from lociq.bandits import saving
from lociq.bandits.experts import Prediction, tags_between
from lociq.bandits.messages import ANSWER, QUERY, PeerAnswer, PeerQuery
from lociq.bandits.overview import overview
from lociq.common.errors import MalformedError
from tests.bandits import streams
from tests.bandits.streams import Pair, play, site_for, stored

STREAM = streams.quarters(1600)


@pytest.fixture
def trained():
    pair = Pair(STREAM, [(0, 1), (2, 3)])
    play(pair.sites["north"], STREAM, label_every=1, rows=range(600), after=pair.deliver)
    return pair


def test_cooperation_beats_the_same_sites_alone():
    for alone, together in streams.cooperation(2000):
        assert together > alone + 0.08


def test_a_silent_peer_costs_one_time_out_and_is_used_again_when_back(trained):
    north = trained.sites["north"]
    peer = north.peers["south"]
    sent = peer.readings_sent
    trained.cut = True
    silent = play(north, STREAM, label_every=5, rows=range(600, 1000), after=trained.deliver)
    assert (peer.status, peer.timeouts) == ("silent", 1)
    assert peer.readings_sent - sent <= 3
    assert 0.7 < silent.right.mean() < 0.82

    trained.cut = False
    back = play(north, STREAM, rows=range(1000, 1600), after=trained.deliver)
    assert peer.status == "answering"
    assert back.right[-200:].mean() > 0.85


def test_a_borrower_s_labels_train_the_lender_and_leave_its_own_choice_alone(trained):
    south = trained.sites["south"]
    bandit = south.lenders["north"].bandit
    assert [bandit.cell((x,)).ranking[0] for x in (0.6, 0.9)] == [0, 1]
    assert south.learners[0].bandit.labels == 0

    again = Pair(STREAM, [(0, 1), (2, 3)]).sites["south"]
    saving.restore(again, *stored(south))
    assert again.lenders["north"].bandit.window == bandit.window

    trained.sites["north"].withdraw(tags_between("device", 0, 599), 600)
    trained.deliver(600)
    assert not bandit.window


def test_no_reading_leaves_before_a_peer_answers_or_beyond_the_budget():
    sent = []
    site = site_for(
        STREAM, [(0, 1)], lambda _, query: not sent.append(query), borrow_from=("south",)
    )
    play(site, STREAM, label_every=1, rows=range(300))
    assert 1 < len(sent) < 8
    assert not any(len(PeerQuery.unpack(query).values) for query in sent)

    poor = site_for(STREAM, [(0, 1)], lambda *_: False, borrow_from=("south",))
    play(poor, STREAM, label_every=1, rows=range(50))
    assert overview(poor)["borrowing"][0]["status"] == "over the budget"


def test_a_site_lends_only_for_the_same_problem(trained):
    south = trained.sites["south"]
    last_keyframe = PeerQuery(1, "another problem").pack()
    assert (
        "other feature columns"
        in PeerAnswer.unpack(south.answer("north", last_keyframe), 4).refusal
    )


def test_malformed_messages_are_refused():
    meta, arrays = QUERY.unpack(PeerQuery(1, "p", point=(1.0,), unordered=(False,)).pack())
    for change in ({"point": np.array([np.nan])}, {"point": np.zeros(2)}, {"tags": np.zeros(0)}):
        with pytest.raises(MalformedError):
            PeerQuery.unpack(QUERY.pack(meta, arrays | change))
    for blob in (
        PeerAnswer(1, Prediction(4, np.ones(4) / 4)).pack(),
        ANSWER.pack({}, {}),
        b"",
        b"LQPA\x02",
    ):
        with pytest.raises(MalformedError):
            PeerAnswer.unpack(blob, classes=4)
