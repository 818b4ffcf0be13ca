"""Programs that follow the docs of the release 000ba95 keep working."""

import json
from pathlib import Path

import pytest

from tests.release import observe
from tests.release.observe import LAST_RELEASE, bundle_meta, lociq, missing
from tests.support.processes import eventually

SEEN = observe.seen(LAST_RELEASE)
WITHDRAWN = {"--max-packet="}
"""Flags that have gone on purpose. CHANGELOG.md gives the upgrade step for each."""


@pytest.fixture(autouse=True)
def files_of_the_release():
    observe.unpack(LAST_RELEASE)


@pytest.mark.parametrize("command", SEEN["flags"])
def test_every_flag_is_still_there(command):
    assert missing(SEEN["flags"][command], [*observe.flags(*command.split()), *WITHDRAWN]) == []


def test_a_python_program_has_its_names_and_keywords(site):
    from lociq.agent import Device, LociqError

    site.central("plain.lqmd", "--db", "new.sqlite")
    unset = dict.fromkeys(["username", "password", "ca_file", "cert_file", "key_file"])
    options = {"prefix": "lq", "group": "", "role": "", "kind": "plain", "sleep": False}
    options |= {"backend": "numpy", "state_dir": "boiler", **unset}
    told = []
    with Device(site.broker.url, "boiler", on_change=told.append, **options) as device:
        eventually(lambda: device.feed(observe.reading("worn")) or "worn" in told)
        assert device.state == "worn" and device.confidence > 0.5
        site.wait_for("boiler", state="worn")
    site.wait_for("boiler", status="offline")
    with pytest.raises(LociqError):
        Device(site.broker.url, "no/id")


def test_topics_routes_metrics_and_json_keys_are_still_there(site):
    now = observe.live_interface(site)
    lost = {name: missing(paths, now[name]) for name, paths in SEEN["live"].items()}
    assert {name: paths for name, paths in lost.items() if paths} == {}


@pytest.mark.parametrize("name", SEEN["replays"])
def test_a_replay_keeps_its_keys_and_columns(name):
    then, (figures, rows) = SEEN["replays"][name], observe.replay(name)
    assert missing(then["json"], observe.shape(figures)) == []
    assert list(rows[0])[: len(then["columns"])] == then["columns"]
    observe.assert_decides_as_well(then["states"], rows)


def test_a_worker_answers_a_job_of_the_release(site):
    (topic, job), (answer_topic, answer) = SEEN["workers"]["job"], SEEN["workers"]["answer"]
    for stage in "xy":
        site.start("cascade", "worker", "rack.json", "--stage", stage)
    eventually(lambda: site.ask(topic, job, answer_topic))
    then, now = bytes.fromhex(answer), site.heard(answer_topic)[0]
    assert now[:5] == then[:5]
    assert bundle_meta(then).items() <= bundle_meta(now).items()


def test_a_lender_answers_a_query_of_the_release(site):
    site.start("central", *observe.LENDER.split())
    topics = "south/peer/query/lq", "lq/peer/answer/south"
    answers = eventually(lambda: site.ask(topics[0], SEEN["peers"]["query"], topics[1]))
    then = bytes.fromhex(SEEN["peers"]["answer"])
    assert answers[0][:5] == then[:5]
    assert bundle_meta(then).items() <= bundle_meta(answers[0]).items()


def test_a_cascade_keeps_its_keys():
    ran = lociq("cascade", "run", "plan.json", "cascade.csv", "--json")
    assert missing(SEEN["cascade"]["json"], observe.shape(json.loads(ran))) == []
    lociq("cascade", "plan", "query.toml", "cascade.csv", "-o", "again.json")
    then, now = (json.loads(Path(name).read_text()) for name in ("plan.json", "again.json"))
    assert missing(observe.shape(then), observe.shape(now)) == []
