"""The device: its state machine, its inputs and its spool."""

from importlib import import_module
from typing import TYPE_CHECKING

from lociq.common.errors import LociqError

if TYPE_CHECKING:
    from lociq.agent.device import Device

__all__ = ["Device", "LociqError"]


def __getattr__(name: str) -> object:
    """`Device` brings in links and inputs, which a replay does without."""
    if name != "Device":
        raise AttributeError(name)
    return import_module("lociq.agent.device").Device
