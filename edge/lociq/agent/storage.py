"""What an agent keeps on disk, and when it writes.

A power cut leaves each file as it was, or as it was to be. A file that is damaged costs only what
it held: the agent must start and run regardless. The device's wall clock is not used.
"""

import logging
import math
from collections.abc import Callable
from itertools import count
from typing import Protocol, TypeVar

import numpy as np

from lociq.agent.models import ModelCache, PartialModel
from lociq.agent.spool import HEAD, pack_records, parse_spool
from lociq.agent.state import AgentState
from lociq.common.bundle import Format
from lociq.common.errors import MalformedError
from lociq.protocol import codec
from lociq.protocol.frames import Stamp
from lociq.protocol.part import FORMAT, DevicePart, part_id
from lociq.protocol.terms import Policy, Terms

log = logging.getLogger(__name__)

PARTIAL_MODEL = Format("partial model", b"LQPM", version=1, max_bytes=FORMAT.max_bytes + 1024)
BURST_WRITES = 10
SUSTAINED_WRITE_S = 60.0
"""Changes are written at once, ten times over, and then at most once in this time."""
FIRST_MARK_S, LONGEST_MARK_S = 2.0, 1800.0
"""After a power cut, the last write is the last moment at which the device is known to have run.
So it writes again at the first of these after a change, and then at doubling intervals."""
LEAST_UNSAVED_BYTES = 256
LEAST_SPOOL_BYTES = 64 << 10
"""The spool is written anew once it has this size, and four times what it began with."""
_FRAMED_MODEL, _NO_MODEL = b"\x11", b"none"

_Loaded = TypeVar("_Loaded")


class Disk(Protocol):
    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""

    def write(self, name: str, content: bytes) -> None: ...

    def append(self, name: str, content: bytes) -> bool:
        """Return False if the file has to be written whole."""


class AgentStorage:
    """`clock_id` names the clock that `now` is on. While it stays the same, as it does until the
    machine reboots, the time between two starts is known."""

    def __init__(self, disk: Disk, clock_id: str, now: float) -> None:
        self._disk, self._clock_id = disk, clock_id
        self.state = self._read("spool", lambda b: parse_spool(b, clock_id, now)) or AgentState()
        self.state.changed_at = -math.inf
        parts = []
        for index in count():
            if part := self._read(_model_file(index), self._parse_model):
                parts.append(part)
            elif index:
                break
        self.state.models = ModelCache(parts, self._read("partial-model", _parse_partial))
        self._parts, self._partial_bytes = list(parts), 0
        self._rested_at = -math.inf
        self._written: dict[str, Stamp] = {}
        self._revision, self._room_bytes = self.state.revision, 0
        self._save_spool(now)

    def sync(self, now: float, is_waiting: bool = False) -> None:
        """Write what must not be lost. Call it before anything goes on the link.

        While a device waits for its limit to refill, the time that passes is saved. Otherwise each
        reboot would restart the wait.
        """
        has_new_models = self._sync_models()
        account, self._is_waiting = self.state.account, is_waiting
        is_uncovered = account.charged_bytes + account.reserved_bytes > self._covered_bytes
        is_urgent = has_new_models or self._essentials() != self._saved_essentials
        if is_urgent or is_uncovered or now >= self.next_wake():
            self._save_spool(now)

    def next_wake(self) -> float:
        if self.state.unsaved:
            return self._rested_at - (BURST_WRITES - 1) * SUSTAINED_WRITE_S
        if self._is_waiting:
            return self._rested_at + 10 * SUSTAINED_WRITE_S
        if (age_s := self._saved_at - self.state.changed_at) == math.inf:
            return math.inf
        mark_at = self._saved_at + min(max(age_s, FIRST_MARK_S), LONGEST_MARK_S)
        return max(mark_at, self._rested_at - BURST_WRITES / 2 * SUSTAINED_WRITE_S)

    def close(self, now: float) -> None:
        self._sync_models(whole=True)
        self._save_spool(now, stopping=True)

    def _essentials(self) -> object:
        state = self.state
        return (
            state.revision,
            state.reboot_epoch,
            state.terms,
            state.unanswered_connections,
            state.link_memory,
        )

    def _sync_models(self, whole: bool = False) -> bool:
        """Return whether they have changed."""
        models = self.state.models
        if has_changed := models.parts != self._parts:
            # From the last to the first, so that each model is on the disk at every moment.
            for index in reversed(range(max(len(models.parts), len(self._parts)))):
                if (new := models.parts[index : index + 1]) != self._parts[index : index + 1]:
                    self._disk.write(_model_file(index), new[0].blob if new else _NO_MODEL)
            self._parts = list(models.parts)
        partial = models.partial
        size = len(partial.content) if partial else 0
        # Rewritten only once it has grown by an eighth, so a download writes nine times its size.
        if size < self._partial_bytes or size > self._partial_bytes * (1 if whole else 1.125):
            self._partial_bytes = size
            self._disk.write("partial-model", _pack_partial(partial) if partial else b"")
        return has_changed

    def _save_spool(self, now: float, stopping: bool = False) -> None:
        state, account = self.state, self.state.account
        # The next start takes these as spent, unless this one stops in order.
        least_limit = min((window.limit.bytes for window in account.windows), default=0)
        unsaved_bytes = max(min(account.charged_bytes // 8, least_limit // 64), LEAST_UNSAVED_BYTES)
        unsaved_bytes += account.reserved_bytes
        self._covered_bytes = account.charged_bytes + unsaved_bytes if account.windows else math.inf
        self._saved_essentials, self._is_waiting, self._saved_at = self._essentials(), False, now
        self._rested_at = min(
            max(self._rested_at, now) + SUSTAINED_WRITE_S, now + BURST_WRITES * SUSTAINED_WRITE_S
        )
        more = {
            "clock": (self._clock_id, now),
            "unsaved_bytes": 0 if stopping else unsaved_bytes,
            "stopped": stopping,
        }
        sources = [source for source in state.unsaved if source in state.devices]
        can_add = self._room_bytes > 0 and self._revision == state.revision and not stopping
        added = pack_records(state, self._written, sources, more) if can_add else b""
        self._room_bytes -= len(added)
        if not (added and self._disk.append("spool", added)):
            sources, self._revision = list(state.devices), state.revision
            self._written.clear()
            self._disk.write("spool", whole := HEAD + pack_records(state, {}, sources, more))
            self._room_bytes = max(3 * len(whole), LEAST_SPOOL_BYTES)
        self._written |= {source: state.devices[source].journal.last for source in sources}
        state.unsaved.clear()

    def _read(self, name: str, parse: Callable[[bytes], _Loaded]) -> _Loaded | None:
        try:
            content = self._disk.read(name)
            return None if content is None else parse(content)
        except (OSError, MalformedError, LookupError, TypeError, ValueError) as error:
            log.warning("starting without the stored %s: %s", name, error)
            return None

    def _parse_model(self, content: bytes) -> DevicePart | None:
        if content == _NO_MODEL:
            return None
        if content.startswith(_FRAMED_MODEL):
            content = self._unframe(content)
        return DevicePart.unpack(content)

    def _unframe(self, content: bytes) -> bytes:
        """The first release kept the frame that brought a model: a stamp, six numbers of its
        terms, the model's id, and the model."""
        numbers, at = [], 1
        for _ in range(9):
            number, at = codec.read_varint(content, at)
            numbers.append(number)
        if part_id(content[at:]) != numbers[-1]:
            raise MalformedError("a model that does not match its digest")
        if self.state.terms == Terms():
            self.state.terms = Terms(0, Policy(numbers[2]), numbers[3])
        return content[at:]


def _model_file(index: int) -> str:
    return ("model", "spare-model")[index] if index < 2 else f"model-{index}"


def _pack_partial(partial: PartialModel) -> bytes:
    content = np.frombuffer(bytes(partial.content), np.uint8)
    return PARTIAL_MODEL.pack({"model": partial.model, "size": partial.size}, {"content": content})


def _parse_partial(blob: bytes) -> PartialModel | None:
    if not blob:  # the download has ended
        return None
    meta, arrays = PARTIAL_MODEL.unpack(blob)
    return PartialModel(meta["model"], meta["size"], bytearray(arrays["content"].tobytes()))
