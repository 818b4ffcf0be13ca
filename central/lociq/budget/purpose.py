"""Why the central wants to spend bytes. The budget answers each purpose by a rule of its own."""

from enum import Enum, auto


class Purpose(Enum):
    ASK = auto()
    """A request for more of the present reading, and its answer."""
    POLL = auto()
    """A request for a device's state, and its answer."""
    SURPLUS = auto()
    """A poll that is only worth bytes which would otherwise go unused."""
    FETCH = auto()
    """Raw readings that somebody is waiting for."""
    SAMPLE = auto()
    """Raw readings that can wait. They get only what the states can spare."""
    ROLLOUT = auto()
    """All the downloads of a model that no operator has asked for."""
    PEER = auto()
    """A message to another central. It concerns no device."""
