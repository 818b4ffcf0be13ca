import pytest

from tests.release.observe import Site


@pytest.fixture
def site(mosquitto):
    with Site(mosquitto) as site:
        yield site
