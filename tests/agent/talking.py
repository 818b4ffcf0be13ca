"""Speaking to an agent without a central."""

import numpy as np

from lociq.agent.machine import Agent
from lociq.agent.settings import AgentSettings
from lociq.inference.backend import load_backend
from lociq.protocol import frames, packets
from lociq.protocol.topics import Topics
from lociq.transport.costs import mqtt_costs


def obey(agent, now, *contents):
    agent.receive(packets.encode_downlink(packets.DownlinkPacket(0, contents)), now)


def sent(agent, kind=object):
    decoded = (packets.decode_uplink(payload) for payload in agent.drain())
    return [frame for packet in decoded for frame in packet.frames if isinstance(frame, kind)]


def agent_with(terms, part, backend=None):
    """An agent with that model and these terms, and no central to correct it."""
    costs = mqtt_costs(Topics(), "a", keepalive_s=frames.DEFAULT_KEEPALIVE_S)
    agent = Agent(AgentSettings("a"), costs, backend or load_backend(), boot=1)
    agent.connected(0.0)
    obey(agent, 0.0, frames.Welcome(1, 0), terms, frames.ModelOffer(part.id, len(part.blob)))
    for offset in range(0, len(part.blob), packets.MAX_PIECE_BYTES):
        obey(
            agent, 0.0, frames.Piece(part.id, offset, part.blob[offset:][: packets.MAX_PIECE_BYTES])
        )
    agent.drain()
    return agent


def packets_for(agent, rows, block_rows):
    """Each packet with the row after which it went, at a row a second."""
    times, row, spoke = np.arange(float(len(rows))), 0, []
    while row < len(rows):
        row += agent.feed(times[row : row + block_rows], rows[row : row + block_rows])
        spoke += [(row, payload) for payload in agent.drain()]
    return spoke
