"""The names of sources and classes, however they are spelt."""

import re
from collections.abc import Sequence

from lociq.parsing.names import fold, tidy
from lociq.parsing.numbers import NO_LABEL


def source_name(cell: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", tidy(cell))


def class_name(cell: str) -> str:
    """The class in a label cell, or "". Tools that know types write 1 as 1.0 and true as TRUE."""
    name = tidy(cell)
    if re.fullmatch(r"[+-]?\d{1,15}([.,]\d+([eE][+-]?\d\d?)?|[eE][+-]\d\d)", name):
        return repr(float(name.replace(",", ".")) + 0.0).removesuffix(".0")
    if fold(name) in ("true", "false"):
        return fold(name)
    return "" if fold(name) in NO_LABEL else name


def class_key(name: str) -> str:
    """What the spellings of one class or source share. Single letters keep their case."""
    return fold(name).rstrip(".") if len(name) > 1 else name


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")
