"""Kernels that are built ahead of time: the same packets, and no Numba in the agent."""

import os
import re
import subprocess
import sys

import pytest

from lociq.common.errors import LociqError
from lociq.inference import compiled
from lociq.protocol.terms import Policy, Terms, price_code
from tests.agent.talking import agent_with, packets_for
from tests.protocol.books import part_of, random_codebook, wandering
from tests.support.fleet import sensor_trace, small_model, write_csv
from tests.support.needs import program
from tests.support.processes import eventually


@pytest.fixture(scope="module")
def backend():
    program("cc")
    return compiled.agent_backend("compiled")


@pytest.mark.parametrize("policy", [Policy.PUSH, Policy.PULL])
def test_they_give_the_same_packets_as_numpy(backend, policy):
    pumps = sensor_trace(1, 400, 1, dwell_rows=10).values
    pumps[100:140, 1], pumps[200:260] = float("nan"), pumps[200:260] * 3
    cases = [
        (small_model().roles[0].part, pumps),
        (part_of(random_codebook(3, features=10), window_rows=3), wandering(1, 900, 2, gaps=True)),
    ]
    for part, rows in cases:
        terms, backends = (
            Terms(1, policy, price_code(0.3)),
            (backend, compiled.load_backend("numpy")),
        )
        ours, plain = (packets_for(agent_with(terms, part, each), rows, 64) for each in backends)
        assert len(ours) > 10
        assert ours == plain


def test_an_agent_that_has_them_does_not_import_numba(backend):
    script = (
        "import sys; from lociq.inference import compiled as c; import lociq.cli.agent;"
        "c.call_each_kernel(b := c.agent_backend('auto')); print(b.name, 'numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "compiled False\n"


def test_without_a_compiler_an_agent_runs_on_numpy_and_says_why(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("NUMBA_CACHE_DIR", os.fspath(tmp_path))
    monkeypatch.setenv("CC", "no-such-compiler")
    caplog.set_level("INFO")
    assert compiled.agent_backend("auto").name == "numpy"
    eventually(lambda: "install a C compiler" in caplog.text, timeout_s=200)
    with pytest.raises(LociqError, match="install a C compiler"):
        compiled.agent_backend("compiled")


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="it reads x86 instructions")
def test_the_module_needs_no_more_than_the_oldest_processor_has(backend):
    """Built for the host, it would use AVX or SSE4, and die of SIGILL on an older board."""
    command = [program("objdump"), "-d", "--no-show-raw-insn", compiled.module_path()]
    used = set(re.findall(r":\t(\w+)", subprocess.check_output(command, text=True)))
    assert "mulsd" in used or "mulpd" in used
    assert not {name for name in used if name.startswith(("v", "round", "pmin", "blend"))} - {
        *("pminub", "pminsw")  # SSE2
    }


REPLAY = """
import sys
from lociq.cli.main import main
assert main(["replay", "m.model", "t.csv", "--json", *sys.argv[1:]]) == 0
print("numba" in sys.modules)
"""


def replayed(*flags, **environment):
    command = [sys.executable, "-c", REPLAY, *flags]
    return subprocess.check_output(command, text=True, env=os.environ | environment).splitlines()


def test_a_replay_takes_them_or_else_numba_and_tries_one_build_only(backend, tmp_path):
    small_model().save(tmp_path / "m.model")
    write_csv(sensor_trace(1, 5000, 1), tmp_path / "t.csv")
    outcome, has_numba = replayed()
    assert has_numba == "False"
    assert replayed("--backend", "numpy") == [outcome, "False"]

    compiler = tmp_path / "cc"
    compiler.write_text("#!/bin/sh\necho >> calls\nexit 1\n")
    compiler.chmod(0o755)
    broken = {"CC": os.fspath(compiler), "XDG_CACHE_HOME": os.fspath(tmp_path)}
    assert replayed(**broken) == [outcome, "True"]
    (tmp_path / "calls").unlink()
    assert replayed(**broken) == [outcome, "True"]
    assert not (tmp_path / "calls").exists()
