"""The commands of the README and of the getting-started pages, run as they are written."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing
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
from tests.support.processes import eventually, listening

README = (REPOSITORY / "README.md").read_text()
GET_STARTED = re.findall(r"\((docs/.+?)\)", re.split(r"\*\*(?:Get started|How to)\*\*", README)[1])


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def block_with(text, words):
    return next(block for block in blocks(text, "sh") if words in block)


@pytest.fixture
def shell():
    """Run a script beside a `.venv`. What it starts in the background is ended after the test."""
    Path(".venv/bin").mkdir(parents=True)
    Path(".venv/bin/activate").write_text(f'PATH="{Path.cwd()}/.venv/bin:$PATH"\n')
    Path(".venv/bin/lociq").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m lociq.cli "$@"\n')
    Path(".venv/bin/lociq").chmod(0o755)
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
def localhost():
    """A machine of the test's own, with mosquitto on its usual port. Yields what ntfy is sent."""
    inside, notices = Namespace("127.0.0.1"), []

    class Ntfy(BaseHTTPRequestHandler):
        def do_POST(self):
            notices.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.end_headers()

    with inside.entered(), ExitStack() as stack:
        stack.callback(os.close, inside.descriptor)
        broker = stack.enter_context(subprocess.Popen([program("mosquitto")]))
        stack.callback(broker.kill)
        eventually(lambda: listening(1883))
        ntfy = stack.enter_context(HTTPServer(("127.0.0.1", 2586), Ntfy))
        stack.enter_context(running(ntfy.serve_forever, ntfy.shutdown))
        yield notices


@pytest.mark.timeout(900)
@pytest.mark.parametrize("pause", ["2s", *slow("10min")])
def test_a_plug_and_ten_lines_give_a_notice_and_the_hours(localhost, shell, pause):
    """The quick case changes nothing but the length of a pause."""
    rules, alerts = blocks(README, "toml")[:2]
    assert len(rules.splitlines()) <= 10
    Path("washer.toml").write_text(rules.replace('"10min"', f'"{pause}"'))
    Path("alerts.toml").write_text(alerts)
    shell(block_with(README, "--id washer "))
    watts, stopping = [0], threading.Event()

    def plug():
        with closing(Link(Broker("localhost", 1883), "plug", [])) as link:
            events_until(link, bool)
            while not stopping.wait(0.5):
                link.publish("zigbee2mqtt/washer", json.dumps({"power": watts[-1]}).encode())
                link.poll(0)

    with States("mqtt://localhost") as states, running(plug, stopping.set):
        states.wait_for("washer", state="off", status="live")
        watts.append(412)
        began = time.monotonic()
        states.wait_for("washer", state="running")
        time.sleep(3)
        watts.append(0)
        washed_s = time.monotonic() - began
        assert "washer: finished" in eventually(lambda: localhost, timeout_s=700)[0]

        def printed_run():
            printed = shell(block_with(README, "lociq hours"))
            return re.search(
                r"^washer,running,[^,]+,[^,]+,([\d.]+)", printed.replace('"', ""), re.MULTILINE
            )

        assert float(eventually(printed_run)[1]) == pytest.approx(washed_s, abs=1.5)

        shell(block_with(README, "--id hall "))
        states.wait_for("hall.washer", state="off", status="live")


def test_those_rules_count_the_hours_of_real_washers(lociq):
    Path("washer.toml").write_text(blocks(README, "toml")[0].replace('"finished"', '"off"'))
    replay = lociq("replay", "washer.toml", real_trace("washer", "test"), "--json")
    running = json.loads(replay.out)["states"]["running"]
    assert running["hours"] == pytest.approx(running["true_hours"], rel=0.01)


def test_a_model_is_trained_and_replayed(shell):
    for month, name in enumerate(("january", "february"), 1):
        lines = []
        for minute in range(300):
            watts, label = ((0, "off"), (400, "running"))[minute // 30 % 2]
            lines.append(f"{month * 10**7 + 60 * minute},a,{watts + minute % 7},{label}\n")
        Path(f"{name}.csv").write_text("".join(["time,source,power,label\n", *lines]))
    shell(block_with(README, "lociq train"))
    assert "<html" in Path("out.html").read_text()


def test_the_server_is_set_up_as_the_page_on_deploying_says(shell):
    """In an image, since the tests' machine has no systemd running and is not theirs to change."""
    program("systemctl")
    script = block_with((REPOSITORY / "docs/deploy.md").read_text(), "lociq secure")
    script = script[script.index("sudo lociq") :].replace("sudo ", "").replace("/etc/", "etc/")
    script = script.replace("--join", "--join etc/mosquitto.conf")
    script = script.replace("install central", "install central --root root --python /bin/true")
    Path("etc").mkdir()
    Path("etc/mosquitto.conf").touch()
    assert "lociq-central will start" in shell(script)
    assert len(list(Path("out").glob("*.pyz"))) == 300


@pytest.mark.parametrize("page", ["README.md", *GET_STARTED])
def test_every_command_of_a_page_is_accepted(page):
    script = "".join(blocks((REPOSITORY / page).read_text(), "sh")).replace("\\\n", " ")
    commands = re.findall(r"^(?:sudo )?lociq (.*?) ?&?$", script, re.MULTILINE)
    assert commands
    for command in commands:
        words = shlex.split(command.removeprefix("install "), comments=True)
        if "--settings" not in words:
            _parser(words).parse_args(words)
