"""What a user decides about a replay."""

from dataclasses import dataclass, field
from typing import Literal

from lociq.agent.settings import AgentSettings
from lociq.fleet.settings import CentralSettings
from lociq.protocol.terms import Limit
from lociq.transport.costs import (
    DEFAULT_OVERHEAD_BYTES,
    UDP_OVERHEAD_BYTES,
    WireCosts,
    coap_costs,
    mqtt_costs,
)
from lociq.transport.upkeep import UpkeepPlan, plan_upkeep

LinkKind = Literal["mqtt", "coap"]
LINK_KINDS: tuple[LinkKind, ...] = ("mqtt", "coap")


@dataclass(frozen=True)
class ReplayOptions:
    central: CentralSettings = field(default_factory=CentralSettings)
    device: AgentSettings = field(default_factory=lambda: AgentSettings("d0"))
    """Every device's settings, but for its id, group and role."""
    backend: str = "auto"
    dead_roles: tuple[str, ...] = ()
    link: LinkKind = "mqtt"
    tls: bool = False
    """For MQTT. CoAP is always encrypted."""
    idle_limit_s: float | None = None
    """The silence after which the network drops a connection. Devices have already learned it."""
    site: bool = False
    """All the devices share one link."""
    loss: float = 0.0
    """The share of the messages that the simulated network loses."""

    @property
    def link_title(self) -> str:
        return "CoAP" if self.link == "coap" else "MQTT with TLS" if self.tls else "MQTT"

    def upkeep(self, links: int) -> UpkeepPlan:
        """How each of so many links stays reachable, on its even share of the caps."""
        caps = (self.central.budget, links), (self.central.device_cap, 1)
        limits = [Limit(int(c.bytes / among), c.period_s) for c, among in caps if c and c.by_time]
        costs = self.costs("d0", "", again=True)
        return plan_upkeep(limits, costs, self.device.heartbeat_s, self.device.sleeps)

    def costs(self, device: str, group: str, again: bool = False) -> WireCosts:
        """`again` is for a later connection of one process, which resumes its TLS session."""
        overhead_bytes = self.central.overhead_bytes
        if self.link == "coap":
            # Whatever a carrier adds to TCP's headers, it adds to UDP's.
            return coap_costs(max(overhead_bytes - DEFAULT_OVERHEAD_BYTES + UDP_OVERHEAD_BYTES, 0))
        return mqtt_costs(
            self.central.topics,
            device,
            group,
            keepalive_s=self.device.keepalive_s,
            tls=self.tls,
            resumed=again,
            idle_limit_s=self.idle_limit_s,
            overhead_bytes=overhead_bytes,
        )
