"""Cells as numbers, with either decimal mark, and never a guess between 1,234 and 1.234."""

import math
import re
from collections.abc import Iterable

from lociq.parsing.names import fold

NO_LABEL = ("", "na", "n/a", "#n/a", "nan", "null")
MISSING = frozenset(
    {*NO_LABEL, "none", "unavailable", "unknown", "undefined", "-", "--", "---", "?"}
    | {"ovf", "err", "error", "fail", "failed", "invalid", "timeout"}
)
_PAIRS = (
    "true/false on/off yes/no open/closed opened/close locked/unlocked lock/unlock wet/dry "
    "detected/clear"
)
SWITCHES = {word: 1.0 - at for pair in _PAIRS.split() for at, word in enumerate(pair.split("/"))}

_PATTERNS = {
    ".": re.compile(r"[+-]?(?=\.?\d)([1-9]\d{0,2}([, ']\d{3})+|\d*)(\.\d*)?([eE][+-]?\d+)?"),
    ",": re.compile(r"[+-]?(?=,?\d)([1-9]\d{0,2}([. ']\d{3})+|\d*)(,\d*)?([eE][+-]?\d+)?"),
}
_PLAIN = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}
_TYPESET = str.maketrans("−\u00a0\u202f\u2019\u00b5", "-  'μ") | {
    ord(sign) + 0xFEE0: ord(sign)
    for sign in "0123456789+-.,"  # their full-width forms
}
_LIST = re.compile(r"\d{3}(,\d{3}){2,}|\d{3}(\.\d{3}){2}|\d{1,3}(\.\d{3}){3,}")
_ERROR_MARK = re.compile(r"#[A-Z/0]+[!?]|[-*#]+([.,][-*#]+)?")
"""A spreadsheet's #DIV/0!, or a display's --.-"""

_PREFIXES = {"": 1.0, "μ": 1e-6, "u": 1e-6, "m": 1e-3, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}
_SCALED_UNIT = re.compile(r"([μumkKMG]?)(Wh?|VA?|var|A|Ah|Hz|J|Ω|lx|lux)")
_OTHER_UNIT = re.compile(
    r".{0,6}[°º℃℉%‰/²³].{0,8}|[$€£CFKNsh]|[hkM]?Pa|m?bar|psi|(mm|in)Hg|pp[mb]|dB[Am]?|dB\(A\)"
    r"|[μumck]?m|[mk]?[gl]|m?L|ms|min|rpm|RPM|mph|\*[CF]|deg ?[CF]?|[μu]T|[μum]S|pH|Nm"
    r"|[kKMGT]i?B|[glc][pf][mh]|kn|kts?|knots|in|ft|lbs?|NTU|rad|Bq|ppt"
)
_NUMBER_AND_UNIT = re.compile(r"([-+]?[\d.,' ]*\d(?:[eE][+-]?\d+)?) ?([^\d\s.,:+/-].{0,15})")


class AmbiguousNumberError(ValueError):
    """A cell that is one number with a decimal point, and another with a decimal comma."""

    REMEDY = "whose comma may mark decimals or thousands; add --decimal comma or point"


def read_number(cell: str, mark: str | None) -> float | None:
    """NaN for a missing value, and None for text. `mark` counts where the cell leaves it open."""
    digits, _, scale = split_unit(cell)
    if marks := _fitting_marks(digits):
        if not mark or mark not in marks:
            if len(marks) > 1 and "," in digits:
                raise AmbiguousNumberError
            mark = marks[0]
        return float(digits.translate(_PLAIN[mark])) * scale
    word = fold(cell)
    if word in MISSING or word.lstrip("+-") in ("nan", "inf", "infinity"):
        return math.nan
    return math.nan if _ERROR_MARK.fullmatch(digits) else SWITCHES.get(word)


def split_unit(cell: str) -> tuple[str, str, float]:
    """The digits, the unit and its factor. Dashboards write 950 W and 1.2 kW in one column, so
    an electrical unit loses its prefix."""
    cell = cell.translate(_TYPESET).strip()
    if match := _NUMBER_AND_UNIT.fullmatch(cell):
        digits, unit = match.groups()
        if scaled := _SCALED_UNIT.fullmatch(unit):
            return digits, scaled[2], _PREFIXES[scaled[1]]
        if _OTHER_UNIT.fullmatch(unit):
            return digits, unit, 1.0
    return cell, "", 1.0


def is_same(cell: str, value: str) -> bool:
    """As text in any letter case, or as numbers."""
    try:
        return fold(cell) == fold(value) or float(cell) == float(value)
    except ValueError:
        return False


def may_be_list(cell: str) -> bool:
    """`205,205,205` is more often a colour or a list of codes than 205 million."""
    return bool(_LIST.fullmatch(cell))


def marks_shown(cells: Iterable[str]) -> set[str]:
    """The decimal marks without which some cell would be no number."""
    fitting = (_fitting_marks(split_unit(cell)[0]) for cell in cells if not may_be_list(cell))
    return {marks for marks in fitting if len(marks) == 1}


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """The mark that some cells of a table show, if they agree."""
    cells = {cell for cell in cells if "," in cell or "." in cell}
    if shown := marks_shown(cells):
        return shown.pop() if len(shown) == 1 else None
    # Spreadsheets separate with semicolons where the comma is taken.
    commas = (cell for cell in cells if "," in cell and "," in _fitting_marks(split_unit(cell)[0]))
    return "," if separator == ";" and any(commas) else None


def _fitting_marks(digits: str) -> str:
    return "".join(mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(digits))
