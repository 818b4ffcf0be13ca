import numpy as np
import pytest

from lociq.bandits.hedge import Hedge
from tests.bandits import streams
from tests.bandits.streams import bound


def test_hedge_stays_within_its_bound_of_the_best_local_learner():
    mistakes, best, bound = streams.hedged(1000)
    assert mistakes <= best + bound
    assert mistakes < best  # independent witnesses make the vote the better adviser


@pytest.mark.parametrize("learners", [2, 5])
def test_the_bound_holds_at_every_step_when_the_favourite_always_errs(learners):
    hedge = Hedge(learners, classes=2)
    expected = 0.0
    for step in range(1500):
        weights = np.array(hedge.weights)
        advice = hedge.advice((np.arange(learners) == weights[:-1].argmax()).astype(int).tolist())
        expected += weights @ advice
        hedge.learn(step, advice, label=0)
        assert expected <= min(hedge.mistakes) + bound(hedge)


def test_advisers_are_followed_as_often_as_their_weights_say():
    hedge = Hedge(2, classes=2)
    followed, weights = np.zeros(3), np.zeros(3)
    for step in range(1000):
        followed[hedge.follow()] += 1
        weights += hedge.weights
        hedge.learn(step, [step < 10, 0, step < 20], label=0)
    assert followed == pytest.approx(weights, abs=25)
