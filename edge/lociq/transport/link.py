"""A device's link to the central, as the agent sees it. Packets are opaque bytes here.

A link spends bytes only when it is told to dial or to send, and on keepalives while it is
connected. So the agent can pay first, by `costs`, and settle afterwards, by `wire_bytes`.
"""

from enum import Enum, auto
from typing import Protocol

from lociq.transport.costs import WireCosts

HANG_UP_S = 2.0
"""The longest that `hang_up` blocks on a quick link."""
ANSWER_S = 120.0
"""The longest wait for TCP's acknowledgement, or for the answer to a keepalive or a request."""

LinkMemory = dict[str, float]
"""What a link has learned of its network. It is JSON, and a link ignores keys it does not know."""


class Signal(Enum):
    CONNECTED = auto()
    """Packets can be sent, and will be received."""
    DISCONNECTED = auto()
    """The link was lost, and the latest packets may have been lost with it."""


class DeviceLink(Protocol):
    """`wake` is for any thread or signal handler. All else is for the one thread that polls."""

    @property
    def connected(self) -> bool: ...

    @property
    def costs(self) -> WireCosts:
        """What the next packet and the next connection will cost. It changes as the link learns."""

    @property
    def wire_bytes(self) -> int:
        """IP bytes so far, both ways, with failed attempts, keepalives and retransmissions.

        An open connection counts with its closing, which a crash would leave to nobody to count.
        So this can fall a little when a connection ends.
        """

    @property
    def dial_at(self) -> float:
        """When the back-off allows the next attempt. Infinite until the last one has ended."""

    @property
    def fault(self) -> str:
        """Why the last attempt failed, in words. Empty once the link has worked again."""

    @property
    def memory(self) -> LinkMemory:
        """For the agent to store when it changes, and to hand back at its next start."""

    def set_overhead(self, overhead_bytes: int | None) -> None:
        """Bill the headers of a packet and its acknowledgement at this from now on, in `costs` and
        in `wire_bytes`. None is what they really take."""

    def dial(self, will: bytes) -> None:
        """Begin one attempt, which ends in CONNECTED, or in a finite `dial_at` and no signal.

        A broker sends `will` to the central if the connection is lost. A datagram link has none.
        """

    def send(self, packet: bytes) -> bool:
        """Return False if the packet was dropped: the link is down, or too far behind."""

    def poll(self, timeout_s: float) -> list[bytes | Signal]:
        """Block until something happens, `wake` is called or the time is up. May return early.

        On a datagram link, an answer with nothing in it is an empty packet.
        """

    def hang_up(self) -> None:
        """Deliver what was sent, and disconnect with no will. On a slow link this may go on in
        `poll`. No signal follows, but DISCONNECTED if the far end may not have got everything."""

    def wake(self) -> None:
        """End a `poll`."""

    def close(self) -> None:
        """Hang up for good. `wire_bytes` and `memory` can still be read."""
