"""Recognising a table whose rows each hold one tag's value, as historians and panels export it.

Such tables come with any names and in any language, so their columns are judged by their cells.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Floats, Ints, Mask
from lociq.parsing.counters import counter_of
from lociq.parsing.dates import split_date
from lociq.parsing.headers import is_value
from lociq.parsing.names import DEVICE_ID, PLACE, fold, series_and_value, why_no_measurement, words
from lociq.parsing.numbers import read_number
from lociq.traces.roles import ColumnRoles
from lociq.traces.table import Table, coded

_MOST_COLUMNS = 8
"""Beside the time, the source, the label and those that never change."""
_ANY_VALUE = re.compile(r"(.+ )?(val|reading)|.*(value|wert|valeur|valore?|waarde)")
_QUANTITY = re.compile(r"power|current|volt|temp|humid|press|flow|level|speed|watt|[(\[]")
_QUALITY = re.compile(r"qualit|validity|integrity")
_GOOD = {"192", "0xc0", "good", "ok", "valid", "gut"}
"""OPC's code, and the words for it."""


class Tags(NamedTuple):
    column: int
    values: list[int]
    """A row fills one of these: some tools have a column for each type."""
    quality: int | None
    are_sources: bool = False
    """The values are of one quantity, and so the tags name machines."""


def quality_columns(table: Table) -> dict[int, int]:
    """In a wide table: for each column, the next that says how good the values before it are."""
    found: dict[int, int] = {}
    unjudged: list[int] = []
    for at, name in enumerate(table.names):
        if not (_QUALITY.search(words(name)) and _is_mostly_good(table.sample[at])):
            unjudged.append(at)
            continue
        own = [one for one in unjudged if table.names[one] and table.names[one] in name]
        found |= dict.fromkeys(own[-1:] or unjudged, at)
        unjudged = []
    return found


def bad_rows(table: Table, quality: int) -> Mask:
    """Where no cell says `good`, the commonest does."""
    cells, codes = table.coded(quality)
    good = [fold(cell).partition(" ")[0] in _GOOD for cell in cells]
    good = (
        good if any(good) else [code == np.bincount(codes).argmax() for code in range(len(cells))]
    )
    return ~np.array([is_good or not cell for is_good, cell in zip(good, cells, strict=True)])[
        codes
    ]


def find_tags(
    table: Table,
    roles: ColumnRoles,
    times_s: Floats,
    ignored: Collection[int | None],
    features: Sequence[str],
) -> Tags | None:
    """`features` are a model's, if the table is read for one."""
    sample, names = table.sample, table.names
    taken = {*roles.time, roles.source, roles.label, *ignored}
    wanted, reasons = (
        {fold(counter_of(f) or f).partition("=")[0] for f in features},
        why_no_measurement(names),
    )
    free = [
        at
        for at, cells in enumerate(sample)
        if at not in taken and (len({*cells}) > 1 or fold(cells[0]) in wanted)
        if reasons.get(names[at]) != "a time" and not _is_date(table.example(at))
    ]
    if not 2 <= len(free) <= _MOST_COLUMNS:
        return None
    recurring = [at for at in free if all(sample[at]) and 2 * len({*sample[at]}) <= len(sample[at])]
    recurring.sort(key=lambda at: (is_value(sample[at][0]), -len({*sample[at]})))
    for column in recurring:
        if (tags := _by_cells(table, column, free)) and _by_rows(table, tags, roles, times_s):
            return _by_quantity(table, tags, roles, times_s, wanted)
    return None


def _by_cells(table: Table, column: int, free: list[int]) -> Tags | None:
    """Beside the tag stand only its value, a quality, row numbers, and what goes with the tag."""
    sample, tags = table.sample, table.sample[column]
    if _is_any_value(table, column) or any(re.fullmatch(r"[-+]?\d*[.,]\d+", tag) for tag in tags):
        return None
    rest = [
        at
        for at in free
        if at != column and not _counts_rows(sample[at])
        if _is_any_value(table, at) or len({*zip(tags, sample[at], strict=True)}) > len({*tags})
    ]
    quality = None
    for at in rest if len(rest) > 1 else ():
        is_beside_value = any(_is_any_value(table, other) for other in rest)
        is_rare = (
            _commonest(sample[at])[1] > 0.7 and not _is_any_value(table, at) and all(sample[at])
        )
        if _is_mostly_good(sample[at]) or (is_rare and is_beside_value):
            quality = at
    values = [at for at in rest if at != quality]
    filled = np.array([[bool(cell) for cell in sample[at]] for at in values])
    has_numbers = any(is_value(cell) for at in values for cell in sample[at])
    return Tags(column, values, quality) if has_numbers and filled.sum(axis=0).max() == 1 else None


def _by_rows(table: Table, tags: Tags, roles: ColumnRoles, times_s: Floats) -> bool:
    """Whether the tags run side by side in time, which the words of a changing mode do not."""
    if _is_named_series(table, tags):
        return True
    cells, tag = table.coded(tags.column)
    if roles.source is not None:
        tag = tag + len(cells) * table.coded(roles.source)[1]
    order = np.lexsort((times_s, tag))
    own_steps_s = np.diff(times_s[order])[np.diff(tag[order]) == 0]
    if not len(own_steps_s) or np.mean(own_steps_s == 0) > 0.05:
        return False
    together_s = np.median(own_steps_s) / (10 * len(cells))
    if np.mean(np.diff(np.sort(times_s)) <= together_s) > 0.3:
        return True
    take_turns = np.mean(np.diff(tag[np.argsort(times_s, kind="stable")]) != 0) > 0.25
    is_sorted_by_tag = np.count_nonzero(np.diff(tag)) < len(cells)
    return bool(take_turns and (is_sorted_by_tag or _is_historians(table, tags)))


def _by_quantity(
    table: Table, tags: Tags, roles: ColumnRoles, times_s: Floats, wanted: set[str]
) -> Tags | None:
    """Decide between columns and sources. None leaves the table to the usual search for sources."""
    cells, tag = table.coded(tags.column)
    value, is_historians = table.names[tags.values[0]], _is_historians(table, tags)
    if wanted & {*map(fold, cells)} and fold(value) not in wanted:
        return tags
    is_device = re.fullmatch(f"{DEVICE_ID}|{PLACE}", words(table.names[tags.column]))
    if not is_historians and (is_device or all(map(is_value, cells))):
        return None
    stems = {re.sub(r"\d+", "", cell) for cell in cells}
    are_numbered = len(stems) == 1 and any(map(str.isalpha, *stems))
    if wanted or _labels_differ(table, roles, times_s) or _QUANTITY.search(fold(value)):
        is_one = True
    elif not is_historians:
        is_one = are_numbered or _are_alike(table, tags, tag)
    else:
        may_be = are_numbered or not (_is_named_series(table, tags) or all(map(is_value, cells)))
        is_one = may_be and _are_alike(table, tags, tag)
    if is_one and roles.source is not None:
        return tags if is_historians and not wanted else None
    return tags._replace(are_sources=is_one)


def _are_alike(table: Table, tags: Tags, tag: Ints) -> bool:
    """Whether each tag's values span about the same range as all of them do."""
    if len(tags.values) > 1:
        return False
    rows = np.random.default_rng(0).permutation(table.rows)[:20_000]
    cells = table.texts(tags.values[0])[rows]
    values = np.array([read_number(cell, ",") for cell in cells], np.float64)
    values, tag = values[np.isfinite(values)], tag[rows][np.isfinite(values)]
    spans = np.array([np.percentile(values[tag == one], (5, 95)) for one in np.unique(tag)[:100]])
    return bool(len(spans) and np.ptp(spans, axis=0).max() <= 0.3 * np.ptp(spans))


def _labels_differ(table: Table, roles: ColumnRoles, times_s: Floats) -> bool:
    """One machine is in one state at a time."""
    if roles.label is None or roles.source is not None:
        return False
    order = np.argsort(times_s, kind="stable")
    steps_s, labels = np.diff(times_s[order]), coded(table.cells(roles.label))[1][order]
    together = steps_s <= steps_s.mean() / 10
    return bool(together.any() and np.mean(np.diff(labels)[together] != 0) > 0.05)


def _is_historians(table: Table, tags: Tags) -> bool:
    """Whether the table itself shows that its values may be of any quantity."""
    has_quality = any(_is_mostly_good(cells) for cells in table.sample)
    return has_quality or len(tags.values) > 1 or _is_any_value(table, tags.values[0])


def _is_named_series(table: Table, tags: Tags) -> bool:
    return series_and_value([table.names[tags.column], table.names[tags.values[0]]]) == (0, 1)


def _is_any_value(table: Table, column: int) -> bool:
    return bool(_ANY_VALUE.fullmatch(words(table.names[column])))


def _is_mostly_good(cells: Sequence[str]) -> bool:
    cell, share = _commonest(cells)
    return share > 0.5 and fold(cell).partition(" ")[0] in _GOOD


def _commonest(cells: Sequence[str]) -> tuple[str, float]:
    [(cell, count)] = Counter(cells).most_common(1)
    return cell, count / len(cells)


def _is_date(cell: str) -> bool:
    return not cell.isdigit() and split_date(cell) is not None


def _counts_rows(cells: Sequence[str]) -> bool:
    if len(cells) < 10 or not all(map(str.isdecimal, cells)):
        return False
    return bool(np.mean(np.diff(np.array(cells, np.float64)) == 1) > 0.9)
