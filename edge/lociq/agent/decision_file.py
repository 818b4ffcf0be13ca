"""The device's own decision as JSON, for programs on the device that must act with no link."""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from lociq.agent.live import View
from lociq.agent.state import ALONE
from lociq.common.files import write_atomically

log = logging.getLogger(__name__)


class DecisionFile:
    def __init__(self, path: Path | None) -> None:
        """`-` stands for standard output."""
        self._path = path
        self._failing = False
        self._lines: dict[str, str] = {}

    def show(self, views: Mapping[str, View]) -> bool:
        """A file holds a line for each device. Return whether it was written."""
        if self._path is None:
            return True
        for source, (decision, problem) in views.items():
            fields = {
                "time": datetime.now(UTC).isoformat(timespec="seconds"),
                **({} if source == ALONE else {"source": source}),
                "state": decision and decision.state,
                "confidence": decision and round(decision.confidence, 3),
                "problem": problem or None,
            }
            # At the start a file must lose the last run's state. A stream holds none.
            if self._path == Path("-") and (decision or source in self._lines):
                print(json.dumps(fields), flush=True)
            self._lines[source] = f"{json.dumps(fields)}\n"
        if self._path == Path("-"):
            return True
        try:
            write_atomically(self._path, "".join(self._lines.values()).encode())
            self._failing = False
        except OSError as error:
            if not self._failing:
                log.warning("cannot write %s (%s); will keep trying", self._path, error.strerror)
                with suppress(OSError):  # no decision is safer than an old one
                    self._path.unlink()
            self._failing = True
        return not self._failing
