"""The way out to the links. All that one uplink causes goes back in one packet."""

from heapq import nlargest

from lociq.budget.controller import BudgetController
from lociq.fleet.events import Send
from lociq.fleet.outbox import Outbox
from lociq.fleet.shadow import DeviceShadow, LinkShadow
from lociq.protocol import frames
from lociq.protocol.packets import SEEN_MODULUS, DownlinkPacket, encode_downlink

MAX_UNACKNOWLEDGED, MAX_UNACKNOWLEDGED_PER_DEVICE = 1024, 16
"""So many changes earn acknowledgements a packet of their own. The journals hold twice as many or
more."""
MOST_DEVICES = 32
"""A packet serves so many of a site's devices. What comes unasked must fit the site's headroom."""


class Downlinks:
    def __init__(self, controller: BudgetController, outbox: Outbox) -> None:
        self._controller, self._outbox = controller, outbox
        self.answering: LinkShadow | None = None
        """The link that has just spoken. It hears what is sent until `end_answer`."""
        self._queued: dict[LinkShadow, dict[int | None, list[frames.Downlink]]] = {}
        """By the number of the device that they are for. The link's own come first."""

    def reaches(self, link: LinkShadow) -> bool:
        return link is self.answering or link.listening

    def has_room(self, link: LinkShadow) -> bool:
        return len(self._queued.get(link, ())) <= MOST_DEVICES

    def queue(self, device: DeviceShadow, frame: frames.Downlink) -> None:
        """For a link that it `reaches`. The frame leaves with the answer, or at `flush`."""
        self.queue_for_link(device.link, frame, device.number if device.link.is_site else None)

    def queue_for_link(
        self, link: LinkShadow, frame: frames.Downlink, number: int | None = None
    ) -> None:
        self._queued.setdefault(link, {None: []}).setdefault(number, []).append(frame)

    def flush(self, link: LinkShadow, now: float) -> None:
        if link is not self.answering and self._has_news(link):
            self._transmit(link, False, now)

    def resync(self, link: LinkShadow, now: float) -> None:
        if link.may_resync(now):
            boot = link.keyframe.boot if link.keyframe else 0
            self.queue_for_link(link, frames.Resync(boot, link.epoch))
            self.flush(link, now)

    def end_answer(self, link: LinkShadow, required: bool, now: float) -> None:
        """A `required` answer goes even if it is empty."""
        self.answering = None
        if required or self._has_news(link):
            self._transmit(link, required, now)

    def _has_news(self, link: LinkShadow) -> bool:
        return link in self._queued or link.unacknowledged >= MAX_UNACKNOWLEDGED

    def _transmit(self, link: LinkShadow, required: bool, now: float) -> None:
        most = MAX_UNACKNOWLEDGED + MAX_UNACKNOWLEDGED_PER_DEVICE * (len(link.devices) - 1)
        rides = link in self._queued and not link.is_site
        if rides or (link.unacknowledged >= most and link.connected):
            self._acknowledge(link)
        contents: list[frames.Downlink] = []
        for number, own in self._queued.pop(link, {}).items():
            contents += own if number is None else [frames.ToDevice(number), *own]
        if contents and link.guard.wait_s(contents, _occasion(link, contents), now):
            contents = []
        if contents or required:
            packet = DownlinkPacket(link.seq % SEEN_MODULUS, contents)
            send = Send(link.id, packet, encode_downlink(packet))
            self._controller.charge_down(link.account, len(send.payload), send.is_data, now)
            self._outbox.touch(link)
            self._outbox.events.append(send)

    def _acknowledge(self, link: LinkShadow) -> None:
        due = [
            device
            for device in link.devices.values()
            if device.history.stored > device.history.acknowledged and device.number is not None
        ]
        for device in nlargest(MOST_DEVICES, due, key=lambda each: each.history.unacknowledged):
            history = device.history
            self.queue(device, frames.Stored(history.stored))
            link.unacknowledged -= history.unacknowledged
            history.acknowledged, history.unacknowledged = history.stored, 0


def _occasion(link: LinkShadow, contents: list[frames.Downlink]) -> object:
    """A request for a new reading is no repeat, and nor is anything on a new connection."""
    is_request = any(isinstance(frame, frames.Ask | frames.Poll) for frame in contents)
    if all(isinstance(frame, frames.Stored | frames.ToDevice) for frame in contents):
        return tuple(contents)
    return link.account.connection, link.account.readings * is_request
