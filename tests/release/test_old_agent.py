"""A real agent of the release 000ba95, taken from the repository's history, and today's central."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.release import observe
from tests.release.observe import LAST_RELEASE, feed, lociq, stop
from tests.support.needs import REPOSITORY, program
from tests.support.processes import eventually


@pytest.fixture(scope="module")
def old_code(tmp_path_factory):
    """An environment in which `lociq agent` is the release's."""
    command = [
        program("git"),
        "-C",
        REPOSITORY,
        "archive",
        LAST_RELEASE.name,
        "edge",
        "tools/lociq",
    ]
    archive = subprocess.run(command, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {LAST_RELEASE.name}")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        for member in filter(tarfile.TarInfo.isfile, files):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(files.extractfile(member).read())
    return os.environ | {"PYTHONPATH": f"{folder / 'edge'}{os.pathsep}{folder / 'tools'}"}


@pytest.mark.parametrize("flags", ["", "--sleep"])
def test_it_gets_a_model_and_its_history_and_values_arrive(site, old_code, flags):
    observe.unpack(LAST_RELEASE)
    limits = "--budget 500MB/month --device-cap 100MB/month --value a_heat:5"
    central = site.central("plain.lqmd", "--db", "new.sqlite", *limits.split())
    agent = site.agent("old", *flags.split(), env=old_code)
    for state in observe.TYPICAL:
        eventually(lambda: feed(agent, state, 1) or site.shown("old").get("state") == state)  # noqa: B023
    assert site.shown("old")["problem"] is None
    eventually(lambda: feed(agent, "worn", 1) or site.shown("old")["values"].get("a_heat", 0) > 79)
    stop(agent)
    stop(central)
    rows = observe.table(lociq("export", "--db", "new.sqlite"))
    assert [row["state"] for row in rows if row["state"]] == list(observe.TYPICAL)


def test_it_refuses_a_model_that_needs_the_time_stage_and_keeps_its_own(site, old_code):
    observe.unpack(LAST_RELEASE)
    rules = 'version = 1\n[[state]]\nname = "hot"\nwhen.a_heat.above = 40\n[[state]]\nname = "off"'
    Path("rules.toml").write_text(rules)
    site.central("plain.lqmd", "--db", "new.sqlite")
    old, new = site.agent("old", env=old_code), site.agent("new")
    for name, agent in (("old", old), ("new", new)):
        site.show(agent, name, "idle")
    lociq("rollout", "rules.toml", "--kind", "plain", "--db", "new.sqlite")
    site.show(new, "new", "worn", shown_as="hot")
    eventually(lambda: feed(old, "idle", 1) or "upgrade" in (site.shown("old")["problem"] or ""))
    site.show(old, "old", "worn")
    assert site.shown("old")["model"] == observe.seen(LAST_RELEASE)["models"]["plain"]
