"""Deployed devices cannot be visited, so the bytes of version 1 never change."""

from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lociq.common.errors import MalformedError
from lociq.protocol import v1
from lociq.protocol.frames import Stamp
from lociq.protocol.terms import Policy
from tests.protocol.plain import v1_wire
from tests.protocol.strategies import values_of

UPLINKS, DOWNLINKS = get_args(v1.V1Uplink), get_args(v1.V1Downlink)
AT, TERMS = Stamp(3, 300), v1.V1Terms(Policy.PULL, 64, 1000, 120, 5000, 70)
CHANGE = v1.V1Past(Stamp(3, 299), 30, 1, 98)
GOLDEN = {
    v1.V1Keyframe(
        AT, 16383, 2, 9, 0xFFFFFFFF, 1, TERMS, 7, 0, 3600, 1200, "hall", "S1", Stamp(2, 8),
        (CHANGE,), b"\xf4",
    ): "10 03ac02 ff7f 02 09 ffffffff0f 01 0140e80778882746 07 00 901c b009 0468616c6c 025331 0208"
    "01 03ab02 1e 01 62 f4",
    v1.V1Delta(AT, 4, True, 9175, b"\x01\xff\xd0"): "11 03ac02 04 01 d747 01ffd0",
    v1.V1Reading(AT, 1, False, b"\0\0\x80\x3f"): "12 03ac02 01 00 0000803f",
    v1.V1Fetched(AT, 6, (128, 0), bytes(8)): "13 03ac02 06 02800100 0000000000000000",
    v1.V1History(AT, Stamp(0, 0), AT, (CHANGE,)): "14 03ac02 0000 03ac02 01 03ab02 1e 01 62",
    v1.V1Gone(5, 2, True): "15 05 02 01",
    v1.V1NewTerms(AT, TERMS): "10 03ac02 0140e80778882746",
    v1.V1NewModel(AT, TERMS, 127, b"LQDP"): "11 03ac02 0140e80778882746 7f 4c514450",
    v1.V1Resync(5, 1): "12 05 01",
    v1.V1Ask(AT, 2, (0, 255)): "13 03ac02 02 0200ff01",
    v1.V1Poll(): "14",
    v1.V1Fetch(6, (2**49 - 1,)): "15 06 01ffffffffffff7f",
    v1.V1Recall(Stamp(2, 8), AT): "16 0208 03ac02",
}  # fmt: skip


def decoder_of(frame):
    return v1.decode_uplink if type(frame) in UPLINKS else v1.decode_downlink


def test_every_kind_is_pinned():
    assert set(map(type, GOLDEN)) == {*UPLINKS, *DOWNLINKS}
    assert {policy.name: policy.value for policy in Policy} == {
        "PUSH": 0, "PULL": 1, "RAW": 2, "POLLED": 3, "CASCADE": 4,
    }  # fmt: skip
    assert {flag.name: flag.value for flag in v1.V1Flags} == {
        "HEARTBEAT": 1, "STALE": 2, "SLEEPS": 4, "TLS": 8, "ONNX": 16, "ONNX_FAILED": 32,
    }  # fmt: skip


@pytest.mark.parametrize("frame", GOLDEN, ids=lambda frame: type(frame).__name__)
def test_golden_frames(frame):
    payload = bytes.fromhex(GOLDEN[frame])
    decoded = decoder_of(frame)(payload)
    assert v1.encode(frame) == payload
    assert (type(decoded), decoded) == (type(frame), frame)

    last = frame[-1] if frame else None
    for length in range(len(payload) - (len(last) if isinstance(last, bytes) else 0)):
        with pytest.raises(MalformedError):
            decoder_of(frame)(payload[:length])


@settings(max_examples=150)
@given(st.one_of(*map(values_of, UPLINKS + DOWNLINKS)))
def test_any_frame_comes_back_and_is_what_the_page_describes(frame):
    payload, name = v1.encode(frame), type(frame).__name__.removeprefix("V1")
    assert decoder_of(frame)(payload) == frame
    assert v1_wire.encode(name, **frame._asdict()) == payload
    table = v1_wire.UP if type(frame) in UPLINKS else v1_wire.DOWN
    assert v1_wire.decode(payload, table) == (name, frame._asdict())


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (bytes.fromhex("25 05 02 01"), "unknown version"),
        (bytes.fromhex("1f"), "unknown version or kind"),
        (bytes.fromhex("15 05 02 01 00"), "after its end"),
        (bytes.fromhex("15 ffffffffffffff01 02 01"), "number is too long"),
        (bytes.fromhex("13 0101 06 ffffffffffff7f"), "list is too long"),
        (bytes.fromhex("10 0101 05 01 02 0000 63") + bytes(20), "not a valid Policy"),
        (b"\x10" + bytes(17) + b"\x64" + bytes(99), "text is too long"),
        (b"\x10" + bytes(17) + b"\x01\xff" + bytes(9), "utf-8"),
        (b"\x12" + bytes(v1.MAX_UPLINK_BYTES), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(payload, cause):
    with pytest.raises(MalformedError, match=cause):
        v1.decode_uplink(payload)
