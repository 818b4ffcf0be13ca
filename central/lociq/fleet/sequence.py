"""Where a packet stands in its device's stream.

A packet is applied only if it is the next. Anything older is ignored. After a gap nothing is
applied until the next keyframe, which the central asks for.
"""

from enum import Enum, auto

from lociq.fleet.shadow import DeviceShadow
from lociq.protocol import frames
from lociq.protocol.packets import SEQ_MODULUS

MAX_PACKETS_BEHIND = 1024
MAX_FORMER_BOOTS = 4


class Place(Enum):
    NEXT = auto()
    OLD = auto()
    AFTER_GAP = auto()


def place_of(device: DeviceShadow, seq: int) -> Place:
    """For a packet without a keyframe."""
    behind = (device.seq - seq) % SEQ_MODULUS
    if behind == SEQ_MODULUS - 1 and device.in_step and device.connected:
        return Place.NEXT
    return Place.OLD if behind <= MAX_PACKETS_BEHIND and device.keyframe else Place.AFTER_GAP


def is_other_start(device: DeviceShadow, keyframe: frames.Keyframe) -> bool:
    return device.keyframe is not None and keyframe.boot != device.keyframe.boot


def is_behind(device: DeviceShadow, keyframe: frames.Keyframe) -> bool:
    """Whether the keyframe is a duplicate, is late, or comes from a start that is over."""
    if is_other_start(device, keyframe):
        return keyframe.stamp.epoch <= device.position.epoch
    return keyframe.stamp <= device.position


def betrays_clone(device: DeviceShadow, keyframe: frames.Keyframe) -> bool:
    """A start that is over cannot connect again, so one that does is a second device."""
    if not (device.keyframe and is_other_start(device, keyframe)):
        return False
    boots = device.former_boots
    boots[device.keyframe.boot] = device.keyframe.connection
    if len(boots) > MAX_FORMER_BOOTS:
        del boots[next(iter(boots))]
    return keyframe.connection > boots.get(keyframe.boot, keyframe.connection)


def ends_connection(device: DeviceShadow, gone: frames.Gone) -> bool:
    """The will of an earlier connection may come after the next has begun."""
    keyframe = device.keyframe
    return (
        keyframe is not None
        and gone.boot == keyframe.boot
        and gone.connection >= keyframe.connection
    )


def has_ended(device: DeviceShadow, keyframe: frames.Keyframe) -> bool:
    """The broker may deliver a keyframe after its connection's will. The device stays offline."""
    boot, connection = device.ended_connection
    return keyframe.boot == boot and keyframe.connection <= connection
