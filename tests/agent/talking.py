"""Speaking to an agent without a central."""

from lociq.protocol import packets, v1


def obey(agent, now, *contents):
    agent.receive(packets.encode_downlink(packets.DownlinkPacket(0, contents)), now)


def sent(agent, kind=object):
    decoded = (packets.decode_uplink(payload) for payload in agent.drain() if not v1.is_v1(payload))
    return [frame for packet in decoded for frame in packet.frames if isinstance(frame, kind)]
