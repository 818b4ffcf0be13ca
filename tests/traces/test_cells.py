"""Numbers, times and labels, as people and their tools write them."""

from datetime import UTC, datetime
from math import inf, nan

import numpy as np
import pytest
from numpy.testing import assert_array_equal

MARCH_4 = datetime(2026, 3, 4, 13, 5, tzinfo=UTC).timestamp()
DAY = 86400


def column(name, cells, separator=","):
    return f"{name}{separator}y\n" + "".join(f'"{cell}"{separator}7\n' for cell in cells)


@pytest.mark.parametrize(
    ("cells", "separator", "numbers"),
    [
        (["", "NaN", "inf", "1e39", "n/a", "#DIV/0!", "0"], ",", [nan, *[inf] * 5, 0]),
        (["ON", "off", "True", "unavailable"], ",", [1, 0, 1, inf]),
        (["−3.5", "3.82E-2", " 2 "], ",", [-3.5, 0.0382, 2]),
        (["1,234", "1,234.5"], ",", [1234, 1234.5]),
        (["1,234", "0,234"], ",", [1.234, 0.234]),
        (["1.234", "1.234,5", "1\u00a0234,5", "3,82E-2"], ";", [1234, 1234.5, 1234.5, 0.0382]),
        (["1,234", "21,500"], ";", [1.234, 21.5]),
        (["1.234", "21.500"], ";", [1.234, 21.5]),
        (["1'234.5"], ";", [1234.5]),
    ],
)
def test_numbers(read, cells, separator, numbers):
    assert_array_equal(read(column("x", cells, separator)).values[:, 0], np.float32(numbers))


def test_an_ambiguous_comma_needs_a_flag(read, refusal):
    table = column("x", ["12", "1,250"])
    assert "row 2: 'x' holds '1,250'" in refusal(table)
    assert read(table, "--decimal", "comma").values[1, 0] == 1.25
    assert read(table, "--decimal", "point").values[1, 0] == 1250


def test_one_bad_cell_is_named_however_late(refusal):
    message = refusal(column("x", ["1.5"] * 30_000 + ["about 2"]))
    assert "data row 30001: 'x' holds 'about 2', which is no number" in message


@pytest.mark.parametrize(
    ("name", "cells", "seconds"),
    [
        ("time", ["2026-03-04T14:05:00.25+01:00", "2026/3/4 13:05"], [0.25, 0]),
        ("time", ["2026-03-04 13:05:00,5", "2026-03-04 1:05:00 PM"], [0.5, 0]),
        ("time", ["04/03/2026 13:05", "14/03/2026 13:05"], [0, 10 * DAY]),
        ("time", ["3/4/26 1:05 PM", "3/14/26 1:05:01 PM"], [0, 10 * DAY + 1]),
        ("Zeit", ["04.03.2026 13:05:00"], [0]),
        ("time", ["4 Mar 2026 13:05:00", "March 4, 2026 1:05 PM"], [0, 0]),
        ("time", ["20260304130500"], [0]),
        ("timestamp", [f"{MARCH_4 + 0.5}"], [0.5]),
        ("time", [f"{MARCH_4:.0f}040"], [0.04]),
        ("time", [f"{MARCH_4:.0f}040000000"], [0.04]),
        ("Date", ["46085.5451388889"], [0]),
    ],
)
def test_dates(read, name, cells, seconds):
    assert read(column(name, cells)).times_s.tolist() == [MARCH_4 + s for s in seconds]


@pytest.mark.parametrize(
    ("name", "cells", "seconds"),
    [
        ("time", ["40000", "40000.25"], [40000, 40000.25]),
        ("time_ms", ["0", "250"], [0, 0.25]),
        ("Time (min)", ["0", "1,5"], [0, 90]),
        ("time", ["23:59:59", "00:00:01"], [DAY - 1, DAY + 1]),
    ],
)
def test_relative_times(read, name, cells, seconds):
    assert read(column(name, cells)).times_s.tolist() == seconds


@pytest.mark.parametrize(
    ("cell", "flag", "seconds"),
    [
        ("04/03/2026 13:05", "--dates dmy", MARCH_4),
        ("03/04/2026 13:05", "--dates mdy", MARCH_4),
        ("46085.5451388889", "--time-unit d", MARCH_4),
        ("50000000000", "--time-unit ns", 50),
    ],
)
def test_an_ambiguous_time_needs_a_flag_once(read, refusal, cell, flag, seconds):
    table = column("time", [cell])
    assert flag.split()[0] in refusal(table)
    trace = read(table, *flag.split())
    assert trace.times_s.tolist() == [seconds]
    assert read(table, remembered=trace.columns).times_s.tolist() == [seconds]


@pytest.mark.parametrize("first", ["0", "2026-03-04 13:05"])
@pytest.mark.parametrize("cell", ["", "Total", "infinity", "2026-02-30 10:00"])
def test_a_row_without_a_time_is_refused(refusal, first, cell):
    assert "data row 2: 'time'" in refusal(column("time", [first, cell]))


def test_spellings_of_a_label(read, labels):
    cells = ["1", "1.0", "1.000e+00", " Walk ", "Walk", "walk", "TRUE", "NA", "", "none", "a", "A"]
    trace = read(column("label", cells))
    assert labels(trace) == [*"111", *["Walk"] * 3, "true", None, None, "none", "a", "A"]
    assert trace.labels_among(("WALK", "1")).tolist() == [1, 1, 1, 0, 0, 0, 2, -1, -1, 2, 2, 2]


def test_sources_that_look_like_numbers_stay_apart(read):
    trace = read(column("source", ["007", "7", "7.0", "1.1", "1.10"]))
    assert trace.sources == ("007", "1.1", "1.10", "7")
