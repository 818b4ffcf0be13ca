"""What particular tools export, and labels kept in a file of their own."""

from math import inf, nan
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lociq.common.errors import LociqError
from lociq.traces.read import read_traces
from lociq.traces.trace import Columns
from tests.support.needs import real_trace


def test_r_export_equals_the_plain_table():
    published = real_trace("as_published", "occupancy_datatraining")
    trace = read_traces([published], Columns(label="Occupancy"))
    plain = read_traces([real_trace("occupancy", "train")])
    assert trace.features == plain.features
    assert_allclose(trace.values, plain.values, rtol=1e-6)
    assert_array_equal(trace.times_s, plain.times_s)
    assert_array_equal(trace.label, plain.label)


def test_date_and_time_apart_equal_the_plain_table():
    published = real_trace("as_published", "Occupancy_Estimation")
    trace = read_traces([published], Columns(time="Time", label="Room_Occupancy_Count"))
    plain = read_traces([real_trace("room_occupancy", split) for split in ("train", "test")])
    assert trace.features == plain.features
    assert_array_equal(trace.times_s, plain.times_s)
    assert np.diff(trace.times_s).max() > 10 * 86400


def test_a_comment_header_that_speaks_of_milliseconds():
    published = real_trace("as_published", "arem_walking")
    with pytest.raises(LociqError, match="--time-unit ms"):
        read_traces([published])
    trace = read_traces([published], Columns(time_unit_s=0.001))
    assert (trace.features[0], trace.values[0, 0], trace.times_s[1]) == ("avg_rss12", 35, 0.25)


@pytest.mark.parametrize("mark", ".,")
def test_phyphox(read, mark):
    trace = read('"Time (s)";"Acceleration x (m/s^2)"\n3.82E-2;1.57E-2\n'.replace(".", mark))
    assert trace.features == ("Acceleration x (m/s^2)",)
    assert (trace.times_s[0], trace.values[0, 0]) == (0.0382, np.float32(0.0157))


def test_sensor_logger(read):
    trace = read("time,seconds_elapsed,z,y,x\n1772389609250000000,0.25,3,2,1\n")
    assert (trace.features, trace.times_s[0]) == (("z", "y", "x"), 1772389609.25)


HISTORY = """entity_id,state,last_changed
sensor.temp,20.5,2026-03-01T10:00:00.000Z
sensor.temp,unavailable,2026-03-01T10:02:00.000Z
sensor.temp,21,2026-03-01T10:04:00.000Z
binary_sensor.door,off,2026-03-01T10:00:00.000Z
binary_sensor.door,on,2026-03-01T10:03:00.000Z
person.o'neil,home,2026-03-01T10:01:00.000Z
person.o'neil,unknown,2026-03-01T10:04:00.000Z
"""


def test_home_assistant_holds_each_entity_until_it_changes(read, labels):
    trace = read(HISTORY, "--label", "person.o'neil")
    assert trace.features == ("binary_sensor.door", "sensor.temp")
    assert_array_equal(trace.values.T, [[0, 0, 0, 1, 1], [20.5, 20.5, inf, inf, 21]])
    assert np.diff(trace.times_s).tolist() == [60] * 4
    assert labels(trace) == [None, "home", "home", "home", None]


def influx(*tables):
    head = (
        "#group,false,false,true,true,false,false,true,true,true,true\r\n"
        "#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,double,"
        "string,string,string,string\r\n#default,_result,,,,,,,,,\r\n"
        ",result,table,_start,_stop,_time,_value,_field,_measurement,room,floor\r\n"
    )
    row = ",,0,2026-03-01T00:00:00Z,2026-03-02T00:00:00Z,2026-03-01T10:00:0{}Z,{},{},air,{}\r\n"
    return "\r\n".join(head + "".join(row.format(*cells) for cells in rows) for rows in tables)


def test_influxdb_gives_a_column_per_field(read):
    temps = [(0, 20, "temp", "hall,1"), (1, 21, "temp", "hall,1"), (0, 5, "temp", "shed,1")]
    trace = read(influx(temps, [(0, 400, "co2", "hall,1")]), "--ignore", "floor")
    assert (trace.features, trace.sources) == (("co2", "temp"), ("hall", "shed"))
    assert_array_equal(trace.values, [[400, 20], [nan, 5], [nan, 21]])
    assert trace.source.tolist() == [0, 1, 0]


def test_influxdb_with_two_varying_tags_asks_for_the_source(read, refusal):
    export = influx([(0, 20, "temp", "hall,a"), (0, 5, "temp", "shed,b")])
    assert "--source" in refusal(export)
    assert read(export, "--source", "floor").sources == ("a", "b")


READINGS = "time_ms,source,x,label\n" + "".join(
    f"{time},{source},1,old\n" for source in "ab" for time in range(0, 500, 100)
)


def test_labels_from_intervals(read, labels):
    Path("l.csv").write_text("Start;End;Label;Source\n200;300;run;a\n100;200;walk;a\n250;;sit;b\n")
    trace = read(READINGS, "--labels", "l.csv")
    assert labels(trace) == [None, "walk", "run", "run", None, None, None, None, "sit", "sit"]


@pytest.mark.parametrize(
    ("intervals", "cause"),
    [
        ("start,end,label\n0,300,a\n200,400,b\n", "intervals 1 and 2 overlap"),
        ("start,end,label\n300,0,a\n", "interval 1 ends before it starts"),
        ("start,end,label\n2026-03-01,2026-03-02,a\n", "no interval holds a reading"),
        ("start date,start time,end,label\n0,0,1,a\n", "in one column each"),
        ("start,label\n0,a\n", "needs start, end, label"),
    ],
)
def test_bad_intervals(refusal, intervals, cause):
    Path("l.csv").write_text(intervals)
    assert cause in refusal(READINGS, "--labels", "l.csv")
