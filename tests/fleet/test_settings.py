"""What an operator decides about a central."""

from lociq.fleet.settings import CentralSettings
from lociq.protocol.topics import Topics, is_name


def test_no_device_can_have_the_centrals_client_id():
    assert is_name(Topics().client_id("central"))
    for shares in (range(16), range(8)):
        assert not is_name(CentralSettings(shares=tuple(shares)).client_id)
