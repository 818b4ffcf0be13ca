from contextlib import ExitStack

import pytest

from tests.support.web import running_site


@pytest.fixture
def serve(mosquitto, tmp_path):
    """Start a central with its web server. It is stopped after the test."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            running_site(mosquitto.url, tmp_path, **options)
        )
