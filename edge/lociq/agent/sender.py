"""When the agent sends a packet: once something is worth one, and its limits can pay.

The packet then carries whatever else any of its devices has to say.

Silence means "unchanged" only as long as a device can tell of any change at once. So a packet after
which that may not hold is marked as throttled, while there are still bytes to say so.
"""

import math
from collections.abc import Sequence

from lociq.agent.account import Priority
from lociq.agent.composer import DeviceDraft, Request
from lociq.agent.connection import Connection
from lociq.agent.drafts import PacketDraft, keyframe, want_piece, worthwhile_piece_bytes
from lociq.agent.occasions import CHANGE_ROOM_BYTES, UPKEEP, DeviceNews, Occasion
from lociq.agent.settings import AgentSettings
from lociq.agent.state import AgentState
from lociq.agent.throttle import Throttle
from lociq.protocol import frames
from lociq.protocol.packets import UplinkPacket, encode_uplink
from lociq.protocol.repeats import RepeatGuard
from lociq.protocol.terms import TermsFlags

REVIEWS_PER_HEARTBEAT = 8
"""A throttled link looks this often whether it still is."""
RECOVERY_PACKETS = 8
"""It spends a packet on saying that it is not, once it could afford so many."""
MOST_IN_FLIGHT = 4
"""A datagram link sends one packet at a time. With so many waiting, a site gathers its news."""
MOST_LAST_PACKETS = 8
_SOON_S = 1e-3  # past any rounding


class Sender:
    def __init__(
        self, settings: AgentSettings, state: AgentState, connection: Connection, now: float
    ) -> None:
        self.devices: dict[int, DeviceNews] = {}
        self.throttle = Throttle(state, self.devices, settings.site, now)
        self.owes_keyframe = True
        self.wants_link = False
        self.throttled = False
        """As the last packet said."""
        self.wake_at = -math.inf
        """`act` has nothing new to do before this."""
        self.dropped = 0
        self._settings, self._state, self._connection = settings, state, connection
        self._outbox: list[bytes] = []
        self._pending: dict[DeviceNews, None] = {}
        """Those that may have something to say, the longest waiting first."""
        self._guard = RepeatGuard()
        self._told_serial, self._counted_readings = state.terms.serial, state.account.readings
        self._problem = self._told_problem = ""
        self._review_at = self._values_at = -math.inf
        self._has_recovered = False

    costs = property(lambda self: self._state.account.costs)  # SHIM

    @property
    def has_packets(self) -> bool:
        return bool(self._outbox)

    def drain(self) -> list[bytes]:
        outbox, self._outbox = self._outbox, []
        return outbox

    def is_pending(self, news: DeviceNews) -> bool:
        return news in self._pending

    # What calls for a look.

    def note(self, news: DeviceNews, now: float) -> None:
        """The device may have something to say."""
        self.devices[news.number], self._pending[news] = news, None
        self.wake_at = min(self.wake_at, now)

    def forget(self, news: DeviceNews) -> None:
        del self.devices[news.number]
        self._pending.pop(news, None)

    def introduce(self, news: DeviceNews, columns_too: bool = False) -> None:
        news.composer.start_over(columns_too)
        self._pending[news] = None
        self.owes_keyframe |= not self._settings.site

    def demand_keyframe(self, columns_too: bool = False) -> None:
        self.owes_keyframe, self._told_problem = True, ""
        for news in self.devices.values():
            self.introduce(news, columns_too)

    def set_problem(self, problem: str, now: float) -> None:
        self._problem, self.wake_at = problem, min(self.wake_at, now)

    def review_soon(self) -> None:
        self._review_at = -math.inf

    # Sending.

    def act(self, now: float) -> None:
        """Send what is due. If the link is down, note whether it is worth bringing up."""
        if now >= self._review_at:
            self._review(now)
        self.wants_link, self.wake_at = False, math.inf
        while (due := self._most_urgent(now)) and self._try(*due, now):
            pass
        timers = (self._heartbeat_at, self._connection.answer_due_at, self._review_at)
        self.wake_at = min([self.wake_at, *(at for at in timers if at > now)])

    def answer(
        self,
        news: DeviceNews,
        now: float,
        replies: Sequence[frames.Uplink] = (),
        request: Request | None = None,
    ) -> None:
        """The central asks only for what it takes to be affordable. If it is not, none goes."""
        self._try(Occasion(Priority.ALARM, for_data=True), news, now, replies, request)

    def send_last(self, now: float, last: Sequence[frames.Uplink]) -> None:
        """Before hanging up for long. This comes out of the headroom, if need be."""
        for left in reversed(range(MOST_LAST_PACKETS)):
            packet = self._begin(now)
            if first := None if self._settings.site else self.devices[0]:
                packet.add(first, first.composer.draft(now, evidence=False, all_values=False))
            self._fill(packet, Priority.UPKEEP, now, evidence=False)
            is_last = not (left and last and self._settings.site and packet.is_full)
            self._send(packet, self.throttled or not last, now, last if is_last else ())
            if is_last:
                return

    @property
    def _heartbeat_at(self) -> float:
        return self._connection.sent_at + self._state.account.upkeep.heartbeat_s

    def _review(self, now: float) -> None:
        held = [news for news in self._pending if news.throttled]
        self._review_at = math.inf
        if self.throttled or held:
            self._review_at = now + self._state.account.upkeep.heartbeat_s / REVIEWS_PER_HEARTBEAT
            is_short = self.throttle.holds_link(0, RECOVERY_PACKETS, False, now)
            self._has_recovered = not is_short and (
                self.throttled
                or not all(self.throttle.holds_device(news, RECOVERY_PACKETS, now) for news in held)
            )

    def _most_urgent(self, now: float) -> tuple[Occasion, DeviceNews | None] | None:
        """The reason for a packet, and the device that it is for, if any."""
        state, connection, site = self._state, self._connection, self._settings.site
        alone = None if site else self.devices[0]
        if self.owes_keyframe or now >= self._heartbeat_at:
            return UPKEEP, alone
        if not connection.is_welcome:
            return (UPKEEP, alone) if now >= connection.answer_due_at else None
        if site and connection.is_up and connection.in_flight >= MOST_IN_FLIGHT:
            return None
        due: list[tuple[Occasion, DeviceNews | None]] = []
        for news in self._pending:
            if occasion := news.occasion(self.throttled, now):
                due.append((self.throttle.ranked(news, occasion, now), news))
            self.wake_at = min(self.wake_at, news.wake_at)
        if self._told_serial != state.terms.serial and state.terms.flags & TermsFlags.CONFIRM:
            due.append((UPKEEP, alone))
        if self._has_recovered or self._problem != self._told_problem:
            due.append((Occasion(Priority.NEWS), alone))
        if waiting := self._awaits_piece(now):
            more_bytes = worthwhile_piece_bytes(state.account.costs) - state.account.reserved_bytes
            due.append((Occasion(_piece_priority(waiting), False, more_bytes), alone))
        return min(due, key=lambda pair: pair[0], default=None)

    def _awaits_piece(self, now: float) -> DeviceNews | None:
        offers, connection = self._state.models.offers, self._connection
        if not (offers and connection.is_welcome and now >= connection.answer_due_at):
            return None
        partial = self._state.models.partial
        waiting = (
            self.devices[n] for n, o in offers.items() if partial and o.model == partial.model
        )
        return next(
            (n for n in waiting if n.composer.is_introduced or not self._settings.site), None
        )

    def _try(
        self,
        occasion: Occasion,
        first: DeviceNews | None,
        now: float,
        replies: Sequence[frames.Uplink] = (),
        request: Request | None = None,
    ) -> bool:
        """Return whether a packet went."""
        account, connection = self._state.account, self._connection
        if not connection.is_welcome:
            self.demand_keyframe()
        if connection.is_up or account.windows:
            packet = self._begin(now, occasion.for_data)
            if first:
                packet.add(first, self._draft(first, packet, now, request), replies)
            if account.windows and not self._affords(occasion, packet, now):
                return False
        if not connection.is_up:
            self.wants_link = True
            return False
        self._fill(packet, Priority.ALARM, now)
        piece = self._add_piece(packet, now)
        if self._is_repeat(packet, now):
            return False
        cost = packet.wire_bytes if account.windows else 0
        is_holding = bool(connection.retries and not connection.is_welcome) or (
            first is not None and not self._settings.site and packet.withholds(first)
        )
        self._send(
            packet, is_holding or self.throttle.holds_link(cost, 1, packet.is_data, now), now
        )
        if piece or not connection.is_welcome:
            connection.await_answer(piece.length if piece else 0, now)
        return True

    def _begin(self, now: float, for_data: bool = False) -> PacketDraft:
        """With the frames that concern the link."""
        state, account = self._state, self._state.account
        packet = PacketDraft(self._settings.site, account.costs, self.owes_keyframe, for_data)
        if self._told_serial != state.terms.serial:
            packet.link_frames.append(frames.TermsTaken(state.terms.serial))
        if self.owes_keyframe or account.usage_is_news:
            packet.link_frames.append(frames.Usage(account.total_bytes))
        if self._problem != self._told_problem:
            packet.link_frames.append(frames.Problem(self._problem))
        return packet

    def _draft(
        self, news: DeviceNews, packet: PacketDraft, now: float, request: Request | None = None
    ) -> DeviceDraft:
        """A limit per reading counts an upkeep packet only if it carries evidence. So under such a
        limit, evidence rides along only if it would be worth a packet of its own."""
        all_values = now >= self._heartbeat_at or (self._settings.site and now >= self._values_at)
        draft = news.composer.draft(now, evidence=True, all_values=all_values, request=request)
        if draft.has_evidence and not packet.is_data and self._state.account.has_limit_per_reading:
            cost, priority = packet.wire_bytes_with(news, draft), news.evidence_priority()
            is_early = (self.throttled or news.throttled) and not news.has_lasted(now)
            if is_early or self.throttle.shortfall_s(0, cost, priority, now):
                return news.composer.draft(now, evidence=False, all_values=all_values)
        return draft

    def _affords(self, occasion: Occasion, packet: PacketDraft, now: float) -> bool:
        """If not, note when to look again."""
        account = self._state.account
        cost = wire_bytes = packet.wire_bytes + occasion.more_bytes
        if not self._connection.is_up:
            wire_bytes += account.costs.connection_bytes - account.reserved_bytes
        data_bytes = cost if packet.is_data else 0
        if lack_s := self.throttle.shortfall_s(wire_bytes, data_bytes, occasion.priority, now):
            self.wake_at = min(self.wake_at, now + lack_s + _SOON_S)
        return not lack_s

    def _fill(
        self, packet: PacketDraft, priority: Priority, now: float, evidence: bool = True
    ) -> None:
        """Add the history and the other devices. They take the bytes that are left, before any
        later news can."""
        for news, draft in packet.devices.items():
            self._add_changes(news, draft, packet, priority, now)
        if not (self._settings.site and self._connection.is_welcome):
            return
        if now >= self._values_at and self._state.terms.watched:
            self._pending |= dict.fromkeys(self.devices.values())
        for news in self._pending:
            if news in packet.devices or news.device.read_until > now:
                continue
            draft = (
                self._draft(news, packet, now)
                if evidence
                else news.composer.draft(now, evidence=False, all_values=False)
            )
            spare_bytes = self._spare_bytes(
                news, packet.is_data or draft.has_evidence, priority, now
            )
            if packet.wire_bytes_with(news, draft) <= spare_bytes:
                if not packet.has_room_for(news, draft):
                    return
                packet.add(news, draft)
                self._add_changes(news, draft, packet, priority, now)

    def _spare_bytes(
        self, news: DeviceNews, is_data: bool, priority: Priority, now: float
    ) -> float:
        is_noisy = self.throttle.is_noisy(news, now) and news.evidence_priority() != Priority.ALARM
        return self._state.account.spare(Priority.BULK if is_noisy else priority, is_data, now)

    def _add_changes(
        self,
        news: DeviceNews,
        draft: DeviceDraft,
        packet: PacketDraft,
        priority: Priority,
        now: float,
    ) -> None:
        # After a reboot their ages are wrong, until the central has said for how long it was off.
        if not news.device.journal.behind or self._state.reboot_epoch:
            return
        spare_bytes = math.inf
        if self._state.account.windows:
            spare_bytes = self._spare_bytes(news, packet.is_data, priority, now) - packet.wire_bytes
        room_bytes = packet.room_bytes if self._connection.is_welcome else 2 * CHANGE_ROOM_BYTES
        news.composer.add_changes(draft, room_bytes, spare_bytes, now)

    def _add_piece(self, packet: PacketDraft, now: float) -> frames.WantPiece | None:
        account, partial = self._state.account, self._state.models.partial
        if not ((news := self._awaits_piece(now)) and partial):
            return None
        # The bytes for a piece that did not come are free again.
        spare = account.spare(_piece_priority(news), False, now) + account.reserved_bytes
        piece = want_piece(partial, spare - packet.wire_bytes, account.costs)
        packet.piece = piece and (news, piece)
        return piece

    def _is_repeat(self, packet: PacketDraft, now: float) -> bool:
        if now >= self._heartbeat_at:
            return False
        readings = self._state.account.readings if packet.has_evidence else 0
        occasion = (self._connection.number, "keyframe") if self.owes_keyframe else readings
        if wait_s := self._guard.wait_s(packet.gist(), occasion, now):
            self.wake_at = min(self.wake_at, now + wait_s + _SOON_S)
        return wait_s > 0

    def _send(
        self, packet: PacketDraft, throttled: bool, now: float, last: Sequence[frames.Uplink] = ()
    ) -> None:
        state, account, connection = self._state, self._state.account, self._connection
        connection.sending(now)
        contents = [*packet.link_frames, *self._commit_devices(packet, now)]
        if packet.piece:
            news, piece = packet.piece
            contents += packet.addressed(news, [piece])
            account.reserve(packet.answer_bytes)
        if self.owes_keyframe:
            alone = None if self._settings.site else self.devices[0].device
            contents.insert(0, keyframe(self._settings, state, connection, alone, self.dropped))
        if frames.Usage in map(type, packet.link_frames):
            account.usage_told()
        readings, self._counted_readings = (
            account.readings - self._counted_readings,
            account.readings,
        )
        uplink = UplinkPacket(
            connection.seq, [*contents, *last], readings, throttled, not packet.is_data
        )
        self._outbox.append(encode_uplink(uplink))
        account.pay(account.costs.up(len(self._outbox[-1])), packet.is_data, now)
        self._told_serial, self._told_problem = state.terms.serial, self._problem
        self.owes_keyframe = self._has_recovered = False
        self.throttled, heartbeat_s = throttled, account.upkeep.heartbeat_s
        is_held = throttled or any(news.throttled for news in packet.devices)
        self._review_at = now + heartbeat_s / REVIEWS_PER_HEARTBEAT if is_held else math.inf
        if now >= self._values_at and not packet.is_full:
            self._values_at = now + heartbeat_s

    def _commit_devices(self, packet: PacketDraft, now: float) -> list[frames.Uplink]:
        contents: list[frames.Uplink] = []
        site, heartbeat_s = self._settings.site, self._state.account.upkeep.heartbeat_s
        for news, draft in packet.devices.items():
            before = news.composer.is_introduced, news.throttled
            self.throttle.charge(news, packet.bytes_of(news) if site else 0, now)
            is_held = site and (packet.withholds(news) or self.throttle.holds_device(news, 1, now))
            news.commit(draft, is_held, heartbeat_s, now)
            if draft.has_evidence and isinstance(changes := draft.frames[-1], frames.Changes):
                draft.frames[-1] = changes.shortened(self._state.epoch)
            if site and not before[0]:
                draft.frames.insert(0, news.device.introduction(self._settings.kind))
            if draft.frames or before[1] != is_held:
                contents += packet.addressed(news, draft.frames)
            if news.is_told:
                self._pending.pop(news, None)
        return contents


def _piece_priority(news: DeviceNews) -> Priority:
    """A device that has a model to go on with fetches the next from bytes that it can spare."""
    return Priority.BULK if news.device.part else Priority.UPKEEP
