"""The one way in which a plug-in's state outlives a restart: as a bundle of JSON and arrays."""

from typing import Any

from lociq.common.bundle import Arrays, Format
from lociq.fleet.plugin import Plugin

Json = dict[str, Any]


class SavedPlugin(Plugin):
    """Set `changed` whenever `snapshot` would give something new."""

    format: Format
    changed = False

    def snapshot(self) -> tuple[Json, Arrays]:
        raise NotImplementedError

    def restore(self, meta: Json, arrays: Arrays, now: float) -> None:
        """It need check nothing: a missing key or a wrong type is reported as damage."""
        raise NotImplementedError

    def save(self) -> bytes | None:
        changed, self.changed = self.changed, False
        return self.format.pack(*self.snapshot()) if changed else None

    def load(self, saved: bytes, now: float) -> None:
        with self.format.reading():
            self.restore(*self.format.unpack(saved), now)
