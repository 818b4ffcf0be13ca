"""Choosing what a model reads besides the columns: a window's spectral bands, and memory."""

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
_MEMORIES = (
    (Summary("mean", 3), Summary("roughness", 3)),
    tuple(Summary(kind, span) for span in (2, 5) for kind in ("mean", "roughness")),
    (Summary("mean", 5), Summary("peak", 5), Summary("roughness", 5)),
    (Summary("mean", 5), *(Summary("octave", 6, octave) for octave in range(1, 6))),
    (
        *(Summary(kind, 6) for kind in ("mean", "roughness", "rising")),
        *(Summary("octave", 6, octave) for octave in range(1, 7)),
    ),
)
_COST_PER_SUMMARY = 0.004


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


def promising_memory(
    rows_with: Callable[[Sequence[Summary]], LabelledRows], plain: LabelledRows
) -> tuple[Summary, ...]:
    """The summaries that help one cheap recipe most, or none. A full fit must then confirm them."""
    width = plain.values.shape[1]
    choices = [each for each in _MEMORIES if width * (1 + len(each)) <= MAX_COLUMNS]
    if not choices:
        return ()
    scores = {each: quick_score(rows_for_search(rows_with(each))) for each in choices}
    best = max(choices, key=lambda each: scores[each] - _COST_PER_SUMMARY * len(each))
    return best if scores[best] > quick_score(rows_for_search(plain)) + _LEAST_GAIN else ()
