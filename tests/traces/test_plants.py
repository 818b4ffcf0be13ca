"""What plants, meters and radios export. A column is judged by how it behaves, not by its name."""

import json
import zipfile
from datetime import UTC, datetime, timedelta
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

START = datetime(2026, 3, 14, 6, tzinfo=UTC)
TIMES = [START + timedelta(minutes=n) for n in range(120)]
SECONDS = [time.timestamp() for time in TIMES]
RUNS = np.arange(120) // 15 % 2
NOISE = np.random.default_rng(0).normal(size=(3, 120))
CURRENT, PRESSURE = (
    (0.5 + 8 * RUNS + 0.1 * NOISE[0]).round(2),
    (1 + 3 * RUNS + 0.1 * NOISE[1]).round(2),
)
ROOM = (20 + NOISE[2]).round(1)


def table(**columns):
    rows = zip((f"{time:%FT%TZ}" for time in TIMES), *columns.values(), strict=True)
    return "".join(",".join(map(str, row)) + "\n" for row in [("time", *columns), *rows])


def objects(make):
    return "".join(json.dumps(make(n)) + "\n" for n in range(120))


@pytest.mark.parametrize("modulus", [10**9, 1000, 256])
def test_a_counter_is_left_out_or_gives_its_rate_through_wraps(read, modulus):
    gains = 1 + 24 * RUNS
    count = (48_212_000 + gains.cumsum()) % modulus
    assert read(table(I=CURRENT, Z1=count)).left_out == {"Z1": "a counter"}
    assert read(table(I=CURRENT, Z1=count)).features == ("I",)
    trace = read(table(T=ROOM, Z1=count))
    assert trace.features == ("T", "Z1/s")
    assert np.mean(np.isclose(trace.values[1:, 1], gains[1:] / 60)) > 0.97
    later = read(table(T=ROOM, Z1=count + 10**9), features=trace.features)
    assert np.mean(later.values[1:] == trace.values[1:]) > 0.99
    assert read(table(I=CURRENT, Z1=count), "--feature", "Z1/s").features == ("Z1/s", "I")


def test_a_stray_zero_or_a_burst_is_no_rate(read):
    count = 5000 + (1 + 24 * RUNS).cumsum()
    count[50] = 0
    export = table(n1=count)
    export += f"{TIMES[-1]:%FT%T}.012Z,{count[-1]}\n"
    assert {*(read(export).values[1:, 0] * 60).round()} == {1, 25}


def test_a_counter_that_rests_in_one_file_is_still_one(read):
    files = {"on.csv": table(I=CURRENT, E=CURRENT.cumsum()), "off.csv": table(I=ROOM, E=[7] * 120)}
    assert "E" not in read(files).features


def test_the_time_of_day_is_no_counter(read):
    assert read(table(I=CURRENT, phase=np.arange(120) % 10 / 10)).features == ("I", "phase")


def test_a_constant_is_no_feature_unless_it_is_all_there_is(read):
    assert read(table(I=CURRENT, k=[2] * 120)).left_out == {"k": "constant"}
    assert read(table(power=[0] * 120)).features == ("power",)
    files = {"a.csv": table(I=CURRENT, k=[2] * 120), "b.csv": table(I=CURRENT, k=[3] * 120)}
    assert read(files).features == ("I", "k")


@pytest.mark.parametrize(
    "envelope",
    [
        lambda n, x: {
            "fcnt": n + n // 9,
            "decoded": {"payload": x},
            "hotspots": [{"rssi": -n % 7}],
        },
        lambda n, x: {"d": x, "gws": [{"freq": 868 + n % 3, "rssi": -n % 7, "lsnr": n % 5}]},
        lambda n, x: {"d": x, "funk": {"kanal": n % 3, "rssi": -n % 7, "snr": n % 5}},
        lambda n, x: x | {"rssi": -n % 7, "snr": n % 5, "freq": 868 + n % 3, "sf": 7 + n % 2},
    ],
)
def test_what_a_radio_says_of_itself_is_no_feature(read, envelope):
    trace = read(objects(lambda n: {"um": int(SECONDS[n] * 1000)} | envelope(n, {"I": CURRENT[n]})))
    assert [name[-1] for name in trace.features] == ["I"]
    assert trace.times_s.tolist() == SECONDS


def tags(header, row, one="Pumpe_Strom", other="Pumpe_Druck", values=PRESSURE, by_tag=False):
    rows = [
        row.format(
            t=time + timedelta(milliseconds=40 * at),
            ms=int(SECONDS[n] * 1000),
            tag=tag,
            v=own[n],
            bad=n == 7,
        )
        for n, time in enumerate(TIMES)
        for at, (tag, own) in enumerate(((one, CURRENT), (other, values)))
    ]
    return "\n".join([header, *(rows[::2] + rows[1::2] if by_tag else rows), ""])


@pytest.mark.parametrize("by_tag", [False, True])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Zeitpunkt;Messstelle;Messung", "{t:%d.%m.%Y %H:%M:%S};{tag};{v}"),
        ("horodatage,repère,mesure,unité", "{t:%FT%T.%f},{tag},{v},u{tag}"),
        ("TagName,TimeStamp,Value,Quality", "{tag},{t:%F %T.%f},{v},Good"),
        ("tagid,intvalue,floatvalue,dataintegrity,t_stamp", "{tag},,{v},192,{ms}"),
    ],
)
def test_tags_as_rows_become_columns_of_one_source(read, header, row, by_tag):
    export = tags(header, row, by_tag=by_tag)
    trace = read(export)
    assert (len(trace.sources), trace.features) == (1, ("Pumpe_Druck", "Pumpe_Strom"))
    for values, expected in zip(trace.values.T, (PRESSURE, CURRENT), strict=True):
        assert_allclose(values[~np.isnan(values)], expected, rtol=1e-6)
    assert_array_equal(read(export, features=trace.features).values, trace.values)


@pytest.mark.parametrize(("good", "bad"), [("192", "0"), ("Good", "Bad"), ("1", "2")])
def test_a_quality_column_marks_missing_values(read, good, bad):
    export = tags(
        "VarName;TimeString;VarValue;Gültig", "{tag};{t:%d.%m.%Y %H:%M:%S};{v};{bad}", 11, 12
    )
    trace = read(export.replace("False", good).replace("True", bad) + "$RT_COUNT$;241;;\n")
    assert (trace.features, len(trace)) == (("11", "12"), 120)
    assert np.flatnonzero(np.isinf(trace.values).all(axis=1)).tolist() == [7]


def test_a_quality_column_in_a_wide_table(read):
    trace = read(table(I=CURRENT, P=PRESSURE, P_Quality=[192] * 119 + [24]))
    assert (trace.features, np.isinf(trace.values).sum(axis=0).tolist()) == (("I", "P"), [0, 1])


@pytest.mark.parametrize(
    ("header", "names", "values"),
    [
        ("time,sensor,value", ("pump1", "pump2"), CURRENT[::-1]),
        ("Zeit,Anlage,Strom", ("Nord", "Süd"), CURRENT[::-1]),
        ("time,machine,power", ("dryer", "fridge"), PRESSURE),
    ],
)
def test_tags_of_one_quantity_are_sources(read, header, names, values):
    export = tags(header, "{t:%FT%T.%f},{tag},{v}", *names, values)
    trace = read(export)
    assert (trace.sources, trace.features) == (names, (header.rpartition(",")[2],))
    assert read(export, features=trace.features).sources == names


@pytest.mark.parametrize("name", ["commissioned", "date"])
def test_the_time_is_the_column_that_advances(read, name):
    export = objects(
        lambda n: {name: "2025-11-02T09:12:40Z", "a": {"b": {"c": SECONDS[n]}}, "I": CURRENT[n]}
    )
    assert (read(export).times_s.tolist(), read(export).features) == (SECONDS, ("I",))


def test_a_lack_of_times_is_not_blamed_on_the_labels(read, refusal):
    export = objects(lambda n: {"since": "2025-11-02T09:12:40Z", "I": CURRENT[n]})
    assert read(export).describe()[0].startswith("no column of times")
    Path("l.csv").write_text("start,end,label\n2026-03-14T06:00:00Z,,idle\n")
    assert refusal(export, "--labels", "l.csv").startswith("the trace has no column of times")


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize(("day", "hour"), [("2026-10-25", 2), ("2026-10-25", 1), ("2026-11-01", 1)])
def test_the_repeated_hour_of_autumn_stays_in_order(read, labels, caplog, day, hour, newest_first):
    clock = [f"{h:02}:{m:02}" for h in (hour - 1, hour, hour, hour + 1) for m in range(0, 60, 10)]
    rows = [f"{day} {time}:00,{name},{n % 3}\n" for n, time in enumerate(clock) for name in "ab"]
    Path("l.csv").write_text(f"start,end,label\n{day} 0{hour + 1}:00,,late\n")
    order = -1 if newest_first else 1
    trace = read("time,source,x\n" + "".join(rows[::order]), "--labels", "l.csv")
    assert np.diff(trace.times_s[::order]).tolist() == [0, 600] * 23 + [0]
    assert labels(trace)[::order] == [None] * 36 + ["late"] * 12
    assert "--zone" in caplog.text and "--source" not in caplog.text


@pytest.mark.parametrize(
    "code", ["3276.699951", "-999.900024", "-1270", "655.349976", "429496729.5"]
)
def test_a_failure_code_matches_as_it_was_stored(read, code):
    export = table(T=[code, *ROOM[1:]])
    assert read(export).values[0, 0] == np.inf
    assert read(export, f"--missing={float(code):.7g}").values[0, 0] == np.inf


def test_exports_of_one_device_are_joined(read, labels, caplog):
    files = {"pump_I.csv": table(I=CURRENT, label=RUNS), "pump_P.csv": table(P=PRESSURE)}
    trace = read(files)
    assert (trace.sources, trace.times_s.tolist()) == (("pump",), SECONDS)
    assert_allclose(trace.values.T, [CURRENT, PRESSURE], rtol=1e-6)
    files["pump_P.csv"] = files["pump_P.csv"].replace(":00Z", ":07Z")
    assert labels(read(files)) == [str(run) for run in RUNS.repeat(2)]
    assert not caplog.text
    files["pump_P.csv"] = files["pump_P.csv"].replace("03-14", "03-15")
    assert len(read(files).sources) == 2


@pytest.mark.parametrize("corner", ["Name,Port,Address", ",,", "Tag,Port,Time"])
def test_a_plcs_six_rows_of_headings(read, corner):
    name, port, last = corner.split(",")
    heading = f"No.,1,2\n{name},Strom,Druck\n{port},COM1,COM1\n{port},D100,40002\n"
    heading += f"{port},FLOAT32,INT16\n{last},###.##,0.00\n"
    trace = read(heading + table(I=CURRENT, P=PRESSURE).partition("\n")[2])
    assert (trace.features, trace.times_s.tolist()) == (("Strom", "Druck"), SECONDS)


def workbook(**sheets):
    """The least that Excel writes. A date is a number of days with a date's style."""

    def cell(value):
        if isinstance(value, datetime):
            return f'<c s="1"><v>{value.timestamp() / 86400 + 25569}</v></c>'
        return (
            f'<c t="inlineStr"><is><t>{value}</t></is></c>'
            if isinstance(value, str)
            else f"<c><v>{value}</v></c>"
        )

    relation = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    links = "".join(
        f'<Relationship Id="{n}" Type="{relation}/worksheet" Target="worksheets/{n}.xml"/>'
        for n in sheets
    )
    parts = {
        "_rels/.rels": f'<Relationships><Relationship Id="b" Type="{relation}/officeDocument" '
        'Target="xl/workbook.xml"/></Relationships>',
        "xl/workbook.xml": f'<workbook xmlns:r="{relation}"><sheets>{listed}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": f"<Relationships>{links}</Relationships>",
        "xl/styles.xml": '<styleSheet><cellXfs><xf numFmtId="0"/>'
        '<xf numFmtId="22"/></cellXfs></styleSheet>',
    }
    for name, (corner, rows) in sheets.items():
        body = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
        parts[f"xl/worksheets/{name}.xml"] = (
            f'<worksheet><dimension ref="A1:{corner}"/><sheetData>{body}</sheetData></worksheet>'
        )
    with zipfile.ZipFile(content := BytesIO(), "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return content.getvalue()


def test_a_workbook_with_a_title_and_a_sheet_of_labels(read, refusal, labels):
    rows = [
        ["Pumpe 1"],
        [],
        ["Zeit", "Strom\n(A)", "Druck"],
        *zip(TIMES, CURRENT, PRESSURE, strict=True),
    ]
    notes = [["start", "end", "label"], [TIMES[15], TIMES[29], "läuft"]]
    book = {"book.xlsx": workbook(notes=("C2", notes), data=("C123", rows))}
    trace = read(book, "--labels", "book.xlsx#notes")
    assert (trace.features, trace.times_s.tolist()) == (("Strom (A)", "Druck"), SECONDS)
    assert_allclose(trace.values.T, [CURRENT, PRESSURE], rtol=1e-6)
    assert labels(trace)[14:31] == [None, *["läuft"] * 15, None]
    assert "'notes', 'data'" in refusal(book, "--labels", "book.xlsx#other")
    assert "over 4,200 columns" in refusal({"far.xlsx": workbook(data=("XFD1048576", rows))})


def long_table(header, *rows):
    lines = (
        row.format(t=int(SECONDS[n]), later=int(SECONDS[n]) + 23, I=CURRENT[n], P=PRESSURE[n])
        for n in range(120)
        for row in rows
    )
    return "\n".join([header, *lines, ""])


@pytest.mark.parametrize(
    ("export", "sources"),
    [
        (long_table("czas,punkt,odczyt", "{t},a,{I}", "{later},b,{P}"), 1),
        (long_table("ts,kanal,pomiar", "{t},101,{I}", "{t},102,{P}"), 1),
        (long_table("ts,Tag,Value,vValue,Q", "{t},a,{I},{I},0", "{t},b,{P},{P},0"), 1),
        (
            long_table(
                "ts,unit,what,value", *(f"{{t}},{m},{q},{{{q}}}" for m in "xy" for q in "IP")
            ),
            2,
        ),
    ],
    ids=["out of phase", "numbered", "the value twice", "of two machines"],
)
def test_tags_in_other_shapes(read, export, sources):
    trace = read(export)
    assert (len(trace.sources), len(trace.features)) == (sources, 2)
    assert_allclose(np.nanmean(trace.values, axis=0), [CURRENT.mean(), PRESSURE.mean()], rtol=1e-5)
    assert_array_equal(read(export, features=trace.features).values, trace.values)


def test_a_coarse_meter_is_a_counter_too(read):
    assert read(table(I=CURRENT, Z=4000 + CURRENT.cumsum() // 100)).features == ("I",)
