"""The former home of `Input`."""

from lociq.agent.inputs.base import Input, Reopening

__all__ = ["Input", "Reopening"]
