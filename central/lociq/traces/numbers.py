"""Cells as numbers, with either decimal mark, and never a guess between 1,234 and 1.234."""

from functools import cached_property

import numpy as np

from lociq.common.arrays import Floats
from lociq.traces.names import MISSING, SWITCHES
from lociq.traces.table import Table, text

_SAMPLE_CELLS = 20_000
_PATTERNS = {
    ".": r"[+-]?([1-9]\d{0,2}([, '']\d{3})+|\d*)(\.\d*)?([eE][+-]?\d+)?",
    ",": r"[+-]?([1-9]\d{0,2}([. '']\d{3})+|\d*)(,\d*)?([eE][+-]?\d+)?",
}
_TYPESET = "−\u00a0\u202f\u2019", "-  ''"


def _plain(cell: str) -> str:
    """SQL for a cell without typography."""
    return (
        f"if(strlen({cell}) = length({cell}), {cell}, "
        f"translate({cell}, '{_TYPESET[0]}', '{_TYPESET[1]}'))"
    )


def _fits(cell: str, mark: str) -> str:
    return f"regexp_full_match({_plain(cell)}, '{_PATTERNS[mark]}')"


def _marks_in(cell: str) -> str:
    """SQL aggregates: does any cell make sense only with a point, and any only with a comma?"""
    point, comma = _fits(cell, "."), _fits(cell, ",")
    return f"bool_or({point} and not {comma}), bool_or({comma} and not {point})"


class Numbers:
    def __init__(self, table: Table, decimal: str | None) -> None:
        self._table = table
        self._decimal = decimal

    def read(self, column: int, needed: bool = False) -> Floats | None:
        """The column, with NaN where a value is missing; None if it is text and not `needed`."""
        table = self._table
        if self._file_mark != ",":
            values = table.fetch(f"if(c{column} is null, 'nan', try_cast(c{column} as double))")
            if not np.ma.is_masked(values):
                return np.asarray(values)
        number = self.sql(column)
        values = table.fetch(number)
        if unread := np.ma.getmaskarray(values).sum():
            has_digits = f"regexp_matches({text(column)}, '[0-9]') and {number} is not null"
            if not needed and table.summary(f"count_if({has_digits})")[0] < unread / 4:
                return None
            remedy = "mend or empty that cell" + ("" if needed else ", or --ignore the column")
            table.refuse(column, f"{number} is null", f"which is no number; {remedy}")
        return np.asarray(values)

    def sql(self, column: int) -> str:
        """SQL for the column: NaN where a value is missing, and null where it is no number."""
        cell, mark = text(column), self._mark(column)
        digits = f"regexp_replace({_plain(cell)}, '[{',' if mark == '.' else '.'} '']', '', 'g')"
        missing = ", ".join(f"'{word}'" for word in MISSING)
        switches = " ".join(f"when '{word}' then {value}" for word, value in SWITCHES.items())
        simple = cell if mark == "." else f"replace(replace({cell}, '.', '!'), ',', '.')"
        return (
            f"coalesce(try_cast({simple} as double), case when lower({cell}) in ({missing}) "
            f"or regexp_full_match({cell}, '#[A-Z/0]+[!?]') then 'nan'::double "
            f"when {_fits(cell, mark)} then try_cast(replace({digits}, ',', '.') as double) "
            f"else case lower({cell}) {switches} end end)"
        )

    def _mark(self, column: int) -> str:
        """The column's own cells decide, then the user, then the rest of the file."""
        table, cell = self._table, text(column)
        has_commas = table.first("1", f"contains({cell}, ',')")
        if not has_commas and self._file_mark != ",":
            return "."
        point, comma = (".", ","), (",", ".")
        for mark, other in (comma, point) if has_commas else (point, comma):
            if table.first("1", f"{_fits(cell, mark)} and not {_fits(cell, other)}"):
                return mark
        if self._file_mark is None:
            table.refuse(
                column,
                f"contains({cell}, ',') and {_fits(cell, ',')}",
                "whose comma may mark decimals or thousands; add --decimal comma or point",
            )
        return self._file_mark or "."

    @cached_property
    def _file_mark(self) -> str | None:
        table = self._table
        if self._decimal:
            return self._decimal
        if not table.separator:
            return "."
        rows = _SAMPLE_CELLS // len(table.names)
        sample = f"select trim(unnest([*columns(*)])) cell from (from cells limit {rows})"
        point, comma = table.db.execute(f"select {_marks_in('cell')} from ({sample})").fetchall()[0]
        if point != comma:
            return "." if point else ","
        if not point and table.separator == ";":
            # Spreadsheets separate with semicolons where the comma is taken.
            commas = f"select bool_or(contains(cell, ',') and {_fits('cell', ',')}) from ({sample})"
            return "," if table.db.execute(commas).fetchall()[0][0] else None
        return None
