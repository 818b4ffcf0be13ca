"""One packet from a link, from its place in the stream to the answer."""

from collections import Counter
from dataclasses import dataclass, field

from lociq.budget.controller import BudgetController
from lociq.common.errors import MalformedError
from lociq.fleet.downlink import Downlinks
from lociq.fleet.fetcher import Fetcher
from lociq.fleet.intake import Intake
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
_FOLLOWED_UP = {frames.Vector, frames.Delta, frames.Reading, frames.WantPiece, frames.InputColumns}
_DATAGRAM, _UNANSWERED = int(Flags.DATAGRAM), int(Flags.UNANSWERED)

_Heard = dict[DeviceShadow, list[frames.Uplink]]
"""Each device that a packet speaks of, with those of its frames that are followed up."""


@dataclass
class Receiver:
    _controller: BudgetController
    _members: Members
    _intake: Intake
    _provisioner: Provisioner
    _fetcher: Fetcher
    _plugins: PluginRunner
    _reporter: Reporter
    _downlinks: Downlinks
    counts: Counter[str] = field(default_factory=Counter)
    keyframes: int = 0

    def take(self, link: LinkShadow, packet: UplinkPacket, length: int, now: float) -> None:
        self._downlinks.answering = link
        before = (link.keyframe, link.outlook) if link.is_site else None
        first = packet.frames[0] if packet.frames else None
        keyframe = first if type(first) is frames.Keyframe else None
        heard: _Heard = {}
        try:
            if type(first) is frames.Gone and not first.orderly:
                applied = self._gone(link, first, now)
            else:
                applied = self._take_packet(link, packet, keyframe, length, heard, now)
            if applied and link.connected:
                self._follow_up(link, packet, heard, now)
            elif applied:
                link.disconnect()
            self.counts["applied" if applied else "ignored"] += 1
        except MalformedError:
            self.counts["malformed"] += 1
        if link.alone and not link.is_site:
            self._reporter.report(link.alone, now)
        elif before and before == (link.keyframe, link.outlook):
            self._members.touch(link)
            for device in heard:
                self._reporter.report(device, now)
        else:
            self._reporter.report_link(link, now)
        # A datagram link waits for an answer. So might a link that is not known yet.
        waits = keyframe.flags & _DATAGRAM > 0 if keyframe else link.datagram or not link.keyframe
        self._downlinks.end_answer(link, waits, now)

    def refuse(self, link: LinkShadow | None, now: float) -> None:
        """A message could not be decoded, or its sender cannot be admitted."""
        self.counts["malformed"] += 1
        if link and link.datagram:
            self._downlinks.end_answer(link, True, now)

    def _take_packet(
        self,
        link: LinkShadow,
        packet: UplinkPacket,
        keyframe: frames.Keyframe | None,
        length: int,
        heard: _Heard,
        now: float,
    ) -> bool:
        """Return whether it was applied."""
        needed_s = packet.readings / MAX_READINGS_PER_S - 1
        if needed_s > 0 and needed_s > min(now - link.heard_at, 1e8):
            raise MalformedError("more readings than a device can have taken")
        if is_next := self._accepts(link, keyframe, now) if keyframe else link.is_next(packet.seq):
            try:
                if keyframe:
                    self._begin(link, keyframe, now)
                self._apply(link, packet, heard, now)
            except MalformedError:
                # The answer to a keyframe would be the same keyframe, for ever.
                self._lose_step(link, now, resync=not keyframe)
                raise
            if not keyframe:
                link.advance()
            link.heard(packet.throttled, now)
        elif keyframe or link.is_old(packet.seq):
            return False
        else:
            # Its readings are not counted, as nothing shows that the packet is sound.
            packet = UplinkPacket(packet.seq, packet.frames, 0, packet.throttled, packet.upkeep)
            self._lose_step(link, now)
        self._controller.charge_up(link.account, packet, length, now)
        if packet.frames and type(last := packet.frames[-1]) is frames.Gone:
            self._gone(link, last, now)
        return is_next

    def _accepts(self, link: LinkShadow, keyframe: frames.Keyframe, now: float) -> bool:
        self.keyframes += 1
        if link.betrays_clone(keyframe, now):
            self._reporter.set_problem(link, "clone", CLONE_PROBLEM, now)
        if not link.is_behind(keyframe):
            return True
        if link.is_other_start(keyframe) or not link.keyframe:
            link.forget_watch()
            self._downlinks.resync(link, now)  # which tells it the epoch to go beyond
        return False

    def _lose_step(self, link: LinkShadow, now: float, resync: bool = True) -> None:
        link.lose_step()
        if resync:
            self._downlinks.resync(link, now)

    def _apply(self, link: LinkShadow, packet: UplinkPacket, heard: _Heard, now: float) -> None:
        handlers, device, number = self._intake.handlers, link.alone, None
        if device:
            device.evidence.throttled = False
            own = heard[device] = []
        for index, frame in enumerate(packet.frames):
            if device and (handle := handlers.get(type(frame))):
                handle(device, frame, now)
                if type(frame) in _FOLLOWED_UP:
                    own.append(frame)
            elif isinstance(frame, frames.TermsTaken):
                link.terms_serial = frame.serial
            elif isinstance(frame, frames.FromDevice) and link.is_site:
                number, following = frame.number, packet.frames[index + 1 : index + 2]
                if device := self._addressed(link, frame, next(iter(following), None), now):
                    own = heard.setdefault(device, [])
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
        if not keyframe.flags & _UNANSWERED:
            link.awaits_welcome_since = None
        elif link.awaits_welcome_since is None:
            link.awaits_welcome_since = now
        for cause in ("revoked", "version", "source", "taken") if link.problems else ():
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
            link.disconnect()
        return ended

    def _follow_up(self, link: LinkShadow, packet: UplinkPacket, heard: _Heard, now: float) -> None:
        if link.problems and now >= link.clone_seen_at + link.heartbeat_s:
            link.problems.pop("clone", None)
        with_evidence = []
        for device in heard:
            for frame in heard[device]:
                if type(frame) is frames.WantPiece:
                    self._provisioner.send_piece(device, frame, now)
                elif type(frame) is frames.InputColumns:
                    self._provisioner.reconsider(device, now)
                    self._plugins.tell("on_columns", now, device, about=device)
                else:
                    with_evidence.append(device)
            if "role" in device.problems:  # its holder may have left
                self._provisioner.reconsider(device, now)
        self._provisioner.serve(link, heard, now)
        if link.id in self._fetcher.deferred:
            self._fetcher.catch_up(link, now)
        for device in with_evidence:
            if device.evidence.current:
                readings = packet.readings and (packet.readings // len(link.devices) or 1)
                self._plugins.tell("on_evidence", now, device, readings, about=device)
