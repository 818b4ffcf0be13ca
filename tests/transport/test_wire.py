import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5, MQTTv311
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from lociq.transport.mqtt import wire
from lociq.transport.mqtt.wire import Message, PacketSplitter, Reply, encode_publish

PINGRESP = Reply(wire.PINGRESP)
payloads = st.binary(max_size=200) | st.just(bytes(20_000))
messages = st.builds(Message, st.text(min_size=1, max_size=9), payloads, st.booleans())


@given(st.lists(messages | st.just(PINGRESP), max_size=6), st.integers(1, 300), st.booleans())
def test_packets_come_out_whole_however_the_bytes_arrive(sent, size, v5):
    stream = b"".join(b"\xd0\0" if m == PINGRESP else encode_publish(*m, 30, v5) for m in sent)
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


@pytest.mark.parametrize("v5", [False, True])
@pytest.mark.parametrize("retained", [False, True])
def test_a_session_is_written_as_paho_writes_it(v5, retained):
    paho = Client(CallbackAPIVersion.VERSION2, "pümp", protocol=MQTTv5 if v5 else MQTTv311)
    paho.username_pw_set("user", "secret")
    paho.will_set("lq/0/a", b"gone", retain=retained)
    with socket.create_server(("127.0.0.1", 0)) as server:
        paho.connect(*server.getsockname(), 1200)
        paho.subscribe([("a/+", 0), ("b/#", 0)])
        paho.unsubscribe("a/+")
        paho.disconnect()
        with server.accept()[0] as peer:
            written = peer.makefile("rb").read()
    will = Message("lq/0/a", b"gone", retained)
    assert written == (
        wire.encode_connect("pümp", 1200, will, "user", "secret", v5)
        + wire.encode_subscribe(1, ["a/+", "b/#"], v5)
        + wire.encode_unsubscribe(2, "a/+", v5)
        + wire.DISCONNECT
    )


@pytest.mark.parametrize(
    ("packet", "v5", "refusal"),
    [
        (b"\x20\2\0\5", False, "Not authorized"),
        (b"\x20\3\0\x86\0", True, "Bad user"),
        (b"\x20\2\0\1", True, "Unsupported protocol"),
        (b"\x90\4\0\1\0\x80", False, "subscription"),
        (b"\x90\4\0\1\0\x87", True, "subscription"),
    ],
)
def test_a_refusal_is_put_into_words(packet, v5, refusal):
    [reply] = PacketSplitter(v5).feed(packet)
    assert refusal in reply.refusal
