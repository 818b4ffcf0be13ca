"""Workbooks and Parquet. Each library is imported only for its kind of file, to start sooner."""

import csv
import io
import logging
import re
import zipfile
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any

import numpy as np

from lociq.common.arrays import Floats
from lociq.common.errors import LociqError
from lociq.parsing.names import has_role, tidy
from lociq.traces.limits import check_size, check_unpacked
from lociq.traces.names import listed
from lociq.traces.table import Packed, Table, packed
from lociq.traces.text import text_table

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

log = logging.getLogger(__name__)

_SHEET_SIZE = re.compile(rb'<dimension ref="(?:\w+:)?([A-Z]{1,3})(\d{1,9})"')


def workbook_text(name: str, content: Packed, sheet: str) -> str:
    """The sheet of that name, or else the one with the most cells."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if content.startswith(b"PK"):
            _check_sheets(Path(name), content)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        wanted = (one for one in book.sheet_names if sheet in ("", one))
        sheets = [book.get_sheet_by_name(one, load_merged_cells=False) for one in wanted]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise LociqError(
            f"{name} is no sound workbook ({error}); if it is a zip, unpack it"
        ) from error
    if not sheets:
        raise LociqError(f"{name}: the workbook's sheets are {listed(book.sheet_names)}")
    chosen = max(sheets, key=lambda one: one.height * one.width)
    if others := [one.name for one in sheets if one.height and one is not chosen]:
        log.warning(
            "%s: reading the sheet %r, and not %s; name another like %r",
            *(name, chosen.name, listed(others), f"{name}#{others[0]}"),
        )
    lines = io.StringIO()
    csv.writer(lines, "excel-tab").writerows(map(_cell_text, row) for row in chosen.to_python())
    return lines.getvalue()


def _check_sheets(path: Path, content: Packed) -> None:
    """One stray cell in a far corner makes the library fill all the cells before it."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_unpacked(path, len(content), sum(member.file_size for member in archive.infolist()))
        for member in archive.namelist():
            if "worksheets/" in member and (
                size := _SHEET_SIZE.search(archive.open(member).read(4096))
            ):
                columns = sum((letter - 64) * 26**at for at, letter in enumerate(size[1][::-1]))
                check_size(path, int(size[2]), columns)


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return str(cell.total_seconds() if isinstance(cell, timedelta) else cell)


def parquet_table(path: Path, content: Packed) -> Table:
    """DuckDB reads a copy without a name. It would take a path for a pattern or a URL."""
    import duckdb

    settings: dict[str, Any] = {"autoinstall_known_extensions": False, "threads": 1}
    with TemporaryFile() as copy, duckdb.connect(config=settings) as db:
        copy.write(content)
        copy.flush()
        db.execute("set TimeZone = 'UTC'; set temp_directory = ''; set enable_progress_bar = false")
        try:
            file = db.read_parquet(f"/dev/fd/{copy.fileno()}").set_alias("lociq_row")
            check_size(path, len(file), len(file.columns))
            if any(kind.id in ("struct", "list", "map", "array") for kind in file.types):
                objects = file.select(
                    "json_merge_patch('{}', to_json(lociq_row))"
                ).fetchall()  # no nulls
                return text_table(path, "\n".join(line for (line,) in objects))
            names, rows, columns = tuple(map(tidy, file.columns)), len(file), _columns(file)
        except duckdb.Error as error:
            raise LociqError(
                f"{path} is not sound Parquet ({str(error).splitlines()[0]})"
            ) from error
    if not rows:
        raise LociqError(f"{path} has no rows of data; record or export it again")
    return Table(path, names, columns, np.arange(1, rows + 1))


def _columns(file: "DuckDBPyRelation") -> tuple[bytes | Floats, ...]:
    """Floats stay numbers, as printing and reading them again would take most of the time. A
    time does not: only as text is 0.1 in 32 bits the 0.1 of a label's interval."""
    kinds = zip(file.columns, file.types, strict=True)
    are_floats = [kind.id in ("float", "double") and not has_role(name) for name, kind in kinds]
    as_numbers, as_texts = ["0"], ["count(*)"]  # so that neither query is empty
    for at, is_float in enumerate(are_floats, 1):
        if is_float:
            as_numbers.append(f"if(isfinite(#{at}), #{at}, if(#{at} is null, 'nan', 'inf')::float)")
        else:
            cell = f"replace(trim(coalesce(#{at}::varchar, '')), chr(31), ' ')"
            as_texts.append(f"coalesce(string_agg({cell}, chr(31)), '')")
    _, *numbers = file.select(", ".join(as_numbers)).fetchnumpy().values()
    _, *texts = file.aggregate(", ".join(as_texts)).fetchall()[0]
    return tuple(np.asarray(numbers.pop(0)) if f else packed([texts.pop(0)]) for f in are_floats)
