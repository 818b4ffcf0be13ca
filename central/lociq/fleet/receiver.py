"""One message from a device, from its bytes to the answer."""

import math
from collections import Counter

from lociq.budget.controller import BudgetController
from lociq.common.errors import MalformedError
from lociq.fleet import sequence
from lociq.fleet.downlink import Downlinks
from lociq.fleet.fetcher import Fetcher
from lociq.fleet.history import ChangeIntake
from lociq.fleet.intake import Intake
from lociq.fleet.provisioning import Provisioner
from lociq.fleet.reporter import Reporter
from lociq.fleet.runner import PluginRunner
from lociq.fleet.sequence import Place
from lociq.fleet.shadow import DeviceShadow, HistoryPosition
from lociq.fleet.v1_adapter import V1Adapter, lacks_reading
from lociq.fleet.v1_session import V1Session
from lociq.protocol import frames, v1
from lociq.protocol.frames import Flags
from lociq.protocol.packets import UplinkPacket

CLONE_PROBLEM = "two devices use this id; give one of them another"
MAX_READINGS_PER_S = 1e6
"""Readings earn bytes under a budget per reading, so a count above this is refused."""
_EVIDENCE = frozenset((frames.Vector, frames.Delta, frames.Reading))


class Receiver:
    def __init__(
        self,
        controller: BudgetController,
        adapter: V1Adapter,
        intake: Intake,
        changes: ChangeIntake,
        provisioner: Provisioner,
        fetcher: Fetcher,
        plugins: PluginRunner,
        reporter: Reporter,
        downlinks: Downlinks,
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.keyframes = 0
        self._controller, self._adapter, self._intake = controller, adapter, intake
        self._changes, self._provisioner, self._fetcher = changes, provisioner, fetcher
        self._plugins, self._reporter, self._downlinks = plugins, reporter, downlinks

    def take(
        self, device: DeviceShadow, message: UplinkPacket | v1.V1Uplink, length: int, now: float
    ) -> None:
        self._downlinks.begin_answer(device)
        try:
            if isinstance(message, UplinkPacket):
                applied = self._take_packet(device, message, length, False, now)
                if applied:
                    self._follow_up(device, message, now)
            else:
                applied = self._take_v1(device, message, length, now)
            self.counts["applied" if applied else "ignored"] += 1
        except MalformedError:
            self.counts["malformed"] += 1
        self._reporter.report(device, now)
        if isinstance(message, UplinkPacket):
            self._downlinks.end_answer(device, False, _needs_answer(device, message), now)
        else:
            self._downlinks.end_answer(device, True, False, now)

    def refuse(self, device: DeviceShadow | None, now: float) -> None:
        """A message could not be decoded, or its sender cannot be admitted."""
        self.counts["malformed"] += 1
        if device and device.datagram:
            self._downlinks.end_answer(device, False, True, now)

    def disconnect(self, device: DeviceShadow, now: float) -> None:
        device.connected = device.current = False
        self._controller.disconnected(device.account, now)

    def _take_v1(self, device: DeviceShadow, frame: v1.V1Uplink, length: int, now: float) -> bool:
        packet, before = self._adapter.packet_of(device, frame, length), device.position
        applied = self._take_packet(device, packet, length, True, now)
        self._adapter.took(device, frame, length, before, now)
        if applied:
            self._follow_up(device, packet, now)
            if lacks_reading(device, frame):
                self._downlinks.resync(device, now)
        return applied

    def _take_packet(
        self, device: DeviceShadow, packet: UplinkPacket, length: int, in_v1: bool, now: float
    ) -> bool:
        """Return whether it was applied."""
        first, last = (packet.frames[0], packet.frames[-1]) if packet.frames else (None, None)
        if isinstance(first, frames.Gone) and not first.orderly:
            return self._gone(device, first, now)
        if packet.readings > MAX_READINGS_PER_S * (min(max(now - device.heard_at, 0), 1e8) + 1):
            raise MalformedError("more readings than a device can have taken")
        keyframe = first if isinstance(first, frames.Keyframe) else None
        if keyframe:
            place = self._place_keyframe(device, keyframe, now)
        else:
            place = sequence.place_of(device, packet.seq)
        if place is Place.OLD:
            return False
        if place is Place.NEXT:
            self._apply(device, packet, keyframe, length, in_v1, now)
        else:
            # Its readings are not counted, as nothing shows that the packet is sound.
            uncounted = packet._replace(readings=0)
            self._controller.charge_up(device.account, uncounted, length, not packet.upkeep, now)
            device.in_step = device.current = False
            self._downlinks.resync(device, now)
        if isinstance(last, frames.Gone):
            self._gone(device, last, now)
        return place is Place.NEXT

    def _place_keyframe(self, device: DeviceShadow, keyframe: frames.Keyframe, now: float) -> Place:
        self.keyframes += 1
        if sequence.betrays_clone(device, keyframe):
            device.clone_seen_at = now
            self._reporter.set_problem(device, "clone", CLONE_PROBLEM, now)
        if not sequence.is_behind(device, keyframe):
            return Place.NEXT
        if sequence.is_other_start(device, keyframe) or not device.keyframe:
            self._downlinks.resync(device, now)  # which tells it the epoch to go beyond
        return Place.OLD

    def _apply(
        self,
        device: DeviceShadow,
        packet: UplinkPacket,
        keyframe: frames.Keyframe | None,
        length: int,
        in_v1: bool,
        now: float,
    ) -> None:
        state = device.state
        try:
            if keyframe:
                self._begin(device, keyframe, in_v1, now)
            for frame in packet.frames[1:] if keyframe else packet.frames:
                if handle := self._intake.handlers.get(type(frame)):
                    handle(device, frame, now)
        except MalformedError:
            device.in_step = device.current = False
            if not keyframe:  # or the answer would be the same keyframe, for ever
                self._downlinks.resync(device, now)
            raise
        if not keyframe:
            device.position = device.position.advanced()
        device.throttled, device.heard_at, device.answer_by = packet.throttled, now, math.inf
        is_data = not packet.upkeep or device.state != state
        self._controller.charge_up(device.account, packet, length, is_data, now)

    def _begin(
        self, device: DeviceShadow, keyframe: frames.Keyframe, in_v1: bool, now: float
    ) -> None:
        former_group = device.group
        if not device.keyframe and keyframe.last_change < device.history.taken:
            device.history = HistoryPosition()  # a new device has the id of one that was retired
        self._intake.keyframe(device, keyframe, now)
        if in_v1:
            device.v1 = device.v1 or V1Session()
        elif device.v1:
            # An upgraded agent has its old changes under their old stamps.
            missing = device.v1.missing
            device.history.taken, device.v1 = missing[0].after if missing else device.position, None
        device.position, device.in_step, device.resync_at = keyframe.stamp, True, now
        device.connected, device.heard_at = not sequence.has_ended(device, keyframe), now
        self._controller.link(device.account, keyframe, now, version=1 if in_v1 else 2)
        if not device.connected:
            self.disconnect(device, now)
        self._provisioner.reconsider(device, now, former_group)

    def _gone(self, device: DeviceShadow, gone: frames.Gone, now: float) -> bool:
        if ended := sequence.ends_connection(device, gone):
            device.ended_connection = gone.boot, gone.connection
            self.disconnect(device, now)
        return ended

    def _follow_up(self, device: DeviceShadow, packet: UplinkPacket, now: float) -> None:
        if not device.connected:
            return
        has_evidence, piece = False, None
        for frame in packet.frames:
            if type(frame) in _EVIDENCE:
                has_evidence = True
            elif isinstance(frame, frames.WantPiece):
                piece = frame
            elif isinstance(frame, frames.InputColumns):
                self._provisioner.reconsider(device, now)
                self._plugins.on_columns(device, now)
        if device.problems:
            self._review_problems(device, now)
        self._provisioner.serve(device, now, piece)
        self._changes.recall(device, now)
        self._fetcher.catch_up(device, now)
        if has_evidence and device.current:
            self._plugins.on_evidence(device, packet.readings, now)

    def _review_problems(self, device: DeviceShadow, now: float) -> None:
        """These two can end without a keyframe from the device that has them."""
        if now >= device.clone_seen_at + device.heartbeat_s:
            device.problems.pop("clone", None)
        if "role" in device.problems:
            self._provisioner.reconsider(device, now)


def _needs_answer(device: DeviceShadow, packet: UplinkPacket) -> bool:
    """A datagram link waits for one. So might the link of a device that is not known yet."""
    first = packet.frames[0] if packet.frames else None
    if isinstance(first, frames.Keyframe):
        return bool(first.flags & Flags.DATAGRAM)
    return device.datagram or not device.keyframe
