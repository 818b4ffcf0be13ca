"""A line gives the agent and `record` the reading that it gives `train`."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lociq.agent.inputs.options import InputOptions
from lociq.agent.inputs.spec import open_input
from lociq.agent.inputs.stream import text_blocks
from lociq.parsing.selection import absent, measurements, select
from lociq.traces.read import read_traces

VALUES = [(1000 + n * 7 % 11 + 0.5, n % 3 % 2) for n in range(12)]


def lines(header, row):
    """`row` has the fields t (a time), a (a number) and b (0 or 1), and their other spellings."""
    rows = (
        row.format(
            t=f"2026-03-14 08:{n:02}:00",
            n=n + 1,
            a=a,
            german=f"{a:,}".translate(str.maketrans(",.", ".,")),
            b=b,
            door=("closed", "OPEN")[b],
            mode=("boost", "eco")[b],
        )
        for n, (a, b) in enumerate(VALUES)
    )
    return header + "\n".join(rows) + "\n"


FORMS = {
    "timestamp": lines("timestamp,a,b\n", "{t}Z,{a},{b}"),
    "thousands": lines("a,b\n", '"{a:,}",{b}'),
    "decimal commas": lines("Zeit;a;b\n", "{t};{german};{b}"),
    "units in cells": lines("time,a,b\n", "{t},{a} hPa,{b}%"),
    "a row of units": lines("time,a,b,label\n,-,-,\n", "{t},{a},{b},x"),
    "title and units": lines(
        '"TOA5","Barn","CR300","1","Std.1","CPU:a","1","Min"\n"TIMESTAMP","RECORD","a","b"\n'
        '"TS","RN","hPa","%"\n"","","Avg","Smp"\n',
        '"{t}",{n},{a},{b}',
    ),
    "a zone": lines('"#","Date Time, GMT+01:00",a,b\n', "{n},{t},{a},{b}"),
    "date and time apart": lines("Date,Time,a,b\n", "{t},{a},{b}").replace(" 08", ",08"),
    "a comment as the header": lines("# Task: x\n# Columns: time,a,b\n", "{n},{a},{b}"),
    "row names": lines('"a","b"\n', '"{n}",{a},{b}'),
    "one name twice": lines("x,x\n", "{a},{b}"),
    "a switch": lines("a,door\n", "{a},{door}"),
    "two words": lines("a,mode\n", "{a},{mode}"),
    "labelled": lines("", "Pressure:{a},Door:{b}"),
    "labelled with spaces": lines("", "Air pressure = {a} hPa  door: {door}"),
    "from the serial monitor": lines("", "08:00:{n:02}.000 -> p:{a}\td:{b}"),
    "labelled, with a star for degrees": lines("", ">Temperature: {a} *C\tDoor: {b}"),
    "labelled, with decimal commas": lines("", "p={a} d={b}").replace(".", ","),
    "Python's tuples": lines("", "({a}, {b})"),
    "spaces": lines("", "{a} {b}"),
    "spaces with a header": lines("time p d\n", "{t}  {a} {b}"),
    "no header": lines("", "{a},{b}"),
    "JSON after a boot message": lines("rst:0x1 (POWERON_RESET)\n", '{{"a":{a},"b":{b},}}'),
    "full-width digits": lines("a,b\n", "{a},{b}").replace("5", "\uff15"),
    "JSON": lines("", '{{"ts":"{t}","s":{{"p":"{a} hPa"}},"mode":"{mode}","linkquality":{b}}}'),
}


def agents_rows(wanted, blocks):
    return np.concatenate([select(wanted, block.columns, block.rows) for block in blocks])


@pytest.mark.parametrize("form", FORMS)
def test_train_the_agent_and_record_agree(lociq, form):
    Path("input").write_text(FORMS[form], encoding="utf-8")
    trace = read_traces(["input"])
    assert_array_equal(trace.values, VALUES)
    for chunks in ([FORMS[form].encode()], FORMS[form].encode().splitlines(keepends=True)):
        blocks = text_blocks(chunks, print, InputOptions())
        assert_array_equal(agents_rows(trace.features, blocks), VALUES)
    assert lociq("record", "--input", "input", "-o", "recorded.csv").status == 0
    recorded = read_traces(["recorded.csv"])
    assert recorded.features == trace.features
    assert_array_equal(recorded.values, VALUES)
    if not trace.pace_is_guessed:
        assert_array_equal(recorded.times_s, trace.times_s)


def played(text, **options):
    Path("input").write_bytes(text.encode() if isinstance(text, str) else text)
    return list(open_input("input", InputOptions(paced=False, **options)).blocks())


def test_letter_case_counts_only_where_it_tells_columns_apart():
    assert agents_rows(("temp", "rh"), played("RH,Temp\n50,30\n")).tolist() == [[30, 50]]
    assert agents_rows(("t", "T"), played("T,t\n1,2\n")).tolist() == [[2, 1]]
    assert absent(("temp", "co2"), ("Temp",)) == ["co2"]


def test_a_column_that_stops_is_missing_and_not_held():
    blocks = played('{"t":1,"h":2,"mode":"eco"}\n{"h":3}\n{"t":null,"h":4,"mode":"off"}\n')
    rows = agents_rows(("t", "h", "mode=eco"), blocks)
    assert_array_equal(rows, [[1, 2, 1], [np.nan, 3, np.nan], [np.inf, 4, 0]])


def test_a_line_may_hold_one_series():
    rows = agents_rows(("t", "p"), played("Series;Time;Value\nt;0;19,5\np;0;1013\n"))
    assert_array_equal(rows, [[19.5, np.nan], [np.nan, 1013]])


def test_a_failure_code_is_missing(caplog):
    assert_array_equal(agents_rows(("t",), played("t\n20\n-127\n21\n")).ravel(), [20, np.inf, 21])
    assert "t holds -127" in caplog.text
    rows = agents_rows(("t",), played("t\n-1\n-127\n", missing=("-1",)))
    assert_array_equal(rows.ravel(), [np.inf, -127])


@pytest.mark.parametrize("ids", [(11, 52), ("a4c1", "b7e0")])
def test_two_sensors_on_one_input_need_a_filter(caplog, ids):
    text = "".join(json.dumps({"id": ids[n % 2], "t": 10 + 20 * (n % 2)}) + "\n" for n in range(6))
    rows = agents_rows(("t",), played(text, where=(("id", str(ids[0])),)))
    assert rows.ravel().tolist() == [10] * 3 and not caplog.text
    played(text)
    assert caplog.text.count(f"choose one with --where id={ids[0]}") == 1
    assert played(text, where=(("id", "7"),)) == [] and "waiting for id=7" in caplog.text


def test_a_devices_columns_are_mapped_to_the_models():
    text = '{"BMI160 Accelerometer":{"values":[1,2]},"temp":3,"temperature":4}\n'
    [block] = played(text, mapping=(("*accelerometer", "accel"), ("temp", "t")))
    assert block.columns == ("accel.values.0", "accel.values.1", "t", "temperature")


def test_another_encoding_is_named(caplog):
    assert played("Temp °C\n20\n".encode("utf-16"), encoding="utf-16")[0].columns == ("Temp °C",)
    played("Temp °C\n20\n".encode("cp1252"))
    assert "--encoding" in caplog.text


def test_a_device_without_a_model_offers_only_its_measurements():
    [block] = played('{"id":1,"t":2,"linkquality":3,"mode":"eco","door":"open","uptime":9}\n')
    assert measurements(block.columns) == ("t", "door")
