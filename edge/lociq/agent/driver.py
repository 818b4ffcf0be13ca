"""Joins the state machine to a link and a disk. It has no clock and never blocks, so the live agent
and the simulation both run it."""

import math

from lociq.agent.machine import Agent
from lociq.agent.storage import AgentStorage
from lociq.transport.link import DeviceLink, Signal


class AgentDriver:
    """`tick` does all the sending. Call it after `handle` and `Agent.feed`, and at `next_wake`."""

    def __init__(self, agent: Agent, link: DeviceLink, storage: AgentStorage | None = None) -> None:
        self.agent, self.link, self._storage = agent, link, storage
        self._overhead_bytes: tuple[int, ...] = ()
        self._set_overhead()

    def handle(self, event: bytes | Signal, now: float) -> None:
        if event is Signal.CONNECTED:
            self.agent.metered(self.link.wire_bytes, self.link.costs, now)
            self.agent.connected(now)
        elif event is Signal.DISCONNECTED:
            self.agent.disconnected(now)
        else:
            self.agent.receive(event, now)
            self._set_overhead()

    def next_wake(self) -> float:
        agent, storage_wake = self.agent, self._storage.next_wake() if self._storage else math.inf
        dial_at = max(agent.dial_at(), self.link.dial_at)
        return min(agent.next_wake(), agent.connection.hang_up_at(), dial_at, storage_wake)

    def tick(self, now: float) -> None:
        agent, link = self.agent, self.link
        agent.tick(now)
        self.flush(now)
        affordable = agent.metered(link.wire_bytes, link.costs, now)
        self.flush(now)
        if not affordable or now >= agent.connection.hang_up_at():
            link.hang_up()
            agent.disconnected(now, on_purpose=affordable)
            agent.metered(link.wire_bytes, link.costs, now)
        if now >= max(agent.dial_at(), link.dial_at):
            will = agent.dial(now)
            self._save(now)
            link.dial(will)

    def flush(self, now: float) -> None:
        """What a packet costs, and what it speaks of, is on the disk before the packet leaves."""
        self._save(now)
        for packet in self.agent.drain():
            if not self.link.send(packet):  # it could not even be queued
                self.agent.packer.demand_keyframe()

    def stop(self, now: float) -> None:
        self.agent.say_goodbye(now)
        self.flush(now)
        self.link.hang_up()
        self.agent.disconnected(now)
        self.agent.metered(self.link.wire_bytes, self.link.costs, now)
        if self._storage:
            self._storage.close(now)

    def _set_overhead(self) -> None:
        if (billed := self.agent.state.terms.overhead_bytes) != self._overhead_bytes:
            self._overhead_bytes = billed
            self.link.set_overhead(billed[0] if billed else None)

    def _save(self, now: float) -> None:
        if self._storage:
            agent = self.agent
            agent.state.link_memory = dict(self.link.memory)
            self._storage.sync(
                now, is_waiting=agent.packer.owes_keyframe and not agent.sender.wants_link
            )
