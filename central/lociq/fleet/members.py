"""Which links and devices the fleet has, and which link may speak for which device.

A link's credentials prove its id. It speaks for the device of that id or, as a site, for the ids
that add a dot and a name without dots. So `hall.a` could be a device of the site `hall`, or a link
of its own. The link of its own wins, since it holds the credentials for that very id.
"""

from collections.abc import Callable
from math import inf

from lociq.budget.controller import BudgetController
from lociq.common.errors import MalformedError
from lociq.fleet.journal import HistoryPosition
from lociq.fleet.outbox import Outbox
from lociq.fleet.reporter import Reporter
from lociq.fleet.shadow import DeviceShadow, LinkShadow, SiteRoster
from lociq.protocol import frames
from lociq.protocol.frames import MAX_SITE_DEVICES, Flags
from lociq.protocol.topics import is_name

MAX_DEVICES = 200_000
_SITE = int(Flags.SITE)
CROSSING_S = 10.0
"""An introduction that comes so soon after a retirement was told may have crossed it."""


class Members:
    def __init__(
        self,
        controller: BudgetController,
        reporter: Reporter,
        outbox: Outbox,
        on_leave: Callable[[DeviceShadow, float], None],
    ) -> None:
        self.links: dict[str, LinkShadow] = {}
        self.devices: dict[str, DeviceShadow] = {}
        self.touch = outbox.touch
        self._controller, self._reporter, self._outbox = controller, reporter, outbox
        self._on_leave = on_leave
        self._retired: dict[str, HistoryPosition] = {}
        """So that one which joins again does not repeat the changes that it still holds."""

    def add_link(self, link_id: str, now: float) -> LinkShadow:
        if not is_name(link_id) or len(self.links) >= MAX_DEVICES:
            raise MalformedError("a link that cannot be admitted")
        if claimed := self.devices.get(link_id):
            self._refuse(claimed.link, f"{link_id} is the id of another agent", now)
            number = claimed.number
            self.remove(claimed, now)
            if claimed.link.roster and number is not None:
                claimed.link.roster.numbered[number] = None
            del self._retired[link_id]
            self._reporter.report_link(claimed.link, now)
        link = self.links[link_id] = LinkShadow(link_id, self._controller.open(link_id, now))
        return link

    def add_device(self, link: LinkShadow, device_id: str) -> DeviceShadow:
        if len(self.devices) >= MAX_DEVICES:
            raise MalformedError("a device that cannot be admitted")
        device = DeviceShadow(device_id, link, "" if link.id == device_id else link.id)
        self.devices[device_id] = link.devices[device_id] = device
        if not device.site:
            link.alone = device
        device.history = self._retired.pop(device_id, device.history)
        link.unacknowledged += device.history.unacknowledged
        return device

    def begin(self, link: LinkShadow, keyframe: frames.Keyframe, now: float) -> DeviceShadow | None:
        """A keyframe withdraws all introductions. Return the device that it introduces itself."""
        if link.is_other_start(keyframe):
            # A machine that has lost its power may have been dead long before its will was sent.
            ended_at = link.heard_at if keyframe.flags & Flags.REBOOTED.value else link.seen_until
            for device in link.devices.values():
                if device.history.ended_at is None:
                    device.history.ended_at, device.history.ended_epoch = ended_at, link.epoch
        for device in link.devices.values():
            device.number = None
            device.evidence.withdraw()
        if not keyframe.flags & _SITE:
            link.roster = None
            return link.alone or self.add_device(link, link.id)
        if link.alone:
            self.remove(link.alone, now)
        former = link.roster or SiteRoster()
        told_at = {name: at for name, at in former.told_at.items() if now < at + CROSSING_S}
        link.roster = SiteRoster(retiring=dict.fromkeys(former.retiring), told_at=told_at)
        return None

    def introduce(
        self, link: LinkShadow, number: int, name: str, now: float
    ) -> DeviceShadow | None:
        """The site's device of that name, unless it is refused."""
        roster, device_id = link.roster, f"{link.id}.{name}"
        assert roster
        if number >= MAX_SITE_DEVICES or not name or "." in name or not is_name(device_id):
            raise MalformedError("a device that no site can have")
        if former := roster.numbered.get(number):
            former.number = None
        device = link.devices.get(device_id)
        if device_id in roster.retiring or now < roster.told_at.get(device_id, -inf) + CROSSING_S:
            roster.retiring[device_id] = number
        elif device_id in self.links:
            self._refuse(link, f"{device_id} is the id of another agent", now)
        elif not device and (
            len(link.devices) >= 2 * MAX_SITE_DEVICES or len(self.devices) >= MAX_DEVICES
        ):
            self._refuse(link, "the central has no room; retire those that are gone", now)
        else:
            roster.told_at.pop(device_id, None)
            device = device or self.add_device(link, device_id)
            if device.number is not None:
                roster.numbered.pop(device.number, None)
        roster.numbered[number] = device
        return device

    def retire(self, device: DeviceShadow, now: float) -> None:
        """A site is told to forget it."""
        if roster := device.link.roster:
            roster.retiring[device.id] = device.number
            self.touch(device.link)
        self.remove(device, now)

    def drop_if_empty(self, link: LinkShadow, now: float) -> None:
        """A link goes with its last device, but for a site that is connected."""
        if not (link.devices or (link.is_site and link.connected)):
            link.retired = True
            link.disconnect()
            del self.links[link.id]
            self._controller.close(link.account, now)
            if link.is_site:
                self._outbox.retire(link.id)

    def remove(self, device: DeviceShadow, now: float) -> None:
        link, device.retired = device.link, True
        del self.devices[device.id], link.devices[device.id]
        if link.alone is device:
            link.alone = None
        link.unacknowledged -= device.history.unacknowledged
        if link.roster:
            link.roster.unserved.pop(device, None)
            link.roster.numbered.pop(-1 if device.number is None else device.number, None)
        self._retired[device.id] = device.history
        if len(self._retired) > MAX_DEVICES:
            del self._retired[next(iter(self._retired))]
        self._on_leave(device, now)

    def _refuse(self, site: LinkShadow, reason: str, now: float) -> None:
        self._reporter.set_problem(site, "taken", f"a device of its site is refused: {reason}", now)
