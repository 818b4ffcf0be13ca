"""The gateway's state machine, and the device's dialogues, datagram by datagram."""

import random
from dataclasses import replace

import pytest
from aiocoap import Code, Message

from lociq.service.gateway import server
from lociq.transport.coap import dialogue
from lociq.transport.coap.blocks import MAX_BODY_BYTES, BlockNumber
from lociq.transport.coap.client import RETRANSMISSIONS
from lociq.transport.coap.keys import KeyPair
from lociq.transport.coap.security import decode
from lociq.transport.costs import coap_costs
from tests.support.coap import PEER, GatewayBench, public_keys


@pytest.fixture
def bench():
    return GatewayBench(["a", "b"])


def ip_bytes(datagrams):
    return sum(28 + len(datagram) for datagram in datagrams)


@pytest.mark.parametrize("up", [3, 1024, 1025, 20_000, MAX_BODY_BYTES])
@pytest.mark.parametrize("down", [1, 2, 1024, 1025, 20_000, MAX_BODY_BYTES])
def test_packets_arrive_whole_and_cost_what_the_model_says(bench, up, down):
    packet, answer = random.Random(0).randbytes(up), random.Random(1).randbytes(down)
    bench.central, costs = lambda _: answer, coap_costs()
    context = bench.connect("a")
    assert ip_bytes(bench.air) == costs.connection_bytes
    context.sender_sequence_number = 300  # as after two weeks of heartbeats
    bench.air.clear()
    assert bench.deliver(context, packet) == (answer if down > 1 else b"")
    assert bench.published == [("a", 3, packet)]
    modelled = costs.up(up) + costs.down(down)
    assert ip_bytes(bench.air) == pytest.approx(modelled, rel=0.005 * (max(up, down) > 1024))


def test_nothing_is_readable_on_the_air(bench):
    bench.central = lambda _: b"the answer"
    bench.deliver(bench.connect("a"), b"the packet")
    assert b"the " not in b"".join(bench.air)
    assert bench.devices["a"].own.public.id not in b"".join(bench.air)


def test_a_device_cannot_speak_for_another(bench):
    a, b = bench.connect("a"), bench.connect("b")
    a.sender_id = b.sender_id
    with pytest.raises(dialogue.SessionLostError):
        bench.deliver(a, b"as b")
    ours, theirs = bench.devices["a"], bench.devices["b"]
    with pytest.raises(dialogue.DialogueError, match="does not know"):
        bench.run(
            dialogue.agree_keys(replace(ours, own=replace(theirs.own, secret=ours.own.secret)), 0)
        )
    bench.run(dialogue.agree_keys(replace(ours, device="b"), 0))
    bench.deliver(b, b"b is undisturbed")
    assert bench.published == [("b", 3, b"b is undisturbed")]


def test_a_stranger_and_a_false_gateway_are_refused(bench):
    keys = bench.devices["a"]
    with pytest.raises(dialogue.DialogueError, match="does not know this device's key"):
        bench.run(dialogue.agree_keys(replace(keys, own=KeyPair.generate()), 0))
    with pytest.raises(dialogue.DialogueError, match="gateway's key is not"):
        bench.run(dialogue.agree_keys(replace(keys, gateway=KeyPair.generate().public), 0))


@pytest.mark.parametrize("restarted", [False, True])
def test_a_replay_of_everything_does_nothing(bench, restarted):
    context = bench.connect("a")
    for packet in (b"one", b"two", bytes(3000)):
        bench.deliver(context, packet)
    recorded = bench.air.copy()
    if restarted:
        bench.restart()
        context = bench.connect("a")
    bench.published.clear()
    for datagram in recorded * 2:
        bench.send(datagram)
    bench.deliver(context, b"next")
    assert bench.published == [("a", 3, b"next")]


def test_a_request_that_was_held_back_is_not_taken_after_a_later_one(bench):
    context = bench.connect("a")
    early = bench.encoded(next(dialogue.deliver(context, b"early")))
    bench.deliver(context, b"late")
    bench.send(early)
    assert bench.published == [("a", 3, b"late")]


def test_a_lost_response_is_repeated_but_not_for_ever(bench):
    bench.deliver(bench.connect("a"), b"one")
    request, response = bench.air[-2:]
    repeats = [bench.send(request) for _ in range(RETRANSMISSIONS + 1)]
    assert repeats == [[response]] * RETRANSMISSIONS + [[]]
    assert len(bench.published) == 1


def test_a_restored_card_and_a_restarted_gateway_never_use_a_key_again(bench):
    contexts = [bench.connect("a"), bench.connect("a")]
    with pytest.raises(dialogue.SessionLostError):
        bench.deliver(contexts[0], b"from the card's first copy")
    bench.restart()
    with pytest.raises(dialogue.SessionLostError):
        bench.deliver(contexts[1], b"to a gateway that forgot")
    contexts.append(bench.connect("a"))
    assert len({key for c in contexts for key in (c.sender_key, c.recipient_key)}) == 6
    assert not bench.published


def test_a_revoked_or_replaced_key_loses_its_session_at_once(bench):
    a, b = bench.connect("a"), bench.connect("b")
    bench.server.admit(public_keys(bench.devices) | {"a": KeyPair.generate().public})
    with pytest.raises(dialogue.SessionLostError):
        bench.deliver(a, b"x")
    with pytest.raises(dialogue.DialogueError, match="does not know"):
        bench.connect("a")
    bench.deliver(b, b"x")


def test_a_packet_without_an_answer_is_a_fault_and_a_late_answer_is_dropped(bench):
    context = bench.connect("a")
    bench.central = lambda _: None
    with pytest.raises(dialogue.DialogueError, match="central does not answer"):
        bench.deliver(context, b"x")
    bench.server.from_central("a", b"late")
    bench.central = lambda _: b"timely"
    assert bench.deliver(context, b"x") == b"timely"
    bench.server.has_broker = False
    with pytest.raises(dialogue.DialogueError, match="no broker"):
        bench.deliver(context, b"x")


def test_blocks_out_of_order_or_without_end_are_refused(bench):
    context = bench.connect("a")
    for contents in ({"block1": BlockNumber(2)}, {"block2": BlockNumber(1)}):
        request, request_id = context.protect(Message(code=Code.POST, **contents))
        [answer] = bench.send(bench.encoded(request))
        assert context.opened(decode(answer), request_id)[0].code == Code.REQUEST_ENTITY_INCOMPLETE
    with pytest.raises(dialogue.DialogueError, match="Too Large"):
        bench.deliver(context, bytes(MAX_BODY_BYTES + 1))
    assert not bench.published


def test_damaged_datagrams_publish_nothing_amplify_nothing_and_log_nothing(bench, capfd):
    context = bench.connect("a")
    bench.deliver(context, b"one")
    originals, rng = bench.air[::2], random.Random(0)
    for _ in range(3000):
        damaged = bytearray(rng.choice(originals))
        damaged[rng.randrange(len(damaged))] ^= rng.randrange(1, 256)
        damaged = bytes(damaged[: rng.choice([99, 99, rng.randrange(60)])])
        assert sum(map(len, bench.send(damaged))) <= len(damaged)
    bench.deliver(context, b"two")
    assert [uplink.packet for uplink in bench.published] == [b"one", b"two"]
    assert capfd.readouterr().err == ""


def test_a_burst_of_key_exchanges_is_paced_and_known_devices_go_on(bench, monkeypatch):
    monkeypatch.setattr(server, "MAX_KEY_EXCHANGES", 50)
    context = bench.connect("a")
    for _ in range(1000):
        bench.server.from_device(bench.air[0], PEER, bench.now + 10)
    assert len(bench.server.datagrams) == server.KEY_EXCHANGES_PER_S
    assert len(bench.server._exchanges) == 50
    bench.server.datagrams.clear()
    assert bench.deliver(context, b"x") == b""
