"""What an agent carries from one start to the next."""

from dataclasses import dataclass, field

from lociq.agent.account import SpendingAccount
from lociq.agent.journal import Journal
from lociq.agent.models import ModelCache
from lociq.protocol.frames import Calibrate
from lociq.protocol.terms import Terms
from lociq.transport.link import LinkMemory


@dataclass
class AgentState:
    epoch: int = 1
    terms: Terms = field(default_factory=Terms)
    calibration: Calibrate = field(default_factory=lambda: Calibrate(0))
    models: ModelCache = field(default_factory=ModelCache)
    journal: Journal = field(default_factory=Journal)
    account: SpendingAccount = field(default_factory=SpendingAccount)
    link_memory: LinkMemory = field(default_factory=dict)
    unanswered_connections: int = 0
    """Since the last `Welcome`. Each makes the device wait longer before the next."""
    central_offset_s: float | None = None
    """The central's clock less the device's, as of the last `Welcome`."""
    reboot_epoch: int = 0
    """The first epoch after a reboot, until a `Welcome` shows for how long the device was off."""
