"""docs/protocol.md is enough: an agent written from it alone cannot be told from the real one."""

import random
import re
import zlib
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from lociq.agent.machine import Agent
from lociq.agent.settings import AgentSettings
from lociq.fleet.central import Central
from lociq.fleet.events import Send
from lociq.fleet.settings import CentralSettings
from lociq.inference.backend import load_backend
from lociq.protocol import frames, packets
from lociq.protocol.part import DevicePart
from lociq.protocol.terms import Policy, Terms
from lociq.protocol.topics import Topics
from lociq.transport.costs import WireCosts
from tests.protocol.books import boiler, model_of, part_of, random_codebook, wandering
from tests.protocol.plain import wire
from tests.protocol.plain.agent import PlainAgent

BOOT, HEARTBEAT_S = 12345, 40
EXAMPLE = wire.PAGE.split("## An example")[1]
BLOB = bytes.fromhex(EXAMPLE.split("```")[1])
COSTS = WireCosts(119, 120, 876, 0.125, 16_000, 16_000, 0)
LINK = {
    "uplink_bytes": 119,
    "downlink_bytes": 120,
    "connection_bytes": 876,
    "keepalive_bytes_per_day": 10_800,
}


def member_part(window_rows=0):
    """A member sends every changed value, which is the only kind of delta that the page fixes."""
    patience = np.array([[0, 2, -1], [-3, 0, 0], [1, 0, 0]], np.int8)
    book = random_codebook(2, features=10, weighted=True)
    return part_of(book, window_rows, member=True, patience=patience)


class Twins:
    """Both agents, given the same things to do."""

    def __init__(self, boot=BOOT, heartbeat_s=HEARTBEAT_S):
        settings = AgentSettings("d", heartbeat_s=heartbeat_s)
        self.real = Agent(settings, COSTS, load_backend("numpy"), boot)
        self.plain = PlainAgent(boot, heartbeat_s, LINK)
        self.now = 0.0

    def wait(self, seconds):
        self.now = self.plain.now = self.now + seconds
        self.real.tick(self.now)
        self.plain.tick()

    def read(self, row):
        self.real.feed(np.array([self.now]), row[None])
        self.plain.read(row.tolist())

    def receive(self, payload):
        self.real.receive(payload, self.now)
        self.plain.receive(payload)

    def obey(self, *contents):
        self.receive(packets.encode_downlink(packets.DownlinkPacket(self.plain.seq, contents)))

    def toggle_link(self):
        if self.plain.online:
            self.real.disconnected(self.now)
            assert self.plain.broken() == self.will
        else:
            self.will = self.real.dial(self.now)
            self.real.connected(self.now)
            self.plain.connected()

    def drain(self):
        sent, self.plain.sent = self.plain.sent, []
        real = self.real.drain()
        assert list(map(readable, sent)) == list(map(readable, real))
        assert sent == real
        return sent


readable = packets.decode_uplink


@pytest.fixture(autouse=True)
def without_disputes(monkeypatch):
    """The page leaves them to each agent."""
    monkeypatch.setattr("lociq.agent.composer.correction", lambda *_: (0, []))


def test_the_example_s_model_is_what_this_version_writes_and_reads():
    """Compared inflated, since another zlib may compress differently."""
    read = DevicePart.unpack(BLOB)
    for blob in (boiler().blob, replace(read, sensor_limits=None).blob):
        assert (blob[:5], zlib.decompress(blob[5:])) == (BLOB[:5], zlib.decompress(BLOB[5:]))
    assert read.id == wire.model_id(BLOB) == 0x7B15368A
    assert Topics().uplink("boiler") == wire.uplink_topic("boiler") == "lq/1/boiler"
    assert wire.ROLL_CALL == packets.ROLL_CALL


def test_both_agents_play_the_example():
    twins, expected, sent = Twins(boot=5, heartbeat_s=3600), [], []
    twins.toggle_link()
    for second, event, words in re.findall(r"^\| (\d+) \| (\w+) \| `(.*?)`", EXAMPLE, re.M):
        twins.wait(int(second) - twins.now)
        if event == "reads":
            twins.read(np.array(words.split(), np.float32))
        elif event == "gets":
            twins.receive(bytes.fromhex(words.replace("blob", BLOB.hex())))
        else:
            expected.append((second, words))
        sent += [(second, payload.hex(" ")) for payload in twins.drain()]
    assert sent == expected
    assert len(sent) == 7


def any_downlink(rng, plain, part):
    terms = Terms(
        plain.serial + rng.choice([1, 1, 0]),
        Policy(rng.choice([0, 0, 0, 1, 2, 3])),
        rng.randrange(40, 75),
    )
    last = plain.changes[-1][0] if plain.changes else frames.NEVER
    return rng.choice(
        [
            terms,
            frames.Welcome(BOOT, 0),
            frames.Welcome(rng.choice([BOOT, 9]), 0),
            frames.ModelOffer(part.id, len(part.blob)),
            frames.Resync(rng.choice([BOOT, BOOT, 9]), rng.choice([0, plain.epoch])),
            frames.Ask(rng.randint(1, 2), bytes(rng.sample(range(7), 3))),
            frames.Poll(),
            frames.Fetch(7, (200, 5300, 5400, 10**9)),
            frames.Recall(frames.Stamp(last[0], max(last[1] - rng.randrange(9), 0))),
        ]
    )


@pytest.mark.parametrize(("seed", "window_rows"), [(0, 0), (1, 0), (2, 3)])
def test_both_agents_send_the_same_packets_whatever_happens(seed, window_rows):
    rng, part, twins, kinds = random.Random(seed), member_part(window_rows), Twins(), Counter()
    twins.toggle_link()
    twins.obey(
        frames.Welcome(BOOT, 0),
        Terms(1, Policy.PUSH, 60),
        frames.ModelOffer(part.id, len(part.blob)),
    )
    for offset in range(0, len(part.blob), 300):
        twins.obey(frames.Piece(part.id, offset, part.blob[offset : offset + 300]))
    for number, row in enumerate(wandering(seed, 2500, len(part.columns))):
        twins.wait(200 if number % 400 == 399 else 1)
        twins.read(row)
        if rng.random() < (0.005 if twins.plain.online else 0.02):
            twins.toggle_link()
        if twins.plain.online and rng.random() < 0.15:
            twins.obey(any_downlink(rng, twins.plain, part))
        sent = [readable(payload) for payload in twins.drain()]
        kinds.update(type(frame).__name__ for packet in sent for frame in packet.frames)
    expected = (
        "Keyframe InputVerdict Vector Delta Reading Changes Usage TermsTaken Fetched WantPiece"
        " NextChange"
    )
    assert kinds.keys() == set(expected.split())


@pytest.mark.parametrize("policy", [Policy.PUSH, Policy.RAW])
def test_a_real_central_follows_it_through_losses(policy):
    part, rng, agent = member_part(), random.Random(0), PlainAgent(BOOT, HEARTBEAT_S, LINK)
    central = Central(model_of(part), CentralSettings(policy), 0.0)
    agent.connected()
    agreed = 0
    for agent.now, row in enumerate(wandering(0, 1000, 10).tolist()):
        agent.tick()
        agent.read(row)
        central.tick(agent.now)
        while (events := central.drain()) or agent.sent:
            for event in events:
                if isinstance(event, Send):
                    agent.receive(event.payload)
            sent, agent.sent = agent.sent, []
            for payload in sent:
                if rng.random() > 0.02:
                    central.receive("d", payload, agent.now)
        if agent.state is not None:
            vector = agent.latest if policy is Policy.RAW else agent.classifier.vector
            agreed += (
                central.devices["d"].evidence.state == f"c{agent.classifier.decide(vector)[0]}"
            )
    assert agreed > 800
    assert len(agent.changes) > 10
    assert not central.counts["malformed"]
