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
from lociq.budget.limit import Budget
from lociq.fleet.central import Central
from lociq.fleet.events import Send
from lociq.fleet.settings import CentralSettings
from lociq.inference.backend import load_backend
from lociq.protocol import frames
from lociq.protocol.part import DevicePart
from lociq.protocol.terms import Policy, Terms
from lociq.protocol.topics import Topics
from tests.protocol.books import boiler, model_of, part_of, random_codebook, wandering
from tests.protocol.plain import wire
from tests.protocol.plain.agent import PlainAgent

BOOT, HEARTBEAT_S = 12345, 40
EXAMPLE = wire.PAGE.split("## An example")[1]
BLOB = bytes.fromhex(EXAMPLE.split("```")[1])


def member_part(window_rows=0):
    """A member sends every changed value, which is the only kind of delta that the page fixes."""
    patience = np.array([[0, 2, -1], [-3, 0, 0], [1, 0, 0]], np.int8)
    book = random_codebook(2, features=10, weighted=True)
    return part_of(book, window_rows, member=True, patience=patience)


class Twins:
    """Both agents, given the same things to do."""

    def __init__(self, boot=BOOT, heartbeat_s=HEARTBEAT_S):
        self.real = Agent(AgentSettings("d", heartbeat_s=heartbeat_s), load_backend("numpy"), boot)
        self.plain = PlainAgent(boot, heartbeat_s)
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

    def toggle_link(self):
        if self.plain.online:
            self.real.disconnected()
            assert self.plain.broken() == self.will
        else:
            self.will = frames.encode(self.real.will())
            self.real.connected(self.now)
            self.plain.connected()

    def drain(self):
        sent, self.plain.sent = self.plain.sent, []
        real = self.real.drain()
        assert list(map(frames.decode_uplink, sent)) == real
        assert sent == list(map(frames.encode, real))
        return sent


def test_the_example_s_model_is_what_this_version_writes_and_reads():
    """Compared inflated, since another zlib may compress differently."""
    read = DevicePart.unpack(BLOB)
    for blob in (boiler().blob, replace(read).blob):
        assert (blob[:5], zlib.decompress(blob[5:])) == (BLOB[:5], zlib.decompress(BLOB[5:]))
    assert read.id == wire.model_id(BLOB) == 0x7B15368A
    assert Topics().uplink("boiler") == wire.uplink_topic("boiler") == "lq/1/boiler"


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
    assert len(sent) == 5


def any_downlink(rng, stamp, part):
    seen = frames.Stamp(stamp.epoch, max(stamp.seq - rng.choice([0, 0, 0, 3]), 0))
    policy = Policy(rng.choice([0, 0, 0, 0, 1, 2, 3]))
    terms = Terms(
        policy,
        rng.randrange(40, 75),
        *rng.choice([(1, 0), (100, 120), (3000, 120), (400, 120, 50, 100)]),
    )
    return rng.choice(
        [
            frames.NewTerms(seen, terms),
            frames.NewTerms(seen, terms),
            frames.NewModel(seen, terms, part.id, part.blob),
            frames.Resync(rng.choice([BOOT, BOOT, 9]), rng.choice([0, stamp.epoch])),
            frames.Ask(seen, rng.randint(1, 3), tuple(rng.sample(range(7), 3))),
            frames.Poll(),
            frames.Fetch(7, (200, 5300, 5400, 10**9)),
            frames.Recall(frames.Stamp(stamp.epoch, stamp.seq // 2), stamp),
        ]
    )


@pytest.mark.parametrize(("seed", "window_rows"), [(0, 0), (1, 0), (2, 3)])
def test_both_agents_send_the_same_frames_whatever_happens(seed, window_rows):
    rng, part, twins, kinds = random.Random(seed), member_part(window_rows), Twins(), Counter()
    rows = wandering(seed, 2500, len(part.columns), gaps=True)
    for row in np.clip(rows, -1e30, 1e30) if window_rows else rows:
        twins.wait(70 if rng.random() < 0.005 else 1)
        twins.read(row)
        if rng.random() < (0.005 if twins.plain.online else 0.1):
            twins.toggle_link()
        if twins.plain.online and rng.random() < 0.15:
            frame = any_downlink(rng, twins.real.stamp, part)
            if twins.plain.readings or not isinstance(frame, frames.Fetch):
                twins.receive(frames.encode(frame))
        kinds.update(wire.decode(payload, wire.UP)[0] for payload in twins.drain())
    assert kinds.keys() == wire.UP.keys() - {"Gone"}
    assert min(kinds.values()) > 15


@pytest.mark.parametrize("policy", [Policy.PUSH, Policy.RAW])
def test_a_real_central_follows_it_through_losses_and_within_a_budget(policy):
    part, rng, agent = member_part(), random.Random(0), PlainAgent(BOOT, HEARTBEAT_S)
    budget = Budget.parse("10B/reading") if policy is Policy.PUSH else None
    central = Central(model_of(part), CentralSettings(policy, budget), 0.0)
    agent.connected()
    agreed = 0
    for agent.now, row in enumerate(wandering(0, 1000, 10).tolist()):
        agent.tick()
        agent.read(row)
        central.tick(agent.now)
        while agent.sent or central.events:
            sent, agent.sent = agent.sent, []
            for payload in sent:
                if rng.random() > 0.02:
                    central.receive("d", payload, agent.now)
            for event in central.drain():
                if isinstance(event, Send):
                    agent.receive(event.payload)
        agreed += agent.state is not None and central.devices["d"].state == f"c{agent.state}"
    assert agreed > 800
    assert len(agent.changes) > 10
    assert not central.counts["malformed"]
