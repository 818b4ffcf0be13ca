"""What a user decides about a replay."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

from lociq.agent.settings import AgentSettings
from lociq.fleet.settings import CentralSettings
from lociq.transport.costs import (
    DEFAULT_OVERHEAD_BYTES,
    UDP_OVERHEAD_BYTES,
    WireCosts,
    coap_costs,
    mqtt_costs,
)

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
    max_delay_s: float = 0.0

    @property
    def link_title(self) -> str:
        return "CoAP" if self.link == "coap" else "MQTT with TLS" if self.tls else "MQTT"

    def on(self, link: LinkKind) -> Self:
        return replace(self, link=link)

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
