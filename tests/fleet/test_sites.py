"""Many devices behind one link, with a real agent and a real central."""

import numpy as np
import pytest

from lociq.agent.storage import AgentStorage
from lociq.budget.limit import Budget
from lociq.fleet.central import Central
from lociq.fleet.events import Retired, Status
from lociq.protocol import frames
from lociq.protocol.packets import UplinkPacket, encode_uplink
from lociq.sim.pumps import FEATURES, TYPICAL
from tests.agent.test_storage import MemoryDisk
from tests.support.direct import DirectFleet, new_agent
from tests.support.fleet import small_model

NAMES = [f"m{number}" for number in range(100)]


class Hall(DirectFleet):
    def __init__(self, site=None, **settings):
        self.site = site or new_agent("hall", site=True)
        super().__init__(self.site, **settings)

    def run(self, states, rows=10):
        """Each source reads its state, or its row of values."""
        for _ in range(rows):
            self.now += 1
            for source, state in states.items():
                row = np.array([TYPICAL[state] if isinstance(state, str) else state], np.float32)
                row *= 1 + self._noise.normal(0, 1e-3, row.shape)
                while not self.site.feed(np.array([self.now]), row, FEATURES, source):
                    pass
            self.wait(0)
            self.settle()

    def states_of(self, name):
        return [change.state for change in self.history if change.subject == name]


def all_in(state, names=NAMES):
    return dict.fromkeys(names, state)


@pytest.mark.parametrize("datagram", [False, True])
def test_each_source_is_a_device_and_the_model_comes_once(datagram):
    hall = Hall(new_agent("hall", site=True, datagram=datagram))
    hall.run(all_in("idle") | {"Pump 7/a": "pumping"})
    assert {hall.shown(f"hall.{name}") for name in NAMES} == {(Status.LIVE, "idle")}
    (spelt,) = (report for report in hall.central.reports() if report.name)
    assert (spelt.name, spelt.site, spelt.state) == ("Pump 7/a", "hall", "pumping")
    assert b"".join(hall.downloads) == small_model().roles[0].part.blob
    assert "hall" not in hall.central.devices


def test_changes_of_one_moment_share_a_packet_and_a_heartbeat_is_empty():
    hall = Hall(new_agent("hall", site=True, heartbeat_s=30))
    hall.run(all_in("idle", NAMES[:20]))
    before = len(hall.uplinks)
    hall.run(all_in("pumping", NAMES[:20]), 45)
    assert [len(packet.frames) for packet in hall.uplinks[before:]] == [60, 0]


def test_a_silent_or_garbled_source_does_not_disturb_the_others():
    hall = Hall()
    hall.run(all_in("idle", "abc"))
    hall.run({"a": "pumping", "b": (1e9,) * len(FEATURES)}, 70)
    assert [hall.shown(f"hall.{name}")[0] for name in "abc"] == ["live", "stale", "stale"]
    hall.site.set_available("a", False, "its plug is offline", hall.now)
    hall.settle()
    assert (hall.shown("hall.a")[0], hall.report("hall.a").problem) == (
        "stale",
        "its plug is offline",
    )


def test_changes_wait_for_the_delay_and_keep_their_times():
    hall = Hall(new_agent("hall", site=True, max_delay_s=60))
    hall.run(all_in("idle", "ab"))
    before, began_at = len(hall.uplinks), hall.now + 1
    hall.run({"a": "pumping", "b": "idle"}, 30)
    hall.run(all_in("pumping", "ab"), 25)
    assert (len(hall.uplinks), hall.shown("hall.a")[1]) == (before, "idle")
    hall.run(all_in("pumping", "ab"), 10)
    assert len(hall.uplinks) == before + 1
    since = [hall.report(f"hall.{name}").since for name in "ab"]
    assert since == pytest.approx([began_at, began_at + 30], abs=0.11)


def test_a_noisy_machine_pays_for_its_own_noise():
    hall, quiet = Hall(device_cap=Budget.parse("60kB/hour")), NAMES[:4]
    hall.run(all_in("idle", [*quiet, "noisy"]))
    for turn in range(400):
        state = ("idle", "pumping")[turn // 100 % 2]
        hall.run(all_in(state, quiet) | {"noisy": ("pumping", "idle")[turn % 2]}, 6)
        assert {hall.shown(f"hall.{name}") for name in quiet} == {(Status.LIVE, state)}
    assert hall.shown("hall.noisy")[0] == Status.THROTTLED
    link = hall.central.links["hall"]
    assert 20_000 < link.data_bytes + link.upkeep_bytes < 60_000


def test_a_site_speaks_only_for_its_own_devices():
    hall = Hall()
    hall.run(all_in("idle", "ab"))
    hall.connect(new_agent("hall.a", boot=2))  # which has credentials of its own
    hall.agents.pop("hall.a")
    hall.site.packer.demand_keyframe()
    hall.run(all_in("pumping", "ab"))
    assert (hall.report("hall.a").site, hall.shown("hall.a")[1]) == ("", None)
    assert "hall.a is the id of another agent" in hall.report("hall.b").problem

    dotted = [frames.FromDevice(9), frames.Introduction("x.y")]
    seq = hall.central.links["hall"].seq + 1
    hall.central.receive("hall", encode_uplink(UplinkPacket(seq, dotted)), hall.now)
    assert (hall.central.counts["malformed"], "hall.x.y" in hall.central.devices) == (1, False)


@pytest.mark.parametrize("datagram", [False, True])
def test_a_retired_device_stays_away_until_its_source_speaks(datagram):
    hall = Hall(new_agent("hall", site=True, datagram=datagram))
    hall.run(all_in("idle", "ab"))
    hall.central.retire("hall.a", hall.now)
    hall.run({"b": "pumping"})
    hall.site.packer.demand_keyframe()
    hall.run({"b": "idle"})
    assert (list(hall.central.devices), hall.all_of(Retired)) == (["hall.b"], [Retired("hall.a")])
    hall.run(all_in("pumping", "ab"))
    assert hall.shown("hall.a") == (Status.LIVE, "pumping")
    assert hall.states_of("hall.a") == ["idle", "pumping"]


def test_a_rollout_reaches_every_device_with_one_download():
    hall = Hall()
    hall.run(all_in("idle"))
    before, new = len(hall.downloads), small_model(1)
    hall.central.deploy(new, hall.now, percent=30)
    hall.run(all_in("idle"), 3)
    assert sum(report.model == new.id for report in hall.central.reports()) == 30
    hall.central.deploy(new, hall.now)
    hall.run(all_in("idle"), 3)
    assert {(report.model, report.state) for report in hall.central.reports()} == {(new.id, "idle")}
    assert b"".join(hall.downloads[before:]) == new.roles[0].part.blob


@pytest.mark.parametrize("datagram", [False, True])
def test_a_new_central_goes_on_with_a_site(datagram):
    hall = Hall(new_agent("hall", site=True, datagram=datagram))
    hall.run(all_in("idle", "abc"))
    before = hall.central.reports()
    hall.restart(hall.save())
    hall.central.roll_call(hall.now)
    hall.run(all_in("idle", "abc"))
    assert all(map(lambda a, b: a.repeats(b), before, hall.central.reports()))
    hall.run(all_in("pumping", "abc"))
    assert hall.states_of("hall.c") == ["idle", "pumping"]


def test_a_device_past_the_limit_is_refused_with_a_problem(monkeypatch):
    monkeypatch.setattr("lociq.agent.site.MAX_SITE_DEVICES", 2)
    hall = Hall()
    hall.run(all_in("idle", "abc"))
    assert sorted(hall.central.devices) == ["hall.a", "hall.b"]
    assert "refuses further ones" in hall.report("hall.a").problem


def test_a_write_is_as_long_as_its_news_however_many_devices_there_are():
    written = []
    for names in (NAMES[:2], NAMES):
        storage = AgentStorage(disk := MemoryDisk(), "boot", 0.0)
        hall = Hall(new_agent("hall", site=True, state=storage.state))
        hall.run(all_in("idle", names))
        storage.sync(hall.now)
        before = disk.written_bytes
        hall.run(all_in("idle", names) | {"m0": "pumping"})
        storage.sync(hall.now)
        written.append(disk.written_bytes - before)
    assert 0 < written[1] < 1.2 * written[0]

    state = AgentStorage(disk, "boot", hall.now).state
    hall.site = new_agent("hall", 2, site=True, now=hall.now, state=state)
    hall.run({"m0": "cavitating"})  # with no central, from its stored model
    hall.connect(hall.site)
    assert hall.states_of("hall.m0") == ["idle", "pumping", "", "cavitating"]
    assert hall.states_of("hall.m99") == ["idle", ""]


def test_the_values_of_quiet_devices_go_once_in_a_heartbeat():
    hall = Hall(new_agent("hall", site=True, heartbeat_s=20), values=((FEATURES[0], 0.0),))
    hall.run(all_in("idle"), 2)
    before = len(hall.uplinks)
    for turn in range(8):
        hall.run(all_in("idle") | {"m0": ("pumping", "idle")[turn % 2]}, 5)
    told = [frame for packet in hall.uplinks[before:] for frame in packet.frames]
    assert 100 <= sum(isinstance(frame, frames.Values) for frame in told) <= 210
    assert all(report.values[FEATURES[0]].at > 20 for report in hall.central.reports())


def test_a_central_on_a_new_database_gets_the_values_at_once():
    hall = Hall(values=((FEATURES[0], 0.0),))
    hall.run(all_in("idle", "ab"))
    hall.central = Central(small_model(), hall.central.settings, hall.now)
    hall.central.receive("hall", encode_uplink(UplinkPacket(0, [], 0)), hall.now)
    hall.run(all_in("idle", "ab"), 2)
    assert [list(report.values) for report in hall.central.reports()] == 2 * [[FEATURES[0]]]


def test_a_value_that_the_central_never_had_does_not_wait_for_a_heartbeat():
    hall = Hall(values=((FEATURES[0], 0.0),))
    hall.run(all_in((np.nan, *TYPICAL["idle"][1:]), "ab"), 2)
    hall.run(all_in("idle", "ab"), 2)
    assert [list(report.values) for report in hall.central.reports()] == 2 * [[FEATURES[0]]]


@pytest.mark.parametrize("has_said_so", [True, False])
def test_a_site_that_has_gone_is_retired_with_all_its_devices(has_said_so):
    hall = Hall(budget=Budget.parse("1GB/month"))
    hall.run(all_in("idle", "ab"))
    will = hall.agents.pop("hall").dial(hall.now)
    if has_said_so:
        hall.central.receive("hall", will, hall.now)
    hall.central.retire("hall", hall.now)
    hall.settle()
    assert [event.subject for event in hall.all_of(Retired)] == ["hall.a", "hall.b", "hall"]
    assert not (hall.central.links or hall.central.controller.accounts or hall.central.touched)


@pytest.mark.parametrize("datagram", [False, True])
def test_a_retirement_that_the_site_has_yet_to_hear_outlives_a_restart(datagram):
    hall = Hall(new_agent("hall", site=True, datagram=datagram))
    hall.run(all_in("idle", "ab"))
    hall.central.links["hall"].lose_step()  # so that it is told nothing
    hall.central.touched.clear()
    hall.central.retire("hall.a", hall.now)
    assert "hall" in hall.central.touched
    hall.restart(hall.save())
    hall.central.roll_call(hall.now)
    hall.run({"b": "pumping"})
    hall.site.packer.demand_keyframe()
    hall.run({"b": "idle"})
    assert list(hall.central.devices) == ["hall.b"]
    assert hall.shown("hall.b") == (Status.LIVE, "idle")
