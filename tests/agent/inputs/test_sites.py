"""One input that hears many machines."""

import json
import queue
import threading
import wave
from itertools import takewhile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from paho.mqtt import publish

from lociq.agent.inputs import cells, iio
from lociq.agent.inputs.block import Block
from lociq.agent.inputs.options import InputOptions
from lociq.agent.inputs.rates import CounterRates
from lociq.agent.inputs.sources import device_name
from lociq.agent.inputs.spec import open_inputs
from lociq.common.errors import LociqError
from lociq.parsing.selection import absent, measurements, select
from lociq.protocol.topics import is_name
from lociq.traces.read import read_traces
from tests.support.processes import eventually
from tests.support.readings import each_reading


def news(block):
    """A source with its reading, or with its availability."""
    return [(block.source, one) for one in each_reading([block])] or [
        (block.source, block.available)
    ]


def played(text, *specs, **options):
    Path("input").write_text(text)
    source = open_inputs(specs or ["input"], InputOptions(paced=False, **options))
    return [one for block in source.blocks() for one in news(block)]


class Listener:
    def __init__(self, specs, **options):
        self.input, self.blocks = open_inputs(specs, InputOptions(**options)), queue.Queue()
        self.thread = threading.Thread(target=lambda: [*map(self.blocks.put, self.input.blocks())])
        self.thread.start()

    def take(self, count):
        return [news(self.blocks.get(timeout=60))[0] for _ in range(count)]


@pytest.fixture
def listen(reading):
    listeners = []
    yield lambda *specs, **options: listeners.append(Listener(specs, **options)) or listeners[-1]
    for listener in listeners:
        listener.input.close()
        listener.thread.join(60)
        assert not listener.thread.is_alive()


@pytest.fixture
def hear(listen, mosquitto):
    """Subscribe, send the messages, and return the blocks that they made."""

    def send(*messages):
        messages = [(t, p if isinstance(p, str | bytes) else json.dumps(p), 1) for t, p in messages]
        publish.multiple(messages, hostname="127.0.0.1", port=mosquitto.port)

    def run(wanted, messages, probe=None, **options):
        options.setdefault("source_columns", ("topic",))
        listener = listen(f"{mosquitto.url}/{wanted}", **options)
        probe = probe or wanted.replace("+", "probe").replace("#", "probe")
        eventually(lambda: send((probe, "?!")) or listener.input.unreadable)
        send(*messages, (probe, {"id": "probe", "last": 1}))
        blocks = iter(lambda: listener.blocks.get(timeout=60), None)
        return list(takewhile(lambda block: "last" not in "".join(block.names), blocks))

    return run


def flat(blocks):
    return [one for block in blocks for one in news(block)]


@pytest.mark.parametrize("rows", [4, 2000])
@pytest.mark.parametrize("line", ["{},{}\n", '{{"unit":{},"power":{}}}\n', "unit:{} power:{}\n"])
def test_each_value_of_the_column_is_a_source(line, rows):
    text = "Unit,power\n" * (line[2] == ",") + "".join(line.format(n % 3, n) for n in range(rows))
    assert played(text, source_columns=("unit",)) == [
        (str(n % 3), {"power": n}) for n in range(rows)
    ]


def test_one_machines_garbage_does_not_disturb_the_others():
    lines = [
        '{"id":"a","t":"20 °C"}',
        '{"id":"b","t":"68 °F"}',
        '{"id":"c","t":1e9}',
        '{"id":"c","t',
    ]
    lines += [
        '{"t":5}',
        '{"id":null,"t":5}',
        '{"id":"c","t":{"\\ud83d":[]}}',
        '{"id":"a","t":-127}',
    ]
    found = played("\n".join([*lines, '{"id":"b","t":"70 °F"}\n']), source_columns=("id",))
    assert [one for one in found if one[0] != "c"] == [
        ("a", {"t": 20}),
        ("b", {"t": 68}),
        ("a", {}),
        ("b", {"t": 70}),
    ]


def test_garbage_that_looks_like_a_time_takes_no_column_from_the_others(hear):
    blocks = hear("z/+", [("z/a", {"power": "12:30"}), ("z/b", {"power": 5})])
    assert flat(blocks)[-1] == ("b", {"power": 5})


def test_machines_are_included_and_excluded_by_pattern():
    text = "id,x\nPump 1,1\npump 2,2\nfan,3\n"
    chosen = played(
        text, source_columns=("id",), include=("pump*",), exclude=(device_name("pump 2"),)
    )
    assert chosen == [("Pump 1", {"x": 1})]
    with pytest.raises(LociqError, match="add --source"):
        played(text, exclude=("fan",))


@given(st.text(min_size=1), st.text(min_size=1))
def test_every_spelling_has_its_own_valid_id(one, other):
    assert is_name(f"hall.{device_name(one)}") and "." not in device_name(one)
    assert (device_name(one) == device_name(other)) == (one == other)


def test_ids_never_change():
    assert [device_name(name) for name in ("press-1", "Küche/Herd 2")] == [
        "press-1",
        "Kuche-Herd-2-3a6cfbbe",
    ]


def test_several_inputs_are_machines_by_their_names():
    Path("b").write_text("y\n2\n")
    assert sorted(played("x\n1\n", "press=input", "Lathe 2=b")) == [
        ("Lathe 2", {"y": 2}),
        ("press", {"x": 1}),
    ]
    with pytest.raises(LociqError, match="NAME=SPEC"):
        played("x\n1\n", "press=input", "b")


def test_an_input_that_is_down_holds_up_no_other(listen):
    listener = listen("press=serial:absent", "fan=cmd:sh -c 'echo x:1; sleep 600'")
    assert sorted(listener.take(2)) == [("fan", {"x": 1}), ("press", False)]
    assert "absent: no such port" in eventually(lambda: listener.input.fault)


@pytest.mark.parametrize("bad", ["wav:cmd:echo this is no sound", "wav:junk", "trace:junk", "ends"])
def test_an_input_that_fails_or_ends_stops_no_other(listen, bad):
    Path("junk").write_text("this is no sound\n")
    Path("ends").write_text("time,y\n0,1\n")
    Path("fan.sh").write_text(
        "echo x:1; until test -e go; do sleep 0.05; done; echo x:2; sleep 600"
    )
    listener = listen(f"press={bad}", "fan=cmd:sh fan.sh")
    assert {repr(one) for one in listener.take(2 + (bad == "ends"))} >= {
        repr(("fan", {"x": 1.0})),
        repr(("press", False)),
    }
    Path("go").touch()
    assert listener.take(1) == [("fan", {"x": 2})]


def test_the_error_of_one_file_is_raised_after_the_others_rows():
    Path("junk").write_text("this is no sound\n")
    Path("good").write_text("x\n" + "1\n" * 300_000)
    rows = []
    with pytest.raises(LociqError, match="no WAV"):
        inputs = open_inputs(["a=wav:junk", "b=good"], InputOptions(paced=False))
        rows += map(len, inputs.blocks())
    assert sum(rows) == 300_000


def test_a_command_that_gave_samples_once_is_run_again_after_garbage(listen):
    with wave.open("sound", "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(b"\7\0")
    Path("mic.sh").write_text(
        "if rm odd; then echo the card is busy; else touch odd; cat sound; fi"
    )
    sample = ("", {"c1": 7})
    assert listen("wav:cmd:sh mic.sh").take(4) == [sample, ("", False), ("", True), sample]


@pytest.mark.parametrize(
    ("name", "cells", "failed"),
    [
        ("quality", "Good Bad Good", [1]),
        ("quality", "Bad Good", [0]),
        ("power quality", "192 192 0 24 192", [2, 3]),
        ("quality", "80 90 192 70", []),
        ("air_quality", "192 80", []),
    ],
)
def test_a_value_of_bad_quality_has_failed(name, cells, failed):
    readings = played(f"power,{name}\n" + "".join(f"5,{cell}\n" for cell in cells.split()))
    assert [row for row, (_, one) in enumerate(readings) if one.get("power") != 5] == failed
    assert len(readings) == len(cells.split())


def test_zigbee2mqtt_with_availability_and_its_bridge(hear):
    z = "zigbee2mqtt/"
    messages = [
        (z + "Washer 1", {"power": 5}),
        (z + "dryer", {"power": 7}),
        (z + "dryer/set", {"power": 9}),
        (z + "bridge/logging", {"level": 3}),
        (z + "stranger/availability", "offline"),
        (z + "dryer/availability", {"state": "offline"}),
        (z + "bridge/state", {"state": "offline"}),
        (z + "bridge/state", "online"),
        (z + "dryer", {"power": 8}),
    ]
    expected = [("Washer 1", {"power": 5}), ("dryer", {"power": 7}), ("dryer", False)]
    expected += [("Washer 1", False), ("Washer 1", True), ("dryer", True), ("dryer", {"power": 8})]
    for wanted in ("+", "#"):
        assert flat(hear(z + wanted, messages)) == expected


def test_tasmotas_will(hear):
    messages = [("tele/a/SENSOR", {"P": 1}), ("tele/a/LWT", "Offline"), ("tele/a/LWT", "Online")]
    assert flat(hear("tele/+/SENSOR", messages)) == [("a", {"P": 1}), ("a", False), ("a", True)]
    alone = hear("tele/a/SENSOR", messages, source_columns=())
    assert flat(alone) == [("", {"P": 1}), ("", False), ("", True)]
    assert "offline" in alone[1].problem
    among_others = hear("tele/+/SENSOR", messages, source_columns=())
    assert [block.values.tolist() for block in among_others] == [[[1]], [[np.inf]]]


def test_a_value_on_a_topic_of_its_own(hear):
    messages = [("hall/press/power", "12.5"), ("hall/press/power", "unavailable")]
    for wanted in ("hall/+/+", "hall/+/power", "hall/#"):
        blocks = hear(wanted, messages)
        assert {(block.source, block.names) for block in blocks} == {("press", ("power",))}
        assert [block.values.item() for block in blocks] == [12.5, np.inf]


def test_a_column_of_the_payload_may_name_the_machine(hear):
    blocks = hear("rtl/+", [("rtl/events", {"id": 7, "t": 3})], source_columns=("id",))
    assert flat(blocks) == [("7", {"t": 3})]


RADIO = [{"gateway_ids": {"gateway_id": "roof"}, "rssi": -101, "snr": 4.5}]
UPLINKS = {
    "v3/+/devices/+/up": (
        "v3/hall@ttn/devices/pump-1/up",
        {"end_device_ids": {"device_id": "pump-1"}, "received_at": "2026-03-14T06:00:00.123456789Z"}
        | {
            "uplink_message": {
                "f_cnt": 3,
                "decoded_payload": {"current": 4.5},
                "rx_metadata": RADIO,
            }
        },
    ),
    "application/+/device/+/event/up": (
        "application/17c8/device/pump-1/event/up",
        {"deduplicationId": "3ac7", "time": "2026-03-14T06:00:00+00:00", "dr": 5, "fCnt": 3}
        | {"object": {"current": 4.5}, "rxInfo": RADIO, "txInfo": {"frequency": 867100000}},
    ),
}


@pytest.mark.parametrize("wanted", UPLINKS)
def test_a_lorawan_uplink_gives_its_device_and_its_payload(hear, wanted):
    [block] = hear(wanted, [UPLINKS[wanted]])
    [name] = measurements(block.columns)
    assert (block.source, block.words, name[-8:]) == ("pump-1", {}, ".current")
    assert select(("current", name), block.columns, block.rows).tolist() == [[4.5, 4.5]]


def test_a_wildcard_over_several_machines_gets_a_warning(hear, caplog):
    hear("a/+", [("a/temp", "20"), ("a/rh", "40"), ("a/air", {"co2": 1})], source_columns=())
    assert "--source" not in caplog.text
    hear("b/+", [(f"b/plug{n}", {"power": n}) for n in range(3)], source_columns=())
    assert caplog.text.count("add --source topic") == 1


def test_the_machines_of_a_lost_broker_are_unavailable(listen, mosquitto):
    def send():
        publish.single("z/a", "1", hostname="127.0.0.1", port=mosquitto.port)
        return not listener.blocks.empty()

    listener = listen(f"{mosquitto.url}/z/+", source_columns=("topic",))
    eventually(send)
    mosquitto.kill()
    while listener.take(1) != [("a", False)]:
        pass
    mosquitto.start()
    eventually(send)
    assert listener.take(3) == [("", True), ("a", True), ("a", {"value": 1})]


def test_an_unforeseen_exception_is_a_problem_and_a_retry(listen, monkeypatch):
    Path("in_x_raw").write_text("1")
    errors, find = [KeyError("new")], iio.device_folder

    def folder(device):
        if errors:
            raise errors.pop()
        return find(device)

    monkeypatch.setattr(iio, "device_folder", folder)
    listener = listen("iio:./")
    assert "KeyError('new')" in listener.blocks.get(timeout=60).problem
    assert listener.take(2) == [("", True), ("", {"x": 1})]


def test_a_line_that_raises_costs_a_pipe_neither_its_header_nor_its_life(listen, monkeypatch):
    monkeypatch.setattr(cells, "decimal_mark", lambda *_: 1 / 0)
    listener = listen(
        "cmd:sh -c 'echo t,h; echo 1,2; sleep .2; echo 1,?; sleep .2; echo 3,4; sleep 600'"
    )
    while listener.take(1) != [("", {"t": 3, "h": 4})]:
        pass
    assert listener.input.unreadable == 1


def test_record_keeps_a_sites_machines_apart(lociq):
    Path("input").write_text("time,unit,tank\n0,7,1\n0,9,2\n1,7,3\n")
    for source, sources in (("unit", ("7", "9")), ("tank", ("tank",)), ("shed", ("shed",))):
        Path("input").write_text(
            Path("input").read_text().replace(",7,", ",a7,").replace(",9,", ",a9,")
        )
        assert not lociq(
            "record", "--input", "input", "--source", source, "-o", f"{source}.csv"
        ).status
        trace = read_traces([f"{source}.csv"])
        assert (tuple(name.lstrip("a") for name in trace.sources), trace.features[-1]) == (
            sources,
            "tank",
        )


def test_a_counters_rate_is_the_same_live_as_in_training():
    gains = np.where(np.arange(200) // 25 % 2, 900, 3)
    rows = (
        f"{1772366400 + 60 * n + n % 3},{name},{(start + total) % 65536}\n"
        for n, total in enumerate(gains.cumsum())
        for name, start in (("a", 0), ("b", 30_000))
    )
    Path("input").write_text("time,source,Zähler\n" + "".join(rows))
    trace = read_traces(["input"])
    source = open_inputs(["input"], InputOptions(paced=False, source_columns=("source",)))
    source.rates.want(trace.features)
    live = np.concatenate([select(trace.features, b.columns, b.rows) for b in source.blocks()])
    assert trace.features == ("Zähler/s",) and not absent(trace.features, ["Zähler"])
    assert_allclose(live, trace.values, rtol=0)
    assert_allclose(live[2::2, 0], gains[1:] / 60, rtol=0.06)


def test_unclear_times_do_not_stop_the_rates(caplog):
    rates = CounterRates()
    rates.want(["n/s"])
    for second in range(3):
        block = Block(("n",), np.array([[5.0 * second]]), times=["03/04/26 10:00"], time_name="t")
        found = rates.added_to(block, arrived_s=second)
    assert found.values.tolist() == [[10, 5]] and caplog.text.count("--dates") == 1
