"""Real processes, a secured mosquitto, and the failures that nobody will be there to mend."""

import os
import socket
import tty
from contextlib import suppress
from itertools import cycle, islice

import psutil

from lociq.sim.pumps import FEATURES, TYPICAL
from tests.support.fleet import csv_lines_of, feed
from tests.support.namespaces import bad_link
from tests.support.processes import eventually

MB = 1 << 20


def rss(process):
    return psutil.Process(process.pid).memory_info().rss


def test_the_fleet_recovers_from_kill_9_of_an_agent_the_central_and_the_broker(open_site):
    site = open_site("--certificates")
    states, central, a, b = site.states, site.central(), site.agent("a"), site.agent("b")

    def both_become(state):
        feed(a, state)
        feed(b, state)
        return lambda: [states.wait_for(name, state=state, status="live") for name in "ab"]

    both_become("idle")()
    before = rss(b)

    a.kill()
    states.wait_for("a", state=None, status="offline")
    a = site.agent("a")
    both_become("pumping")()

    central.kill()
    central.wait()
    shown = both_become("cavitating")
    central = site.central()
    shown()

    site.broker.kill()
    shown = both_become("worn bearing")
    site.broker.start()
    shown()
    assert rss(b) < before + 2 * MB


def test_a_link_of_64_kbit_with_10_percent_loss_and_an_outage(open_site):
    with bad_link("64kbit", loss_percent=10) as (base, field):
        with base.entered():
            site = open_site(host=base.address)
            central = site.central()
        with field.entered():
            agent = site.agent("a", "--stale-after", "1h")
        changes = cycle(TYPICAL)

        def change(times):
            for state in islice(changes, times):
                feed(agent, state)
                site.states.wait_for("a", state=state, status="live")

        change(4)
        before = rss(agent), rss(central)
        change(40)
        field.run("ip link set radio down")
        for state in islice(changes, 401):
            feed(agent, state, 20)
        field.run("ip link set radio up")
        change(4)
        assert base.dropped_packets() + field.dropped_packets() > 0
        assert rss(agent) < before[0] + 8 * MB and rss(central) < before[1] + 8 * MB


def test_a_serial_sensor_that_is_unplugged_goes_stale_and_comes_back(open_site, tmp_path):
    site, link = open_site(), tmp_path / "ttyUSB0"
    site.central()
    site.agent("a", "--input", f"serial:{link}?names={','.join(FEATURES)}", "--stale-after", "2s")
    site.states.wait_for("a", status="stale")
    for state in ("idle", "pumping"):
        board, port = os.openpty()
        tty.setraw(port)
        os.set_blocking(board, False)
        link.symlink_to(os.ttyname(port))

        def shown(state=state, board=board):
            with suppress(BlockingIOError):
                os.write(board, csv_lines_of(state).replace("\n", "\r\n").encode())
            return site.states["a"]["state"] == state

        eventually(shown)
        link.unlink()
        os.close(port)
        os.close(board)
        site.states.wait_for("a", state=None, status="stale", last_state=state)


def test_an_input_that_floods_an_agent_is_dropped_and_counted_in_flat_memory(open_site, tmp_path):
    site = open_site()
    os.mkfifo("sensor")
    with (tmp_path / "log").open("w") as log:
        agent = site.agent("a", "--input", "cmd:cat sensor", stderr=log)
    with (tmp_path / "sensor").open("w") as sensor:

        def pour(state, rows):
            sensor.write(csv_lines_of(state, 100) * (rows // 100))
            sensor.flush()

        print(*FEATURES, sep=",", file=sensor)
        pour("idle", 200_000)  # with no central there is no model, so this fills the pipe and queue
        before = rss(agent)
        pour("idle", 200_000)
        pour("pumping", 10_000)
        assert rss(agent) < before + 2 * MB
        site.central()
        site.states.wait_for("a", state="pumping")
    assert "readings dropped" in (tmp_path / "log").read_text()


def test_an_agent_feeds_systemds_watchdog_with_no_broker_and_no_readings(open_site):
    site = open_site()
    site.broker.kill()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := f"\0lociq-test-{os.getpid()}")
        systemd.settimeout(60)
        environment = os.environ | {"NOTIFY_SOCKET": f"@{address[1:]}", "WATCHDOG_USEC": "300000"}
        agent = site.agent("a", env=environment)
        assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
    agent.terminate()
    assert agent.wait() == 0
