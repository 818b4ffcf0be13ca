"""The commands of the getting-started pages, taken from the pages and run as a user would."""

import csv
import io
import itertools
import json
import os
import random
import re
import shlex
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from lociq.cli.main import _parser
from lociq.transport.mqtt.broker import Broker
from lociq.transport.mqtt.link import Link
from tests.support.fleet import States
from tests.support.links import events_until, running
from tests.support.namespaces import Namespace
from tests.support.needs import REPOSITORY, program, real_trace, slow
from tests.support.processes import LOCIQ, eventually, listening


class Page:
    def __init__(self, name):
        self.text = (REPOSITORY / name).read_text()
        self.scripts, self.files = (
            re.findall(rf"^```{language}\n(.*?)^```", self.text, re.MULTILINE | re.DOTALL)
            for language in ("sh", "toml")
        )


README, RULES, SITES, DISCOVERY, DEPLOY = map(
    Page, ("README.md", "docs/rules.md", "docs/sites.md", "docs/discovery.md", "docs/deploy.md")
)
MIDNIGHT = 1_772_323_200


def write_program(name, body):
    path = Path(".venv/bin", name)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def write_trace(name, rows, header="time,power"):
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows), ""]))


def read_table(text):
    return list(csv.DictReader(io.StringIO(text)))


def hours_of(lociq, model, trace):
    states = json.loads(lociq("replay", model, trace, "--json").out)["states"]
    return {name: round(state["hours"], 1) for name, state in states.items()}


def washes(minutes):
    """A reading a minute: an hour's wash after each two hours off."""
    rng = random.Random(0)
    return [rng.randint(300, 500) * (minute % 180 >= 120) for minute in range(minutes)]


@pytest.fixture
def shell():
    """Run a script beside a `.venv`. What it starts in the background is ended after the test."""
    Path(".venv/bin").mkdir(parents=True)
    Path(".venv/bin/activate").write_text(f'PATH="{Path.cwd()}/.venv/bin:$PATH"\n')
    write_program("lociq", f'exec {shlex.join(LOCIQ)} "$@"')
    with ExitStack() as stack:

        def run(script):
            command = ["bash", "-ec", f". .venv/bin/activate\n{script}"]
            with Path("printed").open("a") as out:
                process = subprocess.Popen(command, stdout=out, start_new_session=True)
            if "&\n" in script:
                stack.callback(os.killpg, process.pid, signal.SIGKILL)
            assert process.wait() == 0
            printed = Path("printed").read_text()
            Path("printed").write_text("")
            return printed

        yield run


@pytest.fixture
def own_network():
    """The pages' usual ports are free in a network namespace of the test's own."""
    inside = Namespace("127.0.0.1")
    with inside.entered():
        yield
    os.close(inside.descriptor)


@contextmanager
def mosquitto_with(*flags):
    with subprocess.Popen([program("mosquitto"), *flags], stderr=subprocess.DEVNULL) as broker:
        try:
            eventually(lambda: listening(1883))
            with States("mqtt://localhost") as states:
                yield states
        finally:
            broker.kill()


@pytest.fixture
def states(own_network):
    with mosquitto_with() as states:
        yield states


@pytest.fixture
def notices(own_network):
    """What an ntfy server is sent."""
    received = []

    class Ntfy(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 2586), Ntfy) as ntfy, running(ntfy.serve_forever, ntfy.shutdown):
        yield received


def plug(next_watts, every_s=0.5):
    """A washing machine's plug behind Zigbee2MQTT."""
    stopping = threading.Event()

    def publish():
        with closing(Link(Broker("localhost", 1883), "plug", [])) as link:
            events_until(link, bool)
            while not stopping.wait(every_s):
                link.publish("zigbee2mqtt/washer", json.dumps({"power": next_watts()}).encode())
                link.poll(0)

    return running(publish, stopping.set)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("pause", ["2s", *slow("10min")])
def test_a_plug_and_ten_lines_give_a_notice_and_the_hours(states, notices, shell, pause):
    """The quick case changes nothing but the length of a pause."""
    _demo, _tests, start, hours, hall, _train = README.scripts
    rules, alerts = README.files
    assert len(rules.splitlines()) <= 10
    Path("washer.toml").write_text(rules.replace('"10min"', f'"{pause}"'))
    Path("alerts.toml").write_text(alerts)
    shell(start)
    watts = [0]
    with plug(lambda: watts[-1]):
        states.wait_for("washer", state="off", status="live")
        watts.append(412)
        began = time.monotonic()
        states.wait_for("washer", state="running")
        time.sleep(3)
        watts.append(0)
        washed_s = time.monotonic() - began
        assert "washer: finished" in eventually(lambda: notices, timeout_s=700)[0]

        def printed_run():
            printed = shell(hours).replace('"', "")
            return re.search(r"^washer,running,[^,]+,[^,]+,([\d.]+)", printed, re.MULTILINE)

        assert float(eventually(printed_run)[1]) == pytest.approx(washed_s, abs=1.5)

        shell(hall)
        states.wait_for("hall.washer", state="off", status="live")


def test_those_rules_count_the_hours_of_real_washers(lociq):
    Path("washer.toml").write_text(README.files[0].replace('"finished"', '"off"'))
    replay = lociq("replay", "washer.toml", real_trace("washer", "test"), "--json")
    running = json.loads(replay.out)["states"]["running"]
    assert running["hours"] == pytest.approx(running["true_hours"], rel=0.01)


def write_labelled_trace(name, busy):
    rows = [(60 * at, "a", w, busy if w else "off") for at, w in enumerate(washes(720))]
    write_trace(name, rows, "time,source,power,label")


def test_a_model_is_trained_and_replayed(shell):
    write_labelled_trace("january.csv", "running")
    write_labelled_trace("february.csv", "running")
    assert "running: 4.0 h in 4 starts" in shell(README.scripts[-1])
    assert "<html" in Path("out.html").read_text()


def test_rules_give_the_times_in_their_pages_table(states, shell, lociq):
    def seconds(clock):
        return sum(int(part) * 60 ** (2 - at) for at, part in enumerate(clock.split(":")))

    def changes(file, read_time):
        rows = read_table(Path(file).read_text())
        firsts = [next(run) for _, run in itertools.groupby(rows, lambda row: row["state"])]
        times = [read_time(row["time"]) - MIDNIGHT for row in firsts]
        return [(row["state"], at) for row, at in zip(firsts, times, strict=True) if row["state"]]

    Path("washer.toml").write_text(RULES.files[0])
    wash, morning = range(seconds("9"), seconds("10:30")), range(seconds("8"), seconds("12"), 10)
    write_trace("plug.csv", [(MIDNIGHT + at, 400 * (at in wash)) for at in morning])
    [script] = RULES.scripts
    shell(script)
    lociq("replay", "washer.toml", "plug.csv", "--decisions", "shown.csv")
    table = re.findall(r"^\| (\w+) \| ([\d:]+) \| ([\d:]+) \|", RULES.text, re.MULTILINE)
    shown = changes("shown.csv", float)
    kept = changes("history.csv", lambda text: datetime.fromisoformat(text).timestamp())
    assert shown[1:] == [(state, seconds(at)) for state, at, _ in table]
    assert kept[1:] == [(state, seconds(at)) for state, _, at in table]

    shell("""yes '{"power": 0}' | head -n 9 > lines
        tail -f lines | lociq agent --id washer --input - --broker mqtt://localhost &\n""")
    states.wait_for("washer", status="live", state="off")


def test_rules_add_a_state_to_a_model(lociq):
    write_labelled_trace("dryer.csv", "drying")
    lociq("train", "dryer.csv", "-o", "dryer.model")
    Path("dryer.toml").write_text(RULES.files[1])
    assert hours_of(lociq, "dryer.toml", "dryer.csv") == {"drying": 4, "finished": 1.5, "off": 6.5}


def test_two_sites_list_their_machines_and_a_replay_prices_one_link(states, shell):
    start, look = SITES.scripts
    Path("washer.toml").write_text(README.files[0])
    line = re.search(r'`(\{"machine".*?)`', SITES.text.replace("\n", " "))[1]
    write_program("my-gateway", f"while sleep 0.5; do echo '{line}'; done")
    rows = [(60 * at, name, w) for name in "abc" for at, w in enumerate(washes(360))]
    write_trace("hall.csv", rows, "time,source,power")
    shell(start)
    with plug(lambda: 0):
        states.wait_for("hall.washer", state="off", status="live")
        states.wait_for("yard.press", state="running", status="live")
        printed = shell(look)
    assert re.search(r"hall\.washer .*off", printed) and re.search(r"yard\.press .*run", printed)
    assert re.search(r"a month .* site", printed)


def test_states_are_found_in_a_recording_and_named(shell, lociq):
    write_trace("washer.csv", [(MIDNIGHT + 60 * at, w) for at, w in enumerate(washes(1440))])
    assert "state 2" in shell(DISCOVERY.scripts[0])
    assert hours_of(lociq, "washer.model", "washer.csv") == {"off": 16, "washing": 8}


def test_states_are_found_in_a_live_fleet_and_rolled_out(states, shell, lociq):
    _recording, start, find = DISCOVERY.scripts
    shell(start)
    watts = itertools.cycle(washes(180))

    def sampled():
        return len(lociq("export", "sample").out.splitlines()) > 256 or time.sleep(1)

    with plug(lambda: next(watts), every_s=0.01):
        states.wait_for("washer", status="waiting")
        eventually(sampled, timeout_s=120)
        shell(find)
    with plug(lambda: random.randint(300, 500), every_s=0.01):
        states.wait_for("washer", state="washing", status="live")


def in_this_folder(script):
    """The tests' machine has no systemd and no sensor, and is not theirs to change. So services
    are installed in an image, and the sensor is a folder laid out like the kernel's."""
    for written, here in {
        "sudo ": "",
        "/etc/": "etc/",
        "broker.example.org": "localhost",
        "--join": "--join etc/mosquitto.conf",
        "install central": "install central --root root --python /bin/true",
        "python3 pi-": f"{sys.executable} out/pi-",
        ".pyz": ".pyz --venv venv --root root --python /bin/true --backend numpy",
        "iio:bme280": f"'iio:{Path.cwd()}/bme280?every=0.02s'",
        "30min": "1s",
    }.items():
        script = script.replace(written, here)
    return script


def set_sensor(celsius):
    Path("bme280").mkdir(exist_ok=True)
    Path("bme280/in_temp_input").write_text(f"{1000 * celsius}\n")


def test_a_server_and_two_devices_are_deployed(own_network, shell, monkeypatch):
    program("systemctl")
    server, devices, _record, _phone = DEPLOY.scripts
    Path("etc").mkdir()
    Path("etc/mosquitto.conf").write_text("user root\n")
    assert "will start" in shell(in_this_folder(server[server.index("sudo lociq") :]))
    assert len(list(Path("out").glob("*.pyz"))) == 300

    # The devices' venv borrows the tests' libraries, so that pip has nothing to download.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    [packages] = Path("venv").glob("lib/*/site-packages")
    libraries = [Path(pytest.__file__).parents[1], sysconfig.get_path("purelib")]
    (packages / "borrowed.pth").write_text("\n".join(map(str, libraries)))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    set_sensor(21)
    with mosquitto_with("-c", "etc/mosquitto.conf") as states, plug(lambda: 0):
        shell("lociq central --settings root/etc/lociq/central/settings.toml &\n")
        eventually(lambda: listening(8080))
        printed = shell(in_this_folder(devices))
        assert printed.count("lociq-agent will start") == printed.count("ok    central") == 2
        assert "temp" in printed and "power, from washer" in printed
        eventually(lambda: "pi-001" in states)


def test_two_recordings_of_a_sensor_give_a_model(shell, lociq):
    empty, occupied, train = in_this_folder(DEPLOY.scripts[2]).splitlines()
    for command, celsius in ((empty, 18), (occupied, 22)):
        set_sensor(celsius)
        shell(command)
    shell(train)
    assert json.loads(lociq("replay", "room.model", "room.csv", "--json").out)["accuracy"] > 0.9


@pytest.mark.parametrize("name", sorted(path.name for path in REPOSITORY.glob("docs/*.md")))
def test_every_command_of_the_other_pages_is_accepted(name):
    script = "".join(Page(f"docs/{name}").scripts)
    for command in re.findall(r"^(?:sudo )?lociq (.*?) ?&?$", script, re.MULTILINE):
        words = shlex.split(command.removeprefix("install "), comments=True)
        if "--settings" not in words:
            _parser(words).parse_args(words)
