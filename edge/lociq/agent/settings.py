"""What a user decides about a device. Everything else comes from the central."""

from dataclasses import dataclass

from lociq.common.errors import LociqError
from lociq.protocol.frames import DEFAULT_HEARTBEAT_S, DEFAULT_KEEPALIVE_S
from lociq.protocol.topics import checked_name

MAX_SITE_ID = 48


@dataclass(frozen=True)
class AgentSettings:
    id: str
    group: str = ""
    role: str = ""
    heartbeat_s: int = DEFAULT_HEARTBEAT_S
    keepalive_s: int = DEFAULT_KEEPALIVE_S
    stale_after_s: float | None = None
    """None follows the model's pace of readings."""
    sleeps: bool = False
    kind: str = ""
    """Names the device's model where the central has several. Empty leaves that to its columns."""
    site: bool = False
    """The link is no device itself. Each source that is fed to it is one."""
    max_delay_s: float = 0.0
    """For so long a change that is no alarm may wait for a packet that goes anyway."""

    def __post_init__(self) -> None:
        checked_name(self.id, "a device's id")
        if self.site and (self.group or self.role):
            raise LociqError("a site cannot be a member of a group; leave out --group and --role")
        if self.site and len(self.id) > MAX_SITE_ID:
            raise LociqError(f"a site's id begins its devices'; keep it to {MAX_SITE_ID} letters")
        if self.group or self.role:
            if not (self.group and self.role):
                raise LociqError("a member of a group needs both --group and --role")
            checked_name(self.group, "a group's name")
            checked_name(self.role, "a role")
        if self.kind:
            checked_name(self.kind, "a kind")
        if not 1 <= self.keepalive_s <= 65535:
            raise LociqError("MQTT's keepalive goes from 1s to 18h; choose one in that range")
        if not 1 <= self.heartbeat_s <= 30 * 86400:
            raise LociqError("the heartbeat goes from 1s to 30d; choose one in that range")
