"""What goes into a link's next packet: all that the central lacks, as far as the bytes reach.

A packet is sent for one reason, and then carries whatever else any of the devices has to say.
"""

import math
from collections.abc import Sequence

from lociq.agent.account import Priority
from lociq.agent.composer import DeviceDraft, Request
from lociq.agent.connection import Connection
from lociq.agent.drafts import PacketDraft, keyframe, want_piece
from lociq.agent.occasions import CHANGE_ROOM_BYTES, DeviceNews
from lociq.agent.settings import AgentSettings
from lociq.agent.state import AgentState
from lociq.agent.throttle import Throttle
from lociq.protocol import frames


class Packer:
    def __init__(
        self, settings: AgentSettings, state: AgentState, connection: Connection, now: float
    ) -> None:
        self.devices: dict[int, DeviceNews] = {}
        self.pending: dict[DeviceNews, None] = {}
        """Those that may have something to say, the longest waiting first."""
        self.throttle = Throttle(state, self.devices, settings.site, now)
        self.alone: DeviceNews | None = None
        """The device that has the link to itself. A site has none."""
        self.owes_keyframe = True
        self.problem = ""
        self.dropped = 0
        """Readings that never reached the agent, as counted by its driver."""
        self._settings, self._state, self._account = settings, state, state.account
        self._connection, self._is_site = connection, settings.site
        self._told_serial, self._told_problem = state.terms.serial, ""
        self._values_at = -math.inf

    @property
    def owes_terms(self) -> bool:
        return self._told_serial != self._state.terms.serial

    @property
    def owes_problem(self) -> bool:
        return self._told_problem != self.problem

    def note(self, news: DeviceNews) -> None:
        self.pending[news] = None

    def admit(self, news: DeviceNews) -> None:
        self.devices[news.number], self.alone = news, None if self._is_site else news

    def forget(self, news: DeviceNews) -> None:
        del self.devices[news.number]
        self.pending.pop(news, None)

    def introduce(self, news: DeviceNews, columns_too: bool = False) -> None:
        news.composer.start_over(columns_too)
        self.pending[news] = None
        self.owes_keyframe |= not self._is_site

    def demand_keyframe(self, columns_too: bool = False) -> None:
        self.owes_keyframe, self._told_problem = True, ""
        for news in self.devices.values():
            self.introduce(news, columns_too)

    def awaiting_piece(self, now: float) -> DeviceNews | None:
        """A device in whose name the next piece of a model can be asked for."""
        models, connection = self._state.models, self._connection
        if not (models.offers and models.partial and connection.may_ask(now)):
            return None
        wanted = models.partial.model
        waiting = (self.devices[n] for n, offer in models.offers.items() if offer.model == wanted)
        return next((news for news in waiting if news.composer.is_introduced), self.alone)

    def begin(
        self,
        first: DeviceNews | None,
        for_data: bool,
        now: float,
        replies: Sequence[frames.Uplink] = (),
        request: Request | None = None,
    ) -> PacketDraft:
        """With the link's frames, and those of the device that it is for."""
        account = self._account
        packet = PacketDraft(self._is_site, account.costs, self.owes_keyframe, for_data)
        if self.owes_terms:
            packet.link_frames.append(frames.TermsTaken(self._state.terms.serial))
        if self.owes_keyframe or account.usage_is_news:
            packet.link_frames.append(frames.Usage(account.total_bytes))
        if self.owes_problem:
            packet.link_frames.append(frames.Problem(self.problem))
        if now >= (self._values_at if self._is_site else self._connection.heartbeat_at):
            self._values_at = now + account.upkeep.heartbeat_s
            for news in self.devices.values() if self._state.terms.watched else ():
                news.device.values.refresh()
                self.pending[news] = None
        if first:
            packet.add(first, self._draft(first, packet, now, request), replies)
        return packet

    def fill(self, packet: PacketDraft, priority: Priority, now: float) -> None:
        """Add the history and the other devices. They take the bytes that are left, before any
        later news can."""
        for news, draft in packet.devices.items():
            self._add_changes(news, draft, packet, priority, now)
        for news in self.pending if self._is_site and self._connection.is_welcome else ():
            if news in packet.devices or news.device.read_until > now:
                continue
            draft = self._draft(news, packet, now)
            is_data = packet.is_data or draft.has_evidence
            if packet.wire_bytes_with(news, draft) <= self._spare(news, is_data, priority, now):
                if not packet.has_room_for(news, draft):
                    return
                packet.add(news, draft)
                self._add_changes(news, draft, packet, priority, now)

    def add_piece(self, packet: PacketDraft, now: float) -> None:
        account, partial = self._account, self._state.models.partial
        if (news := self.awaiting_piece(now)) and partial:
            # The bytes for a piece that did not come are free again.
            spare = account.spare(news.piece_priority, False, now) + account.reserved_bytes
            piece = want_piece(partial, spare - packet.wire_bytes, account.costs)
            packet.piece = piece and (news, piece)

    def commit(self, packet: PacketDraft, now: float) -> list[frames.Uplink]:
        """The packet is going. Return its frames."""
        state, contents = self._state, list(packet.link_frames)
        if frames.Usage in map(type, contents):
            self._account.usage_told()
        for news, draft in packet.devices.items():
            contents += self._commit_device(news, draft, packet, now)
        if packet.piece:
            contents += packet.addressed(packet.piece[0], [packet.piece[1]])
        if self.owes_keyframe:
            device = self.alone.device if self.alone else None
            contents.insert(
                0, keyframe(self._settings, state, self._connection, device, self.dropped)
            )
        self._told_serial, self._told_problem = state.terms.serial, self.problem
        self.owes_keyframe = False
        return contents

    def _draft(
        self, news: DeviceNews, packet: PacketDraft, now: float, request: Request | None = None
    ) -> DeviceDraft:
        """A limit per reading counts an upkeep packet only if it carries evidence. So under such a
        limit, evidence rides along only if it would be worth a packet of its own."""
        draft = news.composer.draft(now, request)
        if draft.has_evidence and not packet.is_data and self._account.has_limit_per_reading:
            cost, priority = packet.wire_bytes_with(news, draft), news.evidence_priority()
            is_early = news.is_held and not news.has_lasted(now)
            if is_early or self.throttle.shortfall_s(0, cost, priority, now):
                return news.composer.draft(now, evidence=False)
        return draft

    def _spare(self, news: DeviceNews, is_data: bool, priority: Priority, now: float) -> float:
        is_noisy = self.throttle.is_noisy(news, now) and news.evidence_priority() != Priority.ALARM
        return self._account.spare(Priority.BULK if is_noisy else priority, is_data, now)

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
        if self._account.windows:
            spare_bytes = self._spare(news, packet.is_data, priority, now) - packet.wire_bytes
        room_bytes = packet.room_bytes if self._connection.is_welcome else 2 * CHANGE_ROOM_BYTES
        news.composer.add_changes(draft, room_bytes, spare_bytes, now)

    def _commit_device(
        self, news: DeviceNews, draft: DeviceDraft, packet: PacketDraft, now: float
    ) -> Sequence[frames.Uplink]:
        was_introduced, was_throttled, throttled = (
            news.composer.is_introduced,
            news.throttled,
            False,
        )
        if self._is_site:
            self.throttle.charge(news, packet.bytes_of(news), now)
            throttled = packet.withholds(news) or self.throttle.holds_device(news, 1, now)
        news.commit(draft, throttled, self._account.upkeep.heartbeat_s, now)
        if news.is_told:
            self.pending.pop(news, None)
        own = draft.frames
        if draft.has_evidence and isinstance(own[-1], frames.Changes):
            own[-1] = own[-1].shortened(self._state.epoch)
        if self._is_site and not was_introduced:
            own.insert(0, news.device.introduction(self._settings.kind))
        return packet.addressed(news, own) if own or throttled != was_throttled else ()
