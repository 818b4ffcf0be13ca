"""The folder that holds a device's files. A full or failing card must not stop the agent."""

import logging
import os
import uuid
from pathlib import Path

from lociq.common.files import write_atomically

log = logging.getLogger(__name__)

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def clock_id() -> str:
    """The same until the machine reboots, where Linux tells; otherwise new at each start."""
    try:
        return _BOOT_ID.read_text().strip()
    except OSError:
        return str(uuid.uuid4())


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._unwritten: dict[str, bytes] = {}

    def read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, name: str, content: bytes) -> None:
        """A file that cannot be written is tried again with the next."""
        was_failing = bool(self._unwritten)
        self._unwritten[name] = content
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            for pending in list(self._unwritten):
                write_atomically(self.path / pending, self._unwritten[pending])
                del self._unwritten[pending]
        except OSError as error:
            if not was_failing:
                log.warning(
                    "cannot save %s (%s); check --state-dir", self.path / name, error.strerror
                )

    def append(self, name: str, content: bytes) -> bool:
        """Return False if the file has to be written whole."""
        if self._unwritten:
            return False
        try:
            with (self.path / name).open("r+b") as file:
                file.seek(0, os.SEEK_END)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            return False
        return True
