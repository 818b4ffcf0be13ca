"""From a file of any supported format to a table. Its content decides the format, not its name."""

import gzip
import zlib
from pathlib import Path

from charset_normalizer import from_bytes

from lociq.common.errors import LociqError
from lociq.traces.limits import check_unpacked
from lociq.traces.table import Packed, Table
from lociq.traces.text import text_table

_BLOCK_BYTES = 1 << 20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""A table has too few letters to tell more of them apart: one degree sign fits dozens."""
_WORKBOOKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")


def load_table(path: Path, encoding: str | None = None) -> Table:
    """`book.xlsx#March` is one sheet of a workbook."""
    file, _, sheet = str(path).rpartition("#")
    file, sheet = (file, sheet) if file and not path.exists() else (str(path), "")
    try:
        content = _content(Path(file))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise LociqError(f"{path} is a damaged gzip file ({error}); copy it again") from error
    except OSError as error:
        raise LociqError(f"{path}: {error.strerror}") from error
    if content.startswith(b"PAR1"):
        from lociq.traces.binary import parquet_table

        return parquet_table(path, content)
    text = text_of(content, str(path), encoding, sheet)
    del content
    return text_table(path, text)


def text_of(content: Packed, name: str, encoding: str | None = None, sheet: str = "") -> str:
    """A workbook's sheet becomes lines with tabs between their cells."""
    if content.startswith(_WORKBOOKS):
        from lociq.traces.binary import workbook_text

        return workbook_text(name, content, sheet)
    # The first encoding that decodes it all is taken. The library would otherwise judge by how much
    # a sample looks like prose, and turn a column of figures with a − into Windows-1252.
    text = from_bytes(
        content,
        steps=1,
        chunk_size=1,
        threshold=100.0,
        cp_isolation=[encoding] if encoding else _ENCODINGS,
        preemptive_behaviour=False,
    )
    if not text:
        raise LociqError(
            f"{name} is no text in that or a usual encoding; save it as UTF-8, or give --encoding"
        )
    return str(text.best())


def _content(path: Path) -> bytearray:
    content = bytearray()
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        while block := stream.read(_BLOCK_BYTES):
            content += block
            check_unpacked(path, file.tell() if file.seekable() else len(content), len(content))
    return content
