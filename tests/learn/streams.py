"""Seeded streams whose concepts are known."""

import numpy as np

from lociq.learn.space import FeatureSpace

FEATURES = 6
SPACE = FeatureSpace.of(np.random.default_rng(0).random((4000, FEATURES), np.float32), classes=2)


def concept(number, rows):
    """Three concepts, each a small tree on two features of its own."""
    first, second = rows[:, 2 * number], rows[:, 2 * number + 1]
    return np.where(first > 0.5, second > 0.25, second > 0.875).astype(np.int64)


def stream(numbers, rows_each, noise=0.05, seed=1):
    """The numbered concepts one after another, with a share of the labels flipped."""
    random = np.random.default_rng(seed)
    rows = random.random((len(numbers), rows_each, FEATURES), np.float32)
    labels = np.concatenate([concept(n, part) for n, part in zip(numbers, rows, strict=True)])
    return rows.reshape(-1, FEATURES), labels ^ (random.random(len(labels)) < noise)


def hits(learner, rows, labels, step=10):
    """Whether each row was predicted rightly, learning `step` rows at a time."""
    right = []
    for start in range(0, len(rows), step):
        run = slice(start, start + step)
        right.append(learner.predict(rows[run]).argmax(axis=1) == labels[run])
        learner.learn(rows[run], labels[run])
    return np.concatenate(right)
