"""All that the releases e2d9e69 and 000ba95 stored opens, whole."""

import json
import shutil
import socket
import subprocess
import tomllib
from pathlib import Path

import pytest

from lociq.model.model import Model
from tests.release import observe
from tests.release.observe import FIRST_RELEASE, LAST_RELEASE, feed, lociq, stop
from tests.support.processes import eventually

FIRST, LAST = observe.seen(FIRST_RELEASE), observe.seen(LAST_RELEASE)
SEEN = {FIRST_RELEASE: FIRST, LAST_RELEASE: LAST}
FOREVER = ("--retention", "36500d")


def each(key=None):
    """Run a test for each release and, with a `key`, for each `name` that it recorded there."""
    if not key:
        return pytest.mark.parametrize("release", SEEN, ids=lambda path: path.name)
    cases = [(release, name) for release, seen in SEEN.items() for name in seen[key]]
    return pytest.mark.parametrize(
        ("release", "name"), cases, ids=lambda value: getattr(value, "name", value)
    )


def missing_rows(then, now):
    """Later code may add rows and columns."""
    return [old for old in then if not any(old.items() <= new.items() for new in now)]


@each("models")
def test_a_model_keeps_its_id_when_it_is_saved_again(release, name):
    Model.load(release / f"{name}.lqmd").save(Path("again.lqmd"))
    assert Model.load(Path("again.lqmd")).id == SEEN[release]["models"][name]


@pytest.mark.parametrize("name", FIRST["replays"])
def test_a_model_of_the_first_release_decides_as_well_as_it_did(name):
    observe.unpack(FIRST_RELEASE)
    observe.assert_decides_as_well(FIRST["replays"][name]["states"], observe.replay(name)[1])


@each()
def test_a_plan_runs_and_its_packed_model_opens(release):
    observe.unpack(release)
    lociq("cascade", "run", "plan.json", "cascade.csv", "--decisions", "out.csv")
    states = [row["state"] for row in observe.table(Path("out.csv").read_text())]
    assert " ".join(states) == SEEN[release]["cascade"]["states"]
    assert Model.load(Path("cascade.lqmd")).inputs == ("x", "y")


@pytest.mark.parametrize(
    "file",
    [FIRST_RELEASE / "agent.toml", LAST_RELEASE / "agent.toml", LAST_RELEASE / "central.toml"],
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_settings_are_read(file):
    lociq("install", file.stem, "--settings", file, *observe.image("root"))
    then, now = (
        tomllib.loads(path.read_text()) for path in (file, *Path("root").rglob("settings.toml"))
    )
    # A flag that can now be repeated is written as a list.
    assert {key: value for key, value in then.items() if now[key] not in (value, [value])} == {}


@each()
def test_a_list_of_accounts_is_kept_and_added_to(release):
    """No private key is committed, so the release's list goes into a folder made now."""
    lociq("secure", "secured", "--host", "localhost", "--device", "p1", "--certificates")
    shutil.copy(release / "fleet.json", "secured")
    lociq("secure", "secured", "--device", "p3")
    then, now = (json.loads((f / "fleet.json").read_text()) for f in (release, Path("secured")))
    assert now["revoked_serials"] == then["revoked_serials"]
    assert set(now["accounts"]) >= {"p3", *then["accounts"]}
    assert missing_rows(then["accounts"].values(), now["accounts"].values()) == []


def test_the_keys_of_coap_still_admit_a_device(site):
    observe.unpack(LAST_RELEASE)
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    keys = "--gateway-key gateway-key.json --device-list coap-devices.json"
    site.start("gateway", "--listen", address, *keys.split())
    site.central("plain.lqmd", "--db", "new.sqlite")
    agent = site.agent("c1", "--broker", f"coap://{address}", "--key-file", "coap-key.json")
    site.show(agent, "c1", "worn")


def assert_history_is_kept(then, database):
    now = observe.exports(database)
    for table in then.keys() & {"changes", "statuses", "values", "readings", "bins"}:
        assert missing_rows(then[table], now[table]) == [], table
    for kind in ("data_bytes", "upkeep_bytes"):
        spent = [sum(float(row[kind]) for row in side["ledger"]) for side in (then, now)]
        assert spent[1] >= spent[0] > 0
    return now


@each()
@pytest.mark.parametrize("name", ["experts", "learning"])
def test_a_database_keeps_its_history_rollout_labels_and_learners(site, release, name):
    observe.unpack(release)
    then = SEEN[release]["databases"][name]
    central = site.central(*then["central"], *FOREVER)
    learnt = {
        (plugin, key): value
        for plugin, facts in then["plugins"].items()
        for key, value in facts.items()
    }
    assert learnt
    eventually(lambda: site.http("/api/v1/subjects")["items"])
    eventually(lambda: all(site.plugin(plugin).get(key) is not None for plugin, key in learnt))
    for (plugin, key), value in learnt.items():  # how fast an accuracy forgets may be tuned
        assert site.plugin(plugin)[key] == pytest.approx(value, abs=0.01)
    if release == LAST_RELEASE:
        device = site.http(f"/api/v1/subjects/{name}")
        assert (device["name"], device["tags"], device["note"]) == ("Inlet", ["north"], "é")
    if release == LAST_RELEASE and name == "learning":
        opened = [(a["rule"], a["since"]) for a in site.http("/api/v1/alerts")["open"]]
        assert opened == [(a["rule"], a["since"]) for a in then["alerts"]] != []
    stop(central)
    assert SEEN[release]["models"]["weighted"] in lociq("rollout", "--db", f"{name}.sqlite")
    now = assert_history_is_kept(then["exports"], f"{name}.sqlite")
    for old in (row for row in then["exports"].get("time-in-state", ()) if row["state"]):
        [new] = [row for row in now["time-in-state"] if row["state"] == old["state"]]
        assert new["starts"] == old["starts"]
        assert float(new["seconds"]) == pytest.approx(float(old["seconds"]), abs=0.5)


def test_a_database_keeps_its_sample_named_states_and_calibration(site):
    observe.unpack(LAST_RELEASE)
    then = LAST["databases"]["states"]
    central = site.central(*then["central"], *FOREVER)
    [kind] = eventually(lambda: site.http("/api/v1/states")["kinds"])
    assert (kind["kind"], kind["sample"]["readings"]) == (then["kind"], then["sample"])
    assert {state["name"]: state["alarm"] for state in kind["states"]} == then["states"]
    assert "48 labelled readings" in site.http("/api/v1/subjects/states")["calibration"]
    assert missing_rows(then["labels"], site.http("/api/v1/labels/states")) == []
    agent = site.agent("states")
    eventually(lambda: feed(agent, "idle", 1) or site.shown("states").get("state") == "resting")
    stop(central)
    assert_history_is_kept(then["exports"], "states.sqlite")


def test_a_stored_calibration_reaches_a_device_that_has_lost_it(site):
    observe.unpack(LAST_RELEASE)
    site.central(*LAST["databases"]["calibrated"]["central"], *FOREVER)
    site.show(site.agent("calibrated"), "calibrated", "worn", shown_as="running")


def test_device_records_that_hold_frames_of_version_1_open_and_go_on(site):
    observe.unpack(LAST_RELEASE)
    then = LAST["databases"]["upgraded"]
    central = site.central(*then["central"], *FOREVER)
    listed = eventually(lambda: site.http("/api/v1/subjects")["items"])
    assert {item["id"] for item in listed} == {"learning", "d-push"}
    site.show(site.agent("d-push"), "d-push", "running")
    stop(central)
    assert_history_is_kept(then["exports"], "upgraded.sqlite")


@pytest.mark.parametrize(
    ("release", "folder", "database", "untold"),
    [
        (FIRST_RELEASE, "state", "learning", FIRST["spool"]),
        (LAST_RELEASE, "state", "learning", LAST["spool"]),
        (LAST_RELEASE, "upgraded-state", "upgraded", FIRST["spool"] + LAST["upgraded spool"]),
    ],
    ids=["e2d9e69", "000ba95", "e2d9e69 and then 000ba95"],
)
def test_a_device_decides_with_its_cached_model_and_its_spool_reaches_the_history(
    site, release, folder, database, untold
):
    observe.unpack(release)
    then = SEEN[release]["databases"][database]
    Path(folder).rename("learning")

    def states():
        rows = observe.table(lociq("export", "--source", "learning", "--db", f"{database}.sqlite"))
        return [row["state"] for row in rows if row["state"]]

    stored = states()
    agent = site.agent("learning", "--decision-file", "-", stdout=subprocess.PIPE)
    feed(agent, "worn")
    eventually(lambda: json.loads(agent.stdout.readline())["state"] == "worn")
    site.central(*then["central"], *FOREVER)
    site.show(agent, "learning", "worn")
    eventually(lambda: len(states()) > len(stored) + len(untold))
    assert states() == [*stored, *untold, "worn"]


def test_a_download_goes_on_where_it_stood(site):
    observe.unpack(LAST_RELEASE)
    site.central("windows.lqmd", "--db", "new.sqlite")
    site.show(site.agent("halfway"), "halfway", "idle")
    sent = b"".join(site.heard("lq/to/halfway"))
    assert bytes.fromhex(LAST["partial"]["lacks"]) in sent
    assert bytes.fromhex(LAST["partial"]["has"]) not in sent
