"""What every learner must do, whatever its method."""

import numpy as np
import pytest

from lociq.cli.plugins.learning import NAMES
from lociq.common.errors import LociqError
from lociq.learn.learner import FORMAT
from lociq.learn.learners import LEARNERS, unpack
from lociq.learn.space import FeatureSpace
from tests.learn.streams import FEATURES, SPACE, stream

ROWS, LABELS = stream([0], 1300)
PROBE, TRUTH = stream([0], 400, noise=0, seed=2)


@pytest.fixture(params=LEARNERS.values(), ids=LEARNERS)
def kind(request):
    return request.param


def taught(kind, rows=ROWS, labels=LABELS, space=SPACE):
    learner = kind(space)
    learner.learn(rows, labels)
    return learner


def assert_probabilities(probabilities, rows, classes=2):
    assert probabilities.shape == (rows, classes)
    assert (probabilities >= 0).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_the_flag_offers_every_learner():
    assert tuple(LEARNERS) == NAMES


def test_it_predicts_before_it_has_learned(kind):
    assert_probabilities(kind(SPACE).predict(PROBE), len(PROBE))
    assert kind(SPACE).predict(PROBE[:0]).shape == (0, 2)


@pytest.mark.parametrize("verb", ["learn", "prime"])
def test_it_beats_the_commonest_class(kind, verb):
    learner = kind(SPACE)
    getattr(learner, verb)(ROWS, LABELS)
    commonest = np.bincount(TRUTH).max() / len(TRUTH)
    assert np.mean(learner.predict(PROBE).argmax(axis=1) == TRUTH) > commonest + 0.15


def test_predicting_teaches_nothing(kind):
    learner = taught(kind)
    before = learner.pack()
    learner.predict(PROBE)
    assert learner.pack() == before


def test_how_rows_are_batched_does_not_matter(kind):
    pieces = kind(SPACE)
    for run in np.array_split(np.arange(len(ROWS)), [1, 1, 8, 230, 999]):
        pieces.learn(ROWS[run], LABELS[run])
    np.testing.assert_allclose(pieces.predict(PROBE), taught(kind).predict(PROBE), atol=1e-6)


def test_a_saved_learner_goes_on_as_if_it_had_never_stopped(kind):
    kept = taught(kind, ROWS[:777], LABELS[:777])
    loaded = unpack(kept.pack())
    for learner in (kept, loaded):
        learner.learn(ROWS[777:], LABELS[777:])
    np.testing.assert_array_equal(loaded.predict(PROBE), kept.predict(PROBE))


def test_its_memory_is_fixed_from_the_start(kind):
    new, old = kind(SPACE), taught(kind)
    assert vars(old).keys() == vars(new).keys()
    assert {n: a.nbytes for n, a in old.state().items()} == {
        n: a.nbytes for n, a in new.state().items()
    }


def test_gaps_absurd_values_and_unseen_classes_do_no_harm(kind):
    rows = ROWS[:400].copy()
    rows[:, 5] = 7.0
    rows[::3, 2], rows[::17, 3], rows[::19, 4] = np.nan, np.inf, -3e38
    learner = taught(kind, rows, np.full(400, 2), FeatureSpace.of(rows, classes=4))
    probabilities = learner.predict(rows)
    assert_probabilities(probabilities, len(rows), 4)
    assert np.mean(probabilities.argmax(axis=1) == 2) > 0.9


def test_wrong_shapes_and_labels_are_refused(kind):
    with pytest.raises(ValueError, match=f"{FEATURES} features"):
        kind(SPACE).predict(PROBE[:, :3])
    with pytest.raises(ValueError, match="from 0 to 1"):
        kind(SPACE).learn(ROWS[:2], np.array([0, 2]))


def test_a_damaged_learner_is_refused():
    meta, arrays = FORMAT.unpack(taught(LEARNERS["bayes"]).pack())
    with pytest.raises(LociqError, match="damaged"):
        unpack(FORMAT.pack(meta, arrays | {"moments.mean": np.zeros(3)}))
