"""How large a trace may be. A larger one is refused before it has cost much time or memory."""

import os
import resource
from pathlib import Path

from lociq.common.errors import LociqError
from lociq.parsing.objects import MAX_COLUMNS

MAX_BYTES = 4 << 30
MAX_CELLS = 500_000_000
MAX_NAMES = 100_000
MAX_GZIP_RATIO = 200
"""Real traces shrink by less than 30 times, as their times never repeat."""
_ANY_RATIO_BYTES = 32 << 20
# The peak while reading, measured on tables of 1 to 200 columns and rounded up.
_BYTES_PER_ROW = 120
_BYTES_PER_CELL = 32
_COPIES_OF_TEXT = 3


def check_size(path: Path, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise LociqError(f"{path} has over {MAX_COLUMNS:,} columns; export fewer")
    if rows * columns > MAX_CELLS:
        excess = f"are over {MAX_CELLS:,} cells"
    elif rows * (_BYTES_PER_ROW + _BYTES_PER_CELL * columns) > (memory := memory_bytes()):
        excess = f"do not fit in {memory / 1e9:.1f} GB of memory"
    else:
        return
    raise LociqError(
        f"{path}: {rows:,} rows of {columns:,} columns {excess}; "
        "use a shorter stretch or fewer columns"
    )


def check_unpacked(path: Path, packed_bytes: int, unpacked_bytes: int) -> None:
    if unpacked_bytes > (most := min(MAX_BYTES, memory_bytes() // _COPIES_OF_TEXT)):
        raise LociqError(f"{path} unpacks to over {most / 2**30:.2g} GiB; split it")
    if unpacked_bytes > max(_ANY_RATIO_BYTES, MAX_GZIP_RATIO * packed_bytes):
        raise LociqError(
            f"{path} unpacks to over {MAX_GZIP_RATIO} times its size, as no recording does; "
            "if it is one, unpack it first"
        )


def memory_bytes() -> int:
    """The machine's, or the limit that this process is under."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min([physical, *(limit for limit in limits if limit > 0)])
