"""Readings in JSON. Nested keys and list positions become dotted names."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from lociq.agent.inputs.block import Reject
from lociq.protocol.codebook import MAX_FEATURES

MAX_READING_BYTES = 1 << 18
TOO_LONG = f"longer than {MAX_READING_BYTES >> 10} KiB"
MAX_DEPTH = 16
MAX_NAME_CHARS = 256

# Tasmota and Arduino print a failed measurement as C does, which is not JSON.
_C_NON_FINITE = re.compile(r"(?<=[:,\[\s])-?(?:nan|inf|ovf)(?=\s*[,}\]])")
_LAST_COMMA = re.compile(r",\s*(?=[}\]])")
# Numbers stay text, so that a label or a source of 1 does not turn into "1.0".
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_LITERALS = {None: "", True: "true", False: "false"}


def json_cells(text: str) -> dict[str, str]:
    """The leaves of one JSON object, by name. Raise ValueError with the reason if it is none."""
    tree = _decode(text.removesuffix(","))  # as in a list of objects
    if not isinstance(tree, dict):
        raise ValueError("not a JSON object")
    cells: dict[str, str] = {}
    _flatten(tree.items(), "", cells, MAX_DEPTH)
    return cells


def _decode(text: str) -> Any:
    try:
        try:
            return _DECODER.decode(text)
        except ValueError:
            return _DECODER.decode(_LAST_COMMA.sub("", _C_NON_FINITE.sub("null", text)))
    except (ValueError, RecursionError):
        raise ValueError("not valid JSON") from None


def _flatten(
    branches: Iterable[tuple[Any, Any]], prefix: str, cells: dict[str, str], depth: int
) -> None:
    if not depth:
        raise ValueError(f"nested more than {MAX_DEPTH} deep")
    for key, branch in branches:
        name = f"{prefix}{key}"
        if len(name) > MAX_NAME_CHARS:
            raise ValueError(f"a name of over {MAX_NAME_CHARS} characters")
        if isinstance(branch, dict):
            _flatten(branch.items(), name + ".", cells, depth - 1)
        elif isinstance(branch, list):
            _flatten(enumerate(branch), name + ".", cells, depth - 1)
        else:
            cells[name] = branch if isinstance(branch, str) else _LITERALS[branch]
        if len(cells) > MAX_FEATURES:
            raise ValueError(f"more than {MAX_FEATURES} values")


class ObjectJoiner:
    """Joins the lines of an indented JSON object, and passes every other line on as it is."""

    def __init__(self, reject: Reject) -> None:
        self.unfinished: list[str] = []
        self._reject = reject
        self._depth = self._size = 0

    def add(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            if not self.unfinished and "{" not in line:
                yield line
                continue
            for piece in line.replace("}{", "}\n{").split("\n"):
                if piece[0] not in ' \t"]}' or self._size > MAX_READING_BYTES:
                    self.give_up()
                self.unfinished.append(piece)
                self._depth += _nesting(piece)
                self._size += len(piece)
                if self._depth <= 0 or not self.unfinished[0].lstrip().startswith("{"):
                    yield self._take().strip()

    def give_up(self) -> None:
        if self.unfinished:
            too_long = self._size > MAX_READING_BYTES
            self._reject(self._take(), TOO_LONG if too_long else "cut short")

    def _take(self) -> str:
        text, self.unfinished = "".join(self.unfinished), []
        self._depth = self._size = 0
        return text


def _nesting(piece: str) -> int:
    unquoted = "".join(piece.replace("\\\\", "").replace('\\"', "").split('"')[::2])
    return unquoted.count("{") - unquoted.count("}")
