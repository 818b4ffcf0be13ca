"""A packet while it is put together: the link's frames, each device's, and what they will cost."""

import math
from collections.abc import Iterator, Sequence

from lociq.agent.composer import DeviceDraft
from lociq.agent.connection import Connection
from lociq.agent.local import LocalDevice
from lociq.agent.models import PartialModel
from lociq.agent.occasions import DeviceNews
from lociq.agent.settings import AgentSettings
from lociq.agent.state import AgentState
from lociq.protocol import frames
from lociq.protocol.frames import Flags
from lociq.protocol.packets import MAX_FRAMES, MAX_PIECE_BYTES, frame_bytes
from lociq.transport.costs import WireCosts

LEAST_PIECE_BYTES = 256
MOST_DEVICES = MAX_FRAMES // 8
"""In one packet, since each may take so many frames."""
_HEADER_BYTES, _KEYFRAME_BYTES, _PIECE_FRAME_BYTES = 6, 48, 16
_ADDRESS_BYTES, _INTRODUCTION_BYTES = 4, 32


class PacketDraft:
    def __init__(self, is_site: bool, costs: WireCosts, has_keyframe: bool, for_data: bool) -> None:
        self.link_frames: list[frames.Uplink] = []
        self.devices: dict[DeviceNews, DeviceDraft] = {}
        """The first is the one that the packet is sent for."""
        self.piece: tuple[DeviceNews, frames.WantPiece] | None = None
        self.is_data, self.has_evidence = for_data, False
        self.is_full = False
        self._is_site, self._costs = is_site, costs
        self._settled_bytes = _HEADER_BYTES + has_keyframe * _KEYFRAME_BYTES
        """With all the devices but the last, whose changes may be yet to come."""

    def add(
        self, news: DeviceNews, draft: DeviceDraft, replies: Sequence[frames.Uplink] = ()
    ) -> None:
        if self.devices:
            self._settled_bytes += self._length_of(*next(reversed(self.devices.items())))
        draft.frames.extend(replies)
        self.devices[news] = draft
        self.has_evidence |= draft.has_evidence
        self.is_data |= draft.has_evidence

    @property
    def wire_bytes(self) -> int:
        return self._costs.up(self._length)

    @property
    def room_bytes(self) -> int:
        return self._costs.max_packet_bytes - (self._length if self._is_site else 0)

    @property
    def answer_bytes(self) -> int:
        return _most_answer_bytes(self._costs, self.piece[1].length) if self.piece else 0

    def wire_bytes_with(self, news: DeviceNews, draft: DeviceDraft) -> int:
        return self._costs.up(self._length + self._length_of(news, draft))

    def has_room_for(self, news: DeviceNews, draft: DeviceDraft) -> bool:
        is_long = self._length_of(news, draft) + _INTRODUCTION_BYTES > self.room_bytes
        self.is_full = bool(self.devices) and (is_long or len(self.devices) >= MOST_DEVICES)
        return not self.is_full

    def bytes_of(self, news: DeviceNews) -> int:
        """The device that a packet of data is sent for pays for the packet's headers."""
        is_first = self.is_data and news is next(iter(self.devices))
        own_bytes = sum(map(frame_bytes, self.devices[news].frames))
        return own_bytes + is_first * self._costs.uplink_bytes

    def withholds(self, news: DeviceNews) -> bool:
        return news.composer.has_evidence and not self.devices[news].has_evidence

    def addressed(self, news: DeviceNews, own: Sequence[frames.Uplink]) -> Sequence[frames.Uplink]:
        return [frames.FromDevice(news.number, news.throttled), *own] if self._is_site else own

    def gist(self) -> Iterator[frames.Uplink]:
        yield from self.link_frames
        for news, draft in self.devices.items():
            yield from self.addressed(news, draft.frames)
        if self.piece:
            yield self.piece[1]

    @property
    def _length(self) -> int:
        last = self._length_of(*next(reversed(self.devices.items()))) if self.devices else 0
        return self._settled_bytes + sum(map(frame_bytes, self.link_frames)) + last

    def _length_of(self, news: DeviceNews, draft: DeviceDraft) -> int:
        length = sum(map(frame_bytes, draft.frames)) + self._is_site * _ADDRESS_BYTES
        if self._is_site and not news.composer.is_introduced:
            length += _INTRODUCTION_BYTES + len(news.device.name) + len(news.device.source.encode())
        return length


def keyframe(
    settings: AgentSettings,
    state: AgentState,
    connection: Connection,
    alone: LocalDevice | None,
    dropped: int,
) -> frames.Keyframe:
    """It introduces the device as well, if that has the link to itself."""
    own = alone.introduction(settings.kind) if alone else frames.Introduction("")
    account, costs = state.account, state.account.costs
    flags = {
        Flags.UNANSWERED: not connection.is_welcome,
        Flags.SLEEPS: account.upkeep.sleeps,
        Flags.DATAGRAM: costs.datagram,
        Flags.ECONOMISES: account.economises,
        Flags.REBOOTED: state.reboot_epoch,
        Flags.SITE: settings.site,
    }
    return frames.Keyframe(
        stamp=connection.stamp,
        boot=connection.boot,
        connection=connection.number,
        flags=own.flags + sum(flag for flag, is_set in flags.items() if is_set),
        model=own.model,
        terms_serial=state.terms.serial,
        last_change=own.last_change,
        heartbeat_s=account.upkeep.heartbeat_s,
        uplink_bytes=costs.uplink_bytes,
        downlink_bytes=costs.downlink_bytes,
        connection_bytes=costs.connection_bytes,
        keepalive_bytes_per_day=round(86400 * costs.keepalive_bytes_per_s),
        dropped=dropped,
        calibration=own.calibration,
        group=settings.group,
        role=settings.role,
        kind=own.kind,
        refused_model=own.refused_model,
    )


def want_piece(
    partial: PartialModel, room_bytes: float, costs: WireCosts
) -> frames.WantPiece | None:
    """The largest next piece whose request and answer fit into `room_bytes`."""
    length = min(partial.missing_bytes, min(costs.max_packet_bytes, MAX_PIECE_BYTES) - 32)
    if (cost := _most_answer_bytes(costs, length) + _PIECE_FRAME_BYTES) > room_bytes:
        length -= math.ceil((cost - room_bytes) / _copies(costs))
    if length < min(partial.missing_bytes, LEAST_PIECE_BYTES):
        return None
    return frames.WantPiece(partial.model, len(partial.content), length)


def worthwhile_piece_bytes(costs: WireCosts) -> int:
    return _most_answer_bytes(costs, 3 * LEAST_PIECE_BYTES // 2)


def _most_answer_bytes(costs: WireCosts, piece_bytes: int) -> int:
    return _copies(costs) * costs.down(piece_bytes + _PIECE_FRAME_BYTES)


def _copies(costs: WireCosts) -> int:
    """A gateway sends its answer again for each of a request's three retransmissions."""
    return 4 if costs.datagram else 1
