"""What a device keeps on disk, through power cuts, clock steps and a failing card."""

import threading
import time
from itertools import chain

import pytest

from lociq.agent import inbox
from lociq.agent.flusher import SpoolFlusher
from lociq.agent.folder import StateFolder
from lociq.agent.journal import MAX_CHANGES, Entry, Journal
from lociq.protocol.frames import Stamp
from tests.support.desk import Desk, new_agent


class Counting(StateFolder):
    writes = 0

    def save_spool(self, *args):
        self.writes += 1
        super().save_spool(*args)


def flap(desk, keeper, changes):
    for change in range(changes):
        desk.sense(("idle", "pumping")[change % 2], 5)
        desk.settle()
        keeper.tick(desk.now)


def test_a_linked_device_writes_once_and_a_cut_off_one_about_once_a_minute(tmp_path):
    desk, folder = Desk(agent := new_agent()), Counting(tmp_path)
    keeper = SpoolFlusher(folder, agent, desk.now)
    flap(desk, keeper, 100)
    assert folder.writes == 1
    agent.disconnected()
    flap(desk, keeper, 720)
    assert 60 <= folder.writes <= 72
    keeper.tick(desk.now + 60)
    epoch, journal = folder.load_spool(desk.now)
    assert (epoch, len(journal.entries)) == (1, 820)


@pytest.mark.parametrize(("step_s", "age_s"), [(600, 640), (-(10**9), 0)])
def test_spooled_times_follow_the_wall_clock_but_never_into_the_future(
    tmp_path, monkeypatch, step_s, age_s
):
    folder, wall = StateFolder(tmp_path), time.time()
    folder.save_spool(3, Journal([Entry(Stamp(3, 9), 60.0, "idle", 0.9)]), now=100.0)
    monkeypatch.setattr(time, "time", lambda: wall + step_s)
    (entry,) = folder.load_spool(now=5.0)[1].entries
    assert (entry.stamp, entry.state) == (Stamp(3, 9), "idle")
    assert 5.0 - entry.at == pytest.approx(age_s, abs=5)


def test_the_spool_keeps_the_newest_changes(tmp_path):
    entries = (Entry(Stamp(1, n), 0.0, "x" * 60, 1.0) for n in range(MAX_CHANGES + 7))
    StateFolder(tmp_path).save_spool(1, Journal(entries), 0.0)
    kept = StateFolder(tmp_path).load_spool(0.0)[1].entries
    assert (kept[0].stamp.seq, len(kept)) == (7, MAX_CHANGES)


@pytest.mark.parametrize("keep", [0, 0.5])
def test_files_cut_short_cost_only_what_they_held(tmp_path, caplog, keep):
    desk, folder = Desk(agent := new_agent()), StateFolder(tmp_path)
    folder.save_shelf(agent.shelf)
    folder.save_spool(1, agent.journal, desk.now)
    assert folder.load_shelf().frames == agent.shelf.frames
    for path in (tmp_path / "model", tmp_path / "spool"):
        path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    assert (folder.load_shelf().frames, folder.load_spool(0.0)[0]) == ([], 0)
    assert caplog.text.count("starting without") == 2


def test_a_folder_that_cannot_be_written_is_reported_once(tmp_path, caplog):
    (tmp_path / "file").touch()
    folder = StateFolder(tmp_path / "file" / "below")
    for _ in range(3):
        folder.save_spool(1, Journal(), 0.0)
    assert caplog.text.count("check --state-dir") == 1


def test_a_full_inbox_drops_and_counts_the_oldest():
    box = inbox.Inbox(wake=lambda: None)
    for n in range(inbox.MAX_READINGS + 5):
        box.put(n, {"x": 1.0}, patient=False)
    assert (box.dropped, box.take()[0][0], bool(box)) == (5, 5, False)


def test_a_patient_reader_keeps_the_inbox_short_and_loses_nothing():
    box, reading = inbox.Inbox(wake=lambda: None), dict.fromkeys(map(str, range(128)), 1.0)
    reader = threading.Thread(target=lambda: [box.put(n, reading, True) for n in range(500)])
    reader.start()
    batches = []
    while reader.is_alive() or box:
        time.sleep(0.001)
        batches.append([at for at, _ in box.take()])
    assert list(chain.from_iterable(batches)) == list(range(500))
    assert max(map(len, batches)) <= inbox.PATIENT_VALUES // 128
