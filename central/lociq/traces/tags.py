"""Recognising a table whose rows each hold one tag's value, as historians and panels export it.

Such tables come with any names and in any language, so their columns are judged by their cells.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from lociq.common.arrays import Floats, Mask
from lociq.parsing.counters import counter_of
from lociq.parsing.failures import is_good, quality_columns
from lociq.parsing.headers import is_moment, is_value
from lociq.parsing.names import DEVICE_ID, PLACE, fold, is_series, why_no_measurement, words
from lociq.parsing.numbers import read_number
from lociq.traces.roles import ColumnRoles
from lociq.traces.table import CodedColumn, Table

_MOST_COLUMNS = 8
"""Beside the time, the source, the label and those that never change."""
_ANY_VALUE = re.compile(r"(.+ )?(val|reading)|.*(value|wert|valeur|valore?|waarde)")
_QUANTITY = re.compile(r"power|current|volt|temp|humid|press|flow|level|speed|watt|[(\[]")


def qualities_of(table: Table) -> dict[int, int]:
    return quality_columns(table.names, lambda at: bool(is_good(_commonest(table.sample[at]))))


def bad_rows(table: Table, quality: int) -> Mask:
    """Where no cell says `good`, the commonest does. An empty cell is no verdict."""
    cells, codes = table.coded(quality)
    good = {*filter(is_good, map(fold, cells))} or {fold(cells[np.bincount(codes).argmax()])}
    return np.array([fold(cell) not in {"", *good} for cell in cells])[codes]


@dataclass(frozen=True)
class Tags:
    table: Table
    roles: ColumnRoles
    times_s: Floats
    column: int
    values: list[int]
    """A row has one value in these: some tools have a column for each type."""
    quality: int | None

    @cached_property
    def coded(self) -> CodedColumn:
        return self.table.coded(self.column)

    @property
    def value_name(self) -> str:
        return self.table.names[self.values[0]]

    @property
    def is_named_series(self) -> bool:
        return is_series(self.table.names[self.column], [self.value_name])

    @property
    def is_historians(self) -> bool:
        """Whether the table itself shows that its values may be of any quantity."""
        has_quality = any(is_good(_commonest(cells)) for cells in self.table.sample)
        return has_quality or len(self.values) > 1 or _is_any_value(self.value_name)

    def run_side_by_side(self) -> bool:
        """Unlike the words of a mode that changes, or the numbers of a measurement."""
        (cells, tag), times_s = self.coded, self.times_s
        if self.roles.source is not None:
            tag = tag + len(cells) * self.table.coded(self.roles.source)[1]
        by_tag, by_time = np.lexsort((times_s, tag)), np.argsort(times_s, kind="stable")
        own_steps_s = np.diff(times_s[by_tag])[np.diff(tag[by_tag]) == 0]
        if not len(own_steps_s) or np.mean(own_steps_s == 0) > 0.05:
            return False
        together = np.diff(times_s[by_time]) <= np.median(own_steps_s) / (10 * len(cells))
        turns = np.mean(np.diff(tag[by_time]) != 0)
        if not self.is_historians and all(map(is_value, cells)):
            return bool(together.mean() > 0.3 and not self._span_alike())
        is_sorted = np.count_nonzero(np.diff(tag)) < len(cells)
        if together.mean() > 0.3 or (turns > 0.25 and (is_sorted or self.is_historians)):
            return True
        return bool(turns > 0.9 and not self._span_alike())

    def are_machines(self, features: Sequence[str]) -> bool:
        """Whether the values are of one quantity. A model's `features` settle it, if given."""
        cells = self.coded[0]
        if features:
            return not _columns_of(features) & {*map(fold, cells)}
        if _QUANTITY.search(fold(self.value_name)) or self._labels_differ():
            return True
        stems = {re.sub(r"\d+", "", cell) for cell in cells}
        are_numbered = len(stems) == 1 and any(map(str.isalpha, *stems))  # as pump1 and pump2
        if self.is_historians:
            may_be = are_numbered or not (self.is_named_series or all(map(is_value, cells)))
            return may_be and self._span_alike()
        is_device = re.fullmatch(f"{DEVICE_ID}|{PLACE}", words(self.table.names[self.column]))
        return bool(is_device) or are_numbered or self._span_alike()

    def _span_alike(self) -> bool:
        """Whether each tag's values span about the same range as all of them do."""
        rows = np.random.default_rng(0).permutation(self.table.rows)[:20_000]
        cells = self.table.texts(self.values[0])[rows]
        values = np.array([read_number(cell, ",") for cell in cells], np.float64)
        values, tag = values[np.isfinite(values)], self.coded[1][rows][np.isfinite(values)]
        spans = [np.percentile(values[tag == one], (5, 95)) for one in np.unique(tag)[:100]]
        return len(spans) > 1 and bool(np.ptp(spans, axis=0).max() <= 0.3 * np.ptp(spans))

    def _labels_differ(self) -> bool:
        """One machine is in one state at a time."""
        if self.roles.label is None or self.roles.source is not None:
            return False
        order = np.argsort(self.times_s, kind="stable")
        steps_s, labels = np.diff(self.times_s[order]), self.table.coded(self.roles.label)[1][order]
        together = steps_s <= steps_s.mean() / 10
        return bool(together.any() and np.mean(np.diff(labels)[together] != 0) > 0.05)


def find_tags(
    table: Table,
    roles: ColumnRoles,
    times_s: Floats,
    ignored: Collection[int | None],
    features: Sequence[str],
) -> Tags | None:
    sample, reasons, wanted = table.sample, why_no_measurement(table.names), _columns_of(features)
    taken = {*roles.time, roles.source, roles.label, *ignored}
    free = [
        at
        for at, name in enumerate(table.names)
        if at not in taken and (len({*sample[at]}) > 1 or fold(sample[at][0]) in wanted)
        if reasons.get(name) != "a time" and not is_moment(sample[at][0])
    ]
    if len(free) > _MOST_COLUMNS:
        return None
    # Of the columns that go with the tag, its name is the best: a text, and the most various.
    free.sort(key=lambda at: (is_value(sample[at][0]), -len({*sample[at]})))
    # Another column of text may name the machine, if nothing else does.
    texts = [at for at in free if not is_value(sample[at][0]) and roles.source is None]
    for source, column in product([None, *texts], free):
        found = column != source and _beside(table, column, [at for at in free if at != source])
        if found and fold(table.names[column]) not in wanted:
            own = roles if source is None else replace(roles, source=source)
            tags = Tags(table, own, times_s, column, *found)
            fits = source is None or (tags.is_historians and not tags.are_machines(features))
            if fits and (tags.is_named_series or tags.run_side_by_side()):
                return tags
    return None


def _beside(table: Table, column: int, free: list[int]) -> tuple[list[int], int | None] | None:
    """The values and any quality, if all else goes with the tag in `column` or counts the rows."""
    sample, tags = table.sample, table.sample[column]
    general = [at for at in free if _is_any_value(table.names[at])]
    recurs = 2 * len({*tags}) <= len(tags) and tags.count("") <= len(tags) / 10
    if (
        column in general
        or not recurs
        or any(re.fullmatch(r"-?\d*[.,]\d+", tag) for tag in {*tags})
    ):
        return None
    rest = [
        at
        for at in free
        if at in general or len({*zip(tags, sample[at], strict=True)}) > len({*tags})
        if not _counts_rows(sample[at])
    ]
    usual = {at: _commonest(sample[at]) for at in rest if at not in general and len(rest) > 1}
    qualities = [at for at, cell in usual.items() if is_good(cell) or (cell and general)]
    values = [at for at in rest if at not in qualities]
    rows = [{*row} - {""} for row in zip(*(sample[at] for at in values), strict=True)]
    if any(len(row) > 1 for row in rows) or not any(is_value(*row) for row in rows if row):
        return None
    return values, max(qualities, key=lambda at: bool(is_good(usual[at])), default=None)


def _columns_of(features: Sequence[str]) -> set[str]:
    return {fold(counter_of(name) or name).partition("=")[0] for name in features}


def _is_any_value(name: str) -> bool:
    return bool(_ANY_VALUE.fullmatch(words(name)))


def _commonest(cells: Sequence[str]) -> str:
    """The cell that fills most of the rows, if one does."""
    [(cell, count)] = Counter(cells).most_common(1)
    return cell if count > 0.7 * len(cells) else ""


def _counts_rows(cells: Sequence[str]) -> bool:
    is_whole = len(cells) >= 10 and all(map(str.isdecimal, cells))
    return is_whole and bool(np.mean(np.diff(np.array(cells, np.float64)) == 1) > 0.9)
