"""What a device keeps on disk, in which form, and when it writes.

Each file is replaced whole, so a power cut leaves the old or the new. A file that is damaged costs
only what it held: the agent must start and run regardless. The device's wall clock is not used.
"""

import logging
import math
import time
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

from lociq.agent.journal import Journal, JournalEntry
from lociq.agent.models import ModelCache, PartialModel
from lociq.agent.state import AgentState
from lociq.common.bundle import Format
from lociq.common.errors import MalformedError
from lociq.protocol import frames, packets, v1
from lociq.protocol.frames import NEVER, Stamp
from lociq.protocol.part import FORMAT, DevicePart, part_id
from lociq.protocol.terms import Terms

log = logging.getLogger(__name__)

SPOOL = Format("spool", b"LQSP", version=2, max_bytes=4 << 20)
FIRST_SPOOL = Format("spool", b"LQSP", version=1, max_bytes=4 << 20)
PARTIAL_MODEL = Format("partial model", b"LQPM", version=1, max_bytes=FORMAT.max_bytes + 1024)
BURST_WRITES = 10
SUSTAINED_WRITE_S = 60.0
"""Changes are written at once, ten times over, and then at most once in this time."""
LEAST_UNSAVED_BYTES = 256
_MODEL_FILES = ("model", "spare-model")

_Loaded = TypeVar("_Loaded")


class Disk(Protocol):
    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""

    def write(self, name: str, content: bytes) -> None: ...


class AgentStorage:
    """`clock_id` names the clock that `now` is on. While it stays the same, as it does until the
    machine reboots, the time between two starts is known."""

    def __init__(self, disk: Disk, clock_id: str, now: float) -> None:
        self._disk, self._clock_id = disk, clock_id
        self.state = self._read("spool", lambda blob: self._parse_spool(blob, now)) or AgentState()
        parts = filter(None, (self._read(name, self._parse_model) for name in _MODEL_FILES))
        self.state.models = ModelCache(parts, self._read("partial-model", _parse_partial))
        self._parts, self._partial_bytes = list(self.state.models.parts), 0
        self._rested_at = -math.inf
        self._save_spool(now)

    def sync(self, now: float, is_waiting: bool = False) -> None:
        """Write what must not be lost. Call it before anything goes on the link.

        A device that `is_waiting` for bytes saves the time that passes, or reboots would undo it.
        """
        self._sync_models()
        state = self.state
        account = state.account
        is_uncovered = account.charged_bytes + account.reserved_bytes > self._covered_bytes
        self._is_waiting = is_waiting
        is_urgent = self._essentials() != self._saved_essentials
        if is_urgent or is_uncovered or now >= self.next_wake():
            self._save_spool(now)

    def next_wake(self) -> float:
        if self.state.journal.last != self._saved_change:
            return self._rested_at - (BURST_WRITES - 1) * SUSTAINED_WRITE_S
        return self._rested_at + 10 * SUSTAINED_WRITE_S if self._is_waiting else math.inf

    def close(self, now: float) -> None:
        self._sync_models(whole=True)
        self._save_spool(now, stopping=True)

    def _essentials(self) -> object:
        state = self.state
        return (
            state.epoch,
            state.reboot_epoch,
            state.terms,
            state.calibration,
            state.unanswered_connections,
            state.link_memory,
        )

    def _sync_models(self, whole: bool = False) -> None:
        models = self.state.models
        if models.parts != self._parts:
            self._parts = list(models.parts)
            # The spare goes first, so that the model in use is on the disk at every moment.
            for name, part in reversed(list(zip(_MODEL_FILES, models.parts, strict=False))):
                self._disk.write(name, part.blob)
        partial = models.partial
        size = len(partial.content) if partial else 0
        # Rewritten only once it has grown by an eighth, so a download writes nine times its size.
        if size < self._partial_bytes or size > self._partial_bytes * (1 if whole else 1.125):
            self._partial_bytes = size
            self._disk.write("partial-model", _pack_partial(partial) if partial else b"")

    def _save_spool(self, now: float, stopping: bool = False) -> None:
        state, account = self.state, self.state.account
        # The next start takes these as spent, unless this one stops in order.
        least_limit = min((window.limit.bytes for window in account.windows), default=0)
        unsaved_bytes = max(min(account.charged_bytes // 8, least_limit // 64), LEAST_UNSAVED_BYTES)
        unsaved_bytes += account.reserved_bytes
        self._covered_bytes = account.charged_bytes + unsaved_bytes if account.windows else math.inf
        self._saved_change = state.journal.last
        self._saved_essentials, self._is_waiting = self._essentials(), False
        self._rested_at = min(
            max(self._rested_at, now) + SUSTAINED_WRITE_S, now + BURST_WRITES * SUSTAINED_WRITE_S
        )
        orders = packets.DownlinkPacket(0, [state.terms, state.calibration])
        meta = {
            "epoch": state.epoch,
            "clock": (self._clock_id, now),
            "central_offset_s": state.central_offset_s,
            "reboot_epoch": state.reboot_epoch,
            "orders": packets.encode_downlink(orders).hex(),
            "account": account.save(),
            "unsaved_bytes": 0 if stopping else unsaved_bytes,
            "link": state.link_memory,
            "unanswered_connections": state.unanswered_connections,
            "last_change": state.journal.last,
            "sent_change": state.journal.sent,
            "changes": [
                (*e.stamp, round(e.at, 2), e.state, e.percent) for e in state.journal.entries
            ],
        }
        self._disk.write("spool", SPOOL.pack(meta, {}))

    def _read(self, name: str, parse: Callable[[bytes], _Loaded]) -> _Loaded | None:
        try:
            content = self._disk.read(name)
            return None if content is None else parse(content)
        except (OSError, MalformedError, KeyError, TypeError, ValueError) as error:
            log.warning("starting without the stored %s: %s", name, error)
            return None

    def _parse_model(self, content: bytes) -> DevicePart:
        if not v1.is_v1(content):
            return DevicePart.unpack(content)
        frame = v1.decode_downlink(content)  # the first release kept the frame that brought it
        if not isinstance(frame, v1.V1NewModel) or part_id(frame.blob) != frame.model:
            raise MalformedError("a model that does not match its digest")
        if self.state.terms == Terms():
            self.state.terms = Terms(0, frame.terms.policy, frame.terms.price_code)
        return DevicePart.unpack(frame.blob)

    def _parse_spool(self, blob: bytes, now: float) -> AgentState:
        if blob[4:5] == bytes([FIRST_SPOOL.version]):
            return _upgrade_spool(FIRST_SPOOL.unpack(blob)[0], now)
        meta, _ = SPOOL.unpack(blob)
        clock_id, saved_at = meta["clock"]
        # On another clock, no time is taken to have passed, until the central says how much has.
        has_rebooted = clock_id != self._clock_id
        shift_s = now - saved_at if has_rebooted else 0.0
        entries = (
            JournalEntry(Stamp(epoch, seq), at + shift_s, state, percent)
            for epoch, seq, at, state, percent in meta["changes"]
        )
        terms, calibration = packets.decode_downlink(bytes.fromhex(meta["orders"])).frames
        assert isinstance(terms, Terms)
        assert isinstance(calibration, frames.Calibrate)
        offset_s = meta["central_offset_s"]
        state = AgentState(
            epoch=meta["epoch"] + 1,
            terms=terms,
            calibration=calibration,
            journal=Journal(entries, Stamp(*meta["last_change"]), Stamp(*meta["sent_change"])),
            link_memory=meta["link"],
            unanswered_connections=meta["unanswered_connections"],
            central_offset_s=None if offset_s is None else offset_s - shift_s,
            reboot_epoch=meta["epoch"] + 1 if has_rebooted else meta["reboot_epoch"],
        )
        state.account.load(
            meta["account"], shift_s if has_rebooted else None, meta["unsaved_bytes"], now
        )
        return state


def _upgrade_spool(meta: dict[str, Any], now: float) -> AgentState:
    """The first release stored times by the wall clock, which may have stepped back since."""
    rows = meta["changes"]
    wall_now = max([time.time(), *(wall_time for _, _, wall_time, _, _ in rows)])
    entries = [
        JournalEntry(
            Stamp(epoch, seq), now - (wall_now - wall_time), str(state), round(100 * share)
        )
        for epoch, seq, wall_time, state, share in rows
    ]
    last = entries[-1].stamp if entries else NEVER
    return AgentState(epoch=int(meta["epoch"]) + 1, journal=Journal(entries, last, last))


def _pack_partial(partial: PartialModel) -> bytes:
    content = np.frombuffer(bytes(partial.content), np.uint8)
    return PARTIAL_MODEL.pack({"model": partial.model, "size": partial.size}, {"content": content})


def _parse_partial(blob: bytes) -> PartialModel | None:
    if not blob:  # the download has ended
        return None
    meta, arrays = PARTIAL_MODEL.unpack(blob)
    return PartialModel(meta["model"], meta["size"], bytearray(arrays["content"].tobytes()))
