import numpy as np
import pytest

from lociq.model.train import TrainOptions, train
from lociq.traces.trace import Trace


def vibration(tones_hz, levels):
    """Two states in turn at 12 kHz, with times rounded to microseconds as in a file."""
    random, label = np.random.default_rng(0), np.arange(96_000) // 12_000 % 2
    times_s = np.arange(len(label)) / 12_000
    tone = 0.3 * np.sin(2 * np.pi * np.take(tones_hz, label) * times_s)
    values = np.float32(tone + np.take(levels, label) * random.normal(size=len(label)))[:, None]
    return Trace(("x",), values, times_s.round(6), ("s",), 0 * label, ("a", "b"), label)


@pytest.mark.parametrize(
    ("tones_hz", "levels", "needs_bands"),
    [((3000, 3400), (1, 1), True), ((3000, 3000), (1, 2), False)],
)
def test_bands_are_chosen_only_where_the_spectrum_tells_more(tones_hz, levels, needs_bands):
    model = train(vibration(tones_hz, levels), TrainOptions(window_s=0.1))
    part = model.roles[0].part
    assert (part.window_rows, part.window_bands > 0) == (1200, needs_bands)
    assert model.notes["validation"]["accuracy"] > 0.95
