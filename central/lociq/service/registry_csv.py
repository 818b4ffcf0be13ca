"""The registry as a CSV file or a workbook, as a spreadsheet or a person writes one."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from typing import Any

from lociq.common.errors import LociqError
from lociq.common.spreadsheet import inert
from lociq.fleet.plans import Registration
from lociq.store.registry import check, one_line, split_tags

MAX_BYTES = 64 << 20
MAX_TITLE_ROWS = 20
_HEADINGS = {
    "id": ("id", "deviceid", "device", "source", "subject"),
    "name": ("name", "devicename", "displayname"),
    "tags": ("tags", "tag"),
    "note": ("note", "notes", "comment", "comments", "description"),
    "kind": ("kind",),
}
_FIELD_OF = {heading: field for field, headings in _HEADINGS.items() for heading in headings}
_EXAMPLE = "id,name,tags,note"


def registry_rows(
    subjects: Iterable[str], registry: Mapping[str, Registration]
) -> Iterator[Sequence[str]]:
    """Of the `subjects` and all that are registered, in the form that `read_registry` takes."""
    yield tuple(_HEADINGS)
    for subject, entry in sorted({**dict.fromkeys(subjects, Registration()), **registry}.items()):
        yield subject, entry.name, "; ".join(sorted(entry.tags)), entry.note, entry.kind


def read_registry(data: bytes, known: Mapping[str, Registration]) -> dict[str, Registration]:
    """A column that the file lacks keeps what `known` has. Columns of other names are ignored."""
    from lociq.traces.files import text_of  # slow to import, and most commands read no file

    if len(data) > MAX_BYTES:
        raise LociqError(f"the file is over {MAX_BYTES >> 20} MiB; split it")
    lines = io.StringIO(text_of(data, "the file").removeprefix("\ufeff"), newline=None)
    header_line, delimiter, fields = _find_header(lines)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    entries: dict[str, Registration] = {}
    try:
        for row in rows:
            if any(map(str.strip, row)) and not row[0].startswith("#") and _fields(row) != fields:
                subject, entry = _entry(row, fields, known)
                if entries.setdefault(subject, entry) != entry:
                    raise LociqError(f"{subject} is there twice, and the two differ")
    except (LociqError, csv.Error) as error:
        raise LociqError(f"line {header_line + rows.line_num}: {error}") from None
    if not entries:
        raise LociqError("the file has no rows below its header")
    return entries


def _find_header(lines: Iterator[str]) -> tuple[int, str, list[str]]:
    """Read up to it. Return its line's number, its delimiter and its columns' fields."""
    for number, line in enumerate(islice(lines, MAX_TITLE_ROWS + 1), 1):
        for delimiter in ",;\t|":
            fields = _fields(line.split(delimiter))
            named = list(filter(None, fields))
            if "id" in named and len(named) > 1:
                if twice := [f for f in named if f != "tags" and named.count(f) > 1]:
                    raise LociqError(f"two columns could be the {twice[0]}; rename or remove one")
                return number, delimiter, fields
    raise LociqError(f"found no header with an id and a second known column, as in {_EXAMPLE}")


def _fields(headings: Sequence[str]) -> list[str]:
    """ "" stands for a column to ignore. `Tag 1` and `Tag 2` both hold tags."""
    return [_FIELD_OF.get(re.sub("[^a-z]", "", heading.lower()), "") for heading in headings]


def _entry(
    row: list[str], fields: list[str], known: Mapping[str, Registration]
) -> tuple[str, Registration]:
    if any(map(str.strip, row[len(fields) :])):
        raise LociqError("it has more cells than the header; put quotes around a cell with commas")
    cells = [(f, _as_typed(cell)) for f, cell in zip_longest(fields, row, fillvalue="") if f]
    given: dict[str, Any] = dict(cells)
    if "tags" in given:
        given["tags"] = split_tags(",".join(cell for field, cell in cells if field == "tags"))
    if "name" in given:
        given["name"] = one_line(given["name"])
    subject = given.pop("id")
    entry = known.get(subject, Registration())._replace(**given)
    check(subject, entry)
    return subject, entry


def _as_typed(cell: str) -> str:
    """Without the mark by which an export keeps a spreadsheet from running it."""
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and inert(cell[1:]) == cell else cell
