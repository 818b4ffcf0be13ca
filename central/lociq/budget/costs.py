"""What a device costs to keep, and what one of its frames can cost, before any is sent."""

from typing import NamedTuple

from lociq.budget.limit import LONGEST_PERIOD_S
from lociq.budget.settings import BudgetSettings
from lociq.model.model import Model
from lociq.protocol import frames
from lociq.protocol.part import DevicePart
from lociq.protocol.terms import Policy
from lociq.transport.costs import Costs

_KEYFRAME_FIELD_BYTES = 44  # with long stamps and counts
_DELTA_FIELD_BYTES = 17
_WILL_BYTES = 6


class LinkProfile(NamedTuple):
    """What a device's own settings contribute to its costs."""

    id: str = "device-0000"
    group: str = ""
    role: str = ""
    heartbeat_s: int = frames.DEFAULT_HEARTBEAT_S
    keepalive_s: int = frames.DEFAULT_KEEPALIVE_S
    sleeps: bool = False
    tls: bool = False

    @classmethod
    def of(cls, device: str, last_keyframe: frames.Keyframe) -> "LinkProfile":
        sleeps, tls = (
            bool(last_keyframe.flags & flag) for flag in (frames.Flags.SLEEPS, frames.Flags.TLS)
        )
        pace = last_keyframe.heartbeat_s, last_keyframe.keepalive_s
        return cls(device, last_keyframe.group, last_keyframe.role, *pace, sleeps, tls)


class LinkCosts(NamedTuple):
    """In wire bytes."""

    uplink: int
    """An empty message from the device."""
    downlink: int
    connection: int
    keepalive_per_s: float
    upkeep_per_s: float
    upkeep_lump: float
    toll: int
    """What a frame costs besides its own length."""
    largest_frame: int
    usual_frame: float
    """A guess, until the device has sent some."""
    sleeps: bool


def link_costs(
    profile: LinkProfile, part: DevicePart | None, settings: BudgetSettings
) -> LinkCosts:
    costs, topics = Costs(settings.overhead_bytes, profile.tls), settings.topics
    uplink = costs.publish(topics.uplink(profile.id, profile.group), 0).wire_bytes
    connection = costs.connection(topics, profile.id, profile.group, _WILL_BYTES).wire_bytes
    vector = body = usual_body = 0
    if part:
        books = list(filter(None, (part.codebook, part.onnx_codebook)))
        vector = max(-(-book.components * book.value_bits // 8) for book in books)
        bodies = [book.components * (book.value_bits + 2) // 8 + 1 for book in books]
        body, usual_body = max(bodies), bodies[-1] // 4
        if part.second_opinion or settings.policy in (Policy.RAW, Policy.CASCADE):
            body = usual_body = max(body, 4 * part.codebook.features + 1)
    keyframe = uplink + _KEYFRAME_FIELD_BYTES + len(profile.group + profile.role) + vector
    delta = uplink + _DELTA_FIELD_BYTES + body
    keepalive_per_s = 0.0 if profile.sleeps else costs.keepalive().wire_bytes / profile.keepalive_s
    upkeep_per_s = keepalive_per_s + (keyframe + connection * profile.sleeps) / profile.heartbeat_s
    counts_upkeep = any(cap and cap.by_time for cap in (settings.budget, settings.device_cap))
    waking = connection * (profile.sleeps and counts_upkeep)
    return LinkCosts(
        uplink=uplink,
        downlink=costs.publish(topics.downlink(profile.id), 0).wire_bytes,
        connection=connection,
        keepalive_per_s=keepalive_per_s,
        upkeep_per_s=upkeep_per_s,
        upkeep_lump=upkeep_per_s * profile.heartbeat_s + connection + keyframe,
        toll=uplink + 1 + waking,  # a long packet's length takes a second byte
        largest_frame=max(keyframe, delta) + waking,
        usual_frame=uplink + _DELTA_FIELD_BYTES / 2 + usual_body + waking,
        sleeps=profile.sleeps,
    )


def refuse_hopeless_budgets(profile: LinkProfile, model: Model, settings: BudgetSettings) -> None:
    """A budget must pay for each device's upkeep, its model, and two frames."""
    part = max((role.part for role in model.roles), key=lambda part: len(part.blob))
    tariff = link_costs(profile, part, settings)
    joining = tariff.connection + len(part.blob) + 5 * tariff.largest_frame
    for cap, devices in ((settings.budget, settings.devices or 1), (settings.device_cap, 1)):
        who = f"{devices} device{'s' * (devices > 1)}"
        if cap and cap.by_time:
            upkeep = tariff.upkeep_per_s * LONGEST_PERIOD_S[cap.per] + tariff.upkeep_lump
            cap.refuse_below(devices * (upkeep + joining), f"the upkeep of {who}")
        elif cap and settings.total_readings:
            least = (settings.devices or 1) * tariff.largest_frame / settings.total_readings
            cap.refuse_below(least, "one frame from each device")
