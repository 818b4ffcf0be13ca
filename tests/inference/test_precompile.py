"""An agent's own process never runs the compiler."""

import os
import subprocess
import sys

import pytest

from tests.support.fleet import sensor_trace, small_model, write_csv

REPLAY_AFTER_PRECOMPILING = """
import sys
from lociq.cli.main import main
from lociq.inference import kernels_numba
from lociq.inference.backend import load_backend
from lociq.inference.precompile import precompile

precompile(load_backend("numba"))
assert main(["replay", *sys.argv[1:]]) == 0
stats = [kernel.stats for kernel in vars(kernels_numba).values() if hasattr(kernel, "stats")]
print(sum(len(s.cache_hits) for s in stats), sum(len(s.cache_misses) for s in stats))
"""


@pytest.mark.slow
def test_a_cold_cache_is_filled_elsewhere_with_every_kernel_that_an_agent_calls(tmp_path):
    small_model().save(tmp_path / "m.model")
    trace = write_csv(sensor_trace(1, 200, seed=1, dwell_rows=25), tmp_path / "t.csv")
    printed = subprocess.check_output(
        [sys.executable, "-c", REPLAY_AFTER_PRECOMPILING, tmp_path / "m.model", trace],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")},
        text=True,
    )
    loaded, compiled = map(int, printed.splitlines()[-1].split())
    assert loaded >= 5
    assert compiled == 0


def test_there_is_nothing_to_do_where_numba_is_told_not_to_compile(tmp_path):
    subprocess.run(
        [sys.executable, "-c", REPLAY_AFTER_PRECOMPILING.partition("assert")[0]],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DISABLE_JIT": "1"},
        check=True,
    )
    assert not list(tmp_path.rglob("compiled-*"))
