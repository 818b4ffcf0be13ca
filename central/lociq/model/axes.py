"""The rotations: directions along which the classes differ, best first."""

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Floats
from lociq.model.examples import Examples
from lociq.model.hyperparameters import Rotation

Projection = NDArray[np.int16]

_LARGEST_ENTRY = 2047


def rotate(examples: Examples, rotation: Rotation, shrinkage: float) -> Projection:
    """Axes in falling order of J = uᵀS_b u / λ.

    `kl3` takes the eigenvectors of S_w. `whitened` scales them to equal λ and turns them to those
    of S_b, which leaves classes − 1 axes. `shrinkage` is added to each λ, as S_w is often singular.
    """
    within, between = examples.scatter
    if rotation == "none":
        vectors, variances = np.eye(len(within)), np.diag(within)
    else:
        variances, vectors = examples.spectrum
    vectors = vectors / np.sqrt(variances + shrinkage)
    if rotation == "whitened":
        turn = np.linalg.eigh(vectors.T @ between @ vectors)[1]
        return as_integers((vectors @ turn[:, ::-1])[:, : examples.classes - 1])
    separation = ((between @ vectors) * vectors).sum(axis=0)
    return as_integers(vectors[:, np.argsort(-separation, kind="stable")])


def as_integers(axes: Floats) -> Projection:
    largest = np.maximum(np.abs(axes).max(axis=0), 1e-300)
    return np.asarray(np.rint(axes / largest * _LARGEST_ENTRY), np.int16)
