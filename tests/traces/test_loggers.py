"""Loggers' exports: the order of dates, zones, units of time, and headers of several rows."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

START = datetime(2026, 3, 7, 8, tzinfo=UTC)
HOUR = timedelta(hours=1)


def table(times, name="time"):
    return f'"{name}",temp\n' + "".join(f'"{time}",{20 + n % 3}\n' for n, time in enumerate(times))


def moments(count, step=HOUR, start=START):
    return [start + n * step for n in range(count)]


def seconds(times):
    return [time.timestamp() for time in times]


@pytest.mark.parametrize(
    "written",
    [
        *(
            f"{mark.join(order)} %H:%M:%S"
            for mark in "./- "
            for order in (("%y", "%m", "%d"), ("%d", "%m", "%y"), ("%m", "%d", "%Y"))
        ),
        "%m/%d/%y %I:%M:%S %p",
        "%d-%b-%y %H:%M",
        "%a %b %d %Y %H:%M:%S GMT+0000 (Coordinated Universal Time)",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %H:%M:%S %Y",
        "%H:%M:%S %d.%m.%Y",
        "%Y-%m-%d_%H-%M-%S",
        "%Y%m%d %H:%M",
        "%Y年%m月%d日 %H:%M",
        "%d/%m/%y %Hh%Mmin%Ss",
        "%Y%m%d%H",
        "%Y%m%d%H%M",
    ],
)
def test_readings_that_run_through_midnight_show_the_order_of_their_dates(read, written):
    times = moments(60)
    assert read(table(f"{time:{written}}" for time in times)).times_s.tolist() == seconds(times)


@pytest.mark.parametrize(
    ("names", "written", "hours"),
    [
        ("year,month,day,hour", "%Y,%-m,%-d,%-H", 0),
        ("#YY,MM,DD,hh,mm,ss", "%Y,%m,%d,%H,%M,%S", 0),
        ("Date,Time,AM/PM", "%m/%d/%Y,%I:%M:%S,%p", 0),
        ("datetime,tz_cd", "%Y-%m-%d %H:%M,EST", -5),
        ("time,utc_offset", "%Y-%m-%d %H:%M:%S,+02:00", 2),
        ("time_utc,timezone", "%Y-%m-%d %H:%M:%S,Europe/Berlin", 0),
        ("UTC offset: -05:00\ntime", "%Y-%m-%d %H:%M:%S", -5),
        ("All times are in GMT+02:00\ntime", "%Y-%m-%d %H:%M:%S", 2),
        ("elevation,timezone,code\n38.5,Europe/Berlin,CET\n\ntime", "%Y-%m-%dT%H:%M", 1),
    ],
)
def test_a_time_may_be_spread_over_columns_and_the_heading(read, lociq, names, written, hours):
    times = moments(30)
    rows = (f"{time + hours * HOUR:{written}},2{n % 3}.5\n" for n, time in enumerate(times))
    trace = read(f"{names},temp\n" + "".join(rows))
    lociq("record", "--input", "trace.csv", "-o", "recorded.csv")
    for found in (trace, read(Path("recorded.csv").read_text())):
        assert (found.features, found.times_s.tolist()) == (("temp",), seconds(times))


def test_a_count_may_pass_through_a_date(read):
    assert read(table(range(20260330, 20260340))).times_s[-1] == 20260339


def test_a_day_is_never_taken_for_a_year(read):
    times = moments(10, timedelta(days=1))
    assert (
        read(table(f"{time:%y/%m/%d}" for time in times)).times_s[3]
        == times[3].timestamp() - 8 * 3600
    )


@pytest.mark.parametrize(
    ("written", "step", "order"),
    [
        ("%y.%m.%d %H:%M", timedelta(minutes=1), "ymd"),
        ("%m/%d/%Y %H:%M", timedelta(minutes=1), "mdy"),
        ("%m.%d.%Y %I:%M %p", timedelta(minutes=1), "mdy"),
        ("%d/%m/%Y %H:%M", timedelta(days=1), "dmy"),
    ],
)
def test_dates_that_do_not_show_their_order_are_asked_about(read, refusal, written, step, order):
    times = moments(5, step)
    export = table(f"{time:{written}}" for time in times)
    assert order in refusal(export).partition("--dates")[2]
    assert read(export, "--dates", order).times_s.tolist() == seconds(times)


@pytest.mark.parametrize(
    ("name", "suffix", "hours"),
    [
        ("Date Time, GMT+01:00", "", 1),
        ("Date Time - GMT -05:00", "", -5),
        ("Date-Time (CEST)", "", 2),
        ("time (UTC+5:30)", "", 5.5),
        ("time (Asia/Tokyo)", "", 9),
        ("Time (+01:00)", "", 1),
        ("timestamp_cet", "", 1),
        ("created_at", " BST", 1),
        ("created_at", " CEST", 2),
        ("created_at", " PDT", -7),
        ("created_at", " +0200", 2),
        ("created_at", " GMT-3", -3),
        ("Date Time, GMT+01:00", "Z", 0),
    ],
)
@pytest.mark.parametrize("date", ["%Y-%m-%d", "%d.%m.%Y"])
def test_a_zone_in_the_header_or_the_cell(read, name, suffix, hours, date):
    times = moments(3)
    cells = [f"{time + hours * HOUR:{date} %H:%M:%S}{suffix}" for time in times]
    assert read(table(cells, name)).times_s.tolist() == seconds(times)


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        ("time", " IST"),
        ("time", " XYZT"),
        ("Date-Time (EST/EDT)", ""),
        ("Time (PHT)", ""),
        ("Date-Time (India Standard Time)", ""),
    ],
)
def test_an_unclear_zone_is_asked_about(read, refusal, name, suffix):
    export = table([f"2026-03-07 13:30:00{suffix}"], name)
    assert "--zone" in refusal(export)
    assert read(export, "--zone", "+05:30").times_s.tolist() == [START.timestamp()]


def test_local_times_go_on_through_the_hour_that_autumn_repeats(read):
    clock = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"]
    trace = read(table(f"2026-10-25 {time}:00" for time in clock), "--zone", "Europe/Berlin")
    assert trace.times_s[0] == datetime(2026, 10, 24, 23, 30, tzinfo=UTC).timestamp()
    assert np.diff(trace.times_s).tolist() == [1800] * 5


@pytest.mark.parametrize(
    "interval",
    [
        "2026-03-07T09:00:00Z,2026-03-07T09:30:00Z",
        "2026-03-07 10:00:00,2026-03-07 10:30:00",
        "07/03/26 10:00,07/03/26 10:30",
    ],
)
def test_intervals_take_the_zone_and_the_order_of_the_trace(read, labels, interval):
    Path("l.csv").write_text(f"start,end,label\n{interval},busy\n")
    cells = [f"{time + HOUR:%d/%m/%y %H:%M:%S}" for time in moments(30)]
    trace = read(table(cells, "Date Time, GMT+01:00"), "--labels", "l.csv")
    assert labels(trace) == [None, "busy", *[None] * 28]


@pytest.mark.parametrize(
    ("name", "step"),
    [("timestamp", 16), ("timestamp", 10), ("timestamp", 30), ("time", 20), ("time", 3000)],
)
def test_a_boards_count_may_be_milliseconds(read, refusal, name, step):
    export = table(range(0, 9 * step, step), name)
    assert "--time-unit ms" in refusal(export)
    assert read(export, "--time-unit", "ms").times_s[1] == step / 1000


@pytest.mark.parametrize("step", [1, 5, 60, 1800])
def test_a_loggers_count_is_seconds(read, step):
    assert read(table(range(0, 9 * step, step))).times_s[1] == step


def test_a_stopwatch_or_a_clock(read, refusal):
    export = table(["00:00", "00:05"])
    assert "--time-unit s or min" in refusal(export)
    assert read(export, "--time-unit", "s").times_s.tolist() == [0, 5]
    assert read(export, "--time-unit", "min").times_s.tolist() == [0, 300]
    assert read(table(["00:00", "00:05"], "Time (mm:ss)")).times_s.tolist() == [0, 5]
    assert read(table(["00:00.0", "00:00.5"])).times_s.tolist() == [0, 0.5]
    assert read(table(["00:00", "75:30"])).times_s.tolist() == [0, 4530]
    assert read(table(["08:00", "08:05"])).times_s.tolist() == [28800, 29100]


def test_intervals_of_two_fields_are_read_so_that_they_fit(read, refusal, labels):
    Path("l.csv").write_text("start,end,label\n0:00,0:30,idle\n0:30,1:00,busy\n")
    trace = read(table(range(60), "Time (s)"), "--labels", "l.csv")
    assert labels(trace) == ["idle"] * 30 + ["busy"] * 30
    assert "like 0:00:30" in refusal(table(range(0, 3600, 60), "Time (s)"), "--labels", "l.csv")
    Path("l.csv").write_text("start,end,label\n8:00,8:30,idle\n8:30,9:00,busy\n")
    trace = read(table(["08:10:00", "08:40:00"]), "--labels", "l.csv")
    assert labels(trace) == ["idle", "busy"]


@pytest.mark.parametrize("sensors", [2, 5, 6, 9])
def test_a_campbell_logger_has_four_rows_of_header(read, sensors):
    names = [f"T{n}" for n in range(sensors)]
    rows = [
        ["TOA5", "Barn", "CR1000", "x12", "CR1000.Std.32", "CPU:b.CR1", "sig", "Hourly"],
        ["TIMESTAMP", "RECORD", *names],
        ["TS", "RN", *["Deg C"] * sensors],
        ["", "", *["Avg"] * sensors],
    ]
    export = "".join('"' + '","'.join(row) + '"\n' for row in rows)
    export += f'"2026-03-07 08:00:00",0{",1.5" * sensors}\n'
    export += f'"2026-03-07 09:00:00",1{",2" * (sensors - 1)},"NAN"\n'
    trace = read(export)
    assert (trace.features, trace.times_s.tolist()) == (tuple(names), seconds(moments(2)))
    assert np.isinf(trace.values).sum() == 1


def test_columns_for_events_may_be_left_out_of_the_other_rows(read, refusal):
    header = '"Plot Title: 7"\n"#","Date Time, GMT-05:00","Temp","Coupler Detached","End Of File"\n'
    rows = [f"{n},03/14/26 09:0{n}:00 AM,2{n % 2}\n" for n in range(1, 5)]
    trace = read(header + rows[0].replace("\n", ",Logged,\n") + "".join(rows[1:]))
    assert (trace.features, trace.values.ravel().tolist()) == (("Temp",), [21, 20, 21, 20])
    assert "fewer cells" in refusal(header + "".join(rows))


def test_a_name_may_span_columns_and_a_unit_may_be_1(read):
    assert read("Time,Outdoor,\n,Temp,Hum\n0,1,2\n").features == ("Outdoor", "Hum")
    assert read("time,a,b\ns,1,m/s\n0,5,6\n").values.tolist() == [[5, 6]]


def test_a_row_of_units_gives_the_unit_of_time(read):
    trace = read("time,temp,rh\nms,-,-\n0,20,40\n16,21,41\n")
    assert (trace.features, trace.times_s.tolist()) == (("temp", "rh"), [0, 0.016])


def test_the_first_and_last_time_are_described(read):
    assert read(table(moments(3))).describe() == [
        "times from 2026-03-07 08:00:00 UTC to 2026-03-07 10:00:00 UTC"
    ]
    assert read(table([0, 0.25])).describe() == ["times from 0 s to 0.25 s"]


def test_another_encoding_is_named(read):
    export = "время,ток\n2026-03-07 08:00,1\n".encode("cp1251")
    assert read(export, "--encoding", "cp1251").features == ("ток",)
