import json
import signal
import subprocess
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from lociq.agent.inputs.spec import open_input
from lociq.model.model import Model
from tests.support.processes import eventually

TRACE = Path("trace.csv")


@pytest.fixture
def record(lociq, monkeypatch):
    def run(text, *flags):
        Path("input").write_text(text)
        with Path("input").open() as stdin:
            monkeypatch.setattr("sys.stdin", stdin)
            return lociq("record", "--input", "-", "-o", TRACE, *flags)

    return run


def test_keys_that_come_late_are_kept(record):
    record('{"time":0,"a":1}\n{"time":0.5,"b":{"c, d":2},"a":nan}\n{"time":1,"a":3}\n')
    assert TRACE.read_text().splitlines() == [
        'time,a,"b.c, d"',
        "1970-01-01T00:00:00.000000Z,1.0,",
        "1970-01-01T00:00:00.500000Z,NaN,2.0",
        "1970-01-01T00:00:01.000000Z,3.0,",
    ]
    assert sorted(path.name for path in Path().iterdir()) == ["input", "trace.csv"]


def test_readings_without_a_time_get_the_clocks(record):
    record("1,2\n")
    header, row = TRACE.read_text().splitlines()
    assert header == "time,c1,c2"
    assert abs(datetime.fromisoformat(row.split(",")[0]).timestamp() - TRACE.stat().st_mtime) < 60


def test_train_reads_what_record_wrote_and_the_agent_finds_the_same_names(record, lociq):
    rng = np.random.default_rng(0)
    for take, state in enumerate(["idle", "busy, very"] * 3):
        readings = [
            {"time": 40 * take + i, "BME 280": {"values": list(rng.normal(take % 2 * 5, 1, 2))}}
            for i in range(40)
        ]
        text = "".join(json.dumps(reading, indent=2) + "\n" for reading in readings)
        assert record(text, "--append", "--label", state, "--source", "pi").status == 0
    assert lociq("train", TRACE, "-o", "model.lq").status == 0
    model = Model.load(Path("model.lq"))
    assert set(model.classes) == {"idle", "busy, very"}
    assert model.inputs == next(open_input("input").blocks()).columns


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [("time,a\n0,1\n", [], "--append"), ("my notes", ["--append"], "not a trace")],
)
def test_a_file_is_never_overwritten(record, content, flags, cause):
    TRACE.write_text(content)
    assert cause in record("a\n1\n", *flags).err
    assert TRACE.read_text() == content


def test_appending_follows_the_files_columns_and_ends_its_last_line(record):
    TRACE.write_text("\ufefftime,b,a\r\n0,1,2")
    record("time,a,b\n1,3,4\n", "--append", "--label", "x")
    assert TRACE.read_text() == "time,b,a,label\n0,1,2,\n1970-01-01T00:00:01.000000Z,4.0,3.0,x\n"


def test_an_input_without_readings_is_an_error_and_leaves_no_file(record):
    assert "no reading came" in record("hello\n").err
    assert not TRACE.exists()


def test_a_key_cannot_become_a_formula_or_break_the_header(record):
    record('{"=1+1":1,"a\\nb":2,"ok":"=2+2"}\n')
    header, row = TRACE.read_text().splitlines()
    assert header == "time,a b,ok" and row.endswith(",2.0,'=2+2")


def test_endless_new_keys_are_refused_and_the_rows_kept(record, monkeypatch):
    monkeypatch.setattr("lociq.agent.inputs.writer.MAX_WIDENINGS", 5)
    assert "new names" in record("".join(f'{{"k{i}":1}}\n' for i in range(9))).err
    assert len(TRACE.read_text().splitlines()) == 1 + 5


def test_a_duration_ends_a_silent_input(lociq):
    outcome = lociq("record", "--input", "cmd:sleep 600", "-o", TRACE, "--duration", "100ms")
    assert "no reading came from sleep" in outcome.err


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 0), (signal.SIGKILL, -9)])
def test_each_row_is_on_disk_at_once_and_a_second_recorder_is_refused(spawn, lociq, stop, status):
    process = spawn("record", "--input", "-", "-o", TRACE, stderr=subprocess.DEVNULL)
    print("time,a\n0,1", file=process.stdin, flush=True)
    eventually(lambda: TRACE.exists() and TRACE.read_text().endswith(",1.0\n"))
    assert "another" in lociq("record", "--input", "-", "-o", TRACE, "--append").err
    process.send_signal(stop)
    assert process.wait() == status
    assert TRACE.read_text() == "time,a\n1970-01-01T00:00:00.000000Z,1.0\n"


def test_a_later_row_that_shows_the_earlier_times_misread_stops_it(spawn):
    recorder = spawn("record", "--input", "-", "-o", "t.csv", stderr=subprocess.PIPE)
    print("time,x\n19.03.24 23:00:00,1", file=recorder.stdin, flush=True)
    assert "recording x" in recorder.stderr.readline()
    assert "add --dates" in recorder.communicate("19.03.25 00:00:00,2\n")[1]
    assert not Path("t.csv").exists()
