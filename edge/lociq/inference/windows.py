"""Features of windows of a fast signal. Training, replay and the device all run this.

A window is a fixed number of rows, not of seconds, so that a jittering or stepping clock cannot
make the device's features differ from the trainer's.

The spectrum is Welch's estimate. It is not taken with an FFT, whose last bits depend on the
processor: samples and sine waves are rounded to whole numbers, so every sum of products is exact.
"""

from functools import cache

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.protocol.part import WINDOW_STATISTICS

_SAMPLE_STEPS = 1 << 20
_WAVE_STEPS = 1 << 16
MOST_AHEAD = 24
"""A caller may stop at any window, and those after it are then computed again."""
_VALUES_AT_ONCE = 1 << 16
"""Keeps the intermediate arrays in the processor's cache, however long the trace is."""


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
    series = np.ascontiguousarray(readings.transpose(0, 2, 1))  # NumPy is fast along the last axis
    least, greatest, mean_of = series.min(axis=2), series.max(axis=2), _mean
    if not (complete := np.isfinite(least).all() and np.isfinite(greatest).all()):
        series = np.where(np.isfinite(series), series, np.float32("nan"))
        least, greatest = np.fmin.reduce(series, axis=2), np.fmax.reduce(series, axis=2)
        mean_of = _mean_of_present
    values = series.astype(np.float64)
    steps = values[..., 1:] - values[..., :-1]
    jerk, mean = mean_of(np.abs(steps, out=steps)), mean_of(values)
    values -= mean[..., None]
    statistics = np.stack((mean, np.sqrt(mean_of(values * values)), least, greatest, jerk), axis=2)
    if not bands:
        return statistics
    centred = values if complete else np.nan_to_num(values)
    spectrum = _spectrum(centred, greatest.astype(np.float64) - least, bands)
    return np.concatenate((statistics, spectrum), axis=2)


def _mean(values: Floats) -> Floats:
    return np.asarray(values.sum(axis=2) / values.shape[2])


def _mean_of_present(values: Floats) -> Floats:
    present = ~np.isnan(values)
    return np.asarray(np.where(present, values, 0.0).sum(axis=2) / present.sum(axis=2))


def _spectrum(centred: Floats, span: Floats, bands: int) -> Floats:
    """Over segments of 2 × `bands` rows that overlap by half. A missing value is the mean."""
    step = span[..., None] / _SAMPLE_STEPS
    samples = centred[..., : centred.shape[2] // bands * bands] / np.where(step > 0, step, 1.0)
    halves = np.rint(samples, out=samples).reshape(*span.shape, -1, bands)
    segments = np.concatenate((halves[:, :, :-1], halves[:, :, 1:]), axis=3)
    sums = _waves(bands).T @ segments.swapaxes(2, 3)
    power = np.square(sums, out=sums).sum(axis=3) / sums.shape[3]
    # With this factor, a sine wave at a band's centre gives its own RMS.
    factor = np.sqrt(2.0) / (bands * _WAVE_STEPS)
    return np.asarray(np.sqrt(power[..., :bands] + power[..., bands:]) * factor * step)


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

    def lookahead(self, rows: Readings, most: int) -> tuple[Readings, Ints]:
        """The features of the first windows that `rows` would complete, and the rows that each
        needs. One pass over many windows costs little more than over one."""
        window_rows, most = len(self._rows), min(most, MOST_AHEAD)
        last = min(len(rows), self.wanted + (most - 1) * window_rows)
        ends = np.arange(self.wanted, last + 1, window_rows, dtype=np.int64)
        if not len(ends):
            return self._no_features, ends
        whole = np.concatenate((self._rows[: self._filled], rows[: ends[-1]]))
        return summarise(whole, window_rows, self._bands), ends

    def advance(self, rows: Readings) -> None:
        """Take `rows`, and keep those of the window that is not yet whole."""
        filled = (self._filled + len(rows)) % len(self._rows)
        kept = min(filled, len(rows))
        self._rows[filled - kept : filled] = rows[len(rows) - kept :]
        self._filled = filled

    def discard(self) -> None:
        """Drop a partial window, which must not straddle a gap."""
        self._filled = 0
