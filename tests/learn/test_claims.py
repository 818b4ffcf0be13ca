"""Each learner shows what its paper claims for it."""

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from lociq.learn.chunked import CHUNK_LABELS
from lociq.learn.learners import LEARNERS
from lociq.learn.weighted import MEMBERS
from tests.learn.streams import SPACE, hits, stream

SEEDS, NOISE = (1, 2, 3), 0.05


def accuracy(probabilities, labels):
    return np.mean(probabilities.argmax(axis=1) == labels)


def test_naive_bayes_agrees_with_scikit_learn_and_forgets():
    rows, labels = stream([0, 1], 1500)
    learner = LEARNERS["bayes"](SPACE)
    learner.learn(rows[:1500], labels[:1500])
    batch = GaussianNB().fit(rows[:1500], labels[:1500])
    assert accuracy(learner.predict(rows), batch.predict(rows)) > 0.94
    learner.learn(rows[1500:], labels[1500:])
    probe, truth = stream([1], 2000, noise=0, seed=9)
    never_forgets = GaussianNB().fit(rows, labels).score(probe, truth)
    assert accuracy(learner.predict(probe), truth) > never_forgets + 0.05


def test_vfdt_approaches_the_batch_tree():
    def slanted(rows):
        return (rows[:, 0] + rows[:, 1] * rows[:, 2] > 0.75).astype(np.int64)

    rows, probe = stream([0], 100_000)[0], stream([0], 5000, seed=9)[0]
    learner, done, gaps = LEARNERS["hoeffding"](SPACE), 0, []
    for count in (1000, 10_000, 100_000):
        learner.learn(rows[done:count], slanted(rows[done:count]))
        batch = DecisionTreeClassifier(random_state=0).fit(rows[:count], slanted(rows[:count]))
        ours = accuracy(learner.predict(probe), slanted(probe))
        gaps.append(batch.score(probe, slanted(probe)) - ours)
        done = count
    assert gaps == sorted(gaps, reverse=True)
    assert gaps[-1] < 0.03


@pytest.mark.parametrize("seed", SEEDS)
def test_cvfdt_recovers_from_a_drift_that_vfdt_does_not(seed):
    rows, labels = stream([0], 60_000, seed=seed)
    labels[50_000:] ^= 1
    learners = [LEARNERS[name](SPACE) for name in ("hoeffding", "cvfdt")]
    for learner in learners:
        learner.learn(rows[:-1000], labels[:-1000])
    fixed, adaptive = (accuracy(each.predict(rows[-1000:]), labels[-1000:]) for each in learners)
    assert adaptive > 0.9
    assert fixed < 0.6


@pytest.mark.parametrize("seed", SEEDS)
def test_the_weighted_ensemble_beats_one_tree_on_the_same_window(seed):
    rows, labels = stream([0, 1, 2, 0, 1, 2], 800, seed=seed)
    window, one_tree = MEMBERS * CHUNK_LABELS, []
    for start in range(window, len(rows), CHUNK_LABELS):
        past, chunk = slice(start - window, start), slice(start, start + CHUNK_LABELS)
        tree = DecisionTreeClassifier(max_leaf_nodes=32, min_samples_leaf=3, random_state=0)
        one_tree.append(tree.fit(rows[past], labels[past]).score(rows[chunk], labels[chunk]))
    ensemble = hits(LEARNERS["weighted"](SPACE), rows, labels, CHUNK_LABELS)[window:]
    assert ensemble.mean() > np.mean(one_tree) + 0.05


def test_random_trees_learn_without_searching_for_a_split():
    rows, labels = stream([0], 5000)
    probe, truth = stream([0], 2000, noise=0, seed=9)
    learner = LEARNERS["random"](SPACE)
    splits = learner.state()["splits.feature"].copy()
    learner.learn(rows, labels)
    np.testing.assert_array_equal(learner.state()["splits.feature"], splits)
    assert accuracy(learner.predict(probe), truth) > 0.85


def test_regions_forget_where_the_concept_changed_and_remember_where_nothing_is_new():
    rows, labels = stream([0], 6000, noise=0)
    old, new = slice(5000), np.flatnonzero(rows[5000:, 0] > 0.5) + 5000
    learner = LEARNERS["regions"](SPACE)
    learner.learn(rows[old], labels[old])
    learner.learn(rows[new], np.zeros(len(new), np.int64))
    probe, truth = stream([0], 3000, noise=0, seed=9)
    changed = probe[:, 0] > 0.5
    assert truth[changed].mean() > 0.7
    assert accuracy(learner.predict(probe[changed]), 0) > 0.95

    learner = LEARNERS["regions"](SPACE)
    learner.learn(rows[old], labels[old])
    learner.learn(rows[5000:5001], labels[5000:5001], np.array([1e6]))
    assert accuracy(learner.predict(probe), truth) > 0.8


@pytest.mark.parametrize("name", ["repro", "clusters"])
def test_a_concept_that_returns_is_learned_faster(name):
    errors = np.zeros(6)
    for seed in SEEDS:
        rows, labels = stream([0, 1, 2, 0, 1, 2], 800, NOISE, seed)
        right = hits(LEARNERS[name](SPACE), rows, labels, step=5).reshape(6, 800)
        errors += np.mean(~right[:, :200], axis=1) - NOISE
    assert errors[[4, 5]].sum() < 0.7 * errors[[1, 2]].sum()


def test_repro_learns_which_concept_follows_which():
    rows, labels = stream([0, 1, 2] * 3, 700, noise=0.02)
    learner = LEARNERS["repro"](SPACE)
    learner.learn(rows, labels)
    assert np.isfinite(learner.last_used).sum() == 3
    np.testing.assert_array_equal(learner.transitions[:3, :3], [[0, 3, 0], [0, 0, 3], [2, 0, 0]])
