"""Statistics over windows of a fast signal. Training, replay and the device all run this.

A window is a fixed number of rows, not of seconds, so that a jittering or stepping clock cannot
make the device's features differ from the trainer's.
"""

import numpy as np

from lociq.common.arrays import Readings
from lociq.protocol.part import WINDOW_STATISTICS


def feature_names(columns: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{column}_{name}" for column in columns for name in WINDOW_STATISTICS)


def summarise(rows: Readings, window_rows: int) -> Readings:
    """One row of statistics for each whole window of `rows`. Missing values are left out.

    `jerk` is the mean absolute step from one row to the next.
    """
    count, width = len(rows) // window_rows, rows.shape[1]
    windows = rows[: count * window_rows].astype(np.float64).reshape(count, window_rows, width)
    windows[~np.isfinite(windows)] = np.nan
    with np.errstate(invalid="ignore", over="ignore"):
        mean = _mean(windows)
        statistics = (
            mean,
            np.sqrt(_mean((windows - mean[:, None]) ** 2)),
            np.fmin.reduce(windows, axis=1),
            np.fmax.reduce(windows, axis=1),
            _mean(np.abs(np.diff(windows, axis=1))),
        )
        features = np.stack(statistics, axis=2).astype(np.float32)
    return features.reshape(count, width * len(statistics))


def _mean(windows: np.ndarray) -> np.ndarray:
    present = ~np.isnan(windows)
    return np.asarray(np.where(present, windows, 0.0).sum(axis=1) / present.sum(axis=1))


class Windower:
    """Gathers rows that arrive in pieces into whole windows."""

    def __init__(self, window_rows: int, columns: int) -> None:
        self._rows = np.empty((window_rows, columns), np.float32)
        self._filled = 0

    @property
    def wanted(self) -> int:
        """The rows that would complete the current window."""
        return len(self._rows) - self._filled

    def add(self, rows: Readings) -> Readings | None:
        """Take at most `wanted` rows. Return the window's features, as one row, once it is full."""
        self._rows[self._filled : self._filled + len(rows)] = rows
        self._filled += len(rows)
        if self.wanted:
            return None
        self._filled = 0
        return summarise(self._rows, len(self._rows))

    def discard(self) -> None:
        """Drop a partial window, which must not straddle a gap."""
        self._filled = 0
