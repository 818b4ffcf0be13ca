"""Bytes to readings, in the shapes that sensors and users really send."""

import json
import tracemalloc
from itertools import chain, repeat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lociq.agent.inputs.clock import InputClock
from lociq.agent.inputs.options import InputOptions
from lociq.agent.inputs.stream import line_batches, text_blocks
from lociq.parsing.names import LABEL, SOURCE
from lociq.parsing.times import TimeHints
from tests.support.readings import each_reading

NOON = 1772366400.0  # 2026-03-01T12:00:00Z
TERMUX = '{\n  "BMI160 Accelerometer": {\n    "values": [\n      0.5,\n      -9,\n      1e-3\n    ]\n  }\n}'  # noqa: E501


def blocks(chunks, **options):
    reasons = []
    chunks = [chunks.encode()] if isinstance(chunks, str) else chunks
    found = text_blocks(chunks, lambda _, why: reasons.append(why), InputOptions(), **options)
    return list(found), reasons


def read(chunks):
    found, reasons = blocks(chunks)
    return list(each_reading(found)), reasons


def values(text, **options):
    """The readings and the number of lines skipped, which must not depend on how lines arrive."""
    results = []
    for chunks in ([text.encode()], text.encode().splitlines(keepends=True)):
        found, reasons = blocks(chunks, **options)
        results.append((list(each_reading(found)), len(reasons)))
    assert results[0] == results[1]
    return results[0]


@pytest.mark.parametrize(
    "text",
    [
        "time,source,t,h,label\n2026-03-01T12:00:00Z,pi,20.5,60,busy\n",
        "\ufeffTime,Source,t,h,Label\r\n\r\n2026-03-01 12:00:00,pi,20.5,60,busy\r\n",
        "Export of March\n;;;;\ntime;source;t;h;label\n;;;;\n1772366400,0;pi;20,5;60;busy\n",
        "t\tlabel\th\ttime\tsource\r20.5\tbusy\t60\t2026-03-01T13:00:00+01:00\tpi\r",
        '# note\n"time", "source", "t", "h", "label"\n1772366400000, "pi", "20.5", 60, "busy"\n',
        "time,source,t,h,label\n-,-,°C,%,-\n1772366400,pi,20.5,60,busy\n",
        '{"time":1772366400000000000,"source":"pi","t":20.5,"h":"60","label":"busy"}\n',
    ],
)
def test_every_spelling_gives_the_same_readings(text):
    # The second copy is a file that was joined on, and then comes a row on the fast path.
    last_row = text.splitlines()[-1] + "\n"
    found, _ = blocks([(text + text).encode(), last_row.encode()])
    assert list(each_reading(found)) == [{"t": 20.5, "h": 60}] * 3
    for block in found:
        roles = [block.words[block.word_named(role)] for role in (SOURCE, LABEL)]
        assert roles == ["pi", "busy"]
        assert set(InputClock("", TimeHints()).seconds(block)) == {NOON}


def test_a_missing_value_is_never_zero():
    found = values("a,b\n,\n1,\n,2\nnan,inf\nunavailable,3\n1,2\n")
    assert found == ([{"a": 1}, {"b": 2}, {}, {"b": 3}, {"a": 1, "b": 2}], 0)


def test_an_ambiguous_comma_is_missing_and_reported_once_until_the_mark_shows():
    found, [reason] = read('a,b\n"1,410",1\n"1,410",2\n7.5,3\n"1,410",4\n')
    assert found == [{"b": 1}, {"b": 2}, {"a": 7.5, "b": 3}, {"a": 1410, "b": 4}]
    assert "--decimal" in reason


def test_a_unit_that_changes_gives_no_value():
    assert values("t,h\n20 °C,1\n68 °F,2\n") == ([{"t": 20, "h": 1}, {"h": 2}], 1)


def test_another_separator_in_a_label_parts_nothing():
    [block], _ = blocks("a,b,label\n1,2,x\ty; z\n")
    assert (block.values.tolist(), block.words) == ([[1, 2]], {"label": "x y; z"})


def test_a_timed_row_without_values_says_that_the_sensor_failed():
    assert values("time,a\n2026-03-01T12:00:00Z,\n") == ([{}], 0)


@pytest.mark.parametrize("first", ["Total", "", "Average (2 rows)"])
def test_a_row_without_a_time_is_no_reading(first):
    assert values(f"time,a\n1,5\n2,6\n{first},11\n") == ([{"a": 5}, {"a": 6}], 1)


def test_a_boot_message_with_a_colon_is_no_reading_among_rows():
    assert values("a,b\n1,2\nError: 5\n3,4\n") == ([{"a": 1, "b": 2}, {"a": 3, "b": 4}], 1)


@pytest.mark.parametrize(
    ("line", "names"),
    [("20.5 40", ("c1", "c2")), ("20.5\t40", ("c1", "c2")), ("T:20.5,H:40", ("T", "H"))],
)
def test_a_port_reads_what_arduinos_plotter_reads(line, names):
    found, _ = values(f"0\nready\n{line}\n{line}\n", joined_late=True)
    assert found == [dict(zip(names, (20.5, 40), strict=True))] * 2


def test_error_messages_and_ragged_rows_are_counted_and_shift_nothing():
    found = values("a,b\n1,2\nread failed, retrying\n3\n4,5,6\n7,8\n")
    assert found == ([{"a": 1, "b": 2}, {"a": 7, "b": 8}], 3)


def test_rows_without_a_header_are_named_by_position():
    found = values("Starting\n1,2\n3\n4,5\n")
    assert found == ([{"c1": 1, "c2": 2}, {"c1": 4, "c2": 5}], 1)


def test_a_stray_first_number_does_not_fix_the_width_for_ever():
    assert read([b"7\n", b"1,2\n", b"3,4\n"])[0][-1] == {"c1": 3, "c2": 4}


def test_a_repeated_name_loses_no_column():
    assert values("x,x\n1,2\n") == ([{"x.1": 1, "x.2": 2}], 0)


def test_a_port_gives_the_same_names_whether_or_not_it_saw_the_header():
    assert values("0.5,6\nt,h\n1,2\n3,4", joined_late=True) == (
        [{"c1": 1, "c2": 2}],
        1,
    )


def test_tasmota():
    text = (
        '{"Time":"2026-03-01T18:26:49","DHT11":{"Temperature":20.0,"Humidity":60},"TempUnit":"C"}\n'
        '{"DHT11":{"Temperature":nan,"Humidity":null},"POWER":"ON","door":false}\n'
    )
    assert values(text) == (
        [{"DHT11.Temperature": 20, "DHT11.Humidity": 60}, {"POWER": 1, "door": 0}],
        0,
    )


@pytest.mark.parametrize("between", ["\n", "", "\r\n\r\n"])
def test_termux_sensor(between):
    expected = {f"BMI160 Accelerometer.values.{i}": v for i, v in enumerate([0.5, -9, 0.001])}
    assert values(between.join([TERMUX] * 3) + "\n") == ([expected] * 3, 0)


def test_the_objects_of_an_indented_list():
    assert values(json.dumps([{"a": 1}, {"a": 2}], indent=1) + "\n") == ([{"a": 1}, {"a": 2}], 0)


def test_a_broken_object_costs_only_itself():
    text = '{"a":1}\n{"a":\n{"a":2,"note":"{ \\" {"}\n115200\n{"a"}\n{"a":3}\n{"a":\n'
    assert values(text) == ([{"a": 1}, {"a": 2}, {"a": 3}], 4)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"a":' * 20 + "1" + "}" * 20, "nested"),
        ('{"a":' + "[" * 100_000 + "}", "not valid JSON"),
        (json.dumps({"a": [1] * 5000}), "over 4,200 columns"),
        (json.dumps({"a": [1] * 4100}), "more than 4096"),
        (json.dumps({"k" * 300: 1}), "a name of over"),
        ("1," * 5000, "over 4,200 columns"),
    ],
    ids=range(6),
)
def test_limits(line, cause):
    found, [reason] = read(f'{line}\n{{"a":1}}\n')
    assert found == [{"a": 1}] and cause in reason


@pytest.mark.parametrize("filler", [b"9" * 60_000, b" " + b"9" * 60_000 + b",\n"], ids=range(2))
def test_an_endless_line_or_object_takes_no_memory(filler):
    tracemalloc.start()
    found, _ = read(chain([b'{"a":1}\n{"a":['], repeat(filler, 300), [b'\n{"a":2}\n']))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found == [{"a": 1}, {"a": 2}]
    assert peak_bytes < 6 << 20


PIECES = [*'{}[]",;\t\n\r#:\\ \0', "time", "a", "1", "-2.5", "nan", "é", "1e999", "0001-01-01"]


@given(st.lists(st.sampled_from(PIECES), max_size=60), st.integers(1, 9))
def test_noise_never_raises_and_chunk_borders_never_change_a_line(pieces, size):
    data = "".join(pieces).encode() + b"\xff\n"
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    read(chunks), read([data]), blocks(chunks, joined_late=True)
    split, whole = (line_batches(way, print, "utf-8", False) for way in (chunks, [data]))
    assert list(chain(*split)) == list(chain(*whole))


CELLS = ["1", "-2.5", "1e3", " 7 ", "nan", "", "on", "0,5", "1.200", "3 V", "what"]


@given(
    st.lists(st.lists(st.sampled_from(CELLS), min_size=2, max_size=2), max_size=12),
    st.sampled_from(",;\t"),
    st.booleans(),
)
def test_rows_read_all_at_once_equal_rows_read_one_by_one(rows, separator, with_roles):
    table = [["a", "b"], ["1", "2"], *rows]
    if with_roles:
        table = [
            [str(n or "time"), *row, f"s{n // 3}" if n else "label"] for n, row in enumerate(table)
        ]
    text = "".join(separator.join(row) + "\n" for row in table)
    values(text)
    at_once, one_by_one = blocks(text.encode().splitlines(keepends=True))[0], blocks(text)[0]
    for part in (lambda block: block.times, lambda block: [block.words] * len(block)):
        assert list(chain(*map(part, at_once))) == list(chain(*map(part, one_by_one)))


@pytest.mark.parametrize("escape", [r"\ud83d", r"\udc00\ud83d", r"\u0000\u0007\ud800"])
def test_half_a_surrogate_pair_reaches_no_packet_and_no_file(escape):
    [block], _ = blocks(f'{{"{escape}":1,"mode":"{escape}","source":"{escape}","t":2}}\n')
    assert all(name.encode() and name.isprintable() for name in block.columns)
    assert block.values[0, -1] == 2
