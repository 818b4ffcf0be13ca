"""Deployed devices cannot be visited, so the bytes of version 1 never change."""

import random
from collections import Counter
from contextlib import suppress
from typing import get_args, get_origin, get_type_hints

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lociq.agent.machine import Agent
from lociq.agent.settings import AgentSettings
from lociq.budget.limit import Budget
from lociq.common.errors import MalformedError
from lociq.fleet.central import Central
from lociq.fleet.events import Send
from lociq.fleet.settings import CentralSettings
from lociq.inference.backend import load_backend
from lociq.protocol import codec, frames
from lociq.protocol.frames import Past, Stamp
from lociq.protocol.terms import PRICES, Policy, Terms, price_code
from tests.protocol.books import boiler, model_of
from tests.protocol.plain import wire

UPLINKS, DOWNLINKS = get_args(frames.Uplink), get_args(frames.Downlink)
AT, TERMS = Stamp(3, 300), Terms(Policy.PULL, 64, 1000, 120, 5000, 70)
CHANGE = Past(Stamp(3, 299), 30, 1, 98)
GOLDEN = {
    frames.Keyframe(
        AT, 16383, 2, 9, 0xFFFFFFFF, 1, TERMS, 7, 0, 3600, 1200, "hall", "S1", Stamp(2, 8),
        (CHANGE,), b"\xf4",
    ): "10 03ac02 ff7f 02 09 ffffffff0f 01 0140e80778882746 07 00 901c b009 0468616c6c 025331 0208"
    "01 03ab02 1e 01 62 f4",
    frames.Delta(AT, 4, True, 9175, b"\x01\xff\xd0"): "11 03ac02 04 01 d747 01ffd0",
    frames.Reading(AT, 1, False, b"\0\0\x80\x3f"): "12 03ac02 01 00 0000803f",
    frames.Fetched(AT, 6, (128, 0), bytes(8)): "13 03ac02 06 02800100 0000000000000000",
    frames.History(AT, Stamp(0, 0), AT, (CHANGE,)): "14 03ac02 0000 03ac02 01 03ab02 1e 01 62",
    frames.Gone(5, 2, True): "15 05 02 01",
    frames.NewTerms(AT, TERMS): "10 03ac02 0140e80778882746",
    frames.NewModel(AT, TERMS, 127, b"LQDP"): "11 03ac02 0140e80778882746 7f 4c514450",
    frames.Resync(5, 1): "12 05 01",
    frames.Ask(AT, 2, (0, 255)): "13 03ac02 02 0200ff01",
    frames.Poll(): "14",
    frames.Fetch(6, (2**49 - 1,)): "15 06 01ffffffffffff7f",
    frames.Recall(Stamp(2, 8), AT): "16 0208 03ac02",
}  # fmt: skip


def decoder_of(frame):
    return frames.decode_uplink if type(frame) in UPLINKS else frames.decode_downlink


def values_of(kind):
    if kind is int:
        return st.integers(0, 2**49 - 1)
    if kind is str:
        return st.text(max_size=16)
    if get_origin(kind) is tuple:
        return st.lists(values_of(get_args(kind)[0]), max_size=3).map(tuple)
    if issubclass(kind, tuple):
        return st.builds(kind, *map(values_of, get_type_hints(kind).values()))
    return st.from_type(kind)


def test_every_kind_is_pinned():
    assert set(map(type, GOLDEN)) == {*UPLINKS, *DOWNLINKS}
    assert {policy.name: policy.value for policy in Policy} == {
        "PUSH": 0, "PULL": 1, "RAW": 2, "POLLED": 3, "CASCADE": 4,
    }  # fmt: skip
    assert {flag.name: flag.value for flag in frames.Flags} == {
        "HEARTBEAT": 1, "STALE": 2, "SLEEPS": 4, "TLS": 8, "ONNX": 16, "ONNX_FAILED": 32,
    }  # fmt: skip


@pytest.mark.parametrize("frame", GOLDEN, ids=lambda frame: type(frame).__name__)
def test_golden_frames(frame):
    payload = bytes.fromhex(GOLDEN[frame])
    decoded = decoder_of(frame)(payload)
    assert frames.encode(frame) == payload
    assert (type(decoded), decoded) == (type(frame), frame)

    last = frame[-1] if frame else None
    for length in range(len(payload) - (len(last) if isinstance(last, bytes) else 0)):
        with pytest.raises(MalformedError):
            decoder_of(frame)(payload[:length])


@settings(max_examples=150)
@given(st.one_of(*map(values_of, UPLINKS + DOWNLINKS)))
def test_any_frame_comes_back_and_is_what_the_page_describes(frame):
    payload, name = frames.encode(frame), type(frame).__name__
    assert decoder_of(frame)(payload) == frame
    assert wire.encode(name, **frame._asdict()) == payload
    table = wire.UP if type(frame) in UPLINKS else wire.DOWN
    assert wire.decode(payload, table) == (name, frame._asdict())


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (bytes.fromhex("25 05 02 01"), "unknown version"),
        (bytes.fromhex("1f"), "unknown version or kind"),
        (bytes.fromhex("15 05 02 01 00"), "after its end"),
        (bytes.fromhex("15 ffffffffffffff01 02 01"), "number is too long"),
        (bytes.fromhex("13 0101 06 ffffffffffff7f"), "list is too long"),
        (bytes.fromhex("10 0101 05 01 02 0000 63") + bytes(20), "not a valid Policy"),
        (b"\x10" + bytes(17) + b"\x41" + bytes(99), "text is too long"),
        (b"\x10" + bytes(17) + b"\x01\xff" + bytes(9), "utf-8"),
        (b"\x12" + bytes(frames.MAX_UPLINK_BYTES), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(payload, cause):
    with pytest.raises(MalformedError, match=cause):
        frames.decode_uplink(payload)


def test_a_number_too_large_for_the_wire_goes_as_the_largest():
    offer = frames.NewTerms(AT, TERMS._replace(credit=10**18))
    assert frames.decode_downlink(frames.encode(offer)).terms.credit == 2**49 - 1


@pytest.mark.parametrize("features", [1, 254, 255, 4096])
def test_the_largest_fetch_fits_a_frame(features):
    count, largest = frames.max_fetch(features), 2**49 - 1
    assert count <= codec.MAX_ITEMS
    values = bytes(4 * features * count)
    frame = frames.Fetched(Stamp(largest, largest), largest, (largest,) * count, values)
    assert frames.decode_uplink(frames.encode(frame)) == frame


def test_prices_are_eight_steps_to_a_doubling():
    assert (PRICES[0], PRICES[64], PRICES[65], PRICES[72]) == (1 / 256, 1, 1.125, 2)
    assert [price_code(price) for price in PRICES] == list(range(256))
    assert (price_code(0), price_code(1.12), price_code(1e30)) == (0, 64, 255)


def mutated(payload, rng):
    payload = bytearray(payload)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(payload) + 1)
        new = rng.choice([b"", b"\0", b"\xff", b"\xff" * 6 + b"\x7f", rng.randbytes(1)])
        payload[at : at + rng.randint(0, 1)] = new
    return bytes(payload)


def test_damaged_frames_are_refused_or_well_formed():
    rng, accepted = random.Random(0), 0
    for frame in rng.choices(list(GOLDEN), k=10_000):
        with suppress(MalformedError):
            decoded = decoder_of(frame)(mutated(frames.encode(frame), rng))
            assert decoder_of(frame)(frames.encode(decoded)) == decoded
            accepted += 1
    assert 1000 < accepted < 9000


@pytest.mark.parametrize("policy", [Policy.PUSH, Policy.RAW])
def test_damaged_frames_stop_neither_a_central_nor_an_agent(policy):
    """Each is made from the frame that the other side expects next, so that it gets far."""
    rng, part = random.Random(0), boiler()
    budget, counts = Budget.parse("50B/reading"), Counter()
    for _ in range(40):
        agent = Agent(AgentSettings("d", heartbeat_s=200), load_backend("numpy"), boot=5)
        central = Central(model_of(part, price=0.1), CentralSettings(policy, budget), 0.0)
        agent.connected(0)
        for now in range(0, 3000, 60):
            agent.feed(np.array([now], float), np.array([[rng.choice([20, 80]), 4]], np.float32))
            central.tick(now)
            for payload in map(frames.encode, agent.drain()):
                spoilt = now > 300 and rng.random() < 0.3
                central.receive("d", mutated(payload, rng) if spoilt else payload, now)
            for event in central.drain():
                if isinstance(event, Send):
                    agent.receive(event.payload, now)
            agent.tick(now)
            asked = rng.choice([frame for frame in GOLDEN if type(frame) in DOWNLINKS])
            if "seen" in asked._fields:
                asked = asked._replace(seen=agent.stamp)
            agent.receive(mutated(frames.encode(asked), rng), now)
        counts += central.counts + Counter(dropped=agent.malformed)
    assert min(counts[kind] for kind in ("applied", "ignored", "malformed", "dropped")) > 30
