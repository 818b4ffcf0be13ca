"""What a device keeps on disk: its models, its count of starts, and the spool of its changes.

Each file is replaced whole, so a power cut leaves the old or the new. A file that is damaged, or a
disk that is full, costs only what the file held: the agent must start and run regardless.
"""

import logging
import os
import time
from pathlib import Path

from lociq.agent.journal import Entry, Journal
from lociq.agent.models import ModelCache
from lociq.common.bundle import Format
from lociq.common.errors import MalformedError
from lociq.common.files import write_atomically
from lociq.protocol import frames

log = logging.getLogger(__name__)

SPOOL = Format("spool", b"LQSP", version=1, max_bytes=4 << 20)
_MODEL_FILES = ("model", "spare-model")


def default_state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path("~/.local/state").expanduser()) / "lociq"


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._failing = False

    def load_shelf(self) -> ModelCache:
        shelf = ModelCache()
        for name in reversed(_MODEL_FILES):
            try:
                frame = frames.decode_downlink((self.path / name).read_bytes())
                if not isinstance(frame, frames.NewModel):
                    raise MalformedError("not a model")
                shelf.take(frame)
            except (OSError, MalformedError) as error:
                self._ignore(name, error)
        return shelf

    def save_shelf(self, shelf: ModelCache) -> None:
        # The spare goes first, so that the model in use is on the disk at every moment.
        for name, frame in reversed(list(zip(_MODEL_FILES, shelf.frames, strict=False))):
            self._write(name, frames.encode(frame))

    def load_spool(self, now: float) -> tuple[int, Journal]:
        """The last start's epoch, and the journal with its times moved to the clock of `now`."""
        try:
            meta, _ = SPOOL.unpack((self.path / "spool").read_bytes())
            wall_now = time.time()
            entries = [
                Entry(
                    frames.Stamp(int(epoch), int(seq)),
                    now - max(wall_now - wall_time, 0),
                    str(state),
                    float(confidence),
                )
                for epoch, seq, wall_time, state, confidence in meta["changes"]
            ]
            return int(meta["epoch"]), Journal(entries)
        except (OSError, MalformedError, KeyError, TypeError, ValueError) as error:
            self._ignore("spool", error)
            return 0, Journal()

    def save_spool(self, epoch: int, journal: Journal, now: float) -> None:
        """The wall clock is read only here and at the start, so its steps disturb nothing."""
        offset_s = time.time() - now
        changes = [
            (*entry.stamp, round(entry.at + offset_s, 1), entry.state, round(entry.confidence, 2))
            for entry in journal.entries
        ]
        self._write("spool", SPOOL.pack({"epoch": epoch, "changes": changes}, {}))

    def _write(self, name: str, content: bytes) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            write_atomically(self.path / name, content)
            self._failing = False
        except OSError as error:
            if not self._failing:
                log.warning(
                    "cannot save %s (%s); check --state-dir", self.path / name, error.strerror
                )
            self._failing = True

    def _ignore(self, name: str, error: Exception) -> None:
        if not isinstance(error, FileNotFoundError):
            log.warning("starting without %s: %s", self.path / name, error)
