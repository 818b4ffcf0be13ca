"""The store, fed by a real central's events, in both databases."""

import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from lociq.common.errors import LociqError
from lociq.fleet.events import Change, Status
from lociq.store import schema
from lociq.store.batches import MAX_HISTORY_ROWS
from lociq.store.history import Store
from tests.support.fleet import small_model
from tests.support.recorder import table_of

DAY_S = 86400.0


def test_the_migrations_make_the_schema(place):
    with Store.open(place) as store, store.database.reading() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": schema.VERSION_TABLE}
        )
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []


def test_a_later_version_is_refused_and_left_alone(place):
    with Store.open(place) as store, store.database.writing() as connection:
        connection.execute(sql.text(f"UPDATE {schema.VERSION_TABLE} SET version_num = '99'"))
    for _ in range(2):
        with pytest.raises(LociqError, match="upgrade lociq"):
            Store.open(place)


def test_other_files_are_refused_and_left_alone(lociq, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, though long enough to be read as one")
    with closing(sqlite3.connect("other.db")) as other:
        other.execute("CREATE TABLE theirs (x)")
    for name, cause in (("notes.txt", "not a database"), ("other.db", "not a central's")):
        with pytest.raises(LociqError, match=cause):
            Store.open(name)
    assert (tmp_path / "notes.txt").read_text().startswith("not a database")
    assert "there is no database" in lociq("export", "--db", "typo.db").err
    assert not (tmp_path / "typo.db").exists()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:s3cret@127.0.0.1:1/x",
        "postgresql://me:s3cret@x@127.0.0.1:1/x",
        "postgresql://me@127.0.0.1:1/x?password=s3cret",
        "mysql://me:s3cret@127.0.0.1:1/x",
        "host=127.0.0.1 password=s3cret",
    ],
)
def test_no_message_holds_a_password(lociq, url):
    outcome = lociq("export", "--db", url)
    assert outcome.status and "--db" in outcome.err and "s3cret" not in outcome.err


def test_a_silence_is_a_span_with_no_state(recorder):
    recorder.note(10, "idle")
    recorder.note(20, "pumping")
    recorder.note(30, "pumping", Status.OFFLINE)
    recorder.builder.note_change(Change("a", 35, "idle", 0.9, late=True))
    recorder.note(40, "pumping")
    recorder.save(41)
    told = [(20, 30, "pumping"), (30, 35, None), (35, 40, "idle"), (40, 50, "pumping")]
    assert recorder.spans(15, 50) == [(10, 20, "idle"), *told]
    assert recorder.spans(0, 50, limit=2) == told[-2:]
    assert not recorder.store.timeline("a", 0, 50, limit=2).complete


def test_a_batch_that_is_tried_again_is_saved_once(recorder, lociq, place):
    recorder.desk.show("idle")
    recorder.note(10, "idle")
    recorder.shard.write(recorder.save(11))
    device = recorder.desk.central.devices["a"]
    assert len(table_of(lociq("export", "--db", place))) == 1
    assert recorder.store.spending(0, DAY_S) == [(0, device.data_bytes, device.upkeep_bytes)]


def test_the_ledger_has_each_day_apart(recorder, lociq, place):
    device, totals = recorder.desk.central.devices["a"], []
    for day, state in enumerate(("idle", "pumping", "idle")):
        recorder.desk.show(state)
        recorder.save(day * DAY_S + 100)
        totals.append(device.data_bytes)
    rows = table_of(lociq("export", "ledger", "--db", place))
    assert [row["day"] for row in rows] == ["1970-01-01", "1970-01-02", "1970-01-03"]
    spent = [totals[0], totals[1] - totals[0], totals[2] - totals[1]]
    assert [int(row["data_bytes"]) for row in rows] == spent and min(spent) > 0


def test_retention_keeps_the_state_that_was_in_force(recorder):
    for day, state in ((1, "idle"), (2, "pumping"), (15, "idle")):
        recorder.note(day * DAY_S, state)
    recorder.save(15 * DAY_S)
    recorder.maintain(20 * DAY_S)
    spans = [span for span in recorder.spans(0, 20 * DAY_S) if span[2]]
    assert spans == [(2 * DAY_S, 15 * DAY_S, "pumping"), (15 * DAY_S, 20 * DAY_S, "idle")]
    assert [version.id for version in recorder.store.models()] == [small_model().id]


def test_an_export_is_safe_in_a_spreadsheet(recorder, lociq, place):
    names = ["=1+1", " @SUM(A1)", "-1", 'a;=2,"b"\nc', "é'); DROP TABLE changes; --"]
    for at, name in enumerate(names):
        recorder.note(at * DAY_S, name)
    recorder.note(0, "idle", subject="group/g")
    recorder.save(5 * DAY_S)
    own = lociq("export", "--db", place, "--source", "a")
    assert [row["state"] for row in table_of(own)] == ["'=1+1", "' @SUM(A1)", *names[2:]]
    some = lociq("export", "--db", place, "--since", "1970-01-03", "--until", "1970-01-04")
    assert [(r["time"], r["state"]) for r in table_of(some)] == [
        ("1970-01-03T00:00:00.000+00:00", "-1")
    ]


def test_what_waits_for_the_store_is_bounded(recorder):
    for at in range(MAX_HISTORY_ROWS + 7):
        recorder.builder.note_change(Change("a", at, "idle", 0.9, False))
    assert (recorder.builder.rows.history_rows, recorder.builder.dropped_rows) == (
        MAX_HISTORY_ROWS,
        7,
    )
