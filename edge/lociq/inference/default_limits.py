"""Input checks for a model that was trained without them."""

from lociq.protocol.limits import SensorLimits
from lociq.protocol.part import DevicePart


def default_limits(part: DevicePart) -> SensorLimits:
    return SensorLimits.load({}, "", part.codebook, len(part.columns))
