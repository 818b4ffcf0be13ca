"""From a file of any supported format to a table.

DuckDB reads a private copy and may touch nothing else. It would take a path for a pattern or a URL,
and it cannot go back in a pipe. The copy has no name, so it goes with the process, however that
ends.
"""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import duckdb
from charset_normalizer import from_bytes

from lociq.common.errors import LociqError
from lociq.traces.delimited import load_delimited
from lociq.traces.limits import check_unpacked
from lociq.traces.structured import load_json, load_parquet
from lociq.traces.table import PrivateCopy, Table

_FORMATS = "CSV, TSV, JSON Lines or Parquet"
_BLOCK_BYTES = 1 << 20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""The first that fits is taken. A table has too few letters to tell more of them apart: one degree
sign fits dozens."""


class TableLoader:
    def __init__(self, db: duckdb.DuckDBPyConnection, copy: PrivateCopy, encoding: str | None):
        self._db, self._copy, self._encoding = db, copy, encoding

    def load(self, path: Path) -> Table:
        try:
            table = self._load(path)
        except UnicodeError as error:
            raise LociqError(
                f"{path} is no text in a usual encoding; save it as UTF-8, or give --encoding"
            ) from error
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise LociqError(f"{path} is a damaged gzip file ({error}); copy it again") from error
        except OSError as error:
            raise LociqError(f"{error.filename or path}: {error.strerror}") from error
        except duckdb.OutOfMemoryException:
            raise
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0].replace(self._copy.path, path.name)
            raise LociqError(f"{path} is not sound {_FORMATS} ({cause[:200]})") from error
        if not table.rows:
            raise LociqError(f"{path} has no rows of data; record or export it again")
        return table

    def _load(self, path: Path) -> Table:
        with TemporaryFile() as unpacked:
            sample = _unpack(path, unpacked)
            start = unpacked.read(4)
            unpacked.seek(0)
            if start in (b"PK\3\4", b"\xd0\xcf\x11\xe0"):
                raise LociqError(f"{path} is a workbook or a zip archive; give it as {_FORMATS}")
            if start == b"PAR1":
                self._copy.write(iter(lambda: unpacked.read(_BLOCK_BYTES), b""))
                return load_parquet(self._db, self._copy.path, path)
            with io.TextIOWrapper(unpacked, self._encoding or _encoding_of(sample)) as text:
                blocks = iter(lambda: text.read(_BLOCK_BYTES), "")
                # A power failure leaves zero bytes, and files that were joined a mark each.
                self._copy.write(b.replace("\0", "").replace("\ufeff", "").encode() for b in blocks)
        if b"".join(self._copy.file.read(64).split()).startswith((b"{", b"[{")):
            return load_json(self._db, self._copy.path, path)
        return load_delimited(self._db, self._copy, path)


def _unpack(path: Path, target: IO[bytes]) -> bytes:
    """Copy the file, unzipped. Return its first block that is more than ASCII."""
    sample = b""
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        while block := stream.read(_BLOCK_BYTES):
            target.write(block)
            check_unpacked(path, file.tell() if file.seekable() else target.tell(), target.tell())
            if not sample and not block.isascii():
                # Up to a line's end, which is never inside a letter.
                sample = block if len(block) < _BLOCK_BYTES else block.rpartition(b"\n")[0]
    target.seek(0)
    return sample


def _encoding_of(sample: bytes) -> str:
    # The threshold is for noise in prose, and columns of figures would count as noise.
    fitting = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=20.0)
    return min((match.encoding for match in fitting), key=_ENCODINGS.index, default="utf_8")


@contextmanager
def loader(encoding: str | None = None) -> Iterator[TableLoader]:
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "threads": 1,
    }
    with TemporaryFile() as file, duckdb.connect(config=settings) as db:
        copy = PrivateCopy(file)
        db.execute("set temp_directory = ''")
        db.execute("set allowed_paths = ?", [[copy.path]])
        db.execute("set enable_external_access = false")
        db.execute("set enable_progress_bar = false")
        db.execute("set TimeZone = 'UTC'")
        db.execute("set Calendar = 'gregorian'")
        try:
            yield TableLoader(db, copy, encoding)
        except (duckdb.OutOfMemoryException, MemoryError) as error:
            raise LociqError(
                "the trace does not fit in memory; use a shorter stretch or fewer columns"
            ) from error
