"""Finding regimes in a stream of readings, by where they lie and by the fact that they last.

1. Slow feature analysis picks the axes along which readings differ over time but hardly from one to
   the next, and the streams are cut where they jump on those. What varies between the jumps is
   noise or drift, so the final axes are those on which that is smallest against the largest jumps.
2. k-means groups the smoothed readings on those axes.
3. A hidden Markov model, in which a change of state has a cost, then moves the boundaries.

The constants were chosen on the public training traces, for the purity of twice as many clusters
as classes.
"""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.ndimage import uniform_filter1d
from sklearn.cluster import KMeans

from lociq.common.arrays import Floats, Ints, Mask, Readings
from lociq.inference.jit import lazy_kernel
from lociq.model.examples import MAX_COLUMNS, thin
from lociq.model.scaling import fit_scaler, in_spreads

_AXES = 20
_LAG, _SMOOTHED_READINGS = 3, 5
_NOISE_FLOOR = 0.3
"""Added to each feature's noise, so that a very quiet feature does not outweigh all the others."""
_JUMP_SHARE, _LARGEST_SHARE = 0.2, 0.02
"""Of the steps between readings: those that cut a stream, and those taken for changes of state."""
_JUMP_WEIGHT = 0.8
"""How much those changes count in choosing the axes. The rest goes to the spread of all rows, for
states that differ only between streams."""
_LEAST_PERSISTENCE = 0.25
"""If no feature is this correlated with itself `_LAG` readings later, the order means nothing."""
_CLEAR_JUMP = 8
"""Times a column's usual step. Normal noise stays below 6."""
_WILD_SPREADS = 5
_CLUSTERED_ROWS, _FITTED_ROWS = 5000, 20_000
_ROUNDS = 8
_OWN_COVARIANCE, _DEGREES_OF_FREEDOM = 0.8, 8
_CHANGE_NATS, _SURE_NATS = 16.0, 8.0
_CHANCE_ROWS = 8
"""So many rows may lie together in a tail by chance."""
_LEAST_SEPARATION = 4.5
"""Between two states, in their spreads. The halves of an even drift are √12 = 3.5 apart."""


class Embedding(NamedTuple):
    points: Floats
    smoothed: Floats
    stream: Ints
    change_nats: float


def embed(values: Readings, stream: Ints) -> Embedding:
    """The rows stand stream by stream, in time order."""
    some, _ = thin(0 * stream, _FITTED_ROWS)
    # A root would tear in two what lies around 0.
    scaler = fit_scaler(values[some], "roots", may_root=np.fmin.reduce(values[some]) >= 0)
    standard = in_spreads(scaler.apply(values)).clip(-_WILD_SPREADS, _WILD_SPREADS)
    earlier = some[some + _LAG < len(stream)]
    earlier = earlier[stream[earlier] == stream[earlier + _LAG]]
    steps = standard[earlier + _LAG] - standard[earlier]
    noise_share = (steps**2).sum(axis=0) / (2 * len(steps) * standard[some].var(axis=0) + 1e-9)
    kept = np.sort(np.argsort(noise_share, kind="stable")[:MAX_COLUMNS])
    standard, steps = standard[:, kept], steps[:, kept]

    spread = np.atleast_2d(np.cov(standard[some].T, bias=True))

    def against(noise: Floats, signal: Floats = spread) -> Floats:
        """The rows on the axes with most signal for this noise, each as wide as that ratio."""
        covariance = noise.T @ noise / max(len(noise), 1) + _NOISE_FLOOR * np.eye(len(kept))
        ratios, axes = (each[..., ::-1][..., :_AXES] for each in eigh(signal, covariance))
        variances = np.einsum("ia,ij,ja->a", axes, spread, axes)
        return np.asarray(standard @ axes * np.sqrt(ratios.clip(0) / variances.clip(1e-12)))

    if not len(steps) or noise_share.min() > 1 - _LEAST_PERSISTENCE:
        points = against(steps[:0])
        return Embedding(points, points, stream, 0.0)
    lengths = np.linalg.norm(steps, axis=1, keepdims=True) + 1e-9
    steps *= np.minimum(np.quantile(lengths, 1 - _JUMP_SHARE) / lengths, 1)
    segment = _segments(_smoothed(against(steps / 2**0.5), stream), stream)
    sizes = np.bincount(segment).clip(1)
    means = np.transpose([np.bincount(segment, column) / sizes for column in standard.T])
    inside = some[sizes[segment[some]] >= _LAG]
    noise = standard[inside] - means[segment[inside]]
    jumps = _largest_jumps(_smoothed(standard, stream), _smoothed(against(noise), stream), stream)
    jumping = jumps.T @ jumps * np.trace(spread) / max(np.square(jumps).sum(), 1e-12)
    points = against(noise, (1 - _JUMP_WEIGHT) * spread + _JUMP_WEIGHT * jumping)
    return Embedding(points, _smoothed(points, stream), stream, _CHANGE_NATS)


def without_drifters(values: Readings) -> Readings:
    """Where some column clearly jumps, leave out those that only drift, as a mains voltage does.

    A column drifts if no change within a few readings is as large as its spread.
    """
    scaler = fit_scaler(values, "standard")
    smoothed = uniform_filter1d(in_spreads(scaler.apply(values)), _SMOOTHED_READINGS, axis=0)
    steps = np.abs(smoothed[_SMOOTHED_READINGS:] - smoothed[:-_SMOOTHED_READINGS])
    largest = steps.max(axis=0)
    jumps = largest > np.maximum(_CLEAR_JUMP * np.sqrt(np.mean(steps**2, axis=0)), 1)
    return values[:, scaler.used[largest > 1]] if jumps.any() else values


def _smoothed(points: Floats, stream: Ints) -> Floats:
    pieces = np.split(points, np.flatnonzero(np.diff(stream)) + 1)
    return np.vstack([uniform_filter1d(piece, _SMOOTHED_READINGS, axis=0) for piece in pieces])


def _largest_jumps(values: Floats, points: Floats, stream: Ints) -> Floats:
    """How the values change where the points move furthest within a few readings."""
    before = np.flatnonzero(stream[_SMOOTHED_READINGS:] == stream[:-_SMOOTHED_READINGS])
    sizes = np.square(points[before + _SMOOTHED_READINGS] - points[before]).sum(axis=1)
    before = before[np.argsort(-sizes, kind="stable")[: math.ceil(_LARGEST_SHARE * len(sizes))]]
    return np.asarray(values[before + _SMOOTHED_READINGS] - values[before])


def _segments(smoothed: Floats, stream: Ints) -> Ints:
    """Number the stretches between jumps, where the readings before and after differ most."""
    half = _SMOOTHED_READINGS // 2
    after, before = (np.roll(smoothed, shift, axis=0) for shift in (-half, half + 1))
    jumps = ((after - before) ** 2).sum(axis=1)
    return np.cumsum(
        (jumps > np.quantile(jumps, 1 - _JUMP_SHARE)) | (np.diff(stream, prepend=0) != 0)
    )


def cluster(embedding: Embedding, count: int) -> Ints:
    """Each row's cluster, from 0. There may be fewer than `count`."""
    some = embedding.smoothed[thin(0 * embedding.stream, _CLUSTERED_ROWS)[0]]
    means = KMeans(min(count, len(np.unique(some, axis=0))), n_init=3, random_state=0).fit(some)
    return refine(embedding, means.predict(embedding.smoothed).astype(np.int64))


def merge_alike(embedding: Embedding, clusters: Ints) -> Ints:
    """Join the two least separated clusters, until all are clearly apart."""
    rows, _ = thin(clusters, _FITTED_ROWS)
    members = {int(k): rows[clusters[rows] == k] for k in np.unique(clusters)}

    def separation(a: int, b: int) -> float:
        """Smoothing sharpens states that last, and blurs short ones."""
        views = (embedding.points, embedding.smoothed)
        return max(_separation(view[members[a]], view[members[b]]) for view in views)

    apart: dict[tuple[int, int], float] = {}
    merged = np.arange(clusters.max() + 1)
    while len(members) > 1:
        apart = {(a, b): apart.get((a, b)) or separation(a, b) for a, b in combinations(members, 2)}
        kept, gone = min(apart, key=apart.__getitem__)
        if apart[kept, gone] >= _LEAST_SEPARATION:
            break
        members[kept] = np.append(members[kept], members.pop(gone))
        merged[merged == gone] = kept
        apart = {pair: found for pair, found in apart.items() if kept not in pair}
    return refine(embedding, merged[clusters])


def refine(embedding: Embedding, clusters: Ints, allowed: Mask | None = None) -> Ints:
    """Viterbi training, from the rows whose cluster is not −1.

    `allowed` says which clusters each row may join. With it, the clusters keep their numbers.
    """
    for _ in range(_ROUNDS):
        scores = _log_likelihoods(embedding.points, clusters)
        if allowed is not None:
            scores[~allowed[:, : scores.shape[1]]] = -np.inf
        # One odd reading must not pay for a change of state.
        lead = scores - scores.max(axis=1, keepdims=True)
        lead = np.where(np.isinf(scores), scores, np.maximum(lead, -_SURE_NATS))
        before, clusters = clusters, _viterbi(lead, embedding.stream, embedding.change_nats)
        if np.mean(clusters != before) < 0.002:
            break
    return clusters if allowed is not None else np.unique(clusters, return_inverse=True)[1]


def _log_likelihoods(points: Floats, clusters: Ints) -> Floats:
    """Student's t for each cluster, whose covariance leans on the pooled one."""
    known = np.flatnonzero(clusters >= 0)
    known = known[thin(clusters[known], _FITTED_ROWS)[0]]
    members = {k: points[known[clusters[known] == k]] for k in np.unique(clusters[known])}
    scatter = {
        k: (own - own.mean(axis=0)).T @ (own - own.mean(axis=0)) for k, own in members.items()
    }
    axes = points.shape[1]
    floor = 1e-3 * points[known].var(axis=0).mean() + 1e-9
    pooled = sum(scatter.values()) / len(known) + floor * np.eye(axes)
    scores = np.full((len(points), clusters.max() + 1), -np.inf)
    for k, own in members.items():
        share = _OWN_COVARIANCE * len(own) / (len(own) + axes)
        root = np.linalg.cholesky(share * scatter[k] / len(own) + (1 - share) * pooled)
        squares = (((points - own.mean(axis=0)) @ np.linalg.inv(root).T) ** 2).sum(axis=1)
        tails = (_DEGREES_OF_FREEDOM + axes) / 2 * np.log1p(squares / _DEGREES_OF_FREEDOM)
        scores[:, k] = -tails - np.log(np.diag(root)).sum()
    return scores


def _separation(one: Floats, other: Floats) -> float:
    """The Mahalanobis distance between two clusters' means."""
    pooled = sum(np.atleast_2d(np.cov(own.T, bias=True)) for own in (one, other)) / 2
    # Few rows in many dimensions can always be told apart, so their spread is taken to be wider.
    widening = (one.shape[1] + _CHANCE_ROWS) / min(len(one), len(other))
    pooled = pooled + np.diag(widening * np.diag(pooled) + 1e-9)
    between = one.mean(axis=0) - other.mean(axis=0)
    return float(np.sqrt(between @ np.linalg.solve(pooled, between)))


@lazy_kernel
def _viterbi(scores: Floats, stream: Ints, change_nats: float) -> Ints:
    rows, clusters = scores.shape
    came_from, best = np.zeros((rows, clusters), np.int16), scores[0].copy()
    for i in range(1, rows):
        leader = best.argmax()
        changing = best[leader] - (change_nats if stream[i] == stream[i - 1] else 0.0)
        for k in range(clusters):
            came_from[i, k] = k if best[k] > changing else leader
            best[k] = max(best[k], changing) + scores[i, k]
    path = np.full(rows, best.argmax())
    for i in range(rows - 1, 0, -1):
        path[i - 1] = came_from[i, path[i]]
    return path
