import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from lociq.cli.main import _parser
from lociq.inference import compiled
from lociq.sim.pumps import FEATURES, TYPICAL
from tests.support.fleet import readings_of, small_model
from tests.support.needs import missing, program
from tests.support.onnx_models import linear

AGENT = ("--id", "a", "--broker", "mqtt://127.0.0.1:1", "--input", "iio:bme280")


@pytest.fixture
def install(lociq, tmp_path):
    program("systemctl")
    small_model().save(tmp_path / "m.model")
    # The tests' own Python may be in a home folder, which no service can enter.
    Path("python").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    Path("python").chmod(0o755)
    image = ("--root", tmp_path / "root", "--python", tmp_path / "python")
    return lambda role, *flags: lociq("install", role, *image, *flags)


def unit_of(role):
    return Path(f"root/etc/systemd/system/lociq-{role}.service").absolute()


def settings_of(role):
    return tomllib.loads(Path(f"root/etc/lociq/{role}/settings.toml").read_text())


@pytest.mark.parametrize(
    ("role", "flags"), [("agent", AGENT), ("central", ("m.model", *AGENT[2:4]))]
)
def test_systemd_finds_the_unit_correct_and_hardened(install, role, flags):
    def analyse(*words):
        command = [program("systemd-analyze"), *words, unit_of(role)]
        return subprocess.run(command, capture_output=True, text=True)

    assert install(role, *flags).status == 0
    assert (unit_of(role).parent / "multi-user.target.wants" / unit_of(role).name).is_symlink()
    verdict = analyse("verify", "--recursive-errors=no")
    assert (verdict.returncode, verdict.stderr) == (0, "")
    assert analyse("security", "--offline=true", "--threshold=30").returncode == 0
    unit_of(role).write_text(unit_of(role).read_text().replace("WatchdogSec", "WatchdogSecs"))
    assert analyse("verify", "--recursive-errors=no").returncode != 0


def test_the_units_commands_run_a_secured_fleet_from_their_own_copies(open_site, install, tmp_path):
    site = open_site()
    Path("100% idle").write_text(readings_of("idle"))
    sensor = f"cmd:cat '{tmp_path}/100% idle'"
    assert install("agent", *site.flags("a"), "--input", sensor, "--backend", "numpy").status == 0
    assert install("central", "m.model", *site.flags("central")).status == 0
    shutil.rmtree(site.broker.folder / "clients")
    Path("m.model").unlink()
    assert not any(path.stat().st_mode & 0o077 for path in Path("root/etc/lociq").glob("*/*"))

    processes = []
    try:
        for role in ("central", "agent"):
            for path in (unit_of(role), Path(f"root/etc/lociq/{role}/settings.toml")):
                text = path.read_text()
                for folder in ("/etc/lociq", "/var/lib/lociq", "/run/lociq"):
                    text = text.replace(folder, f"{tmp_path}/root{folder}")
                path.write_text(text)
            command = unit_of(role).read_text().split("ExecStart=")[1].splitlines()[0]
            processes.append(subprocess.Popen(shlex.split(command)))
        site.states.wait_for("a", state="idle", status="live")
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_only_what_was_typed_is_kept_and_a_second_run_changes_one_setting(install, monkeypatch):
    monkeypatch.setenv("LOCIQ_PASSWORD", "hunter2")
    install("agent", *AGENT, "--username", "a", "--sleep", "--keepalive", "5min")
    monkeypatch.delenv("LOCIQ_PASSWORD")
    first = settings_of("agent")
    assert (first["keepalive"], first["sleep"]) == ("5min", True) and "heartbeat" not in first
    install("agent", "--settings", "root/etc/lociq/agent/settings.toml", "--keepalive", "9min")
    assert settings_of("agent") == first | {"keepalive": "9min"}
    assert Path("root/etc/lociq/agent", first["password-file"]).read_text() == "hunter2\n"


@pytest.mark.parametrize("flag", ["calibrate", "no-calibrate"])
def test_a_switch_is_kept_as_it_was_typed(install, flag):
    assert install("central", "m.model", *AGENT[2:4], f"--{flag}").status == 0
    assert [key for key in settings_of("central") if "calibrate" in key] == [flag]


def test_a_site_is_installed_with_its_rules_and_inputs(install, lociq):
    Path("plug.toml").write_text(
        '[[state]]\nname = "on"\nwhen.w.above = 1\n[[state]]\nname = "off"'
    )
    assert install("central", "plugs=plug.toml", *AGENT[2:4]).status == 0
    assert settings_of("central")["model"] == ["plugs=models/plug.toml"]
    inputs = ["mqtt://127.0.0.1:1/zigbee2mqtt/+", "fan=iio:mpu6050"]
    flags = ("--input", inputs[0], "--input", inputs[1], "--source", "topic", "--max-delay", "5min")
    assert install("agent", *AGENT[:4], *flags).status == 0
    words = ["agent", "--settings", "root/etc/lociq/agent/settings.toml"]
    args = _parser(words).parse_args(words)
    assert (args.input, args.source, args.max_delay) == (inputs, ["topic"], 300)


def test_a_central_takes_its_experts_and_its_token_along(install, monkeypatch):
    monkeypatch.setenv("LOCIQ_HTTP_TOKEN", "0123456789abcdef")
    Path("net.onnx").write_bytes(blob := linear(np.ones((len(FEATURES), len(TYPICAL)))))
    flags = ("--expert", "net.onnx", "--policy", "raw", "--http", "8080")
    assert install("central", "m.model", *AGENT[2:4], *flags).status == 0
    kept, folder = settings_of("central"), Path("root/etc/lociq/central")
    assert [(folder / name).read_bytes() for name in kept["expert"]] == [blob]
    assert (folder / kept["http-token-file"]).read_text() == "0123456789abcdef\n"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--policy", "cascade"], "needs a cascade"),
        (["--budget", "1kB/month"], "budget"),
        (["--http", "0.0.0.0:8080"], "--http-token-file"),
        (["--http", "80"], "1024"),
        (["--db", "fleet.db"], "cannot write"),
    ],
)
def test_a_central_that_could_not_start_is_not_installed(install, flags, cause):
    outcome = install("central", "m.model", *AGENT[2:4], *flags)
    assert outcome.status == 1 and cause in outcome.err
    assert not Path("root").exists()


def test_systemds_own_tools_make_the_user_and_hand_it_the_secrets(install):
    if os.geteuid():
        missing("giving a file to another user needs root")
    install("agent", *AGENT)
    root = Path("root").absolute()
    subprocess.run([program("systemd-sysusers"), f"--root={root}"], check=True)
    subprocess.run([program("systemd-tmpfiles"), f"--root={root}", "--create"], check=True)
    name, _, uid, *_ = (root / "etc/passwd").read_text().split(":")
    assert f"\nUser={name}\n" in unit_of("agent").read_text()
    assert (root / "etc/lociq/agent/settings.toml").stat().st_uid == int(uid) != 0


def test_only_a_buffered_iio_input_may_set_its_sensor_up(install):
    rule = Path("root/etc/udev/rules.d/90-lociq-agent.rules")
    assert install("agent", *AGENT[:-1], "iio-buffer:mpu6050").status == 0
    assert "\nReadWritePaths=/sys/devices\n" in unit_of("agent").read_text()
    assert 'SUBSYSTEM=="iio", GROUP="lociq-agent"' in rule.read_text()
    assert install("agent", *AGENT).status == 0
    assert "/sys" not in unit_of("agent").read_text() and not rule.exists()


def test_the_service_finds_its_kernels_built(lociq, monkeypatch):
    program("systemctl"), program("cc")
    monkeypatch.setattr("lociq.deploy.service.closed_folder_above", lambda *_: None)
    assert lociq("install", "agent", *AGENT, "--root", "root").status == 0
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(Path("root/var/cache/lociq-agent").absolute()))
    assert compiled.load_compiled().name == "compiled"


def test_the_agent_joins_those_sensor_groups_that_exist(install):
    Path("root/etc").mkdir(parents=True)
    Path("root/etc/group").write_text("sudo:x:27:\ndialout:x:20:\naudio:x:29:\ni2c:x:998:pi\n")
    install("agent", *AGENT)
    assert "\nSupplementaryGroups=dialout audio i2c\n" in unit_of("agent").read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--input", "-"], "no standard input"),
        (["--input", "cmd:./driver"], "full path"),
        (["--id", "a/b"], "cannot be a device's id"),
        (["--group", "hall"], "--role"),
        (["--username", "a", "--password-file", "absent"], "absent"),
        (["--state-dir", "/home/pi/state"], "cannot write"),
        (["--colour"], "--colour"),
    ],
)
def test_what_would_fail_in_the_service_fails_now(install, flags, cause):
    Path("driver").touch(0o755)
    outcome = install("agent", *AGENT, *flags)
    assert outcome.status in (1, 2) and cause in outcome.err
    assert not Path("root").exists()


def test_a_python_that_the_service_cannot_run_is_refused_in_an_image_too(lociq, monkeypatch):
    def install(*flags):
        return lociq("install", "agent", *AGENT, "--root", "root", *flags)

    program("systemctl")
    Path("home").mkdir(0o700)
    monkeypatch.setattr(sys, "executable", str(Path("home/python").absolute()))
    assert "cannot enter" in install().err and not Path("root").exists()
    Path("root/etc").mkdir(parents=True)
    Path("root/etc/os-release").touch()
    assert "there is no" in install("--python", "/opt/lociq/bin/python").err
    Path("root/opt/lociq/bin").mkdir(parents=True)
    Path("root/opt/lociq/bin/python").symlink_to("/usr/bin/python3")
    Path("root/opt/lociq").chmod(0o700)
    assert "cannot enter" in install().err
    Path("root/opt/lociq").chmod(0o755)
    assert install().status == 0
    assert "ExecStart=/opt/lociq/bin/python " in unit_of("agent").read_text()


def test_a_central_takes_its_databases_password_along_and_no_other(install, monkeypatch):
    def installed():
        flags = ("m.model", *AGENT[2:4], "--db", "postgresql://lociq@127.0.0.1:1/fleet")
        assert install("central", *flags).status == 0
        [path] = re.findall("PGPASSFILE=(.*)", unit_of("central").read_text())
        assert Path(f"root{path}").stat().st_mode & 0o077 == 0  # or libpq ignores it
        return Path(f"root{path}").read_text()

    Path(".pgpass").write_text("*:*:*:postgres:secret\n\\:\\:1:*:fleet:lociq:ours\n*:*:shop:*:x\n")
    monkeypatch.setenv("HOME", str(Path.cwd()))
    for name in ("SUDO_USER", "PGPASSFILE", "PGPASSWORD"):
        monkeypatch.delenv(name, raising=False)
    assert installed() == "\\:\\:1:*:fleet:lociq:ours\n"
    monkeypatch.setenv("PGPASSWORD", "a:b\\c")
    assert installed() == "*:*:*:*:a\\:b\\\\c\n"


def test_a_gateway_copies_its_key_and_follows_the_list_of_devices(install, lociq):
    lociq("secure", "fleet", "--host", "127.0.0.1", "--device", "a", "--link", "coap")
    assert install("gateway", "--settings", "fleet/clients/gateway/settings.toml").status == 0
    kept = settings_of("gateway")
    assert Path(kept["device-list"]) == Path("fleet/coap-devices.json").absolute()
    key = Path("root/etc/lociq/gateway", kept["gateway-key"]).read_bytes()
    assert key == Path("fleet/gateway.key").read_bytes()
    flags = ("--settings", "fleet/clients/a/settings.toml", *AGENT[4:])
    assert "not of b" in install("agent", *flags, "--id", "b").err
    assert install("agent", *flags).status == 0


def test_an_agent_takes_its_inputs_files_along(install):
    Path("sensor password").write_text("hunter2\n")
    spec = "mqtt://me@127.0.0.1:1/tele/+/SENSOR?password-file="
    assert install("agent", *AGENT, "--input", f"{spec}./sensor password").status == 0
    first, kept = settings_of("agent")["input"]
    assert (first, kept) == (AGENT[-1], f"{spec}/etc/lociq/agent/input/password-1")
    assert Path(f"root{kept.removeprefix(spec)}").read_text() == "hunter2\n"
