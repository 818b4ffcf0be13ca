"""What a device keeps on disk, through power cuts, reboots and a failing card."""

from collections import Counter

import pytest

from lociq.agent.decider import Decision
from lociq.agent.decision_file import DecisionFile
from lociq.agent.folder import StateFolder
from lociq.agent.journal import MAX_CHANGES
from lociq.agent.storage import LEAST_SPOOL_BYTES, AgentStorage
from lociq.budget.limit import Budget
from lociq.fleet.events import Send
from lociq.protocol import frames
from tests.agent.talking import obey, sent
from tests.support.direct import DirectFleet, new_agent
from tests.support.fleet import small_model


class MemoryDisk(dict):
    def __init__(self):
        self.writes, self.written_bytes = Counter(), 0

    read = dict.get

    def write(self, name, content):
        self[name] = content
        self.writes[name] += 1
        self.written_bytes += len(content)

    def append(self, name, content):
        self.write(name, self[name] + content)
        self.written_bytes -= len(self[name]) - len(content)
        return True


def boot(disk, number, now=0.0, clock=None):
    """Each boot has a clock of its own, unless one is named."""
    storage = AgentStorage(disk, clock or f"boot {number}", now)
    return new_agent(boot=number, now=now, state=storage.state), storage


def show(fleet, storage, states, rows=10):
    for state in states:
        fleet.show(state, rows)
        storage.sync(fleet.now)


def test_a_busy_device_writes_about_once_a_minute_and_a_quiet_one_twice_an_hour():
    agent, storage = boot(disk := MemoryDisk(), 1)
    fleet = DirectFleet(agent)
    show(fleet, storage, ["idle", "pumping"] * 120, 5)
    show(fleet, storage, ["pumping"], 60)
    assert 25 <= (writes := disk.writes["spool"]) <= 33
    for _ in range(1440):
        fleet.now += 60
        storage.sync(fleet.now)
    assert 48 <= disk.writes["spool"] - writes <= 48 + 6
    assert disk.writes["model"] == 1
    assert len(disk["spool"]) < 2 * LEAST_SPOOL_BYTES


@pytest.mark.parametrize("same_clock", [True, False])
def test_changes_sent_to_a_dead_central_outlive_a_power_cut_with_their_true_times(same_clock):
    agent, storage = boot(disk := MemoryDisk(), 1, clock="first")
    fleet = DirectFleet(agent)
    show(fleet, storage, ["idle"])
    states = ["pumping", "cavitating", "idle"] * 2
    for state in states:
        fleet.sense(state, 20)
        agent.drain()
        storage.sync(fleet.now)
    fleet.now += 3 * 86400
    agent, _ = boot(disk, 2, fleet.now, "first" if same_clock else None)
    fleet.connect(agent)
    changes = [change for change in fleet.history if change.state][1:]
    assert [change.state for change in changes] == states
    assert [change.at for change in changes] == pytest.approx(range(12, 132, 20), abs=3)


def test_spending_and_limits_outlive_a_power_cut_until_the_central_says_that_time_has_passed():
    agent, storage = boot(disk := MemoryDisk(), 1)
    fleet = DirectFleet(agent, device_cap=Budget.parse("40kB/hour"))
    show(fleet, storage, ["idle", "pumping"] * 10)
    spent = agent.state.account.windows[0].spent
    fleet.now += 7200
    agent, _ = boot(disk, 2, fleet.now)
    assert spent <= agent.state.account.windows[0].spent < 1.2 * spent
    fleet.connect(agent)
    assert agent.state.account.windows[0].spent < 1000 + 130  # with the packet that ends the run


@pytest.mark.parametrize("reboots", [False, True])
def test_a_step_of_the_centrals_clock_frees_no_bytes_at_the_next_start(reboots):
    agent, storage = boot(disk := MemoryDisk(), 1, clock="first")
    fleet = DirectFleet(agent, device_cap=Budget.parse("40kB/hour"))
    show(fleet, storage, ["idle", "pumping"] * 10)
    spent, stopped_at = agent.state.account.windows[0].spent, fleet.now
    fleet.now += 3e7
    fleet.central.clock_stepped(3e7, fleet.now)
    agent, _ = boot(disk, 2, stopped_at, None if reboots else "first")
    agent.connected(stopped_at)
    for payload in agent.drain():
        fleet.central.receive(agent.settings.id, payload, fleet.now)
    for event in fleet.central.drain():
        if isinstance(event, Send):
            agent.receive(event.payload, stopped_at)
    assert agent.is_answered
    assert agent.state.account.windows[0].spare(stopped_at) < 40_000 - spent


def test_the_time_off_is_still_learned_after_a_further_start_without_a_central():
    agent, storage = boot(disk := MemoryDisk(), 1)
    fleet = DirectFleet(agent)
    show(fleet, storage, ["idle"])
    fleet.sense("pumping", 20)
    storage.sync(fleet.now)
    fleet.now += 86400
    boot(disk, 2, fleet.now, "second")
    fleet.connect(boot(disk, 3, fleet.now, "second")[0])
    (change,) = (change for change in fleet.history if change.state == "pumping")
    assert change.at == pytest.approx(12, abs=3)


def test_a_device_that_has_lost_its_spool_is_told_what_it_has_spent():
    fleet = DirectFleet(first := new_agent(), device_cap=Budget.parse("40kB/hour"))
    for state in ["idle", "pumping"] * 20:
        fleet.show(state)
    fleet.connect(second := new_agent(boot=2, now=fleet.now))
    assert second.state.account.windows[0].spent > first.state.account.windows[0].spent


def test_a_download_goes_on_after_a_restart():
    part, disk = small_model().roles[0].part, MemoryDisk()
    offer = frames.ModelOffer(part.id, len(part.blob))
    for number, offset in ((1, 0), (2, 500)):
        agent, storage = boot(disk, number)
        agent.connected(0.0)
        obey(agent, 0.0, frames.Welcome(number, 0), offer)
        assert sent(agent, frames.WantPiece)[0].offset == offset
        obey(
            agent, 0.0, frames.Piece(part.id, offset, part.blob[offset : offset + 500 * number**9])
        )
        storage.sync(0.0)
    assert boot(disk, 3)[0].part.id == part.id


def test_a_spool_of_many_records_is_read_whole():
    agent, storage = boot(disk := MemoryDisk(), 1)
    for number in range(MAX_CHANGES):
        agent.device.journal.add(1, float(number), "x" * 60, 100, [("p" * 200, 1.0, 2.0, 3.0)] * 4)
    storage.close(0.0)
    kept = boot(disk, 2, clock="boot 1")[0].device.journal.entries
    assert [(e.stamp, e.at, len(e.figures)) for e in kept] == [
        (e.stamp, e.at, 4) for e in agent.device.journal.entries
    ]


def test_a_torn_write_costs_only_its_own_record():
    agent, storage = boot(disk := MemoryDisk(), 1)
    fleet = DirectFleet(agent)
    show(fleet, storage, ["idle", "pumping"])
    whole = len(disk["spool"])
    show(fleet, storage, ["cavitating"])
    for length in range(whole, len(disk["spool"]), 37):
        torn = MemoryDisk()
        torn.update(disk, spool=disk["spool"][:length])
        entries = boot(torn, 2)[0].device.journal.entries
        assert [entry.state for entry in entries] == ["idle", "pumping", frames.NO_INPUT]


@pytest.mark.parametrize("damage", ["emptied", "halved", "one bit"])
def test_damaged_files_are_noticed_and_cost_only_what_they_held(caplog, damage):
    agent, storage = boot(disk := MemoryDisk(), 1)
    show(DirectFleet(agent), storage, ["idle"])
    storage.close(10.0)
    for name, content in disk.items():
        half = len(content) // 2
        flipped = content[:half] + bytes([content[half] ^ 1]) + content[half + 1 :]
        disk[name] = {"emptied": b"", "halved": content[:half], "one bit": flipped}[damage]
    agent, _ = boot(disk, 2)
    assert (agent.part, agent.state.epoch, agent.state.terms.serial) == (None, 1, 0)
    assert caplog.text.count("starting without") == 2


def test_a_folder_that_cannot_be_written_is_reported_once_and_catches_up(tmp_path, caplog):
    (tmp_path / "file").touch()
    folder = StateFolder(tmp_path / "file" / "below")
    for name in ("model", "spool", "spool"):
        folder.write(name, name.encode())
    assert caplog.text.count("check --state-dir") == 1
    (tmp_path / "file").unlink()
    folder.write("spool", b"new")
    assert (folder.read("model"), folder.read("spool")) == (b"model", b"new")


def test_a_decision_file_that_cannot_be_written_says_so_and_holds_no_old_state(tmp_path):
    file = DecisionFile(tmp_path / "decision")
    assert file.show({"": (Decision("idle", 1.0), "")})
    (tmp_path / ".decision.draft").mkdir()
    (tmp_path / ".decision.draft" / "in the way").touch()
    assert not file.show({"": (Decision("cavitating", 1.0), "")})
    assert not (tmp_path / "decision").exists()
