"""What users install: the wheel, and on a device nothing but the plain dependencies."""

import os
import subprocess
import sys
import zipfile
from importlib.metadata import distribution

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.support.fleet import States, feed, small_model
from tests.support.needs import REPOSITORY


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("dist"))
    (path,) = WheelBuilder(str(REPOSITORY)).build(directory=folder, versions=["standard"])
    with zipfile.ZipFile(path) as archive:
        yield archive


def test_the_wheel_holds_every_file_of_the_four_folders(wheel):
    sources = {
        str(path.relative_to(folder))
        for folder in (REPOSITORY / top for top in ("edge", "central", "firmware_sim", "tools"))
        for path in (folder / "lociq").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {name for name in wheel.namelist() if name.startswith("lociq/")} == sources
    assert "lociq/__init__.py" not in sources


def test_a_device_without_numba_or_the_centrals_libraries(wheel, tmp_path, mosquitto, spawn):
    site = tmp_path / "site"
    wheel.extractall(site)
    for name in ("numpy", "pyserial"):
        found = distribution(name)
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            (site / top).symlink_to(found.locate_file(top))
    plain = [sys.executable, "-S", "-m", "lociq.cli"]
    options = {"env": os.environ | {"PYTHONPATH": str(site)}, "text": True}

    refusal = subprocess.run([*plain, "demo"], capture_output=True, **options)
    assert refusal.stderr.endswith("install lociq with the extra [central]\n")

    small_model().save(tmp_path / "m.model")
    spawn("central", "m.model", "--broker", mosquitto.url)
    words = ["agent", "--broker", mosquitto.url, "--id", "pi", "--input", "-"]
    with (
        States(mosquitto.url) as states,
        subprocess.Popen([*plain, *words], stdin=subprocess.PIPE, **options) as agent,
    ):
        feed(agent, "pumping")
        states.wait_for("pi", state="pumping", status="live")
    assert agent.returncode == 0
