"""Packets and their frames: what is on the wire, what a later release may add, and damage."""

import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lociq.budget.limit import Budget
from lociq.common.errors import MalformedError
from lociq.protocol import frames, packets
from lociq.protocol.conditions import ColumnFault, Condition, InputVerdict, Reason
from lociq.protocol.packets import DownlinkPacket, UplinkPacket
from lociq.protocol.runs import pack_run, unpack_run
from lociq.protocol.terms import PRICES, Limit, Policy, Terms, WatchedColumn, price_code
from tests.protocol.plain import wire
from tests.protocol.strategies import values_of
from tests.support.direct import DirectFleet, new_agent

DOWNLINKS = [
    frames.Resync(1, 1),
    frames.Welcome(1, 1000),
    Terms(
        9,
        Policy.PULL,
        64,
        3,
        (Limit(90_000, 3600),),
        (WatchedColumn("casing_c", 1.0),),
        2,
        (9,),
        ((1, 2),),
    ),
    frames.Stored(frames.Stamp(1, 3)),
    frames.Recall(frames.Stamp(1, 1)),
    frames.ModelOffer(77, 500),
    frames.Piece(77, 0, bytes(500)),
    frames.Calibrate(77, b"LQ"),
    frames.Ask(2, b"\0\1"),
    frames.Poll(),
    frames.Fetch(6, (0, 2000)),
    frames.SampleRequest(6, 4, 2, 2, 100, 1),
]


def any_of(kinds):
    return st.lists(st.one_of(*map(values_of, kinds)), max_size=3)


def as_on_the_page(contents):
    return [(type(frame).__name__, frame._asdict()) for frame in contents]


@settings(max_examples=120)
@given(
    st.integers(0, 65535), any_of(frames.UPLINKS), st.integers(0, 999), st.booleans(), st.booleans()
)
def test_any_uplink_comes_back_and_is_what_the_page_describes(
    seq, contents, readings, throttled, upkeep
):
    packet = UplinkPacket(seq, contents, readings, throttled, upkeep)
    payload = packets.encode_uplink(packet)
    assert packets.decode_uplink(payload) == packet
    assert wire.uplink(seq, as_on_the_page(contents), readings, throttled, upkeep) == payload


@settings(max_examples=120)
@given(st.integers(0, 15), any_of(frames.DOWNLINKS))
def test_any_downlink_comes_back_and_is_what_the_page_describes(seen, contents):
    payload = packets.encode_downlink(DownlinkPacket(seen, contents))
    assert packets.decode_downlink(payload) == (seen, contents)
    assert wire.decode_frames(payload[1:], wire.DOWN) == as_on_the_page(contents)


def test_the_page_has_every_kind():
    for kinds, table in ((frames.UPLINKS, wire.UP), (frames.DOWNLINKS, wire.DOWN)):
        numbers = {name: int(number) for name, (number, *_) in table.items()}
        assert numbers == {kind.__name__: number for number, kind in enumerate(kinds)}


def test_a_heartbeat_takes_four_bytes():
    assert len(packets.encode_uplink(UplinkPacket(65535, readings=60, upkeep=True))) == 4


def test_a_later_release_may_add_frames_and_fields():
    unknown_frame, longer_usage = "fb 010203", "3b 05 0607"
    packet = packets.decode_uplink(bytes.fromhex(f"20 0001 {unknown_frame} {longer_usage}"))
    assert packet.frames == [frames.Usage(5)]


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"", "malformed"),
        (bytes.fromhex("30 0001"), "version is unknown"),
        (bytes.fromhex("20 0001 3a 05"), "cut short"),
        (bytes.fromhex("20 0001 38"), "malformed"),
        (bytes.fromhex("20 0001 3f 08 ffffffffffffff01"), "number is too long"),
        (bytes.fromhex("20 0001 09 63"), "not a valid Condition"),
        (bytes.fromhex("20 0001 4b 01 01 ff"), "utf-8"),
        (b"\x20\0\1" + b"\x08" * 600, "too many frames"),
        (b"\x20" + bytes(packets.MAX_PACKET_BYTES), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(payload, cause):
    with pytest.raises(MalformedError, match=cause):
        packets.decode_uplink(payload)


def test_a_number_too_large_for_the_wire_goes_as_the_largest():
    payload = packets.encode_uplink(UplinkPacket(0, [frames.Usage(10**18)]))
    assert packets.decode_uplink(payload).frames == [frames.Usage(2**49 - 1)]


@pytest.mark.parametrize("features", [1, 254, 255, 4096])
def test_the_largest_fetch_fits_a_packet(features):
    count, largest = packets.max_fetch(features), 2**49 - 1
    frame = frames.Fetched(largest, (largest,) * count, bytes(4 * features * count))
    assert packets.decode_uplink(packets.encode_uplink(UplinkPacket(0, [frame]))).frames == [frame]


def test_prices_are_eight_steps_to_a_doubling():
    assert (PRICES[0], PRICES[64], PRICES[65], PRICES[72]) == (1 / 256, 1, 1.125, 2)
    assert [price_code(price) for price in PRICES] == list(range(256))
    assert (price_code(0), price_code(1.12), price_code(1e30)) == (0, 64, 255)


def test_a_run_keeps_each_value_to_a_step_of_its_column():
    readings = np.random.default_rng(0).normal([0, 1e4, 5, 0], [1, 3, 0, 1], (20, 4)).astype("f4")
    readings[3, 0], readings[:, 3] = np.inf, np.nan
    back = unpack_run(pack_run(readings), 4)
    assert (np.isnan(back) == ~np.isfinite(readings)).all()
    assert np.abs(back - readings)[:, 1].max() <= np.ptp(readings[:, 1]) / 254
    assert (back[:, 2] == 5).all()


def test_a_verdict_names_its_columns_by_their_reasons():
    faults = [(2, Reason.MISSING), (0, Reason.MISSING), (1, Reason.STUCK), (7, 99)]
    verdict = InputVerdict(Condition.UNSOUND, tuple(ColumnFault(*fault) for fault in faults), 3)
    assert verdict.describe(["a", "b", "c"]) == (
        "the input is faulty: c, a are missing; b is stuck; column 8 is faulty; and 3 more"
    )


def mutated(payload, rng):
    payload = bytearray(payload)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(payload) + 1)
        new = rng.choice([b"", b"\0", b"\xff", b"\xff" * 6 + b"\x7f", rng.randbytes(1)])
        payload[at : at + rng.randint(0, 1)] = new
    return bytes(payload)


@pytest.mark.parametrize("policy", [Policy.PUSH, Policy.RAW])
def test_damaged_packets_stop_neither_a_central_nor_an_agent(policy):
    """Each is made from a packet that the other side expects next, so that it gets far."""
    rng, counts = random.Random(0), Counter()
    for _ in range(25):
        agent = new_agent(heartbeat_s=20)
        fleet = DirectFleet(agent, policy=policy, budget=Budget.parse("90MB/month"))
        for _ in range(25):
            fleet.sense(rng.choice(["idle", "pumping"]), 4)
            for payload in agent.drain():
                fleet.central.receive(
                    "a", mutated(payload, rng) if rng.random() < 0.3 else payload, fleet.now
                )
            fleet.wait(1)
            asked = packets.encode_downlink(DownlinkPacket(0, [rng.choice(DOWNLINKS)]))
            agent.receive(mutated(asked, rng), fleet.now)
        counts += fleet.central.counts + Counter(dropped=agent.malformed)
    assert min(counts[kind] for kind in ("applied", "ignored", "malformed", "dropped")) > 20
