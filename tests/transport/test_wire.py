import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from lociq.transport.mqtt.wire import Message, PacketSplitter, encode_publish

PINGRESP = b"\xd0\x00"
payloads = st.binary(max_size=200) | st.just(bytes(20_000))
messages = st.builds(Message, st.text(min_size=1, max_size=9), payloads, st.booleans())


@given(st.lists(messages | st.just(PINGRESP), max_size=6), st.integers(1, 300), st.booleans())
def test_packets_come_out_whole_however_the_bytes_arrive(sent, size, v5):
    stream = b"".join(m if m == PINGRESP else encode_publish(*m, 30, v5) for m in sent)
    splitter = PacketSplitter(v5)
    pieces = (stream[at : at + size] for at in range(0, len(stream), size))
    assert [packet for piece in pieces for packet in splitter.feed(piece)] == sent


def test_the_expiry_is_written_as_paho_writes_it():
    properties = Properties(PacketTypes.PUBLISH)
    properties.MessageExpiryInterval = 1800
    assert (
        encode_publish("t", b"x", True, 1800, True) == b"\x31\x0a\0\1t" + properties.pack() + b"x"
    )


@pytest.mark.parametrize("junk", [b"\x30\x00", b"\x30\x03\0\1\xff", b"\x30" + b"\xff" * 20])
def test_a_malformed_publish_is_refused(junk):
    with pytest.raises(ValueError):
        PacketSplitter(False).feed(junk)
