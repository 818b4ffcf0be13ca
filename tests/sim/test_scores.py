"""Scores by time. A letter is a state for a second, a dot is none, and a bar parts sources."""

import numpy as np
import pytest

from lociq.sim.scores import DAY_S, Spans
from lociq.sim.series import StateSeries, moments


def series(text):
    parts = text.split("|")
    starts = np.concatenate([moments(n, np.arange(len(part))) for n, part in enumerate(parts)])
    ends = moments(range(len(parts)), [len(part) for part in parts])
    return StateSeries.of(starts, ["abc".find(letter) for letter in "".join(parts)], ends=ends)


def spans(truth, shown):
    return Spans.of(series(truth), np.arange(3), series(shown))


@pytest.mark.parametrize(
    ("truth", "shown", "expected"),
    [
        ("aabbbccc", "aabbbccc", (2, 0, 0, 0, 0)),
        ("aabbbccc", "aaaabbcc", (2, 0, 2, 2, 0)),
        ("aaabbb", "abbbbb", (1, 0, 0, 0, 1)),  # early
        ("aabbaa", "aaaaaa", (2, 2, None, None, 0)),  # never left, so never came back
        ("aabbcc", "aaaabb", (2, 2, None, None, 1)),  # too late
        ("aa..bb", "aaaaab", (1, 0, 1, 1, 0)),  # unlabelled rows
        ("aabbbb", "aa..bb", (1, 0, 2, 2, 0)),  # no state
        ("aa|bb", "aa|ab", (0, 0, None, None, 0)),  # another source is no change
    ],
)
def test_delays_misses_and_false_changes(truth, shown, expected):
    found = spans(truth, shown).detection()
    assert found[:5] == expected
    assert found.false_changes_per_day == found.false_changes * DAY_S / len(truth.replace("|", ""))


def test_accuracy_and_hours_equal_a_count_second_by_second():
    rng = np.random.default_rng(0)

    def text():
        return "|".join("".join(rng.choice([*"abc."], 30).repeat(3)) for _ in range(4))

    for truth, shown in ((text(), text()) for _ in range(20)):
        pairs = [(a, b) for a, b in zip(truth, shown, strict=True) if a not in ".|"]
        found = spans(truth, shown)
        assert found.accuracy == pytest.approx(np.mean([a == b for a, b in pairs]))
        assert 3600 * found.totals(found.state, 1)[0] == pytest.approx(
            sum(b == "b" for _, b in pairs)
        )


def test_a_run_goes_on_through_time_in_no_state_and_not_into_another_source():
    found = spans("......|...", "b.bab.|bba")
    assert found.accuracy is None
    assert found.totals(found.state, 1) == (5 / 3600, 3)


def test_faults_are_found_late_or_missed_and_an_alarm_in_health_is_false():
    found = spans("aaaabbbbaabb|aa", "abaaaabbbaaa|aa").fault_detection(alarm=1)
    assert found == (2, 1, 2, 2, 1, DAY_S / 8, 2 / 8)
