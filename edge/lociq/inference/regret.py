"""When silence has cost enough to be worth a frame.

For each class c, S[c] = max(0, S[c] + lead[c] − lead[held]) is the regret, in log loss, of holding
`held` and not c. It is Page's CUSUM, the quickest test of a change for its rate of false alarms.
A lead is the weighted log odds against the best class, cut off so that a sure reading counts 1.
A frame is due once some S[c] passes its limit, price · 2^patience[held, c] / weight[c].
"""

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Bins, Floats, Readings
from lociq.inference.bayes import shared_classifier
from lociq.inference.encoder import Encoder
from lociq.inference.tables import SURE_STEPS, RegretTotals


class Regret:
    def __init__(
        self, encoder: Encoder, price: float, patience: NDArray[np.int8] | None = None
    ) -> None:
        classes, axes = encoder.codebook.classes, encoder.codebook.projection.shape[1]
        self._encoder, self._decide = encoder, shared_classifier(encoder.codebook).decide_vector
        self._totals = RegretTotals(
            np.zeros(classes), np.zeros(classes), np.zeros((classes, axes)), np.zeros(axes)
        )
        self._patience = np.zeros((classes, classes), np.int8) if patience is None else patience
        self.set_price(price)
        self.held: int | None = None
        self.age = 1
        """When `held` last changed: the readings since the regret began, the last included."""

    def set_price(self, price: float) -> None:
        steps = np.ldexp(price * SURE_STEPS, self._patience)
        self._limits = steps / self._encoder.scores.class_weight

    def scan(self, rows: Readings) -> tuple[int, Bins | None]:
        """Read up to the first row at which a frame is due, and take that frame as sent.

        Return the number of rows read, and the vector to send if one is due. The first reading
        is always due.
        """
        encoder = self._encoder
        if self.held is None:
            self._totals.latest[:] = encoder.rotate(rows[:1])[0]
            return 1, self._hold(self.latest_bins())
        used, leader = encoder.backend.scan(
            encoder.checked(rows),
            encoder.carried,
            encoder.transform,
            encoder.cuts,
            encoder.scores,
            self._totals,
            self.held,
            self._limits[self.held],
        )
        if leader < 0:
            return used, None
        typical = self._mean_for(leader)
        if self._decide(typical)[0] != leader:
            # A mean can fall outside a curved class. The last reading at least beats `held`.
            typical = self.latest_bins()
        return used, self._hold(typical)

    def summarise(self) -> Bins | None:
        """The vector that represents the readings since the last frame, taken as sent.

        None if there is no such vector. Since the frame is paid for, less regret changes the state.
        """
        if self.held is None or not self._totals.counts[self.held]:
            return None
        leader, limits = int(self._totals.regret.argmax()), self._limits[self.held]
        state = leader if self._totals.regret[leader] > limits[leader] / 4 else self.held
        typical = self._mean_for(state)
        return self._hold(typical) if self._decide(typical)[0] == state else None

    def latest_bins(self) -> Bins:
        return self._binned(self._totals.latest)

    def _mean_for(self, state: int) -> Bins:
        return self._binned(self._totals.sums[state] / self._totals.counts[state])

    def _binned(self, rotated: Floats) -> Bins:
        bins: Bins = self._encoder.cut(rotated[None])[0]
        return bins

    def _hold(self, bins: Bins) -> Bins:
        before, self.held = self.held, self._decide(bins)[0]
        if self.held != before:
            self.age = max(int(self._totals.counts[self.held]), 1)
        for array in (self._totals.regret, self._totals.counts, self._totals.sums):
            array.fill(0.0)
        return bins
