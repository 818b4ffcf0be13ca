"""From a file of any supported format to a table.

DuckDB reads a private copy and may touch nothing else. It would take a path for a pattern or a URL,
and it cannot go back in a pipe.
"""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import duckdb

from lociq.common.errors import LociqError
from lociq.traces.delimited import load_delimited
from lociq.traces.structured import load_json, load_parquet
from lociq.traces.table import Table

MAX_BYTES = 4 << 30
_FORMATS = "CSV, TSV, JSON Lines or Parquet"


class Loader:
    def __init__(self, db: duckdb.DuckDBPyConnection, folder: Path) -> None:
        self._db = db
        self._copy = folder / "trace"

    def load(self, path: Path) -> Table:
        try:
            start = self._unpack(path)
            if start.startswith(b"PAR1"):
                table = load_parquet(self._db, self._copy, path)
            elif start.startswith((b"{", b"[{")):
                table = load_json(self._db, self._copy, path)
            else:
                table = load_delimited(self._db, self._copy, path)
        except UnicodeDecodeError as error:
            raise LociqError(
                f"{path} is not UTF-8 text; save it as UTF-8 (in a spreadsheet, as CSV UTF-8)"
            ) from error
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise LociqError(f"{path} is a damaged gzip file ({error}); copy it again") from error
        except OSError as error:
            raise LociqError(f"{error.filename or path}: {error.strerror}") from error
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0].replace(str(self._copy), path.name)
            raise LociqError(f"{path} is not sound {_FORMATS} ({cause[:200]})") from error
        if not table.rows:
            raise LociqError(f"{path} has no rows of data; record or export it again")
        return table

    def _unpack(self, path: Path) -> bytes:
        """Make the copy, unzipped and with plain line ends, and return how it starts."""
        with path.open("rb") as file:
            stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            start: bytes = stream.peek(64)[:64]
            if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
                raise LociqError(f"{path} is a workbook or a zip archive; give it as {_FORMATS}")
            if start.startswith(b"PAR1"):
                with self._copy.open("wb") as copy:
                    _copy(stream, copy, path)
            else:
                with (
                    io.TextIOWrapper(stream, "utf-8-sig") as lines,
                    self._copy.open("w", encoding="utf-8", newline="\n") as copy,
                ):
                    _copy(lines, copy, path)
        return b"".join(start.removeprefix(b"\xef\xbb\xbf").split())


def _copy(source: IO[Any], target: IO[Any], path: Path) -> None:
    size = 0
    while block := source.read(1 << 20):
        size += target.write(block)
        if size > MAX_BYTES:
            raise LociqError(f"{path} unpacks to over {MAX_BYTES >> 30} GiB; split it")


@contextmanager
def loader() -> Iterator[Loader]:
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "threads": 1,
    }
    with TemporaryDirectory(prefix="lociq-") as folder, duckdb.connect(config=settings) as db:
        db.execute("set temp_directory = ?", [folder])
        db.execute("set allowed_directories = ?", [[folder]])
        db.execute("set enable_external_access = false")
        db.execute("set enable_progress_bar = false")
        db.execute("set TimeZone = 'UTC'")
        db.execute("set Calendar = 'gregorian'")
        yield Loader(db, Path(folder))
