"""Choosing how many spectral bands a window gets."""

from collections.abc import Callable, Sequence

from lociq.model.examples import MAX_COLUMNS
from lociq.model.folds import LabelledRows
from lociq.model.search import quick_score, rows_for_search
from lociq.protocol.part import WINDOW_STATISTICS
from lociq.protocol.timing import Summary

_CHOICES = (4, 8, 16, 32, 64)
_LEAST_GAIN = 0.02
"""Bands cost a device time and bytes. Where they told nothing new, scores moved by about 0.01."""
_AS_GOOD = 0.005


def choose_bands(rows_with: Callable[[int], LabelledRows], window_rows: int, columns: int) -> int:
    """The fewest bands that validate about as well as any number, or 0 if none gain enough.

    `rows_with` gives the labelled windows for a number of bands.
    """
    most = min(window_rows // 2, MAX_COLUMNS // columns - len(WINDOW_STATISTICS))
    choices = [0, *(bands for bands in _CHOICES if bands <= most)]
    if len(choices) == 1:
        return 0
    scores = {bands: quick_score(rows_for_search(rows_with(bands))) for bands in choices}
    scores[0] += _LEAST_GAIN
    return next(bands for bands in choices if scores[bands] >= max(scores.values()) - _AS_GOOD)


def choose_memory(rows_with: Callable[[Sequence[Summary]], LabelledRows]) -> tuple[Summary, ...]:
    return ()
