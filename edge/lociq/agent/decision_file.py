"""The device's own decision as JSON, for programs on the device that must act with no link."""

import json
import logging
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from lociq.agent.decider import Decision
from lociq.common.files import write_atomically

log = logging.getLogger(__name__)


class DecisionFile:
    def __init__(self, path: Path | None) -> None:
        """`-` stands for standard output."""
        self._path = path
        self._failing = False
        self._has_started = False

    def show(self, decision: Decision | None, problem: str) -> bool:
        """Return whether it was written."""
        if self._path is None:
            return True
        line = json.dumps(
            {
                "time": datetime.now(UTC).isoformat(timespec="seconds"),
                "state": decision and decision.state,
                "confidence": decision and round(decision.confidence, 3),
                "problem": problem or None,
            }
        )
        if self._path == Path("-"):
            # At the start a file must lose the last run's state. A stream holds none.
            if decision or self._has_started:
                print(line, flush=True)
            self._has_started = True
            return True
        try:
            write_atomically(self._path, f"{line}\n".encode())
            self._failing = False
        except OSError as error:
            if not self._failing:
                log.warning("cannot write %s (%s); will keep trying", self._path, error.strerror)
                with suppress(OSError):  # no decision is safer than an old one
                    self._path.unlink()
            self._failing = True
        return not self._failing
