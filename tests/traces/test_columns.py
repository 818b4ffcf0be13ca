"""Which columns are measurements, what their cells hold, and which rows are one device's."""

import json
from math import inf, nan

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

NOON = 1772366400
POWER = [30 + n * 7 % 11 for n in range(40)]


def table(**columns):
    """40 rows, 20 s apart; shorter columns are repeated."""
    columns = {"time": range(NOON, NOON + 800, 20), "power": POWER} | columns
    rows = ([f'"{cells[n % len(cells)]}"' for cells in columns.values()] for n in range(40))
    return "\n".join(map(",".join, [columns, *rows])) + "\n"


def objects(make):
    return "".join(json.dumps(make(n)) + "\n" for n in range(40))


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["20.38 °C", "-1°C", ""], [20.38, -1, nan]),
        (["40.8%", "41 %"], [40.8, 41]),
        (["20,5 °C", "1.013,2 °C"], [20.5, 1013.2]),
        (["950 W", "1.2 kW", "0"], [950, 1200, 0]),
        (["12 µg/m³", "1013 µg/m³"], [12, 1013]),
        (["OPEN", "closed", "unavailable"], [1, 0, inf]),
        (["20", "ovf", "ERR", "-nan", "--.-"], [20, inf, inf, inf, inf]),
        (["205,205,205", "1,500,000"], [205205205, 1500000]),
    ],
)
def test_cells(read, cells, numbers):
    assert_allclose(read(table(x=cells)).values[: len(cells), 1], numbers, rtol=1e-6)


def test_two_units_in_one_column_are_refused(refusal):
    assert "export one unit" in refusal(table(x=["20 °C", "68 °F"]))
    assert "export one unit" in refusal(table(x=["950", "1.2 K"]))


@pytest.mark.parametrize("cell", ["205,205,205,205", "255,128,100", "10.168.100.200", "1.2.3"])
def test_a_list_is_no_number(read, cell):
    assert read(table(status=["", cell])).features == ("power",)


@pytest.mark.parametrize("code", [-127, -9999, -888.88, 65535, 3276.7])
def test_a_failure_code_is_missing_and_reported(read, caplog, code):
    export = table(temp=[20, 24, code, 21.5])
    assert_array_equal(read(export).values[:4, 1], [20, 24, inf, 21.5])
    assert f"'temp' holds {code} in 10 rows" in caplog.text
    assert read(export, "--missing", "none").values[2, 1] == np.float32(code)


@pytest.mark.parametrize("cells", [[-127, -90, 5, 110], [0, 65535], [9990, 9999, 9940]])
def test_the_same_number_among_its_like_is_a_value(read, cells):
    assert read(table(x=cells)).values[: len(cells), 1].tolist() == cells


def test_a_number_that_stands_alone_is_kept_and_reported(read, caplog):
    read(table(sound=[0, *(2000 + p for p in POWER[:20])]))
    assert not caplog.text
    assert read(table(temp=[85, *(p - 15 for p in POWER[:15])])).values[0, 1] == 85
    assert "add --missing=85" in caplog.text


def test_a_column_of_any_name_tells_apart_the_rows_that_share_a_time(read):
    times = [NOON + n // 2 * 60 for n in range(40)]
    for cells in (("a", "b"), ("7", "9")):
        trace = read(table(time=times, mote=cells))
        assert (trace.features, trace.sources) == (("power",), cells)
    assert read(table(time=times, mote=["a", "a", "b", "b"])).sources == ("trace",)


def test_the_users_own_marks_are_remembered(read):
    export = table(temp=[20, -1, "E07", 21])
    trace = read(export, "--missing=-1", "--missing", "e07")
    again = read(export, remembered=trace.columns, features=trace.features)
    for values in (trace.values, again.values):
        assert_array_equal(values[:4, 1], [20, inf, inf, 21])


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("x", [NOON + n // 3 * 60 for n in range(40)], "a time"),
        ("x", [20 * n + n % 3 for n in range(40)], "a time"),
        ("t", [n / 50 for n in range(40)], "a counter"),
        ("x", [(NOON + n // 15 * 300) * 1000 for n in range(40)], "a time"),
        ("x", [7 + n // 3 for n in range(40)], "a time"),
        ("t", range(0, 640, 16), "a counter"),
        ("energy", [round(0.37 * n, 2) for n in range(40)], "a counter"),
    ],
)
def test_what_only_grows_with_time_is_no_feature(read, name, cells, reason):
    export = table(**{name: cells})
    assert read(export).left_out == {name: reason}
    assert read(export, "--feature", name).features == ("power", name)


def test_a_measurement_may_rise_if_it_also_falls(read):
    warming = [20 + 0.13 * n - 0.2 * (n % 5 == 0) for n in range(40)]
    assert read(table(temp=warming)).features == ("power", "temp")


def test_columns_that_share_a_name_are_numbered(read):
    trace = read("time,temp,temp\n0,1,2\n")
    assert (trace.features, trace.values.tolist()) == (("temp.2", "temp.3"), [[1, 2]])


def test_zigbee2mqtt_housekeeping(read):
    export = objects(
        lambda n: (
            {"temperature": POWER[n], "contact": n % 3 > 0, "linkquality": 90 + n % 7}
            | {"battery": 97, "voltage": 3005, "last_seen": (NOON + n) * 1000}
            | {"update": {"installed_version": 537, "state": "idle"}}
        )
    )
    assert read(export).features == ("temperature", "contact")
    assert "linkquality" in read(export, "--feature", "linkquality").features
    plug = objects(lambda n: {"voltage": 200 + POWER[n], "linkquality": 90})
    assert read(plug).features == ("voltage",)


def test_tasmota_housekeeping(read):
    export = objects(
        lambda n: (
            {"UptimeSec": 5 * n, "Heap": 25 + n % 2, "LoadAvg": 19, "MqttCount": 1}
            | {"POWER": "ON" if n % 2 else "OFF", "Wifi": {"RSSI": 70 + n % 5, "Channel": 6}}
            | {"DS18B20": {"Id": "0316A279", "Temperature": POWER[n]}}
        )
    )
    assert read(export).features == ("POWER", "DS18B20.Temperature")


def test_a_column_of_two_words_is_a_feature(read):
    trace = read(table(mode=["eco", "Boost", "", "ECO"], subject=["ann", "bo"], wind=[*"NSE"]))
    assert [name.lower() for name in trace.features] == ["power", "mode=eco"]
    assert_array_equal(trace.values[:4, 1], [1, 0, nan, 1])
    assert read(table(mode=["boost"]), features=trace.features).values[:, 1].tolist() == [0] * 40
    asked = read(table(wind=[*"NSE"]), "--feature", "wind=S")
    assert (asked.features, asked.values[:3, 0].tolist()) == (("wind=S", "power"), [0, 1, 0])


def test_a_column_of_more_words_needs_its_word(read, refusal):
    assert "like --feature 'wind=N'" in refusal(table(wind=[*"NSE"]), "--feature", "wind")
    assert read(table(mode=["a", "b"]), "--feature", "mode").features == ("power", "mode=b")


def test_two_words_are_counted_over_all_the_files(read):
    trace = read({"a.csv": table(mode=["eco", "boost"]), "b.csv": table(mode=["eco"])})
    assert trace.values[38:42, 1].tolist() == [1, 0, 1, 1]
    assert read({"a.csv": table(mode=["boost"]), "b.csv": table(mode=["eco"])}).features == (
        "power",
    )


@pytest.mark.parametrize("padding", ["", ","])
def test_home_assistant_attributes(read, padding):
    trace = read(
        "entity_id,state,last_changed,current_temperature\n"
        "climate.den,heat,2026-03-01T10:00:00.000Z,19.5\n"
        "climate.den,unavailable,2026-03-01T10:02:00.000Z,\n"
        + "".join(f"sensor.rh,4{n},2026-03-01T10:0{n}:00.000Z{padding}\n" for n in (0, 1, 3, 4))
    )
    assert trace.features == ("current_temperature", "sensor.rh")
    assert_array_equal(trace.values.T, [[19.5, 19.5, inf, inf, inf], [40, 41, 41, 43, 44]])


def test_an_attribute_of_two_entities_is_two_features(read):
    rows = "".join(f"climate.{n},heat,2026-03-01T10:00:00Z,2{n}\n" for n in (1, 2))
    trace = read("entity_id,state,last_changed,target\n" + rows)
    assert (trace.features, trace.values.tolist()) == (
        ("climate.1.target", "climate.2.target"),
        [[21, 22]],
    )


@pytest.mark.parametrize("series", ["Series", "metric", "sensor"])
def test_series_in_rows_become_columns(read, labels, series):
    export = f"{series};Time;Value;label\nt;0;19,5;a\nt;1;20;b\np;0;1013;a\np;1;1014;b\n"
    trace = read(export)
    assert (trace.features, labels(trace)) == (("p", "t"), ["a", "b"])
    assert trace.values.tolist() == [[1013, 19.5], [1014, 20]]
    assert read(export, "--source", series).features == ("Value",)
    assert len(read(export, features=("Value",))) == 4


@pytest.mark.parametrize(
    ("columns", "sources"),
    [
        ({"model": ["TH"], "id": [11, 52], "channel": [1, 2]}, ("11", "52")),
        ({"model": ["TH"], "id": [11], "channel": [1, 2]}, ("1", "2")),
        ({"mac": ["a4:01"] * 20 + ["a4:02"] * 20}, ("a4:01", "a4:02")),
        ({"room": ["hall", "shed"]}, ("hall", "shed")),
        ({"Serial Number": ["0123"] + [""] * 39}, ("trace",)),
        ({"id": range(40)}, ("trace",)),
        ({"id": range(20)}, ("trace",)),
        ({"source": ["HALL", "hall", "hall"]}, ("hall",)),
        ({"source": ["init"] * 10 + ["MQTT"] * 10 + ["button"] * 20}, ("trace",)),
    ],
)
def test_sources(read, columns, sources):
    trace = read(table(**columns))
    assert (trace.sources, trace.features) == (sources, ("power",))


def test_sources_that_are_one_unbroken_run_are_reported(read, caplog):
    read(table(source=["a", "b"]))
    assert not caplog.text
    read(table(source=["usb"] * 20 + ["mains"] * 20))
    assert "if they are one device" in caplog.text


def test_rows_are_chosen_and_columns_renamed(read, refusal):
    export = objects(
        lambda n: {"id": 11 + n % 2, "LSM6 Accelerometer": {"values": [POWER[n], n % 3]}}
    )
    trace = read(export, "--where", "id=12", "--map", "*accelerometer=accel")
    assert trace.features == ("accel.values.0", "accel.values.1")
    assert trace.values[:, 0].tolist() == POWER[1::2]
    assert "no row with id=13" in refusal(export, "--where", "id=13")
