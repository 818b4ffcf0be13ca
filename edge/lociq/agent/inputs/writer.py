"""A trace that is being written: plain CSV, whole after every row, wider when new keys appear."""

import csv
import fcntl
import logging
import os
import shutil
from datetime import datetime
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from lociq.agent.inputs.block import Block
from lociq.common.arrays import Floats
from lociq.common.errors import LociqError
from lociq.common.spreadsheet import inert
from lociq.parsing.names import LABEL, SOURCE
from lociq.parsing.numbers import SWITCHES
from lociq.parsing.objects import MAX_LINE_CHARS
from lociq.protocol.codebook import MAX_FEATURES

log = logging.getLogger(__name__)

MAX_WIDENINGS = 256
"""Each one copies the file."""
_ROLES = ("time", "source", "label")
_FAILED = "NaN"
"""An empty cell would mean that nothing was sent."""


class TraceWriter:
    def __init__(self, path: Path, append: bool) -> None:
        if path.exists() and not path.is_file():
            raise LociqError(f"{path} is not a regular file; name a file, such as trace.csv")
        self._path = path.resolve()  # a wider copy replaces the file, not a link to it
        self._file = _open_locked(path)
        self._refused: set[str] = set()
        self._numeric: set[str] = set()
        self._widenings = 0
        self.rows = 0
        try:
            self._columns = dict.fromkeys(_header(self._file, path, append), "")
        except BaseException:
            self._file.close()
            raise
        self._writer = csv.writer(self._file, lineterminator="\n")
        self._is_new = not self._columns
        self.earlier_end_s = _last_time_s(self._file)
        """The time of the last row that the file held already."""

    @property
    def some_features(self) -> str:
        names = [name for name in self._columns if name not in _ROLES]
        return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")

    def add(self, block: Block, times_s: Floats, label: str | None) -> None:
        """`label` replaces the block's own."""
        words = dict(block.words)
        source, own = (words.pop(block.word_named(role), "") for role in (SOURCE, LABEL))
        source, label = inert(block.source or source), label or inert(own)
        moments = np.datetime_as_string(
            np.rint(times_s * 1e6).astype("datetime64[us]"), timezone="UTC"
        )
        columns: dict[str, list[str]] = {"time": moments.tolist()}
        if source:
            columns["source"] = [source] * len(block)
        for name, values in zip(block.names, block.values.T, strict=True):
            cells = self._cells(name, values, words.get(name))
            is_new = name not in self._columns and {*cells} - {"", _FAILED} and self._admits(name)
            if name not in _ROLES and (is_new or name in self._columns):
                columns[name] = cells
        if label:
            columns["label"] = [label] * len(block)
        if not (self.rows or columns.keys() - _ROLES):
            return
        if not columns.keys() <= self._columns.keys():
            self._widen([name for name in columns if name not in self._columns])
        empty = [""] * len(block)
        self._writer.writerows(
            zip(*(columns.get(name, empty) for name in self._columns), strict=True)
        )
        self._file.flush()
        if not self.rows:
            log.info("recording %s", self.some_features)
        self.rows += len(block)

    def discard(self) -> None:
        """Remove the file at `close`, unless it was there before."""
        if self._is_new:
            self._columns = {}

    def _cells(self, name: str, values: NDArray[np.floating[Any]], word: str | None) -> list[str]:
        if word is not None:
            # Among numbers, text is an error message, which would stop `train`.
            is_error = name in self._numeric and word.lower() not in SWITCHES
            return [_FAILED if is_error else inert(word)] * len(values)
        known = np.isfinite(values)
        if known.any() and len(self._numeric) < MAX_FEATURES:
            self._numeric.add(name)
        return list(np.where(known, values.astype(str), np.where(np.isnan(values), "", _FAILED)))

    def close(self) -> None:
        with self._file:
            os.fsync(self._file.fileno())
            if not self._columns:
                self._path.unlink(missing_ok=True)

    def _admits(self, name: str) -> bool:
        """Refuse a name that a spreadsheet would run, or that would not read back the same."""
        if name and name == name.strip() and name.isprintable() and name[0] not in "=@":
            return True
        if name not in self._refused and len(self._refused) < 100:
            self._refused.add(name)
            log.warning("leaving out %r, which cannot be a column's name", name)
        return False

    def _widen(self, names: list[str]) -> None:
        self._widenings += 1
        columns = self._columns | dict.fromkeys(names, "")
        if self._widenings > MAX_WIDENINGS or len(columns.keys() - _ROLES) > MAX_FEATURES:
            raise LociqError(
                f"the input keeps bringing new names, such as {names[0]!r}; {self._path} keeps the"
                " rows so far; record fewer sensors at a time"
            )
        draft = self._path.with_name(f".{self._path.name}.draft")
        draft.unlink(missing_ok=True)
        wider = _open_locked(draft)
        try:
            writer = csv.writer(wider, lineterminator="\n")
            writer.writerow(columns)
            self._file.seek(0)
            self._file.readline()
            padding = [""] * len(names)
            writer.writerows(row + padding for row in csv.reader(self._file) if row)
            wider.flush()
            os.fsync(wider.fileno())
            shutil.copymode(self._path, draft)
            draft.replace(self._path)
        except BaseException:
            draft.unlink(missing_ok=True)
            wider.close()
            raise
        self._file.close()
        self._file, self._writer, self._columns = wider, writer, columns


def _last_time_s(file: TextIO) -> float | None:
    file.flush()
    size = file.seek(0, os.SEEK_END)
    tail = os.pread(file.fileno(), MAX_LINE_CHARS, max(size - MAX_LINE_CHARS, 0))
    try:
        cell = tail.rstrip().rpartition(b"\n")[2].partition(b",")[0].decode()
        return datetime.fromisoformat(cell).timestamp() if cell.endswith("Z") else None
    except ValueError:
        return None


def _open_locked(path: Path) -> TextIO:
    file = path.open("a+", encoding="utf-8", errors="surrogateescape", newline="")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise LociqError(f"another `lociq record` is writing {path}; choose another file") from None
    return file


def _header(file: TextIO, path: Path, append: bool) -> list[str]:
    """The columns of what the file holds already, which is made ready for one more row."""
    size = file.tell()
    if not size:
        return []
    if not append:
        raise LociqError(f"{path} exists; add to it with --append, or choose another file")
    file.seek(0)
    line = file.readline(MAX_LINE_CHARS).removeprefix("\ufeff")
    names = next(csv.reader([line])) if line.startswith("time,") else []
    if not names or len(set(names)) < len(names):
        raise LociqError(f"{path} is not a trace that `lociq record` wrote; choose another file")
    file.seek(0, os.SEEK_END)
    if os.pread(file.fileno(), 1, size - 1) != b"\n":
        file.write("\n")
    return names
