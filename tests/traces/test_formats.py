"""One table, saved in many ways, is one trace."""

import gzip
import json
import os
from pathlib import Path

import duckdb
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lociq.common.errors import LociqError
from lociq.traces import limits
from lociq.traces.read import read_traces

HEADER = "time,source,air.temp,light,label\n"
ROWS = [
    "2026-03-01T18:26:49Z,Küche,-1.25,1200,empty\n",
    "2026-03-01T18:26:50Z,hall,,30,occupied\n",
    "2026-03-01T18:27:49Z,Küche,20.1,0,\n",
]
BODY = "".join(ROWS)
CLEAN = HEADER + BODY
OBJECTS = [
    {"time": "2026-03-01T18:26:49Z", "source": "Küche", "air": {"temp": -1.25}, "light": 1200}
    | {"label": "empty"},
    {"label": "occupied", "time": "2026-03-01T19:26:50+01:00", "source": "hall", "light": "30"},
    {"time": "2026-03-01 18:27:49", "source": "Küche", "air": {"temp": 20.1}, "light": 0},
]
GERMAN = CLEAN.replace(",", ";").replace("1.25", "1,25").replace("20.1", "20,1")
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "gzip": gzip.compress(CLEAN.encode()),
    "json lines": "\n".join(map(json.dumps, OBJECTS)),
    "json array": json.dumps(OBJECTS, indent=2),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "zeros from a power failure": HEADER + ROWS[0] + "\0" * 99 + ROWS[1] + ROWS[2],
    "spaces": CLEAN.replace(",", " , "),
    "quoted": "".join('"' + '","'.join(row.split(",")) + '"\n' for row in CLEAN.splitlines()),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "split accent": CLEAN.replace("ü", "u\u0308", 1),
    "concatenated": HEADER + ROWS[0] + HEADER + ROWS[1] + "# paused\n" + ROWS[2],
    "groups above": ",,climate,climate,\n" + CLEAN,
    "units below": HEADER + ",,°C,lx,\n" + BODY,
    "details above": 'Exported,2026-03-02\nRack 19" wide\n\n' + CLEAN,
    "comment header": "# Task: x\n# Columns: " + CLEAN,
    "thousands": CLEAN.replace("1200", '"1,200"'),
    "spreadsheet": "\ufeffOffice;;;;\r\n;;;;\r\n"
    + GERMAN.replace("label", "Label").replace("1200", "1.200").replace("\n", "\r\n;;;;\r\n"),
}


def assert_is_the_table(trace):
    assert trace.features == ("air.temp", "light")
    assert_array_equal(trace.values, np.float32([[-1.25, 1200], [np.nan, 30], [20.1, 0]]))
    assert trace.times_s.tolist() == [1772389609, 1772389610, 1772389669]
    assert (trace.sources, trace.source.tolist()) == (("Küche", "hall"), [0, 1, 0])
    assert (trace.classes, trace.label.tolist()) == (("empty", "occupied"), [0, 1, -1])
    assert trace.left_out == {}


@pytest.mark.parametrize("form", SAVED)
def test_saved_form(read, form):
    assert_is_the_table(read(SAVED[form]))


@pytest.mark.parametrize("temp", ['"air.temp"', '{temp: "air.temp"} air'])
def test_parquet(temp):
    Path("t.csv").write_text(CLEAN, encoding="utf-8")
    duckdb.sql(f"copy (select time, source, {temp}, light, label from 't.csv') to 't.parquet'")
    assert_is_the_table(read_traces(["t.parquet"]))


def test_several_files_are_matched_by_column_name(read):
    turned = "\n".join(",".join(row.split(",")[::-1]) for row in (HEADER.upper() + ROWS[2]).split())
    assert_is_the_table(read({"a.csv": HEADER + ROWS[0] + ROWS[1], "b.csv": turned}))


def test_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, CLEAN.encode())
    os.close(writer)
    assert_is_the_table(read_traces([f"/dev/fd/{reader}"]))
    os.close(reader)


def test_json_lists_switches_and_bare_nan(read):
    trace = read('{"a/b":{"values":[1,2]},"on":true,"t":nan}\n{"a/b":{"values":[3]},"t":4,"T":5}')
    assert trace.features == ("a/b.values.0", "a/b.values.1", "on", "t", "T")
    assert_array_equal(trace.values, [[1, 2, 1, np.inf, np.nan], [3, np.nan, np.nan, 4, 5]])


@pytest.mark.parametrize("name", ["[ab]*.csv", "it's.csv", "x=1/t.csv", "s3://b/t.csv", "t.duckdb"])
def test_a_file_name_is_only_a_name(read, name):
    Path("a.csv").write_text("other\n1\n")
    assert_is_the_table(read({name: CLEAN}))


def test_a_column_name_is_only_a_name(read):
    trace = read('"x""; drop table cells; --",c0,$1,rowid\n1,2,3,4\n', "--label", "rowid")
    assert trace.features == ('x"; drop table cells; --', "c0", "$1")
    assert trace.values.tolist() == [[1, 2, 3]]


def test_a_last_row_cut_by_a_power_failure_is_left_out(read, caplog):
    assert_is_the_table(read(CLEAN + "2026-03-01T18:28:49Z,hall,2"))
    assert "cut short" in caplog.text


BAD = {
    "is empty": "\n",
    "no rows": HEADER,
    "no header": "0.5,1.5,walk\n0.6,1.6,walk\n",
    "data row 2: it has fewer cells": CLEAN.replace("hall,,", "hall,"),
    "data row 1: it has more cells": CLEAN.replace("1.25", "1,25"),
    "a quote is not closed": CLEAN.replace("empty", '"empty'),
    "two columns 'label'": CLEAN.replace("air.temp", "label"),
    "give --encoding": CLEAN.encode() + b"\x81\x8d\xff",
    "damaged gzip": gzip.compress(CLEAN.encode())[:-20],
    "workbook": b"PK\3\4" + bytes(40),
    "not sound": b"PAR1" + bytes(40),
    "row 2: it is not valid JSON": '{"a":1}\n{"a"}\n',
    "not valid JSON": '{"a":' * 100_000 + "1" + "}" * 100_000,
    "16 levels deep": '{"a":' * 17 + "1" + "}" * 17,
    "over 1 MiB": "a" * (2 << 20),
    "over 4,200 columns": json.dumps({"a": [0] * 20_000}),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(refusal, cause):
    message = refusal(BAD[cause])
    assert message.startswith("trace.csv")
    assert cause in message


def test_an_absent_file():
    with pytest.raises(LociqError, match=r"gone\.csv: No such file"):
        read_traces(["gone.csv"])


def test_limits_on_size(refusal, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 14)
    assert "3 rows of 5 columns are over 14 cells" in refusal(CLEAN)
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    assert "unpacks to over" in refusal(gzip.compress(b"1\n" * 1000))


@pytest.mark.parametrize("label", ["open; alarm", "open\talarm"])
def test_a_label_may_hold_another_separator(read, labels, label):
    trace = read(
        "time,level,label\n0,1.5,shut\n" + "".join(f"{n},2.5,{label}\n" for n in (1, 2, 3))
    )
    assert trace.values.ravel().tolist() == [1.5, 2.5, 2.5, 2.5]
    assert [name.split() for name in labels(trace)] == [["shut"], *[label.split()] * 3]
