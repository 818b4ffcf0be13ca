"""What an agent carries from one start to the next: its link's part, and each device's."""

from dataclasses import dataclass, field

from lociq.agent.account import SpendingAccount
from lociq.agent.journal import Journal
from lociq.agent.models import ModelCache
from lociq.protocol.frames import Assignment, Calibrate
from lociq.protocol.terms import Terms
from lociq.transport.link import LinkMemory

ALONE = ""
"""The source of a device that has its link to itself."""


@dataclass(eq=False)
class DeviceState:
    model: int | None = None
    """None takes the model that was last put into use, and 0 none."""
    assignment: Assignment = field(default_factory=Assignment)
    calibration: Calibrate = field(default_factory=lambda: Calibrate(0))
    journal: Journal = field(default_factory=Journal)


@dataclass
class AgentState:
    epoch: int = 1
    terms: Terms = field(default_factory=Terms)
    devices: dict[str, DeviceState] = field(default_factory=dict)
    """By source."""
    models: ModelCache = field(default_factory=ModelCache)
    account: SpendingAccount = field(default_factory=SpendingAccount)
    link_memory: LinkMemory = field(default_factory=dict)
    unanswered_connections: int = 0
    """Since the last `Welcome`. Each makes the device wait longer before the next."""
    central_offset_s: float | None = None
    """The central's clock less the device's, as of the last `Welcome`."""
    reboot_epoch: int = 0
    """The first epoch after a reboot, until a `Welcome` shows for how long the device was off."""
    unsaved: dict[str, None] = field(default_factory=dict)
    """The sources whose state has changed since it was last written."""
    changed_at: float = 0.0
    """When the latest change of any device was noted."""
    revision: int = 0
    """Rises with whatever must be written at once, and cannot be added to what is there."""
