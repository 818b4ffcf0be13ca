"""Readings in JSON. Nested keys and list positions become dotted names."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

MAX_LINE_CHARS = 1 << 20
TOO_LONG = "it is over 1 MiB"
MAX_COLUMNS = 4200
"""As many features as a model can have, and room for times, ids and labels."""
TOO_WIDE = f"it has over {MAX_COLUMNS:,} columns"
MAX_DEPTH = 16
MAX_NAME_CHARS = 256

starts_object = re.compile(r'\s*(\[\s*)?\{\s*(["}]|$)').match
_opens_object = re.compile(r'\s*\{\s*(["}]|$)').match
# Tasmota and Arduino print a failed measurement as C does, which is not JSON.
_C_NON_FINITE = re.compile(r"(?<=[:,\[\s])-?(?:nan|inf|ovf)(?=\s*[,}\]])")
_LAST_COMMA = re.compile(r",\s*(?=[}\]])")
# Numbers stay text, so that a label or a source of 1 does not turn into "1.0".
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*"(?:\s*:)?|[-+.\w]+)')
_TEXT = r'"([^"\\\0-\x1f]*+)"'
_NUMBER_OR_LITERAL = r"(-?\d++(?:\.\d++)?+(?:[eE][-+]?\d++)?+|true|false|null)"
_LITERALS = {None: "null", True: "true", False: "false"}


class SkippedLine(NamedTuple):
    text: str
    reason: str


def json_readings(text: str) -> list[dict[str, str]]:
    """The leaves of an object, or of each in a list. Raise ValueError with the reason otherwise."""
    tree = _decode(text.removesuffix(","))  # as in a list with an object on each line
    readings: list[dict[str, str]] = []
    for branch in tree if isinstance(tree, list) else [tree]:
        if not isinstance(branch, dict):
            raise ValueError("it is no JSON object")
        readings.append({})
        _flatten(branch.items(), "", readings[-1], MAX_DEPTH)
    return readings


def shape_of(line: str) -> re.Pattern[str]:
    """It fits the lines that differ from this one only in their values, which are its groups."""
    parts = _TOKEN.split(line)
    for at, part in enumerate(parts):
        is_value = at % 2 and part[-1] != ":"
        parts[at] = (
            (_TEXT if part[0] == '"' else _NUMBER_OR_LITERAL) if is_value else re.escape(part)
        )
    return re.compile("".join(parts), re.ASCII)


def _decode(text: str) -> Any:
    try:
        try:
            return _DECODER.decode(text)
        except ValueError:
            return _DECODER.decode(_LAST_COMMA.sub("", _C_NON_FINITE.sub("null", text)))
    except (ValueError, RecursionError):
        raise ValueError("it is not valid JSON") from None


def _flatten(
    branches: Iterable[tuple[Any, Any]], prefix: str, cells: dict[str, str], depth: int
) -> None:
    if not depth:
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    for key, branch in branches:
        name = f"{prefix}{key}"
        if len(name) > MAX_NAME_CHARS:
            raise ValueError(f"it has a name of over {MAX_NAME_CHARS} characters")
        if isinstance(branch, str):
            cells[name] = branch
        elif isinstance(branch, dict):
            _flatten(branch.items(), name + ".", cells, depth - 1)
        elif isinstance(branch, list):
            _flatten(enumerate(branch), name + ".", cells, depth - 1)
        else:
            cells[name] = _LITERALS[branch]
    if len(cells) > MAX_COLUMNS:
        raise ValueError(TOO_WIDE)


class ObjectJoiner:
    """Joins the lines of an indented JSON object, and passes every other line on as it is."""

    def __init__(self) -> None:
        self.unfinished: list[str] = []
        self._depth = self._size = 0

    def add(self, line: str) -> Iterator[str | SkippedLine]:
        is_whole = line[-1] == "}" and line.count("{") == line.count("}") and "}{" not in line
        if not self.unfinished and (is_whole or not _opens_object(line)):
            yield line
            return
        for piece in line.replace("}{", "}\n{").split("\n"):
            if self.unfinished and (piece[0] not in ' \t"]}' or self._size > MAX_LINE_CHARS):
                yield self.give_up()
            self.unfinished.append(piece)
            self._depth += _nesting(piece)
            self._size += len(piece)
            if self._depth <= 0 or not self.unfinished[0].lstrip().startswith("{"):
                yield self._take().strip()

    def give_up(self) -> SkippedLine:
        reason = TOO_LONG if self._size > MAX_LINE_CHARS else "it is cut short"
        return SkippedLine(self._take(), reason)

    def _take(self) -> str:
        text, self.unfinished = "".join(self.unfinished), []
        self._depth = self._size = 0
        return text


def _nesting(piece: str) -> int:
    unquoted = "".join(piece.replace("\\\\", "").replace('\\"', "").split('"')[::2])
    return unquoted.count("{") - unquoted.count("}")
