import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import welch

from lociq.inference.windows import Windower, _waves, summarise
from lociq.protocol.part import window_features

NAN = float("nan")


def test_statistics_of_one_window():
    rows = np.array([[1, 10], [3, 10], [2, 10], [6, 10], [99, 99]], np.float32)
    features = dict(zip(window_features(("a", "b"), 0), summarise(rows, 4)[0], strict=True))
    assert features == pytest.approx(
        {"a_mean": 3, "a_std": 3.5**0.5, "a_min": 1, "a_max": 6, "a_jerk": 7 / 3}
        | {"b_mean": 10, "b_std": 0, "b_min": 10, "b_max": 10, "b_jerk": 0}
    )


@pytest.mark.filterwarnings("error")
def test_missing_values_are_left_out():
    rows = np.array([[1, NAN], [3, NAN], [np.inf, NAN], [NAN, NAN]], np.float32)
    np.testing.assert_array_equal(summarise(rows, 4), [[2, 1, 1, 3, 2, *[NAN] * 5]])


@given(st.integers(2, 200), st.integers(1, 4), st.integers(0, 64), st.integers(0, 1000))
def test_a_device_gets_the_trainers_bits_however_the_rows_arrive(window_rows, columns, bands, seed):
    random, bands = np.random.default_rng(seed), min(bands, window_rows // 2)
    rows = random.normal(1000, 300, (5 * window_rows + 1, columns)).astype(np.float32)
    rows[random.random(rows.shape) < random.choice([0.001, 0.1])] = NAN
    windower, windows, ends, start = Windower(window_rows, columns, bands), [], [], 0
    while start < len(rows):
        piece = rows[start : start + random.integers(1, 3 * window_rows)]
        features, needed = windower.lookahead(piece, 3)
        taken = random.integers(1, len(piece) + 1)
        windower.advance(piece[:taken])
        windows.extend(features[needed <= taken])
        ends.extend(start + needed[needed <= taken])
        start += taken
    np.testing.assert_array_equal(windows, summarise(rows, window_rows, bands))
    assert ends == [window_rows * n for n in range(1, 6)]


@pytest.mark.parametrize("bands", [4, 12, 32])
def test_bands_are_welchs_spectrum(bands):
    rows = np.random.default_rng(0).normal(50, 3, (1200, 2)).astype(np.float32)
    centred = rows - rows.mean(axis=0, dtype=np.float64)
    _, power = welch(centred, nperseg=2 * bands, detrend=False, scaling="spectrum", axis=0)
    power[-1] *= 2  # SciPy does not double the band at half the sampling rate
    features = summarise(rows, 1200, bands).reshape(2, 5 + bands)
    np.testing.assert_allclose(features[:, 5:], np.sqrt(power[1:].T), rtol=1e-4)
    np.testing.assert_array_equal(features[:, :5].ravel(), summarise(rows, 1200)[0])


def test_a_tone_shows_in_its_band_with_its_rms():
    tone = np.float32(9.8 + 2 * np.sin(2 * np.pi * 1500 * np.arange(1200) / 12000))
    features = summarise(tone[:, None], 1200, 8)[0]
    named = dict(zip(window_features(("x",), 8), features, strict=True))
    assert named["x_band2"] == pytest.approx(2**0.5, rel=1e-4)
    assert named["x_band5"] < 1e-4


@pytest.mark.filterwarnings("error")
def test_a_still_column_has_empty_bands_and_a_dead_one_none():
    rows = np.full((8, 2), [7, NAN], np.float32)
    np.testing.assert_array_equal(summarise(rows, 8, 2), [[7, 0, 7, 7, 0, 0, 0, *[NAN] * 7]])


def test_no_wave_is_so_near_a_half_that_another_cosine_would_round_it_otherwise():
    for bands in range(1, 65):
        angle = np.pi * np.arange(2 * bands)[:, None] / bands
        phase = angle * np.arange(1, bands + 1)
        waves = (1 - np.cos(angle)) / 2 * np.hstack((np.cos(phase), np.sin(phase))) * 2**16
        assert np.abs(waves - _waves(bands)).max() < 0.5 - 1e-7


def test_a_discarded_part_leaves_no_trace():
    windower = Windower(2, 1)
    windower.advance(np.array([[50]], np.float32))
    windower.discard()
    assert windower.lookahead(np.array([[1], [3]], np.float32), 1)[0].tolist() == [[2, 1, 1, 3, 2]]
