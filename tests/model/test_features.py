import numpy as np
import pytest

from lociq.model.features import carried_over, streams, usual_period_s, windowed
from lociq.model.fit import fit_codebook
from lociq.model.folds import assign_folds, episodes
from lociq.model.hyperparameters import Hyperparameters
from tests.model.problems import blobs, posteriors, trace_of


def timed(times_s, source=None):
    rows = np.arange(len(times_s))
    return trace_of(rows[:, None], rows % 2, source, times_s)


@pytest.mark.parametrize(
    ("times_s", "period_s"),
    [
        ([0, 60, 119, 180, 240, 9000, 9060], 60),
        (np.arange(2000) // 25, 0.04),
        (np.arange(2000) * 2 // 3, 0.667),
        (1.7e9 + np.arange(100) * 0.04, 0.04),
        ([5, 5, 5], 1),
    ],
)
def test_the_period_survives_gaps_jitter_and_coarse_clocks(times_s, period_s):
    assert usual_period_s(timed(times_s)) == pytest.approx(period_s, rel=0.02)


def test_no_window_spans_a_gap_or_two_sources():
    trace = timed([0, 0, 1, 1, 2, 2, 3, 500, 501], source=[0, 1, 0, 1, 0, 1, 1, 0, 0])
    assert [rows.tolist() for rows in streams(trace, 1)] == [[0, 2, 4], [7, 8], [1, 3, 5, 6]]
    windows = windowed(trace, 2)
    assert windows.values[:, 2:4].tolist() == [[0, 2], [1, 3], [5, 6], [7, 8]]
    assert windows.times_s.tolist() == [1, 1, 3, 501]
    assert windows.source.tolist() == [0, 1, 1, 0]
    assert windows.features[2:4] == ("x0_min", "x0_max")


def test_missing_values_are_filled_as_each_device_fills_them():
    values, labels = blobs()
    values[np.random.default_rng(0).random(values.shape) < 0.3] = np.nan
    values[:2], values[9] = np.nan, np.inf
    source = np.arange(len(labels)) % 2
    filled = carried_over(trace_of(values, labels, source))
    codebook = fit_codebook(filled, labels, 3, Hyperparameters())
    for own in (source == 0, source == 1):
        one_by_one = [posteriors(codebook, row[None])[0] for row in filled[own]]
        np.testing.assert_array_equal(posteriors(codebook, values[own]), one_by_one)


def test_whole_sources_are_held_out_with_every_class_in_every_fold():
    source = np.repeat(np.arange(12), 30)
    labels = source // 4
    fold, name = assign_folds(labels, source, source, 3)
    assert name == "sources"
    assert len(set(zip(source, fold, strict=True))) == 12
    assert len(set(zip(labels, fold, strict=True))) == 12


def test_the_recordings_of_one_source_are_held_out_whole():
    labels, stream = blobs()[1], np.arange(600) // 200
    fold, name = assign_folds(labels, np.zeros(600, np.int64), stream, 3)
    assert name == "recordings"
    assert len(set(zip(stream, fold, strict=True))) == len(set(fold)) == 3


def test_sources_that_each_show_one_class_are_cut_in_time():
    source = np.repeat(np.arange(3), 100)
    fold, name = assign_folds(source, source, source, 3)
    assert name == "blocks of time"
    assert fold.tolist() == np.repeat([0, 1, 2, 3], 25).tolist() * 3


def test_blocks_of_time_keep_episodes_whole():
    labels, one = blobs(dwell=23)[1], np.zeros(600, np.int64)
    fold, _ = assign_folds(labels, one, one, 3)
    episode = episodes(labels, one)
    assert len(set(zip(episode, fold, strict=True))) == episode[-1] + 1
    assert all((np.diff(fold[labels == c]) >= 0).all() for c in range(3))
