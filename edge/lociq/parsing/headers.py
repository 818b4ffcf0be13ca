"""Lines of text as a table: what parts the cells, which line names the columns, which are data."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile, takewhile

from lociq.parsing.dates import split_date
from lociq.parsing.names import by_position, fold, has_role, numbered, tidy
from lociq.parsing.numbers import MISSING, SWITCHES, split_unit

HEAD_LINES = 200
"""The header must be among so many first lines."""
_MOST_UNIT_ROWS = 10
_FIGURES = re.compile(r"[-+−(]?[.,]?\d[\d\s.,:'/TZeE+)-]*")
_SPACES = re.compile(r"(?<![-/.]\d\d[-/.]\d\d) +| +(?!\d\d?:\d\d)")
_PAIR = re.compile(
    r"[\s,;|>]*([^\W\d][^:=,;|\t]{0,63}?)(?<![+-]\d\d) ?[:=] ?"  # GMT+02:00 is no pair
    r"((?:-?\d+,(?=\d\d?\b))?[^\s,;|:=]+)"
)
_MONITOR_TIME = re.compile(r"^\d\d:\d\d:\d\d\.\d{3} -> ")
_IN_BRACKETS = re.compile(r"^\s*[(\[]([-+\d][-+\w.,\s]*,[-+\w.,\s]*)[)\]]\s*$")


@dataclass(frozen=True, eq=False)
class TableHeader:
    separator: str
    """Empty where each cell has its name beside it, as in JSON."""
    names: tuple[str, ...]
    """By position, where no line names the columns."""
    width: int
    """The usual number of cells in a row of data."""
    line: int | None = None
    """Which line names the columns."""
    first_row: int = 0
    """The line at which the data start."""
    units: tuple[str, ...] = ()
    """For each column, what the rows between its name and its data say."""
    heading: str = ""
    """Whatever stands above the names."""

    def fitted(self, cells: list[str]) -> list[str]:
        """One cell for each name, or none if the row has the wrong width.

        A row may end with a separator. Some loggers write their last columns only for an event,
        and Home Assistant ends a row where its entity's attributes end.
        """
        lacking = len(self.names) - len(cells)
        if lacking <= 0:
            return [] if any(map(str.strip, cells[len(self.names) :])) else cells[: len(self.names)]
        is_history = self.names[:2] == ("entity_id", "state") and len(cells) > 2
        may_end = len(cells) == self.width or is_history or not any(self.names[len(cells) :])
        return cells + [""] * lacking if may_end else []


def split_cells(line: str, separator: str) -> list[str]:
    """Where a quote is not closed, the last cell ends with a line break."""
    if separator == " ":  # any run of spaces, but for that between a date and its time
        return _SPACES.split(line.strip())
    if '"' not in line:
        return line.split(separator)
    try:
        return next(csv.reader([line + "\n"], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]


def labelled_cells(line: str) -> dict[str, str] | None:
    """The cells of a line such as `Temp:20.3,Hum:37` or `t=20.3 °C  h=37 %`, by name."""
    cells, line, at = {}, undecorated(line).rstrip(",;| \t\r\n"), 0
    while pair := _PAIR.match(line, at):
        cell, at = pair[2], pair.end()
        unit = re.match(r" [^\s,;|:=]+(?=$|[\s,;|](?![:=]))", line[at : at + 20])
        if unit and split_unit(cell + unit[0])[1]:
            cell, at = cell + unit[0], at + unit.end()
        cells[tidy(pair[1])] = cell
    has_readings = any(is_value(cell) or fold(cell) == "nan" for cell in cells.values())
    return cells if at == len(line) and has_readings else None


def undecorated(line: str) -> str:
    """Arduino's serial monitor can put its own time before each line, and Python prints a row of
    numbers in brackets."""
    return _IN_BRACKETS.sub(r"\1", _MONITOR_TIME.sub("", line))


def is_value(cell: str) -> bool:
    """A number or a time, and so not a column's name or unit."""
    cell = cell.strip()
    if _FIGURES.fullmatch(cell):
        return True
    return any(map(str.isdigit, cell)) and bool(
        split_unit(cell)[1] or re.match(r"\d\d?:\d\d", cell) or split_date(cell)
    )


def find_header(head: Sequence[str]) -> TableHeader | None:
    """From a table's first lines. None if there is no row of data among them."""
    tables = []
    for separator in "\t;|,":  # commas last, as they may be decimal marks
        present = separator == "," or any(separator in line for line in head)
        if present and (table := _table(head, separator)):
            if table.line is not None and len(table.names) > 1 < table.width:
                return table
            tables.append(table)
    if wide := [table for table in tables if table.width > 1]:
        return wide[0]
    spaced = _table(head, " ")
    if spaced and len(spaced.names) == spaced.width > 1:
        cells = split_cells(head[spaced.first_row], " ")
        if 2 * sum(is_value(cell) or fold(cell) in MISSING for cell in cells) > len(cells):
            return spaced
    return tables[-1] if tables else None


def _table(head: Sequence[str], separator: str) -> TableHeader | None:
    rows = {
        line: [cell.strip() for cell in split_cells(text, separator)]
        for line, text in enumerate(head)
        if text.strip()
    }
    data = [line for line, cells in rows.items() if any(map(is_data, cells))]
    if not data:
        return None
    width = Counter(len(rows[line]) for line in data[:-21:-1]).most_common(1)[0][0]
    full = [line for line in data if len(rows[line]) == width]
    # Details above a header, such as `Serial,1042`, start with a word.
    certain = next((line for line in full if is_value(rows[line][0])), full[-1])
    dates = sum(1 for _ in takewhile(is_moment, rows[certain]))
    merits = {
        line: _merit(cells, width, dates)
        for line, cells in rows.items()
        if line <= certain and (line not in data or line - full[0] < 20 or has_role(cells[0]))
    }
    line = max(merits, key=merits.__getitem__)
    if not merits[line][0]:
        return TableHeader(separator, by_position(width), width, first_row=full[0])
    # A PLC puts each column's address, type and format below its name, and some look like data.
    below = [number for number in data if number > line]
    if dates and certain - line <= _MOST_UNIT_ROWS:
        below = list(dropwhile(lambda number: not is_value(rows[number][0]), below))
    if len(below) > 1 and _are_units(rows[below[0]], rows[below[1]]):
        del below[0]
    if not below:
        return None
    between = [cells for number, cells in rows.items() if line < number < below[0]]
    first_row = below[0] if len(between) <= _MOST_UNIT_ROWS else line + 1
    names = [tidy(cell) for cell in rows[line]]
    names[0] = re.sub(r"(?i)^#+ ?((columns|fields): ?)?(?=.)", "", names[0])
    units = [" ".join(row[at] for row in between if at < len(row)) for at in range(len(names))]
    # A name may span several columns, whose own names stand below it.
    names = [
        name or (tidy(unit) if any(map(str.isalpha, unit)) else "")
        for name, unit in zip(names, units, strict=True)
    ]
    if width == len(names) + 1 and _has_row_names([(head[n], rows[n]) for n in below]):
        names, units = ["", *names], ["", *units]
    heading = "\n".join(head[:line])
    return TableHeader(separator, numbered(names), width, line, first_row, tuple(units), heading)


def is_data(cell: str) -> bool:
    return is_value(cell) or cell.lower() in SWITCHES


def is_moment(cell: str) -> bool:
    return bool(
        re.match(r"\d\d?:\d\d|1\d{9}(\d{3})*\b", cell) or (not cell.isdigit() and split_date(cell))
    )


def _are_units(cells: list[str], below: list[str]) -> bool:
    """The unit of a plain ratio is 1, which looks like data."""
    return (
        {cell for cell in cells if is_data(cell)} == {"1"}
        and not is_data(cells[0])
        and is_value(below[0])
    )


def _merit(cells: list[str], width: int, dates: int) -> tuple[int, int]:
    """Titles, comments, units and data all have fewer distinct words than the header has. Among
    equals, a row that calls itself the names wins, and then `Flow, Level` over `CH1, CH2`.

    The first `dates` columns hold the time. Any row of a heading may name them, so they count once.
    """
    if len(cells) < width - 1:
        return 0, 0
    values = [cell for cell in cells if is_value(cell)]
    names = {cell for cell in set(cells) - set(values) if fold(cell) not in MISSING}
    roles = sum(map(has_role, names))
    like_data = cells[0] in values or not all(map(str.isdigit, values))
    if not roles and (like_data or len(cells) > width + 1 or all(map(is_data, names))):
        return 0, 0
    names &= set(cells[dates:])
    merit = len(names) + sum(map(has_role, names)) + (len(cells) == width) + bool(dates and roles)
    if dates and re.search("name|tag", fold(cells[0])):
        return merit, 3
    return merit, min(len({re.sub(r"\d", "", name) for name in names}), 2)


def _has_row_names(rows: list[tuple[str, list[str]]]) -> bool:
    """R writes a number before each row, and no name above it. The last row may be cut short."""
    rows = rows[:-1] or rows
    firsts = [cells[0] for _, cells in rows]
    if not all(map(str.isdecimal, firsts)) or not any(cells[-1] for _, cells in rows):
        return False
    counting = firsts == [str(number + 1) for number in range(len(rows))] and len(rows) > 1
    return counting or all(text.startswith('"') for text, _ in rows)
