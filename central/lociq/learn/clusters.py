"""The cluster-based model of recurring concepts (Chen, Wang, Zhou and Yu, 2008).

The history's blocks are clustered by how their trees agree, and each cluster is a concept with a
tree of its own. Labels then filter which concept is active, as in a hidden Markov model, and the
concepts vote by that belief. The clustering is redone with each block, so new concepts are found.
"""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform

from lociq.common.arrays import Floats, Ints, Readings
from lociq.learn.chunked import CHUNK_LABELS, ChunkedLearner
from lociq.learn.space import FeatureSpace
from lociq.learn.tree_array import Scaled, TreeArray

BLOCKS, CONCEPTS = 32, 8
_PROBE_ROWS_PER_BLOCK = 16
_LABEL_NOISE = 0.1


class ConceptClusters(ChunkedLearner):
    name = "clusters"

    def __init__(self, space: FeatureSpace) -> None:
        super().__init__(space)
        self._rows = np.zeros((BLOCKS, CHUNK_LABELS, space.features), np.float32)
        self._labels = np.zeros((BLOCKS, CHUNK_LABELS), np.int64)
        self._order = np.full(BLOCKS, -1)  # each block's number in the stream
        self.concept_of = np.full(BLOCKS, -1)
        self._block_trees = TreeArray.of(BLOCKS, space.classes)
        self._concept_trees = TreeArray.of(CONCEPTS, space.classes)
        self._transitions = np.eye(CONCEPTS)
        self._belief = np.full(CONCEPTS, 1 / CONCEPTS)

    def _predict(self, rows: Readings) -> Floats:
        return np.asarray(self._belief @ self._concept_trees.predict(self._scaled(rows)))

    def _prime(self, rows: Readings, labels: Ints) -> None:
        scaled = self._scaled(rows)
        for block in range(min(len(rows) // CHUNK_LABELS, BLOCKS // 2)):
            run = slice(block * CHUNK_LABELS, (block + 1) * CHUNK_LABELS)
            self._keep(scaled[run], labels[run])
            self.concept_of[block] = 0
        self._concept_trees.grow(0, scaled, labels)
        self._belief[:] = np.arange(CONCEPTS) == 0

    def _observe(self, rows: Scaled, labels: Ints) -> None:
        for likelihood in self._concept_trees.likelihoods(rows, labels):
            belief = self._belief * (likelihood + _LABEL_NOISE)
            self._belief[:] = belief @ self._transitions / belief.sum()

    def _close(self, rows: Scaled, labels: Ints) -> None:
        self._keep(rows, labels)
        history = np.argsort(self._order)[np.count_nonzero(self._order < 0) :]
        concepts = self.concept_of[history] = self._cluster(history)
        found = concepts.max() + 1
        for concept in range(found):
            blocks = history[concepts == concept]
            members = self._rows[blocks].reshape(-1, self.space.features)
            self._concept_trees.grow(concept, members, self._labels[blocks].ravel())

        moves = np.full((found, found), 0.5 / found)
        np.add.at(moves, (concepts[:-1], concepts[1:]), 1.0)
        per_label = moves / moves.sum(axis=1, keepdims=True) / CHUNK_LABELS
        self._transitions[:] = np.eye(CONCEPTS) * (1 - 1 / CHUNK_LABELS)
        self._transitions[:found, :found] += per_label
        self._belief[:] = (np.arange(CONCEPTS) < found) / found
        self._observe(rows, labels)

    def _keep(self, rows: Scaled, labels: Ints) -> None:
        """When full, drop the oldest block of the commonest concept, so that rare ones survive."""
        block = int(self._order.argmin())
        if self._order[block] >= 0:
            commonest = self.concept_of == np.bincount(self.concept_of).argmax()
            block = int(np.where(commonest, self._order, np.inf).argmin())
        self._rows[block], self._labels[block] = rows, labels
        self._order[block] = self._order.max() + 1
        self._block_trees.grow(block, rows, labels)

    def _cluster(self, history: Ints) -> Ints:
        if len(history) == 1:
            return np.zeros(1, np.int64)
        probe = self._rows[history, :_PROBE_ROWS_PER_BLOCK].reshape(-1, self.space.features)
        said = self._block_trees.predict(probe).argmax(axis=2).T[history]
        disagreement = pdist(said, "hamming")
        # Most neighbours in time share a concept, so they show how much its trees differ by chance.
        by_chance = np.median(np.diagonal(squareform(disagreement), 1))
        merges = linkage(disagreement, "average")
        concepts = fcluster(merges, 1.5 * by_chance + 0.02, "distance")
        if concepts.max() > CONCEPTS:
            concepts = fcluster(merges, CONCEPTS, "maxclust")
        return np.asarray(concepts, np.int64) - 1
