"""What a central shows and keeps when its clock, its broker or its database lets it down."""

import json
import os
import time
from pathlib import Path

import pytest

from lociq.service.clock import CONFIRM_S, SteadyClock
from lociq.store.history import Store
from tests.support.centrals import history, join, patched, retained, step
from tests.support.crowd import Crowd
from tests.support.fleet import States, feed, small_model
from tests.support.processes import eventually

DAY_S = 86400.0
YEAR_S = 365 * DAY_S
STEPPED_CLOCK = """
import os, time
real = time.time
time.time = lambda: real() + float(os.readlink("clock"))
"""


def set_clock(ahead_s):
    Path("clock.new").symlink_to(str(ahead_s))
    Path("clock.new").replace("clock")


def spent_bytes(central):
    return central.get("/api/v1/fleet").json()["spending"]["spent_bytes"]


@pytest.mark.parametrize("step_s", [YEAR_S, 7200, -7200, -YEAR_S])
def test_the_clock_ignores_a_step_that_is_undone(step_s):
    clock = SteadyClock()
    walls = [1e9 + second + step_s * (10 <= second < CONFIRM_S) for second in range(2000)]
    assert [clock.read(wall, n) for n, wall in enumerate(walls)] == [1e9 + n for n in range(2000)]
    assert not clock.steps


@pytest.mark.parametrize("step_s", [7200, -1000, -YEAR_S])
def test_the_clock_comes_round_to_a_step_that_lasts_and_never_goes_back(step_s):
    clock = SteadyClock()
    times = [clock.read(1e9 + second + step_s * (second >= 10), second) for second in range(3000)]
    assert times == sorted(set(times))
    assert times[-1] - clock.wall_behind_s == 1e9 + 2999 + step_s
    assert [after - before for before, after in clock.steps] == [step_s] * (step_s > 0)


def test_a_jump_of_the_wall_clock_changes_nothing(centrals, crowd, lociq):
    set_clock(0)
    central = centrals.start("fleet.db", "--budget=1GB/month", env=patched(STEPPED_CLOCK))
    join(crowd, central)
    spent = eventually(lambda: spent_bytes(central))
    for ahead_s in (YEAR_S, 7200, -3 * DAY_S, 0):
        set_clock(ahead_s)
        step(crowd)
    eventually(lambda: len(history(lociq, "fleet.db")) == 200)
    assert len(history(lociq, "fleet.db", "changes", "--since=10min", "--until=0.001s")) == 200
    assert {row["status"] for row in history(lociq, "fleet.db", "statuses")} == {"live"}
    assert spent_bytes(central) >= spent and central.health()["status"] == "ok"


def test_a_lasting_step_deletes_no_history_and_takes_nobody_offline(centrals, crowd, lociq):
    set_clock(0)
    hasty = f"{STEPPED_CLOCK}\nfrom lociq.service import clock\nclock.CONFIRM_S = 0.1"
    central = centrals.start("fleet.db", "--retention=1d", env=patched(hasty))
    join(crowd, central)
    step(crowd)
    set_clock(3 * DAY_S)
    eventually(lambda: "clock has moved on" in central.get("/api/v1/fleet").text)
    for count in (120, 160, 200, 240, 280):  # by the last, the counters have crossed the step
        step(crowd)
        eventually(lambda count=count: len(history(lociq, "fleet.db")) == count)
    assert {row["status"] for row in history(lociq, "fleet.db", "statuses")} == {"live"}


def test_a_start_with_the_clock_days_ahead_is_taken_back(centrals, crowd, lociq, mosquitto, place):
    began_at, central = time.time(), None
    for ahead_s, changes in ((0, 80), (5 * DAY_S, 120), (0, 160)):
        if central:
            central.terminate()
            central.wait()
        set_clock(ahead_s)
        crowd.forget()
        central = centrals.start(place, env=patched(STEPPED_CLOCK))
        if changes == 80:
            join(crowd, central)
        assert not crowd.settle(60)
        time.sleep(0.5)
        step(crowd)
        eventually(
            lambda count=changes: (
                len(history(lociq, place, "changes", "--until=2200-01-01")) == count
            )
        )
    took_s = time.time() - began_at
    assert len(history(lociq, place, "changes", "--since=10min", "--until=0.001s")) == 160
    totals = json.loads(retained(mosquitto)["lq/state/d00000"])["totals"].values()
    runs = history(lociq, place, "runs", "--source=d00000")
    assert len(runs) == 4 and all(0.4 < float(run["seconds"]) < took_s for run in runs[:3])
    ended_s = sum(float(run["seconds"]) for run in runs[:3])
    assert sum(each["seconds"] for each in totals) == pytest.approx(ended_s, abs=0.5)
    assert sum(each["starts"] for each in totals) == 3
    days = history(lociq, place, "time-in-state")
    assert 40 * (ended_s - 2) < sum(int(day["seconds"]) for day in days) < 40 * (took_s + 10)


def test_a_start_at_the_time_of_an_old_shutdown_moves_no_history(centrals, crowd, lociq, place):
    """As on a board with no clock and a read-only system. The outage between was real."""

    def changes():
        return history(lociq, place, "changes", "--since=2000-01-01", "--until=2200-01-01")

    for ahead_s, count in ((0, 80), (5 * DAY_S, 120), (5.5 * DAY_S, 160)):
        set_clock(ahead_s)
        crowd.forget()
        central = centrals.start(place, env=patched(STEPPED_CLOCK))
        if not ahead_s:
            join(crowd, central)
        assert not crowd.settle(60)
        step(crowd)
        eventually(lambda count=count: len(changes()) == count)
        central.terminate()
        central.wait()
    before = changes()
    set_clock(0)
    crowd.forget()
    centrals.start(place, env=patched(STEPPED_CLOCK))
    assert not crowd.settle(60)
    assert changes()[: len(before)] == before


def test_nothing_stays_true_on_a_broker_that_returns_alone(centrals, mosquitto, tmp_path):
    mosquitto.kill()
    with (tmp_path / "mosquitto.conf").open("a") as config:
        config.write(f"persistence true\npersistence_location {tmp_path}/\nautosave_interval 1\n")
        config.write("user root\n" * (os.geteuid() == 0))
    mosquitto.start()
    brief = "from lociq.service import publisher as p\np.ONLINE_EXPIRY_S = p.STATE_EXPIRY_S = 4"
    central = centrals.start("fleet.db", env=patched(brief))
    with Crowd(mosquitto.port, small_model(), 3) as few:
        join(few, central)
        first_seen_at = time.monotonic()
        eventually(lambda: few.listen(0.1) or few.arrivals[-1][0] > first_seen_at + 5)
        eventually(lambda: len(retained(mosquitto)) == 4)
        assert (
            b'"live"' in (saved := (tmp_path / "mosquitto.db").read_bytes()) and b"online" in saved
        )
        mosquitto.kill()
        central.kill()
    mosquitto.start()
    eventually(lambda: not retained(mosquitto))


def test_a_new_database_withdraws_the_states_that_it_does_not_know(centrals, crowd, mosquitto):
    first = centrals.start("first.db")
    join(crowd, first)
    first.kill()
    eventually(lambda: retained(mosquitto).get("lq/status/central") == b"offline")
    crowd.disconnect(gone := crowd.puppets[:10])
    centrals.start("second.db")
    eventually(lambda: retained(mosquitto)["lq/status/central"] == b"online")
    for puppet in gone:
        shown = json.loads(retained(mosquitto)[f"lq/state/{puppet.name}"])
        assert (shown["state"], shown["status"]) == (None, "offline")
        assert shown["last_state"] == crowd.names[puppet.state]
    step(crowd)


def test_a_restart_keeps_a_sleeper_s_state_and_splits_no_stretch(centrals, mosquitto, spawn, lociq):
    first = centrals.start("fleet.db")
    words = "agent", "--broker", mosquitto.url, "--input", "-", "--backend", "numpy"
    with States(mosquitto.url) as states:
        feed(spawn(*words, "--id", "awake"), "idle")
        feed(spawn(*words, "--id", "sleeper", "--sleep"), "pumping")
        states.wait_for("awake", state="idle")
        states.wait_for("sleeper", state="pumping", status="asleep")
        eventually(lambda: sum(bool(row["state"]) for row in history(lociq, "fleet.db")) == 2)
        awake, sleeper = states["awake"], states["sleeper"]
        first.kill()
        eventually(lambda: retained(mosquitto).get("lq/status/central") == b"offline")
        states.clear()
        centrals.start("fleet.db")
        states.wait_for("awake", state="idle", since=awake["since"])
        states.wait_for("sleeper", state="pumping", status="asleep", since=sleeper["since"])
    eventually(lambda: len(history(lociq, "fleet.db", "statuses", "--source=awake")) >= 3)
    with Store.open("fleet.db") as store:
        for name, state in (("awake", "idle"), ("sleeper", "pumping")):

            def is_unbroken(name=name, state=state):
                spans = store.timeline(name, 0, time.time()).spans
                return [span.state for span in spans if span.state] == [state] == [spans[-1].state]

            eventually(is_unbroken)


@pytest.mark.parametrize("pattern", ["fleet.db", "fleet.db*"])
def test_a_deleted_database_is_noticed_and_written_again(centrals, crowd, lociq, pattern):
    central = centrals.start("fleet.db")
    join(crowd, central)
    eventually(lambda: len(history(lociq, "fleet.db")) == 40)
    for path in list(Path().glob(pattern)):
        path.unlink()
    step(crowd)
    eventually(lambda: "was deleted" in str(central.health()))
    step(crowd)
    eventually(lambda: len(history(lociq, "fleet.db")) == 120)
    assert central.get("/api/v1/history/d00000").json()["spans"]
    assert "another central" in lociq("central", "--broker=mqtt://127.0.0.1:1", "--db=fleet.db").err


@pytest.mark.slow
def test_changes_that_overflow_while_the_store_is_away_are_recalled(
    centrals, crowd, lociq, postgres
):
    place = postgres.new_database()
    cramped = "from lociq.store import batches\nbatches.MAX_HISTORY_ROWS = 200"
    central = centrals.start(place, env=patched(cramped))
    join(crowd, central)
    eventually(lambda: len(history(lociq, place)) == 40)
    postgres.crash()
    try:
        eventually(lambda: "History is not being saved" in str(central.health()))
        for _ in range(7):
            step(crowd)
        assert max(puppet.stored for puppet in crowd.puppets) <= 1
    finally:
        postgres.start()
    eventually(lambda: crowd.listen(0.1) or len(history(lociq, place)) >= 320)
    rows = history(lociq, place)
    for puppet in crowd.puppets:
        told = [crowd.names[state] for state, _ in puppet.journal]
        assert [row["state"] for row in rows if row["source"] == puppet.name] == told
