from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub

from lociq.common.errors import LociqError
from lociq.protocol.topics import SHARES, Topics, is_name, share_of

names = st.text("a0Z_.-", max_size=63).map("n".__add__) | st.sampled_from(["0", "f", "to", "all"])


def test_the_topics_of_version_1():
    topics = Topics()
    assert topics.uplink("123456789") == "lq/6/123456789"  # CRC-32's check value is cbf43926
    assert topics.uplink("left", group="123456789") == "lq/6/left"
    assert topics.heard_by("left", group="123456789") == ("lq/to/left", "lq/all/6")
    assert topics.state("group/hall") == "lq/state/group/hall"
    assert topics.client_id("left") == "lq-left"


@given(names, names, names | st.just(""))
def test_an_uplink_reaches_one_share_and_nothing_else_passes_for_one(prefix, device, group):
    topics = Topics(prefix)

    def shares_hearing(topic):
        return [n for n in range(SHARES) if topic_matches_sub(topics.uplinks(n), topic)]

    uplink = topics.uplink(device, group)
    assert shares_hearing(uplink) == [share_of(device, group)]
    assert topics.parse(uplink)[0] == device
    label = topics.side(f"label/{device}")
    assert topics.parse(label) == (None, f"label/{device}")
    for other in (*topics.heard_by(device, group), topics.state(device), label):
        assert (shares_hearing(other), topics.parse(other)[0]) == ([], None)


@pytest.mark.parametrize(
    "name", ["", "a/b", "+", "a#", "$SYS", "a b", "a\n", "a\0", "é", "٣", "..", "-x", "a" * 65]
)
def test_a_name_is_one_plain_level(name):
    assert not is_name(name)
    with pytest.raises(LociqError, match="cannot be a topic prefix"):
        Topics(name)


def test_numbered_devices_spread_evenly_over_the_shares():
    sizes = Counter(share_of(f"pump-{number}") for number in range(1600)).values()
    assert len(sizes) == SHARES
    assert max(sizes) < 1.3 * min(sizes)
