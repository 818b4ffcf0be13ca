"""Made-up codebooks, parts and models, which owe nothing to the trainer."""

import numpy as np

from lociq.model.model import Model, PriceCurve, Role
from lociq.protocol.codebook import IMPOSSIBLE, STEPS_PER_NAT, Codebook
from lociq.protocol.part import DevicePart


def in_steps(probabilities):
    return np.maximum(np.rint(np.log(probabilities) * STEPS_PER_NAT), IMPOSSIBLE).astype(np.int16)


def random_codebook(seed, features=5, components=7, value_bits=3, classes=3, weighted=False):
    """Made for readings of about ±1. Even components are ordinary bins, and odd ones are grids."""
    rng, bins, axes = np.random.default_rng(seed), 1 << value_bits, components + 1
    projection = rng.integers(-300, 300, (features, axes))
    spread = 1000 * np.linalg.norm(projection, axis=0)
    cuts = [
        [(rng.integers(axes), 1 << bit) for bit in range(value_bits)]
        if j % 2
        else [(j, 1)] * (bins - 1)
        for j in range(components)
    ]
    axis, step = np.concatenate(cuts).T
    likelihood = rng.dirichlet(np.ones(bins), (components, classes)).transpose(0, 2, 1)
    return Codebook(
        roots=rng.integers(0, 3, features).astype(np.uint8),
        center=rng.normal(0, 0.1, features).astype(np.float32),
        gain=rng.uniform(800, 1200, features).astype(np.float32),
        projection=projection.astype(np.int16),
        cut_count=np.array(list(map(len, cuts)), np.uint8),
        cut_axis=axis.astype(np.uint16),
        cut_at=(rng.normal(size=len(axis)) * spread[axis]).astype(np.float32),
        cut_step=step.astype(np.uint8),
        log_likelihood=in_steps(likelihood),
        log_prior=in_steps(rng.dirichlet(np.full(classes, 5))),
        class_weight=(rng.uniform(0.5, 3, classes) if weighted else np.ones(classes)).astype("f4"),
    )


def part_of(codebook, window_rows=0, **options):
    columns = tuple(f"x{i}" for i in range(codebook.features // (5 if window_rows else 1)))
    classes = tuple(f"c{i}" for i in range(codebook.classes))
    return DevicePart(columns, classes, codebook, 1.0, window_rows, **options)


def model_of(part, price=2.0):
    curve = PriceCurve(np.array([price]), np.array([0.1]), np.array([0.9]), price)
    return Model((Role("", part),), curve, part.columns)


def wandering(seed, count, features=5, gaps=False):
    """Readings that dwell in one place for some 20 rows. With `gaps`, some values are absurd."""
    rng = np.random.default_rng(seed)
    places = rng.normal(size=(count, features))[np.cumsum(rng.random(count) < 0.05)]
    rows = (places + rng.normal(0, 0.15, places.shape)).astype(np.float32)
    if gaps:
        odd = rng.random(rows.shape) < 0.03
        odd[:, -1] = False
        rows[odd] = rng.choice([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-44, -0.0], odd.sum())
    return rows


def boiler():
    """The model of the example in docs/protocol.md."""
    evidence = [[-23, -192], [-103, -121], [-192, -67], [-192, -51]]
    book = Codebook(
        roots=np.array([0, 1], np.uint8),
        center=np.array([50, 2], np.float32),
        gain=np.array([10, 100], np.float32),
        projection=np.array([[3, 1], [1, -2]], np.int16),
        cut_count=np.array([3, 2, 1], np.uint8),
        cut_axis=np.array([0, 0, 0, 0, 1, 1], np.uint16),
        cut_at=np.array([-300, 0, 300, 100, 0, -50], np.float32),
        cut_step=np.array([1, 1, 1, 2, 1, 1], np.uint8),
        log_likelihood=np.array([evidence] * 3, np.int16),
        log_prior=np.array([-33, -59], np.int16),
        class_weight=np.ones(2, np.float32),
    )
    return DevicePart(("heat", "hum"), ("off", "on"), book, 60.0, member=True)
