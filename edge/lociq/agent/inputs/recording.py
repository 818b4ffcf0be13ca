"""A trace that is being written: plain CSV, whole after every row, wider when new keys appear."""

import csv
import fcntl
import logging
import math
import os
import shutil
from datetime import datetime, timedelta
from pathlib import Path
from typing import TextIO

from lociq.agent.inputs.cells import ROLES
from lociq.agent.inputs.sample import Sample
from lociq.agent.inputs.stream import MAX_READING_BYTES
from lociq.common.errors import LociqError
from lociq.protocol.codebook import MAX_FEATURES

log = logging.getLogger(__name__)

MAX_WIDENINGS = 256
"""Each one copies the file."""
_EPOCH = datetime(1970, 1, 1)


class Recording:
    def __init__(self, path: Path, append: bool) -> None:
        if path.exists() and not path.is_file():
            raise LociqError(f"{path} is not a regular file; name a file, such as trace.csv")
        self._path = path.resolve()  # a wider copy replaces the file, not a link to it
        self._file = _open_locked(path)
        self._refused: set[str] = set()
        self._widenings = 0
        self.rows = 0
        try:
            self._columns = dict.fromkeys(_header(self._file, path, append), "")
        except BaseException:
            self._file.close()
            raise
        self._writer = csv.writer(self._file, lineterminator="\n")

    @property
    def features(self) -> list[str]:
        return [name for name in self._columns if name not in ROLES]

    def add(self, sample: Sample) -> None:
        """Write a sample, which must have a time."""
        assert sample.time_s is not None
        moment = _EPOCH + timedelta(seconds=sample.time_s)
        cells: dict[str, str | float] = {"time": moment.isoformat(timespec="microseconds") + "Z"}
        if sample.source:
            cells["source"] = sample.source
        for name, value in sample.values.items():
            if math.isfinite(value) and (name in self._columns or self._admits(name)):
                cells[name] = value
        if sample.label:
            cells["label"] = sample.label
        if not cells.keys() <= self._columns.keys():
            self._widen([name for name in cells if name not in self._columns])
        self._writer.writerow((self._columns | cells).values())
        self._file.flush()
        self.rows += 1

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
        if self._widenings > MAX_WIDENINGS or len(columns.keys() - ROLES) > MAX_FEATURES:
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
    line = file.readline(MAX_READING_BYTES).removeprefix("\ufeff")
    names = next(csv.reader([line])) if line.startswith("time,") else []
    if not names or len(set(names)) < len(names):
        raise LociqError(f"{path} is not a trace that `lociq record` wrote; choose another file")
    file.seek(0, os.SEEK_END)
    if os.pread(file.fileno(), 1, size - 1) != b"\n":
        file.write("\n")
    return names
