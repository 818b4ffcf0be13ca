import argparse
from pathlib import Path

import pytest

from lociq.cli.trace_options import add_trace_arguments, read_trace_arguments
from lociq.common.errors import LociqError


@pytest.fixture
def read():
    """Save text or bytes as trace.csv, or a dict as several files, and read as a command does."""

    def run(content, *flags, **keywords):
        files = content if isinstance(content, dict) else {"trace.csv": content}
        for name, body in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(body.encode() if isinstance(body, str) else body)
        parser = argparse.ArgumentParser()
        add_trace_arguments(parser)
        return read_trace_arguments(parser.parse_args([*files, *flags]), **keywords)

    return run


@pytest.fixture
def refusal(read):
    def run(*arguments, **keywords):
        with pytest.raises(LociqError) as caught:
            read(*arguments, **keywords)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return run


@pytest.fixture
def labels():
    return lambda trace: [(*trace.classes, None)[code] for code in trace.label]
