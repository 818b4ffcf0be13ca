"""One packet from a link, from its place in the stream to the answer."""

from collections import Counter

from lociq.budget.controller import BudgetController
from lociq.common.errors import MalformedError
from lociq.fleet.downlink import Downlinks
from lociq.fleet.fetcher import Fetcher
from lociq.fleet.intake import Intake
from lociq.fleet.link import Place
from lociq.fleet.members import Members
from lociq.fleet.provisioning import Provisioner
from lociq.fleet.reporter import Reporter
from lociq.fleet.runner import PluginRunner
from lociq.fleet.shadow import DeviceShadow, LinkShadow
from lociq.protocol import frames
from lociq.protocol.frames import Flags
from lociq.protocol.packets import UplinkPacket
from lociq.protocol.topics import is_name

CLONE_PROBLEM = "two devices use this id; give one of them another"
MAX_READINGS_PER_S = 1e6
"""Readings earn bytes under a budget per reading, so a count above this is refused."""
MAX_COST_BYTES = 200_000
"""A connection at the highest `--overhead` costs less. The budget books what a keyframe claims."""
_EVIDENCE = frozenset((frames.Vector, frames.Delta, frames.Reading))

_Heard = dict[DeviceShadow, list[frames.Uplink]]
"""Each device that a packet speaks of, with its frames."""


class Receiver:
    def __init__(
        self,
        controller: BudgetController,
        members: Members,
        intake: Intake,
        provisioner: Provisioner,
        fetcher: Fetcher,
        plugins: PluginRunner,
        reporter: Reporter,
        downlinks: Downlinks,
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.keyframes = 0
        self._controller, self._members, self._intake = controller, members, intake
        self._provisioner, self._fetcher = provisioner, fetcher
        self._plugins, self._reporter, self._downlinks = plugins, reporter, downlinks

    def take(self, link: LinkShadow, packet: UplinkPacket, length: int, now: float) -> None:
        self._downlinks.begin_answer(link)
        before = (link.keyframe, link.outlook) if link.is_site else None
        heard: _Heard = {}
        try:
            if applied := self._take_packet(link, packet, length, heard, now):
                self._follow_up(link, packet, heard, now)
            self.counts["applied" if applied else "ignored"] += 1
        except MalformedError:
            self.counts["malformed"] += 1
        if before and before == (link.keyframe, link.outlook):
            self._members.touch(link)
            for device in heard:
                self._reporter.report(device, now)
        else:
            self._reporter.report_link(link, now)
        self._downlinks.end_answer(link, _needs_answer(link, packet), now)

    def refuse(self, link: LinkShadow | None, now: float) -> None:
        """A message could not be decoded, or its sender cannot be admitted."""
        self.counts["malformed"] += 1
        if link and link.datagram:
            self._downlinks.end_answer(link, True, now)

    def disconnect(self, link: LinkShadow) -> None:
        link.disconnect()
        for device in link.devices.values():
            device.evidence.withdraw()

    def _take_packet(
        self, link: LinkShadow, packet: UplinkPacket, length: int, heard: _Heard, now: float
    ) -> bool:
        """Return whether it was applied."""
        first, last = (packet.frames[0], packet.frames[-1]) if packet.frames else (None, None)
        if isinstance(first, frames.Gone) and not first.orderly:
            return self._gone(link, first, now)
        if packet.readings > MAX_READINGS_PER_S * (min(max(now - link.heard_at, 0), 1e8) + 1):
            raise MalformedError("more readings than a device can have taken")
        keyframe = first if isinstance(first, frames.Keyframe) else None
        place = self._place_keyframe(link, keyframe, now) if keyframe else link.place_of(packet.seq)
        if place is Place.OLD:
            return False
        if place is Place.NEXT:
            try:
                self._apply(link, packet, keyframe, heard, now)
            except MalformedError:
                # The answer to a keyframe would be the same keyframe, for ever.
                self._lose_step(link, now, resync=not keyframe)
                raise
            link.heard(packet, keyframe is not None, now)
        else:
            # Its readings are not counted, as nothing shows that the packet is sound.
            packet = packet._replace(readings=0)
            self._lose_step(link, now)
        self._controller.charge_up(link.account, packet, length, now)
        if isinstance(last, frames.Gone):
            self._gone(link, last, now)
        return place is Place.NEXT

    def _place_keyframe(self, link: LinkShadow, keyframe: frames.Keyframe, now: float) -> Place:
        self.keyframes += 1
        if link.betrays_clone(keyframe, now):
            self._reporter.set_problem(link, "clone", CLONE_PROBLEM, now)
        if not link.is_behind(keyframe):
            return Place.NEXT
        if link.is_other_start(keyframe) or not link.keyframe:
            link.forget_watch()
            self._downlinks.resync(link, now)  # which tells it the epoch to go beyond
        return Place.OLD

    def _lose_step(self, link: LinkShadow, now: float, resync: bool = True) -> None:
        link.lose_step()
        for device in link.devices.values():
            device.evidence.withdraw()
        if resync:
            self._downlinks.resync(link, now)

    def _apply(
        self,
        link: LinkShadow,
        packet: UplinkPacket,
        keyframe: frames.Keyframe | None,
        heard: _Heard,
        now: float,
    ) -> None:
        if keyframe:
            self._begin(link, keyframe, now)
        handlers, device, number = self._intake.handlers, link.alone, None
        if device:
            device.evidence.throttled = False
            heard[device] = []
        for index, frame in enumerate(packet.frames):
            if device and (handle := handlers.get(type(frame))):
                handle(device, frame, now)
                heard[device].append(frame)
            elif isinstance(frame, frames.TermsTaken):
                link.terms_serial = frame.serial
            elif isinstance(frame, frames.FromDevice) and link.is_site:
                number, following = frame.number, packet.frames[index + 1 : index + 2]
                if device := self._addressed(link, frame, next(iter(following), None), now):
                    heard.setdefault(device, [])
            elif isinstance(frame, frames.Problem) and number is None:
                self._intake.problem(link, frame, now)

    def _begin(self, link: LinkShadow, keyframe: frames.Keyframe, now: float) -> None:
        names = filter(None, (keyframe.group, keyframe.role, keyframe.kind))
        costs = keyframe.uplink_bytes, keyframe.downlink_bytes, keyframe.connection_bytes
        if not (keyframe.heartbeat_s and all(map(is_name, names)) and max(costs) <= MAX_COST_BYTES):
            raise MalformedError("a keyframe with settings that no agent has")
        alone = self._members.begin(link, keyframe, now)
        if alone:
            self._intake.introduce(alone, 0, frames.Introduction.within(keyframe), now)
        link.begin(keyframe, now)
        link.terms_serial = keyframe.terms_serial
        if not keyframe.flags & Flags.UNANSWERED.value:
            link.awaits_welcome_since = None
        elif link.awaits_welcome_since is None:
            link.awaits_welcome_since = now
        for cause in ("revoked", "version", "source", "taken"):
            link.problems.pop(cause, None)
        self._controller.link(link.account, keyframe, now)
        if alone:
            self._provisioner.join(alone, keyframe.group, keyframe.role, now)

    def _addressed(
        self, link: LinkShadow, frame: frames.FromDevice, following: object, now: float
    ) -> DeviceShadow | None:
        assert link.roster
        if isinstance(following, frames.Introduction):
            if device := self._members.introduce(link, frame.number, following.name, now):
                self._intake.introduce(device, frame.number, following, now)
                self._provisioner.join(device, "", "", now)
        elif frame.number not in link.roster.numbered:
            self._downlinks.queue_for_link(link, frames.Resync(), frame.number)
        if device := link.roster.numbered.get(frame.number):
            device.evidence.throttled = frame.throttled
        return device

    def _gone(self, link: LinkShadow, gone: frames.Gone, now: float) -> bool:
        if ended := link.ends_with(gone, now):
            self.disconnect(link)
        return ended

    def _follow_up(self, link: LinkShadow, packet: UplinkPacket, heard: _Heard, now: float) -> None:
        if not link.connected:
            self.disconnect(link)
            return
        if link.problems and now >= link.clone_seen_at + link.heartbeat_s:
            link.problems.pop("clone", None)
        with_evidence = []
        for device, own in heard.items():
            for frame in own:
                if type(frame) in _EVIDENCE:
                    with_evidence.append(device)
                elif isinstance(frame, frames.WantPiece):
                    self._provisioner.send_piece(device, frame, now)
                elif isinstance(frame, frames.InputColumns):
                    self._provisioner.reconsider(device, now)
                    self._plugins.on_columns(device, now)
            if "role" in device.problems:  # its holder may have left
                self._provisioner.reconsider(device, now)
        self._provisioner.serve(link, heard, now)
        self._fetcher.catch_up(link, now)
        readings = packet.readings and max(packet.readings // max(len(link.devices), 1), 1)
        for device in with_evidence:
            if device.evidence.current:
                self._plugins.on_evidence(device, readings, now)


def _needs_answer(link: LinkShadow, packet: UplinkPacket) -> bool:
    """A datagram link waits for one. So might a link that is not known yet."""
    first = packet.frames[0] if packet.frames else None
    if isinstance(first, frames.Keyframe):
        return bool(first.flags & Flags.DATAGRAM.value)
    return link.datagram or not link.keyframe
