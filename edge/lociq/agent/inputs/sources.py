"""The machines that one input hears."""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from fnmatch import fnmatchcase

from lociq.parsing.names import fold

MAX_SOURCES = 10_000
"""What an input remembers of its sources is bounded by this."""
_VALID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*")
_CHECKSUM_CHARS = 8


def device_name(spelling: str, most_chars: int = 40) -> str:
    """The part of a device's id that follows its site's, which is the same after every restart.

    A name that cannot be one keeps its plain letters, and gains a checksum of the whole spelling.
    So `Pump 1` and `Pump/1` stay apart.
    """
    if len(spelling) <= most_chars and _VALID.fullmatch(spelling):
        return spelling
    plain = unicodedata.normalize("NFKD", spelling).encode("ascii", "ignore").decode()
    letters = "-".join(re.findall(r"[A-Za-z0-9]+", plain))
    checksum = f"{zlib.crc32(spelling.encode(errors='replace')):0{_CHECKSUM_CHARS}x}"
    kept = letters[: max(most_chars - _CHECKSUM_CHARS - 1, 0)].rstrip("-")
    return f"{kept}-{checksum}" if kept else checksum


def is_chosen(include: Sequence[str], exclude: Sequence[str], source: str) -> bool:
    """A pattern fits a machine's name as spelt or as in its id, in any letter case."""
    names = (fold(source), fold(device_name(source)))

    def fits(pattern: str) -> bool:
        return any(name == fold(pattern) or fnmatchcase(name, fold(pattern)) for name in names)

    return (not include or any(map(fits, include))) and not any(map(fits, exclude))
