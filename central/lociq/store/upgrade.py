"""Counts the totals of a database from before revision 3, in the migration's transaction.

There a status with no state ended a run, and here only a change does. So each such status gets a
change beside it. Of the time whose history was deleted, the table `counters` has the seconds and
starts of each of `series`, from the start of the UTC day to the end of each slot.
"""

import zlib
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import sqlalchemy as sql
from msgspec.structs import replace
from sqlalchemy import Connection

from lociq.fleet.events import Change
from lociq.store import bulk, saving
from lociq.store.batches import change_row
from lociq.store.schema import DAY_S, RETIRED, changes
from lociq.store.statuses import StatusRow
from lociq.store.totals import GAP, STATUSES_WITH_STATE, TotalsCounter, slot_of

_ROWS_PER_SAVE = 50_000
_COUNTED = "SELECT until, swept_before FROM counted"
_SERIES = "SELECT subject, kind, state, gap FROM series ORDER BY id"
_HISTORY = """
    SELECT subject, at, 0 AS is_change, id, status, '' AS kind, FALSE AS late FROM statuses
    UNION ALL SELECT subject, at, 1, id, state, kind, late FROM changes ORDER BY 1, 2, 3, 4"""


def count_history(connection: Connection) -> None:
    counter, inferred = TotalsCounter(), []
    counted_until = _take_counters(connection, counter)
    history = connection.execute(sql.text(_HISTORY), execution_options={"yield_per": 2000})
    for subject, rows in groupby(history, itemgetter(0)):
        for entry, is_inferred in _entries(subject, rows):
            _count(counter, entry, counted_until)
            if is_inferred and isinstance(entry, Change):
                inferred.append(change_row(entry, inferred=True))
        _save_some(connection, counter)
    saving.save_totals(connection, counter.take(), 0, bulk.insert)
    bulk.insert(connection, changes, inferred)
    for table in ("series", "counters", "counted"):
        connection.exec_driver_sql(f"DROP TABLE {table}")


def _entries(subject: str, rows: Iterable[Any]) -> Iterator[tuple[Change | StatusRow, bool]]:
    """Its changes and statuses, and whether each is inferred.

    A gap at the very end gets no change, since the device may yet come back and fill it.
    """
    last, status, gap_at = Change(subject, 0.0, "", 1.0, False), "", None
    for _, at, is_change, _, text, kind, late in rows:
        if gap_at is not None and (is_change or text in STATUSES_WITH_STATE or status == RETIRED):
            yield replace(last, at=gap_at, state=""), True
            gap_at = None
            if text in STATUSES_WITH_STATE and not is_change:
                yield replace(last, at=at), True
        if is_change:
            last = replace(last, at=at, state=text, kind=kind)
            yield last, False
        else:
            status = text
            yield (subject, at, status), False
        if last.state and gap_at is None and not late and status not in STATUSES_WITH_STATE:
            gap_at = at


def _count(counter: TotalsCounter, entry: Change | StatusRow, counted_until: float) -> None:
    """In whole seconds, as it was counted before."""
    if not isinstance(entry, Change):
        subject, since, status = entry
        counter.note_status(subject, max(int(since), counted_until), status)
        return
    at = max(int(entry.at), counted_until)
    if entry.state and entry.at < counted_until:
        counter.begin_run(entry.subject, at, entry.kind, entry.state)
    else:
        counter.note_change(replace(entry, at=at))


def _take_counters(connection: Connection, counter: TotalsCounter) -> float:
    """Lay each subject's seconds in a slot end to end. Return the time that this has reached."""
    until, swept_before = connection.execute(sql.text(_COUNTED)).one()
    series = connection.execute(sql.text(_SERIES)).all()
    slots = sql.text("SELECT at, counts FROM counters WHERE at <= :last ORDER BY at")
    rows = connection.execute(
        slots, {"last": slot_of(swept_before)}, execution_options={"yield_per": 1}
    )
    start, before, was_whole = 0.0, np.zeros((2, len(series)), int), np.zeros(len(series), bool)
    for slot, blob in rows:
        stored, counts = np.frombuffer(zlib.decompress(blob), "<i4").reshape(2, -1), 0 * before
        counts[:, : stored.shape[1]] = stored
        (seconds, starts), end = counts - before, min(slot, until)
        start = start or next(t for t in range(slot - 3600, slot, 900) if slot_of(t) == slot)
        is_whole = seconds == end - start
        reached: dict[str, float] = {}
        changed = np.flatnonzero(np.where(is_whole, ~was_whole, was_whole | seconds | starts))
        for n in sorted(changed, key=seconds.__getitem__):  # one that fills the slot goes on
            subject, kind, state, gap = series[int(n)]
            at = reached.get(subject, start)
            counter.begin_run(subject, at, GAP if gap else kind, state or gap, int(starts[n]))
            reached[subject] = at + int(seconds[n])
        for subject, at in reached.items():
            if at < end:
                counter.note_status(subject, at, RETIRED)
        start, before, was_whole = end, counts * bool(slot % DAY_S), is_whole
        _save_some(connection, counter)
    return start


def _save_some(connection: Connection, counter: TotalsCounter) -> None:
    if len(counter.unsaved) > _ROWS_PER_SAVE:
        saving.save_totals(connection, counter.take(), 0, bulk.insert)
