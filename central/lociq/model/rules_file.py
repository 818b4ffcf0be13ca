"""Reading and writing a rules file. Every mistake is reported with its line."""

import json
import re
import tomllib
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple, TypeVar

from lociq.common.durations import parse_duration
from lociq.common.errors import LociqError
from lociq.protocol.part import DevicePart
from lociq.traces.names import class_key, class_name, listed

MAX_BYTES, MAX_STATES, MAX_THRESHOLDS = 64 << 10, 64, 256
_STATE_KEYS = ("name", "when", "delay_on", "delay_off", "after", "lasts", "alarm")
_SIDES = ("above", "below")
_LARGEST = 1e38

_Path = tuple[str | int, ...]
"""The keys that lead to a value."""
_Value = TypeVar("_Value")


class ColumnTest(NamedTuple):
    column: str
    side: str
    value: float
    hysteresis: float = 0.0

    def includes(self, other: "ColumnTest") -> bool:
        """Whether this holds whenever the other does."""
        sign = 1 if self.side == "above" else -1
        own, others = sign * self.value, sign * other.value
        lets_go_later = own - self.hysteresis <= others - other.hysteresis
        return self[:2] == other[:2] and own <= others and lets_go_later


class StateEntry(NamedTuple):
    name: str
    when: tuple[ColumnTest, ...] = ()
    delay_on_s: float = 0.0
    delay_off_s: float = 0.0
    after: str | None = None
    lasts_s: float | None = None
    is_alarm: bool = False

    def hides(self, later: "StateEntry") -> bool:
        return (
            not self.after
            and all(any(own.includes(other) for other in later.when) for own in self.when)
            and self.delay_on_s <= later.delay_on_s
            and (not self.when or self.delay_off_s >= later.delay_off_s)
        )


class RulesFile:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_BYTES:
            raise LociqError(f"the rules are over the limit of {MAX_BYTES >> 10} KiB")
        text = plain(text)
        self._lines = text.split("\n")
        try:
            self._content = content = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            found = re.fullmatch(r"(.*) \(at (?:line (\d+)|end of).*", str(error), re.DOTALL)
            line, cause = (found[2], found[1]) if found else (None, str(error))
            raise LociqError(
                f"line {line or len(text.rstrip().splitlines())}: this is not TOML ({cause}); "
                'text and times go in straight quotes, as in delay_off = "10min"'
            ) from error
        if content.get("version", 1) not in (1, "1"):
            raise self.error(("version",), "this lociq reads rules of version 1; upgrade lociq")
        self._refuse_other_keys((), content, ("version", "model", "state"))
        self.model_path = self._get(("model",), _text)
        tables: Any = content.get("state")
        self._tables: list[dict[str, Any]] = tables
        if not (isinstance(tables, list) and tables and all(isinstance(t, dict) for t in tables)):
            raise self.error(("state",), "begin each state with the line [[state]]")
        if len(tables) > MAX_STATES:
            raise self.error(("state", MAX_STATES), f"there may be at most {MAX_STATES} states")

    def states(self, learned: DevicePart | None = None) -> list[StateEntry]:
        """`learned` is the part of the model that the file names."""
        states = [self._state(index, learned) for index in range(len(self._tables))]
        names = [*(state.name for state in states), *(learned.classes if learned else ())]
        spelt = {class_key(name): name for name in names} | {name: name for name in names}
        for index, state in enumerate(states):
            if state.after and (same := spelt.get(state.after, spelt.get(class_key(state.after)))):
                states[index] = state._replace(after=same)
            elif state.after:
                cause = f"there is no state {state.after!r}; {nearest(state.after, names)}"
                raise self.error(("state", index, "after"), cause)
            if not (state.when or state.after) and learned and state.name not in learned.classes:
                cause = f"{state.name!r} needs `when` or `after`, as the model has no such state"
                raise self.error(("state", index), cause)
        for index, state in enumerate(states):
            self._refuse_circle(states, index)
            for earlier in states[:index]:
                if earlier.hides(state) and (earlier.when or not learned):
                    raise self.error(
                        ("state", index),
                        f"{state.name!r} can never hold, as {earlier.name!r} comes first and holds "
                        "whenever it would; put it before that state",
                    )
        if sum(len(state.when) for state in states) > MAX_THRESHOLDS:
            raise self.error(("state",), f"there may be at most {MAX_THRESHOLDS} thresholds")
        if not (learned or any(state.when for state in states)):
            raise self.error(("state",), "no state has a condition, such as when.power.above = 10")
        if not learned and (states[-1].when or states[-1].after):
            raise self.error(
                ("state", len(states) - 1),
                "nothing says what the state is when none of these holds; "
                'end with one that has only a name, such as "off"',
            )
        return states

    def _state(self, index: int, learned: DevicePart | None) -> StateEntry:
        at: _Path = ("state", index)
        self._refuse_other_keys(at, self._tables[index], _STATE_KEYS)
        if not (name := self._get((*at, "name"), _state_name)):
            raise self.error(at, 'a state needs a name, as in name = "running"')
        when: list[ColumnTest] = []
        for path, column in self._columns((*at, "when")):
            if learned and column not in learned.features:
                cause = f"the model has no column {column!r}; {nearest(column, learned.features)}"
                raise self.error(path, cause)
            when += self._tests(path, column, name)
        state = StateEntry(
            name,
            tuple(when),
            self._get((*at, "delay_on"), _seconds) or 0.0,
            self._get((*at, "delay_off"), _seconds) or 0.0,
            self._get((*at, "after"), _state_name),
            self._get((*at, "lasts"), _seconds),
            self._get((*at, "alarm"), _flag) or False,
        )
        if state.lasts_s == 0:
            raise self.error((*at, "lasts"), f"{name!r} can never hold, as it lasts no time")
        for key, needs in (("lasts", "after"), ("delay_on", "when"), ("delay_off", "when")):
            if key in self._tables[index] and not getattr(state, needs):
                raise self.error((*at, key), f"`{key}` needs `{needs}` in the same state")
        return state

    def _columns(self, path: _Path) -> Iterator[tuple[_Path, str]]:
        """A name with dots, such as ENERGY.Power, is nested tables unless it is quoted."""
        if (table := self._get(path, _table)) is None:
            return
        if len(path) > 3 and not (table and all(isinstance(v, dict) for v in table.values())):
            yield path, ".".join(map(str, path[3:]))
        else:
            for key in table:
                yield from self._columns((*path, key))

    def _tests(self, path: _Path, column: str, state: str) -> list[ColumnTest]:
        self._refuse_other_keys(path, self.table_at(self._content, path), (*_SIDES, "hysteresis"))
        limits = {side: self._get((*path, side), number) for side in _SIDES}
        if (hysteresis := self._get((*path, "hysteresis"), number) or 0.0) < 0:
            raise self.error((*path, "hysteresis"), "`hysteresis` cannot be negative")
        tests = [ColumnTest(column, s, v, hysteresis) for s, v in limits.items() if v is not None]
        if not tests:
            raise self.error(path, f"{column!r} needs `above` or `below`")
        if len(tests) == 2 and tests[0].value >= tests[1].value:
            raise self.error(
                (*path, "below"),
                f"{state!r} can never hold, as no value is both above {tests[0].value:g} and below "
                f"{tests[1].value:g}; for one or the other, list the state twice",
            )
        return tests

    def _refuse_circle(self, states: list[StateEntry], index: int) -> None:
        chain, follows = [states[index].name], {state.name: state.after for state in states}
        while after := follows.get(chain[-1]):
            chain.append(after)
            if after in chain[:-1]:
                cause = f"`after` goes in a circle ({' after '.join(chain)}), so none can begin"
                raise self.error(("state", index, "after"), cause)

    def _refuse_other_keys(self, path: _Path, table: dict[str, Any], keys: Sequence[str]) -> None:
        for key in table:
            if key not in keys:
                raise self.error(
                    (*path, key), f"there is no key {key[:40]!r}; {nearest(key, keys)}"
                )

    def _get(self, path: _Path, convert: Callable[[Any], _Value]) -> _Value | None:
        if (value := self.table_at(self._content, path)) is None:
            return None
        try:
            return convert(value)
        except LociqError as error:
            raise self.error(path, f"`{path[-1]}`: {error}") from error

    def path_of(self, state: str | None, column: str, side: str | None) -> _Path | None:
        """Of the first such threshold. None matches any state or side."""
        paths = (
            (*path, key)
            for index, table in enumerate(self._tables)
            if state in (None, _state_name(table["name"]))
            for path, name in self._columns(("state", index, "when"))
            for key in self.table_at(self._content, path)
            if name == column and side in (None, key)
        )
        return next(paths, None)

    @staticmethod
    def table_at(content: Any, path: _Path) -> Any:
        try:
            for key in path:
                content = content[key]
        except LookupError:
            return None
        return content

    def line_of(self, path: _Path) -> int:
        """tomllib keeps no positions, so this finds the fewest leading lines that hold the key."""

        def holds_key(lines: int) -> bool:
            for end in range(lines, len(self._lines)):
                try:
                    content = tomllib.loads("\n".join(self._lines[:end]) + "\n")
                except ValueError:  # it ends within a value
                    continue
                return self.table_at(content, path) is not None
            return True

        is_there = self.table_at(self._content, path) is not None
        return bisect_left(range(len(self._lines)), True, key=holds_key) if is_there else 1

    def error(self, path: _Path, cause: str) -> LociqError:
        return LociqError(f"line {self.line_of(path)}: {cause}")


def plain(text: str) -> str:
    """Without what a web page or an old editor leaves in it."""
    return re.sub(r"\r(?!\n)", "\n", text.replace("\u00a0", " "))


def write_rules(states: Sequence[StateEntry]) -> str:
    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    def time(seconds: float) -> str:
        count, unit = (seconds, "s") if seconds % 60 else (seconds // 60, "min")
        return quoted(f"{count:f}".rstrip("0").rstrip(".") + unit)

    lines = ["version = 1"]
    for state in states:
        entries = {"name": quoted(state.name)}
        for column, side, value, hysteresis in state.when:
            key = column if re.fullmatch(r"[A-Za-z0-9_-]+", column) else quoted(column)
            entries[f"when.{key}.{side}"] = f"{value:.7g}"
            entries[f"when.{key}.hysteresis"] = f"{hysteresis:.7g}" if hysteresis else ""
        entries["after"] = quoted(state.after) if state.after else ""
        times = state.delay_on_s, state.delay_off_s, state.lasts_s
        for key, seconds in zip(("delay_on", "delay_off", "lasts"), times, strict=True):
            entries[key] = time(seconds) if seconds else ""
        entries["alarm"] = "true" if state.is_alarm else ""
        lines += ["", "[[state]]", *(f"{key} = {text}" for key, text in entries.items() if text)]
    return "\n".join(lines) + "\n"


def nearest(name: str, known: Sequence[str], otherwise: str = "there are") -> str:
    by_lower_case = {each.lower(): each for each in known}
    close = get_close_matches(name.lower(), by_lower_case, 1) or [
        each for each in by_lower_case if name.lower() in each
    ]
    if close:
        return f"the nearest is {by_lower_case[close[0]]!r}"
    return f"{otherwise} {listed(list(dict.fromkeys(known)))}"


def number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < _LARGEST:
        raise LociqError(f"{value!r:.40} is no number; write it without quotes or a unit")
    return float(value)


def _seconds(value: object) -> float:
    return 0.0 if re.fullmatch(r"0(\.0)?\s*(s|min)?", str(value)) else parse_duration(str(value))


def _text(value: object) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise LociqError("write a name in quotes")
    return value


def _state_name(value: object) -> str:
    return class_name(_text(value))


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise LociqError("write true or false")
    return value


def _table(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise LociqError("write a condition as in when.power.above = 10")
    return value
