"""Features of windows of a fast signal. Training, replay and the device all run this.

A window is a fixed number of rows, not of seconds, so that a jittering or stepping clock cannot
make the device's features differ from the trainer's.

The spectrum is Welch's estimate. It is not taken with an FFT, whose last bits depend on the
processor: samples and sine waves are rounded to whole numbers, so every sum of products is exact.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lociq.common.arrays import Floats, Ints, Readings
from lociq.protocol.part import WINDOW_STATISTICS

_SAMPLE_STEPS = 1 << 20
_WAVE_STEPS = 1 << 16
_VALUES_AT_ONCE = 1 << 18
"""Bounds the memory of the intermediate arrays, however long the trace is."""


def feature_names(columns: tuple[str, ...], bands: int = 0) -> tuple[str, ...]:
    names = (*WINDOW_STATISTICS, *(f"band{band + 1}" for band in range(bands)))
    return tuple(f"{column}_{name}" for column in columns for name in names)


def summarise(rows: Readings, window_rows: int, bands: int = 0) -> Readings:
    """One row of features for each whole window of `rows`. Missing values are left out.

    `jerk` is the mean absolute step from one row to the next. Band k is the signal's RMS around
    k / `bands` of half the sampling rate, in the column's own unit.
    """
    count, width = len(rows) // window_rows, rows.shape[1]
    windows = rows[: count * window_rows].reshape(count, window_rows, width)
    features = np.empty((count, width, len(WINDOW_STATISTICS) + bands), np.float32)
    step = max(_VALUES_AT_ONCE // (window_rows * width), 1)
    with np.errstate(invalid="ignore", over="ignore"):
        for start in range(0, count, step):
            features[start : start + step] = _features(windows[start : start + step], bands)
    return features.reshape(count, width * features.shape[2])


def _features(readings: Readings, bands: int) -> Floats:
    """(windows, rows, columns) gives (windows, columns, features)."""
    windows = readings.astype(np.float64)
    windows[np.isinf(windows)] = np.nan
    mean = _mean(windows)
    centred = windows - mean[:, None]
    least, greatest = np.fmin.reduce(windows, axis=1), np.fmax.reduce(windows, axis=1)
    jerk = _mean(np.abs(np.diff(windows, axis=1)))
    statistics = np.stack((mean, np.sqrt(_mean(centred**2)), least, greatest, jerk), axis=2)
    if not bands:
        return statistics
    return np.concatenate((statistics, _spectrum(centred, greatest - least, bands)), axis=2)


def _mean(windows: Floats) -> Floats:
    missing = np.isnan(windows)
    if not missing.any():
        return np.asarray(windows.sum(axis=1) / windows.shape[1])
    return np.asarray(np.where(missing, 0.0, windows).sum(axis=1) / (~missing).sum(axis=1))


def _spectrum(centred: Floats, span: Floats, bands: int) -> Floats:
    """Over segments of 2 × `bands` rows that overlap by half. A missing value is the mean."""
    step = span / _SAMPLE_STEPS
    samples = np.rint(centred / step[:, None]).transpose(0, 2, 1)
    samples[np.isnan(samples)] = 0.0
    segments = sliding_window_view(samples, 2 * bands, axis=2)[:, :, ::bands]
    sums = (segments.reshape(-1, 2 * bands) @ _waves(bands)).reshape(segments.shape)
    power = (sums * sums).sum(axis=2) / segments.shape[2]
    # With this factor, a sine wave at a band's centre gives its own RMS.
    factor = np.sqrt(2.0) / (bands * _WAVE_STEPS)
    return np.asarray(np.sqrt(power[..., :bands] + power[..., bands:]) * factor * step[..., None])


@cache
def _waves(bands: int) -> Floats:
    """(rows of a segment, 2 × bands): each band's cosine and then its sine, under a Hann taper."""
    angle = np.pi * np.arange(2 * bands)[:, None] / bands
    phase = angle * np.arange(1, bands + 1)
    taper = (1 - np.cos(angle)) / 2
    return np.asarray(np.rint(_WAVE_STEPS * taper * np.hstack((np.cos(phase), np.sin(phase)))))


class Windower:
    """Gathers rows that arrive in pieces into whole windows."""

    def __init__(self, window_rows: int, columns: int, bands: int = 0) -> None:
        self._rows = np.empty((window_rows, columns), np.float32)
        self._bands = bands
        self._filled = 0
        self._no_features = np.empty((0, columns * (len(WINDOW_STATISTICS) + bands)), np.float32)

    @property
    def wanted(self) -> int:
        """The rows that would complete the current window."""
        return len(self._rows) - self._filled

    def add(self, rows: Readings) -> Readings | None:
        """Take at most `wanted` rows. Return the window's features, as one row, once it is full."""
        features, _ = self.extend(rows)
        return features if len(features) else None

    def extend(self, rows: Readings) -> tuple[Readings, Ints]:
        """Return the features of each window that `rows` complete, and the rows taken by then."""
        window_rows, features = len(self._rows), self._no_features
        ends = np.arange(self.wanted, len(rows) + 1, window_rows, dtype=np.int64)
        if len(ends):
            whole = np.concatenate((self._rows[: self._filled], rows[: ends[-1]]))
            features = summarise(whole, window_rows, self._bands)
            rows, self._filled = rows[ends[-1] :], 0
        self._rows[self._filled : self._filled + len(rows)] = rows
        self._filled += len(rows)
        return features, ends

    def discard(self) -> None:
        """Drop a partial window, which must not straddle a gap."""
        self._filled = 0
