"""Many rows are read at once, and must give what they give one by one."""

import json
import random
from datetime import datetime, timedelta

import duckdb
import numpy as np
import pytest

from lociq.parsing.rows import Rows, TextReader
from lociq.parsing.times import DatedTimes
from lociq.traces.read import read_traces

FORMS = (
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M:%S.%f+05:30",
    "%d.%m.%Y %H:%M",
    "%-d/%-m/%Y %-I:%M:%S %p",
    "%H:%M:%S,%f %d %b %Y",
)


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize("form", FORMS)
def test_dates_through_the_repeated_hour_and_with_a_broken_cell(form, zone):
    rng, moment, cells = random.Random(1), datetime(2026, 10, 24, 20), []
    while len(cells) < 900:
        moment += timedelta(seconds=rng.choice([0, 7.25, 60, 170]))
        is_winter = moment >= datetime(2026, 10, 25, 3)
        cells.append((moment - timedelta(hours=is_winter)).strftime(form))
    cells += ["", *cells[:80], cells[80].replace(f":{cells[80].split(':')[1][:2]}", ":77", 1)]
    singly = DatedTimes("dmy", "", zone)
    expected = np.concatenate([singly.read([cell]) for cell in cells])
    assert np.isnan(expected).sum() == 2
    np.testing.assert_array_equal(DatedTimes("dmy", "", zone).read(cells), expected)


def test_a_later_source_may_start_earlier(read):
    hours = [f"2026-10-25 {hour:02}:{minute}0" for hour in (1, 2, 2, 3) for minute in range(6)]
    rows = [f"{time},a,{n % 5}" for n, time in enumerate(hours)] + ["2026-01-01 00:00,b,1"]
    trace = read("time,source,x\n" + "\n".join(rows) + "\n")
    assert set(np.diff(trace.times_s[:-1])) == {600}


def cells_of(parts):
    return [
        (part.header.names, line.split(part.separator)) if isinstance(part, Rows) else part
        for part in parts
        for line in (part.lines if isinstance(part, Rows) else [None])
    ]


def test_json_lines_of_shapes_that_have_come_before():
    rng = random.Random(2)
    odd = [None, True, "", "a,b", 'say "x": 1', "é\x1f", [1, 2], {"k": 1}, {}, -1e-7, float("nan")]

    def value():
        return rng.choice(odd) if rng.random() < 0.05 else rng.randrange(99)

    lines = [json.dumps({"t": "x", "a": {"b": value(), "v": [value()]}}) for _ in range(3000)]
    lines += ['{"t": "x", "a": {"b": 1x, "v": [1]}}', '{"t": "x", "a": {"b": 1, "v": [1]}} 2']
    singly = [part for line in lines for part in TextReader().read([line])]
    assert cells_of(TextReader().read(lines)) == cells_of(singly)


@pytest.mark.parametrize("odd", ['"b"', '"b,c"', '"b""c"', 'b"c"', '""', ' "b"'])
def test_quoted_cells(odd):
    lines = ['"x","note"', *['"1","a"'] * 300, f"2,{odd}"]
    reader = TextReader()
    singly = [part for line in lines for part in reader.read([line])]
    assert cells_of(TextReader().read(lines)) == cells_of(singly)


def test_floats_in_parquet_as_in_text(tmp_path):
    rows = duckdb.sql(
        "select i::double as time, ['1.5', null, 'nan', '-inf', '2'][i % 5 + 1]::float as x,"
        " (i % 2)::double as label from range(30000) t(i)"
    )
    rows.write_parquet(str(tmp_path / "t.parquet"))
    rows.write_csv(str(tmp_path / "t.csv"))
    typed, text = (read_traces([tmp_path / name]) for name in ("t.parquet", "t.csv"))
    assert typed.classes == text.classes == ("0", "1")
    np.testing.assert_array_equal(typed.values[:5, 0], [1.5, np.nan, np.inf, np.inf, 2])
    np.testing.assert_array_equal(typed.values, text.values)
