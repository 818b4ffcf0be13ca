"""32-bit ARM, for which Numba, lakers and onnxruntime have no wheels."""

import os
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from lociq.common.extras import remedy_for
from tests.support.needs import REPOSITORY


@pytest.mark.parametrize("machine", ["armv6l", "armv7l", "armv8l", "aarch64"])
def test_pip_is_asked_only_for_what_has_wheels(machine):
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = map(Requirement, [*project["dependencies"], *extras["coap"], *extras["onnx"]])
    names = {
        r.name for r in wanted if not r.marker or r.marker.evaluate({"platform_machine": machine})
    }
    only_64_bit = {"numba", "aiocoap", "onnxruntime"}
    assert names & only_64_bit == (only_64_bit if machine == "aarch64" else set())


def test_an_extra_that_cannot_be_installed_says_why(monkeypatch):
    assert remedy_for("coap") == "install lociq with the extra [coap]"
    monkeypatch.setattr(sys, "maxsize", 2**31 - 1)
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(["Linux", "pi", "6", "1", "armv7l"]))
    assert "lakers-python has no wheel for 32-bit ARM" in remedy_for("coap")
    assert remedy_for("modbus") == "install lociq with the extra [modbus]"
