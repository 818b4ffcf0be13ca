"""Measure lociq against its targets: `python tools/benchmark.py [SECTION...]`.

Speeds are ratios to a peer in the same run. The exit status is 1 if a target is missed.
"""

import argparse
import os
import sys
import time
from importlib import import_module
from pathlib import Path

from benchmarks import scoring

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")
sys.path.append(str(Path(__file__).resolve().parents[1]))  # for tests.support

FOLDER = Path(__file__).with_name("benchmarks")
SECTIONS = sorted(path.stem for path in FOLDER.glob("*.py") if "\ndef run():" in path.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    names = parser.parse_args().sections or SECTIONS
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"no section is named {min(unknown)}; there are {', '.join(SECTIONS)}")
    for name in names:
        section = import_module(f"benchmarks.{name}")
        print(f"{name}: {section.__doc__.splitlines()[0]}", flush=True)
        started_at = time.monotonic()
        try:
            section.run()
            print(f"  ({time.monotonic() - started_at:.0f} s)")
        except scoring.NoTracesError as reason:
            print(f"  skipped: {reason}")
    return 1 if scoring.misses else 0


if __name__ == "__main__":
    sys.exit(main())
