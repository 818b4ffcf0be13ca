"""Programs written against the release e2d9e69 keep working, and all that it stored opens."""

import json
import lzma
import shutil
import subprocess
from pathlib import Path

import pytest

from lociq.model.model import Model
from tests.release import observe
from tests.release.observe import RELEASE, Site, feed, lociq, stop
from tests.support.processes import eventually

SEEN = json.loads((RELEASE / "seen.json").read_text())
FOREVER = ("--retention", "36500d")


@pytest.fixture(autouse=True)
def files_of_the_release(tmp_path):
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)
    for path in tmp_path.glob("*.xz"):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))


@pytest.fixture
def site(mosquitto):
    with Site(mosquitto) as site:
        yield site


def missing(then, now):
    return sorted(set(then) - set(now))


def missing_rows(then, now):
    """Later code may add rows and columns."""
    return [old for old in then if not any(old.items() <= new.items() for new in now)]


@pytest.mark.parametrize("command", SEEN["flags"])
def test_every_flag_is_still_there(command):
    assert missing(SEEN["flags"][command], observe.flags(*command.split())) == []


def test_the_python_names_are_the_same():
    from lociq import agent

    assert sorted(agent.__all__) == ["Device", "LociqError"]


def test_topics_routes_metrics_and_json_keys_are_still_there(site):
    now = observe.live_interface(site)
    lost = {name: missing(paths, now[name]) for name, paths in SEEN["live"].items()}
    assert {name: paths for name, paths in lost.items() if paths} == {}


@pytest.mark.parametrize("name", SEEN["models"])
def test_a_model_keeps_its_id_when_it_is_saved_again(name):
    Model.load(Path(f"{name}.lqmd")).save(Path("again.lqmd"))
    assert Model.load(Path("again.lqmd")).id == SEEN["models"][name]


@pytest.mark.parametrize("name", SEEN["replays"])
def test_a_replay_keeps_its_keys_and_its_decisions(name):
    then, (figures, rows) = SEEN["replays"][name], observe.replay(name)
    assert missing(then["json"], observe.shape(figures)) == []
    assert list(rows[0])[: len(then["columns"])] == then["columns"]
    # A budget or a protocol may move each of the trace's five changes by a row.
    pairs = zip(rows, then["states"].split(" "), strict=True)
    assert sum(row["state"] != state for row, state in pairs) <= 5


def test_a_plan_runs_and_packs():
    ran = lociq("cascade", "run", "plan.json", "cascade.csv", "--json", "--decisions", "out.csv")
    assert missing(SEEN["cascade"]["json"], observe.shape(json.loads(ran))) == []
    states = [row["state"] for row in observe.table(Path("out.csv").read_text())]
    assert " ".join(states) == SEEN["cascade"]["states"]
    lociq("cascade", "plan", "query.toml", "cascade.csv", "-o", "again.json")
    then, now = (json.loads(Path(name).read_text()) for name in ("plan.json", "again.json"))
    assert missing(observe.shape(then), observe.shape(now)) == []
    assert Model.load(Path("cascade.lqmd")).inputs == ("x", "y")


def test_settings_are_read():
    lociq(
        "install",
        "agent",
        "--settings",
        "agent.toml",
        "--root",
        "root",
        "--python",
        "/opt/lociq/bin/python",
    )
    written = next(Path("root").rglob("settings.toml")).read_text()
    assert missing(Path("agent.toml").read_text().splitlines()[1:], written.splitlines()) == []


def test_a_list_of_accounts_is_kept_and_added_to():
    """No private key is committed, so the release's list goes into a folder made now."""
    lociq("secure", "secured", "--host", "localhost", "--device", "p1", "--certificates")
    shutil.copy("fleet.json", "secured")
    lociq("secure", "secured", "--device", "p3")
    then, now = (json.loads(Path(f).read_text()) for f in ("fleet.json", "secured/fleet.json"))
    assert now["revoked_serials"] == then["revoked_serials"]
    assert set(now["accounts"]) >= {"p3", *then["accounts"]}
    assert now["accounts"]["p1"]["proof"] == then["accounts"]["p1"]["proof"]


@pytest.mark.parametrize("name", SEEN["databases"])
def test_a_database_keeps_its_history_rollout_labels_and_learners(site, name):
    then = SEEN["databases"][name]
    central = site.central(*then["central"], *FOREVER)
    learnt = {
        (plugin, key): value
        for plugin, facts in then["plugins"].items()
        for key, value in facts.items()
    }
    assert learnt
    eventually(lambda: site.http("/api/v1/subjects")["items"])
    eventually(lambda: all(site.plugin(p).get(key) == value for (p, key), value in learnt.items()))
    stop(central)
    assert SEEN["models"]["weighted"] in lociq("rollout", "--db", f"{name}.sqlite")
    now = observe.exports(f"{name}.sqlite")
    for table in ("changes", "statuses", "readings", "bins"):
        assert missing_rows(then["exports"][table], now[table]) == []
    for kind in ("data_bytes", "upkeep_bytes"):
        spent = [sum(float(row[kind]) for row in side["ledger"]) for side in (then["exports"], now)]
        assert spent[1] >= spent[0] > 0


def test_a_device_decides_with_its_cached_model_and_its_spool_reaches_the_history(site):
    then = SEEN["databases"]["learning"]
    Path("state").rename("learning")
    agent = site.agent("learning", "--decision-file", "-", stdout=subprocess.PIPE)
    feed(agent, "worn")
    eventually(lambda: json.loads(agent.stdout.readline())["state"] == "worn")
    site.central(*then["central"], *FOREVER)
    site.wait_for("learning", state="worn", status="live")

    def new_states():
        rows = observe.table(lociq("export", "--db", "learning.sqlite"))
        return [row["state"] for row in rows if is_new(row)]

    def is_new(row):
        return row["state"] and not any(old.items() <= row.items() for old in stored)

    stored = then["exports"]["changes"]
    eventually(lambda: len(new_states()) > len(SEEN["spool"]))
    assert new_states() == [*SEEN["spool"], "worn"]


@pytest.mark.parametrize("name", SEEN["conversations"])
def test_the_frames_of_the_released_agent_are_understood(site, name):
    then = SEEN["conversations"][name]
    site.central(*then["central"], "--db", "new.sqlite")
    for step in then["steps"]:
        for topic, frame in map(str.split, step["up"]):
            site.client.publish(topic, bytes.fromhex(frame))
        site.wait_for(then["subject"], state=step["state"], status=step["status"])

    # Each device got its model in one version 1 frame, whose blob starts at the magic bytes.
    offers = [line.split() for line in then["steps"][0]["down"] if " 11" in line]
    assert offers
    for topic, frame in offers:
        blob = b"LQDP" + bytes.fromhex(frame).partition(b"LQDP")[2]
        assert any(sent[:1] == b"\x11" and sent.endswith(blob) for sent in site.heard(topic))
        assert all(sent[0] >> 4 == 1 for sent in site.heard(topic))
