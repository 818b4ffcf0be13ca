"""How long each command takes to start, as a multiple of a Python that only imports NumPy."""

import resource
import subprocess
import sys

from benchmarks.scoring import report
from lociq.cli.main import COMMANDS


def cpu_seconds(*words, repeats=3):
    """The least that a Python with these arguments takes."""

    def once():
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, *words], stdout=subprocess.DEVNULL, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return min(once() for _ in range(repeats))


def run():
    floor_s = cpu_seconds("-c", "import numpy")
    report("a Python that imports NumPy: CPU-seconds", floor_s)
    for command in COMMANDS:
        report(
            f"lociq {command} --help", cpu_seconds("-m", "lociq.cli", command, "--help") / floor_s
        )
