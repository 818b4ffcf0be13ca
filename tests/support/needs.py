"""What some tests need from outside the checkout.

A missing program is a skip, and in CI a failure. The public traces are no part of the project, so
without their folder tests skip even in CI. A file that is missing from that folder is a failure.
"""

import os
import shutil
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
TRACES = Path(os.environ.get("LOCIQ_TRACES", REPOSITORY.parent / "shared" / "traces"))


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name, *folders):
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/usr/local/sbin", *map(str, folders)])
    return shutil.which(name, path=path) or missing(f"{name} is not installed")


def real_trace(folder, name):
    """The file of a public trace, such as `real_trace("dsa", "train")`."""
    if not TRACES.is_dir():
        pytest.skip("the public traces are not here; set LOCIQ_TRACES")
    found = sorted((TRACES / folder).glob(f"{name}*"))
    return found[0] if found else pytest.fail(f"{TRACES / folder} has no {name}")


def slow(*cases):
    """Parameters of a test that only `pytest -m slow` runs. A tuple is one case of several."""
    values = (case if isinstance(case, tuple) else (case,) for case in cases)
    return [pytest.param(*each, marks=pytest.mark.slow) for each in values]
