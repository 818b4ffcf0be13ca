"""The device: its state machine, its inputs and its spool."""

from lociq.agent.device import Device
from lociq.common.errors import LociqError

__all__ = ["Device", "LociqError"]
