"""The one file that a device needs."""

import os
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from pathlib import Path

from lociq.deploy.installer import DEVICE_PACKAGES
from tests.support.needs import REPOSITORY, program


def test_it_holds_every_package_of_a_devices():
    folders = (REPOSITORY / "edge/lociq").glob("*/__init__.py")
    assert sorted(path.parent.name for path in folders) == sorted(DEVICE_PACKAGES)


def test_one_command_enrols_300_devices_each_with_only_its_own_secret(lociq):
    names = [f"pi-{number:03}" for number in range(300)]
    Path("ids").write_text("\ufeff# the hall\r\n" + " \r\n".join(names) + "\r\n\r\n")
    flags = ("--host", "broker.example", "--devices-from", "ids", "--installers", "out")
    assert lociq("secure", "fleet", *flags).status == 0
    assert sorted(path.stem for path in Path("out").iterdir()) == names
    assert Path("out/pi-007.pyz").stat().st_mode & 0o077 == 0
    with zipfile.ZipFile("out/pi-007.pyz") as archive:
        held = {name for name in archive.namelist() if name.startswith("client/")}
        assert held == {"client/ca.crt", "client/password", "client/settings.toml"}
        assert archive.read("client/password") == Path("fleet/clients/pi-007/password").read_bytes()


def test_it_installs_lociq_and_the_service(lociq, tmp_path):
    """The venv borrows the tests' libraries, so that pip has nothing to download."""
    program("systemctl")
    flags = ("--host", "127.0.0.1", "--device", "a", "--link", "coap", "--installers", "out")
    lociq("secure", "fleet", *flags)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    [site] = Path("venv").glob("lib/*/site-packages")
    libraries = {
        str(Path(sys.modules["pytest"].__file__).parents[1]),
        sysconfig.get_path("purelib"),
    }
    (site / "borrowed.pth").write_text("\n".join(libraries))

    command = [sys.executable, "out/a.pyz", "--venv", "venv", "--input", "cmd:true", "--sleep"]
    command += ["--input", "cmd:false"]
    command += ["--no-doctor", "--root", "root", "--python", "/opt/lociq/bin/python"]
    environment = os.environ | {"PIP_NO_INDEX": "1", "PIP_NO_COMPILE": "0", "PYTHONPATH": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert (site / "lociq/transport/coap/device.py").exists() and Path("venv/bin/lociq").exists()
    assert not (site / "lociq/fleet").exists()
    kept = tomllib.loads(Path("root/etc/lociq/agent/settings.toml").read_text())
    assert (kept["id"], kept["broker"], kept["sleep"]) == ("a", "coap://127.0.0.1:5683", True)
    assert kept["input"] == ["cmd:true", "cmd:false"]
    key = Path("root/etc/lociq/agent", kept["key-file"]).read_bytes()
    assert key == Path("fleet/clients/a/coap.key").read_bytes()

    # On the server itself, the device's part must not take the place of the whole.
    (site / "lociq/service").mkdir()
    (whole := site / "lociq/agent/py.typed").write_text("the server's")
    subprocess.run(command, env=environment, capture_output=True, check=True)
    assert whole.read_text() == "the server's"
