import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lociq.cascade.packing import pack
from lociq.cascade.query import Node
from lociq.common.errors import LociqError
from lociq.deploy import checks
from lociq.inference.backend import load_backend
from lociq.sim.pumps import FEATURES
from tests.support.cascades import worker_plan
from tests.support.fleet import feed, readings_of
from tests.support.needs import missing, program
from tests.support.onnx_models import linear
from tests.support.processes import free_port


def doctor(lociq, site, *flags):
    """Return the exit status, and what it says should be mended."""
    Path("readings").write_text(readings_of("idle", 1))
    defaults = ("--input", "cmd:cat readings") * ("--input" not in flags) + ("--backend", "numpy")
    outcome = lociq("doctor", *site.flags("a"), *defaults, *flags)
    lines = [line.split(maxsplit=2) for line in outcome.out.splitlines()]
    assert (
        getattr(site.broker.broker("a"), "password", "no secret") not in outcome.out + outcome.err
    )
    return outcome.status, {name: text for verdict, name, text in lines if verdict == "MEND"}


def test_a_sound_device_passes_and_its_agent_then_runs_undisturbed(open_site, lociq):
    site = open_site()
    site.central()
    feed(first := site.agent("a"), "idle")
    site.states.wait_for("a", state="idle")
    first.terminate()
    first.wait()
    assert doctor(lociq, site) == (0, {})
    status, faults = doctor(lociq, site, "--input", """cmd:echo '{"x":1}'""", "--wait", "3s")
    assert status == 1 and "needs current_a" in faults["columns"] and "has x" in faults["columns"]
    feed(site.agent("a"), "pumping")
    site.states.wait_for("a", state="pumping", status="live", problem=None)


def test_it_tries_the_compiled_kernels_where_the_agent_would_run_them(lociq, tmp_path):
    program("cc")
    flags = ("--broker", f"mqtt://127.0.0.1:{free_port()}", "--id", "a", "--state-dir", tmp_path)
    for name in ("compiled", "auto"):
        outcome = lociq("doctor", *flags, "--input", """cmd:echo '{"x":1}'""", "--backend", name)
        assert "ok    back end compiled" in outcome.out


def test_each_fault_is_named_with_its_remedy(open_site, lociq):
    site, nowhere = open_site(), f"mqtts://127.0.0.1:{free_port()}"
    lociq("secure", "other", "--host", "127.0.0.1")
    for flags, check, remedy in [
        ([], "central", "`lociq central` runs"),
        (["--username", "b"], "broker", "check --username"),
        (["--ca-file", "other/ca.crt"], "broker", "this fleet's ca.crt"),
        (["--ca-file", "absent.crt"], "broker", "absent.crt"),
        (["--broker", f"mqtts://localhost:{site.broker.port}"], "broker", "secure --host"),
        (["--broker", nowhere], "broker", "start mosquitto"),
        (["--broker", nowhere, "--input", "serial:absent"], "input", "plugged in"),
        (["--broker", nowhere, "--input", "cmd:echo {x}"], "input", "CSV or JSON"),
        (["--broker", nowhere, "--state-dir", "readings/x"], "state", "--state-dir"),
    ]:
        status, faults = doctor(lociq, site, *flags, "--wait", "2s")
        assert status == 1 and remedy in faults[check], flags


def test_a_cascades_stages_need_onnxruntime(monkeypatch):
    stage = linear(np.ones((len(FEATURES), 1)), then="Sigmoid")
    plan = worker_plan(1)
    plan = replace(plan, query=replace(plan.query, nodes=(Node("device"),)), features=FEATURES)
    part, backend = pack(plan, [stage]).roles[0].part, load_backend("numpy")
    monkeypatch.setattr(checks, "onnxruntime_fault", lambda: None)
    assert "it runs" in checks.model_runs(part, backend)
    monkeypatch.setattr(checks, "onnxruntime_fault", lambda: "onnxruntime is not installed")
    with pytest.raises(LociqError, match=r"the extra \[onnx\]"):
        checks.model_runs(part, backend)


def test_it_leaves_a_running_service_alone(lociq, monkeypatch, tmp_path):
    Path("systemctl").write_text("#!/bin/sh\necho active\n")
    Path("systemctl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    outcome = lociq("doctor", "--id", "a", "--input", "-", "--broker", "mqtt://127.0.0.1:1")
    assert outcome.status == 1 and "systemctl stop lociq-agent" in outcome.err


def test_a_coap_device_is_led_from_fault_to_fault_until_it_works(open_site, lociq):
    site = open_site("--link", "coap")
    assert "start `lociq gateway`" in doctor(lociq, site)[1]["broker"]
    site.gateway()
    assert "`lociq central` runs" in doctor(lociq, site, "--wait", "2s")[1]["central"]
    site.central()
    feed(site.agent("b"), "idle")
    site.states.wait_for("b", state="idle", status="live")
    assert doctor(lociq, site) == (0, {})
    site.broker.folder.joinpath("clients/a/coap.key").rename("old.key")
    site.broker.secure("--revoke", "a", "--device", "a")
    assert "revoked" in doctor(lociq, site, "--key-file", "old.key")[1]["broker"]
    assert doctor(lociq, site) == (0, {})


def test_a_central_without_a_model_is_no_fault(open_site, lociq, spawn):
    site = open_site()
    spawn("central", *site.flags("central"))
    assert doctor(lociq, site) == (0, {})


def test_root_is_told_what_the_service_could_not_read(lociq, monkeypatch):
    def verdict(command):
        flags = ("--broker", f"mqtt://127.0.0.1:{free_port()}", "--id", "a", "--wait", "2s")
        lines = lociq("doctor", *flags, "--backend", "numpy", "--input", f"cmd:{command}").out
        return next(line for line in lines.splitlines() if line[6:].startswith("service"))

    if os.geteuid():
        missing("turning into another user needs root")
    Path("readings").write_text('{"x":1}\n')
    Path("readings").chmod(0o600)
    private = f"cat {Path('readings').absolute()}"
    assert verdict("""echo '{"x":1}'""").startswith("ok")
    assert verdict(private).startswith("note")
    monkeypatch.setattr("lociq.deploy.units.settings_folder", lambda _: Path.cwd())
    assert verdict(private).startswith("MEND  service  it works for root, but not for the service")


@pytest.mark.parametrize("link", ["mqtt", "coap"])
def test_a_site_is_checked_as_its_link_and_its_machines_carry_on(open_site, lociq, link):
    site = open_site("--link", link)
    if link == "coap":
        site.gateway()
    site.central()
    lines = readings_of("idle").splitlines()
    rows = [json.dumps(json.loads(line) | {"unit": name}) for line in lines for name in ("x", "y")]
    Path("hall").write_text("\n".join([*rows, ""]))
    flags = ("--input", "cmd:cat hall", "--source", "unit")
    for _ in range(2):
        agent = site.agent("a", *flags)
        site.states.wait_for("a.x", state="idle", status="live")
        agent.terminate()
        site.states.wait_for("a.y", status="offline")
        outcome = lociq("doctor", *site.flags("a"), *flags, "--backend", "numpy")
        assert outcome.status == 0 and "casing_c, from x, y" in outcome.out
        assert {"a.x", "a.y"} == site.states.keys()
