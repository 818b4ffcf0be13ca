"""Each kind of input against the real thing, or the nearest that a test can have."""

import gzip
import os
import shlex
import shutil
import sys
import time
import tty
from pathlib import Path

import psutil
import pytest
from paho.mqtt import publish

from lociq.agent.inputs import iio
from lociq.agent.inputs.spec import open_input
from lociq.common.errors import LociqError
from tests.support.processes import eventually
from tests.support.readings import each_reading
from tests.support.secured import SecuredBroker


def python(code):
    return "cmd:" + shlex.join([sys.executable, "-S", "-c", code])


def test_a_command_that_crashes_is_restarted_and_its_torn_line_dropped(reading):
    reader = reading("cmd:sh -c 'printf \"t\\n20.5\\n2\"; exit 3'")
    assert [reader.next() for _ in range(3)] == [{"t": 20.5}] * 3


def test_a_command_that_keeps_failing_backs_off_and_is_reported_once(monkeypatch, caplog):
    command, pauses_s = open_input("cmd:false"), []

    def wait(descriptor=None, timeout_s=None):
        pauses_s.extend([timeout_s] if descriptor is None else [])
        return len(pauses_s) < 8

    monkeypatch.setattr(command, "_wait", wait)
    assert [block.problem for block in command.blocks()] == ["false: ended with status 1"]
    assert pauses_s == [0, 1, 2, 4, 8, 16, 30, 30]
    assert caplog.messages == ["false: ended with status 1; trying again"]


def test_a_driver_is_unbuffered_sees_no_password_and_dies_with_its_children(reading, monkeypatch):
    monkeypatch.setenv("LOCIQ_PASSWORD", "secret")
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    reader = reading(
        python(
            "import os, time\n"
            "if child := os.fork(): print(child, int('LOCIQ_PASSWORD' in os.environ), sep=',')\n"
            "time.sleep(600)"
        )
    )
    child, saw_password = reader.next().values()
    assert not saw_password
    process = psutil.Process(int(child))
    reader.close()
    eventually(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)


def test_a_command_meets_no_shell(reading):
    assert reading("cmd:printf '$HOME `id`\\n1'").next() == {"$HOME `id`": 1}


def plug_in(link):
    board, port = os.openpty()
    tty.setraw(port)
    link.symlink_to(os.ttyname(port))
    os.close(port)
    return board


def test_a_serial_port_may_come_late_start_mid_line_and_be_unplugged(reading, tmp_path):
    link = tmp_path / "ttyUSB0"
    reader = reading(f"serial:{link}?baud=9600&names=t,h")
    eventually(lambda: "plugged in" in (reader.input.fault or ""))
    for t in (21.5, 22.5):
        board = plug_in(link)
        # Every write ends in the middle of a number, so the reader always joins mid-line.
        tail = f"{t % 10},60\r\n2".encode()
        earlier = reader.until({"t": t, "h": 60}, lambda b=board, x=tail: os.write(b, x))
        assert all(values == {"t": 21.5, "h": 60} for values in earlier)
        link.unlink()
        os.close(board)
        eventually(lambda: reader.input.fault)


def test_a_serial_port_has_one_reader(reading, tmp_path):
    board = plug_in(tmp_path / "port")
    reading("serial:port").until({"a": 1}, lambda: os.write(board, b'{"a":1}\n'))
    second = reading("serial:port")
    assert "another program" in eventually(lambda: second.input.fault)
    os.close(board)


def test_zigbee2mqtt_with_an_old_retained_value_and_a_broker_that_restarts(reading, mosquitto):
    def send(topic, payload, **options):
        publish.single(topic, payload, 1, hostname="127.0.0.1", port=mosquitto.port, **options)

    send("zigbee2mqtt/hall", '{"temperature":-40}', retain=True)
    reader = reading(f"{mosquitto.url}/zigbee2mqtt/hall")
    assert reader.until({"ping": 1}, lambda: send("zigbee2mqtt/hall", '{"ping":1}')) == []
    send("zigbee2mqtt/hall", b"\xffOnline")
    send("zigbee2mqtt/hall", '{"temperature":20.8,"occupancy":true}', retain=True)
    reader.until({"temperature": 20.8, "occupancy": 1})
    assert reader.input.unreadable == 1
    mosquitto.kill()
    mosquitto.start()
    reader.until({"linkquality": 131}, lambda: send("zigbee2mqtt/hall", '{"linkquality":131}'))


@pytest.mark.parametrize(
    ("wanted", "topic", "payload", "expected"),
    [
        ("tele/+/SENSOR", "tele/shed/SENSOR", '{"DHT11":{"T":20}}', {"shed.DHT11.T": 20}),
        ("node/#", "node/co2/state", "612", {"co2.state": 612}),
        ("node/co2", "node/co2", "612", {"co2": 612}),
        ("node/+", "node/door", "OPEN", {"door": 1}),
        ("node/+", "node/power", "1.2 kW", {"power": 1200}),
    ],
)
def test_what_a_wildcard_matches_leads_the_name(
    reading, mosquitto, wanted, topic, payload, expected
):
    def send():
        publish.single(topic, payload, hostname="127.0.0.1", port=mosquitto.port)

    assert reading(f"{mosquitto.url}/{wanted}").until(expected, send) == []


def test_a_local_broker_may_need_tls_and_a_password(reading, tmp_path):
    fleet = SecuredBroker(tmp_path)
    try:
        spec = f"mqtts://operator@127.0.0.1:{fleet.port}/lq/state/x?ca-file=fleet/ca.crt"
        refused = reading(spec)
        assert "password-file" in eventually(lambda: refused.input.fault)
        refused.close()
        reader = reading(f"{spec}&password-file=fleet/clients/operator/password")
        central = fleet.peer("central")
        eventually(lambda: central.publish("lq/state/x") and reader.input.unreadable)
    finally:
        fleet.kill()


def test_iio_scales_each_channel_and_follows_a_device_that_is_renumbered(reading, monkeypatch):
    def attach(folder, **files):
        Path("new").mkdir()
        for name, text in (files | {"name": "mpu6050"}).items():
            Path("new", name).write_text(f"{text}\n")
        Path("new").rename(folder)

    monkeypatch.setattr(iio, "DEVICES", Path())
    attach(
        "iio:device0",
        in_accel_x_raw=100,
        in_accel_y_raw=-4,
        in_accel_scale=0.5,
        in_accel_y_scale=2,
        in_temp_raw=7,
        in_temp_offset=3,
        in_temp_scale=10,
        in_voltage0_raw=8,
        in_voltage_scale=0.25,
        in_voltage2_mean_raw=8,
        in_voltage2_scale=3,
        in_pressure_input=101.3,
        in_pressure_raw=1,
        in_humidityrelative_input="",
    )
    reader = reading("iio:mpu6050?every=20ms")
    assert reader.next() == {
        "accel_x": 50,
        "accel_y": -8,
        "temp": 100,
        "voltage0": 2,
        "voltage2_mean": 24,
        "pressure": 101.3,
    }
    assert reader.input.unreadable
    shutil.rmtree("iio:device0")
    attach("iio:device1", in_accel_x_raw=1)
    reader.until({"accel_x": 1})
    absent = reading("iio:bme280")
    assert "device1 (mpu6050)" in eventually(lambda: absent.input.fault)


TRACE = "time,source,x\n100,a,1\n100,b,5\n102,a,2\n50,a,3\n53,a,4"


def test_a_trace_keeps_its_pace_even_where_its_clock_steps_back():
    Path("t.csv.gz").write_bytes(gzip.compress(TRACE.encode()))
    start_s = time.monotonic()
    played = [
        (r["x"], time.monotonic() - start_s)
        for r in each_reading(open_input("t.csv.gz?speed=20").blocks())
    ]
    assert [x for x, _ in played] == [1, 2, 3, 4]
    assert played[1][1] >= 0.099 and played[3][1] >= 0.249


def test_a_trace_plays_the_source_that_is_named():
    Path("t.csv").write_text(TRACE)
    assert list(each_reading(open_input("trace:t.csv?source=b").blocks())) == [{"x": 5}]


def test_closing_ends_a_long_pause(reading):
    Path("t.csv").write_text("time,x\n0,1\n99999999,2\n")
    reader = reading("t.csv")
    assert reader.next() == {"x": 1}
    reader.close()
    assert reader.readings.empty()


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("/dev/ttyUSB9", "serial:PORT"),
        ("cmd:", "no kind of input"),
        ("cmd:no-such-program -x", "full path"),
        ("cmd:cat 'x", "quot"),
        ("cmd:cat x | head", "no shell"),
        ("serial:x?baudrate=9600", "baud="),
        ("serial:x?baud=fast", "above zero"),
        ("iio:x?every=often", "length of time"),
        ("mqtt://127.0.0.1", "a host and a topic"),
        ("mqtt://127.0.0.1/a/#/b", "no MQTT topic"),
        ("mqtt://me:hunter2@127.0.0.1/a", "password"),
        ("t.csv?source=c", "no readings of source 'c'"),
        ("untimed.csv", "no `time` column"),
        ("torn.gz", "damaged"),
    ],
)
def test_a_mistake_is_named(spec, cause):
    Path("t.csv").write_text(TRACE)
    Path("untimed.csv").write_text("x\n1\n")
    Path("torn.gz").write_bytes(gzip.compress(TRACE.encode())[:-12])
    with pytest.raises(LociqError, match=cause) as caught:
        list(open_input(spec).blocks())
    assert "hunter2" not in str(caught.value)
