"""Where each `--context` gets its value: the reading, the subject, the clock, or a message."""

import json
from collections.abc import Callable, Sequence

from lociq.bandits.contexts import MAX_CONTEXTS
from lociq.common.arrays import Readings
from lociq.common.errors import LociqError, MalformedError
from lociq.fleet.layout import Layout
from lociq.model.model import Model
from lociq.parsing.names import position

MAX_MESSAGE_BYTES = 1 << 16
MAX_SUBJECTS = 200_000

Value = float | str | None
Situation = tuple[str, float, dict[str, Value]]
"""A subject's name, the time, and the outside contexts. A replay takes them from the trace."""


class ContextSources:
    def __init__(self, names: Sequence[str], model: Model) -> None:
        self.names = tuple(dict.fromkeys(names))
        if len(self.names) > MAX_CONTEXTS:
            raise LociqError(
                f"{len(self.names)} contexts are too many; give at most {MAX_CONTEXTS}"
            )
        features = Layout(model).features
        self._columns: dict[str, int] = {}
        self._kinds: dict[str, str] = {}
        for name in self.names:
            # A model with windows has statistics of a column in place of the column.
            found = (position(spelling, features) for spelling in (name, f"{name}_mean"))
            if (column := next((index for index in found if index is not None), None)) is not None:
                self._columns[name] = column
            elif position(name, [model.columns.label or "label"]) is not None:
                raise LociqError(f"--context {name} is the label; name what is known beforehand")
            elif name.lower() in ("device", (model.columns.source or "source").lower(), "hour"):
                self._kinds[name] = "hour" if name.lower() == "hour" else "device"
        self.outside = [n for n in self.names if n not in self._columns and n not in self._kinds]
        """The contexts that no reading carries."""
        self.unordered = [name for name, kind in self._kinds.items() if kind == "device"]
        self._told: dict[str, dict[str, Value]] = {}
        self.situate: Callable[[str, float], Situation] = self._as_told

    def values(self, subject: str, reading: Readings, now: float) -> list[Value]:
        name, time_s, outside = self.situate(subject, now)
        given: dict[str, Value] = {"device": name, "hour": time_s / 3600 % 24}
        known = outside | {context: given[kind] for context, kind in self._kinds.items()}
        known |= {context: float(reading[column]) for context, column in self._columns.items()}
        return [known.get(context) for context in self.names]

    def tell(self, subject: str, payload: bytes) -> None:
        """Replace the outside contexts of a subject, or with none those of the whole fleet."""
        is_full = len(self._told) >= MAX_SUBJECTS and subject not in self._told
        if len(payload) > MAX_MESSAGE_BYTES or is_full:
            raise MalformedError("contexts over the limit of 64 KiB each or 200,000 subjects")
        try:
            told = json.loads(payload or b"{}", parse_int=float)
            kept = {name: value for name, value in told.items() if name in self.outside}
        except (ValueError, AttributeError, RecursionError):
            raise MalformedError('no JSON object; send one like {"weather": "rain"}') from None
        if any(isinstance(value, dict | list) for value in kept.values()):
            raise MalformedError("a context that is a list or an object; send a number or a text")
        self._told[subject] = {k: v[:256] if isinstance(v, str) else v for k, v in kept.items()}

    def _as_told(self, subject: str, now: float) -> Situation:
        return subject, now, self._told.get("", {}) | self._told.get(subject, {})
