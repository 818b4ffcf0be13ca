"""Labels are kept whether or not anything learns from them."""

import random

import pytest

from lociq.common.errors import LociqError
from lociq.fleet.events import Label
from lociq.plugins.labels import store
from lociq.plugins.labels.store import LabelStore
from tests.plugins.pumps import Pumps


def test_the_store_agrees_with_painting_each_moment():
    rng, labels, painted = random.Random(0), LabelStore(), [None] * 60
    for _ in range(400):
        start, end = sorted(rng.sample(range(61), 2))
        state = rng.choice(["a", "b", "c", None])
        labels.put(Label("p", start, end, state))
        painted[start:end] = [state] * (end - start)
        for moment, expected in enumerate(painted):
            found = labels.between("p", moment + 0.5, moment + 0.5)
            assert [label.state for label in found] == ([expected] if expected else [])


def test_the_store_forgets_the_oldest_past_its_limit(monkeypatch):
    monkeypatch.setattr(store, "MAX_LABELS", 50)
    labels = LabelStore()
    for at in range(200):
        labels.put(Label(f"p{at % 3}", at, at, "a"))
    kept = sorted(label.start for label in labels)
    assert 45 <= len(kept) <= 50 and kept == list(range(200 - len(kept), 200))


def test_labels_follow_a_renamed_state_and_outlive_a_restart():
    pumps = Pumps(1)
    pumps.run(20, "idle")
    assert pumps.label("p0", " IDLE ", 10) == "accepted"
    assert "given before" in pumps.label("p0", "idle", 10)
    pumps.states.rename("", "idle", "off", pumps.now)
    assert "now called 'off'" in pumps.label("p0", "idle", 19)
    assert pumps.label("p0", None, 20) == "withdrawn"
    assert pumps.label("p0", "off", 10) == "accepted"
    pumps.restart_with_plugins()
    assert pumps.labels.between("p0", 0, 99) == [Label("p0", 10, 20, "off")]
    assert sum(len(batch.rows) for batch in pumps.labels.readings("").batches) == 11

    assert pumps.label("p0", None, 20) == "withdrawn"
    assert not pumps.labels.between("p0", 0, 99) and not pumps.labels.readings("").batches
    with pytest.raises(LociqError, match="no label at those times"):
        pumps.label("p0", None, 20)
