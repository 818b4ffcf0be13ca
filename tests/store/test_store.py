"""The store, fed by a real central's events, in both databases."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from lociq.common.errors import LociqError
from lociq.fleet.events import Change, Status, ValuesRead
from lociq.store import registry, schema
from lociq.store.batches import MAX_HISTORY_ROWS
from lociq.store.history import Store
from lociq.store.shard import ShardConnection
from tests.support.fleet import small_model
from tests.support.recorder import Recorder, table_of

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


def test_a_silence_has_no_state_until_the_device_says_what_it_was(recorder):
    recorder.note(10, "idle")
    recorder.note(20, "pumping")
    recorder.note(30, "pumping", Status.OFFLINE)
    recorder.save(31)
    assert recorder.spans(15, 50) == [(10, 20, "idle"), (20, 30, "pumping"), (30, 50, None)]
    recorder.builder.note_change(Change("a", 33, "", 0.9, late=True))
    recorder.builder.note_change(Change("a", 35, "idle", 0.9, late=True))
    recorder.note(40, "pumping")
    recorder.save(41)
    told = [(30, 33, "pumping"), (33, 35, None), (35, 40, "idle"), (40, 50, "pumping")]
    assert recorder.spans(25, 50) == [(20, 30, "pumping"), *told]
    assert recorder.spans(0, 50, limit=2) == told[-2:]
    assert not recorder.store.timeline("a", 0, 50, limit=2).complete


def test_a_batch_that_is_tried_again_is_saved_once(recorder, lociq, place):
    recorder.fleet.show("idle")
    recorder.note(10, "idle")
    recorder.shard.write(recorder.save(11))
    device = recorder.fleet.central.devices["a"]
    assert len(table_of(lociq("export", "--db", place))) == 1
    assert recorder.store.spending(0, DAY_S) == [(0, device.data_bytes, device.upkeep_bytes)]


def test_the_ledger_has_each_day_apart(recorder, lociq, place):
    device, totals = recorder.fleet.central.devices["a"], []
    for day, state in enumerate(("idle", "pumping", "idle")):
        recorder.fleet.show(state)
        recorder.save(day * DAY_S + 100)
        totals.append(device.data_bytes)
    rows = table_of(lociq("export", "ledger", "--db", place))
    assert [row["day"] for row in rows] == ["1970-01-01", "1970-01-02", "1970-01-03"]
    spent = [totals[0], totals[1] - totals[0], totals[2] - totals[1]]
    assert [int(row["data_bytes"]) for row in rows] == spent and min(spent) > 0
    later = sum(int(row["data_bytes"]) + int(row["upkeep_bytes"]) for row in rows[1:])
    assert recorder.store.link_bytes(["a", "b"], DAY_S) == {"a": later}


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


def test_a_stretch_has_its_true_beginning_behind_many_rows(recorder):
    recorder.note(5, "pumping")
    recorder.note(10, "idle")
    for at in range(11, 400):
        recorder.builder.note_change(Change("a", at, "idle", 0.9, False))
    recorder.save(400)
    assert recorder.spans(390, 400) == [(10, 400, "idle")]
    assert recorder.spans(0, 10) == [(5, 10, "pumping")]


def test_a_late_stretch_with_no_state_takes_its_place_in_the_history(recorder, lociq, place):
    recorder.note(10, "idle")
    recorder.save(50)
    for at, state in ((20, ""), (30, "worn"), (30, "pumping")):
        recorder.builder.note_change(Change("a", at, state, 0.9, late=True))
    recorder.save(60)
    assert recorder.spans(0, 60) == [(10, 20, "idle"), (20, 30, None), (30, 60, "pumping")]
    rows = table_of(lociq("export", "--db", place))
    assert [row["state"] for row in rows] == ["idle", "", "worn", "pumping"]


def test_a_refused_row_takes_nothing_else_with_it(recorder):
    recorder.fleet.show("idle")
    for at, state in enumerate(("idle", "pumping")):
        recorder.note(2 * at, state)
    recorder.builder.note_change(Change("\ud800", 1, "idle", 0.9, False))
    recorder.save(10, other_bytes=1000.0)
    device = recorder.fleet.central.devices["a"]
    assert recorder.receipt.lost_rows == 1
    assert recorder.spans(0, 10) == [(0, 2, "idle"), (2, 10, "pumping")]
    spent = (0, device.data_bytes + 1000, device.upkeep_bytes)
    assert recorder.store.spending(0, DAY_S) == [spent]


def test_time_that_no_central_ran_through_deletes_no_history(recorder):
    for day, state in enumerate(("idle", "pumping", "idle", "pumping")):
        recorder.note(100 + day * DAY_S, state)
    recorder.builder.note_outage(4 * DAY_S, 24 * DAY_S)
    recorder.save(24 * DAY_S)
    recorder.maintain(24 * DAY_S)
    assert len(recorder.spans(0, 24 * DAY_S)) == 4
    recorder.maintain(32.5 * DAY_S)
    assert [state for *_, state in recorder.spans(0, 32 * DAY_S) if state] == ["idle", "pumping"]


def test_values_are_exported_and_thinned_with_their_peaks(recorder, lociq, place):
    for at in range(1000):
        level = {300: 9.5, 700: -2.0}.get(at, 1 + at % 7 / 10)
        recorder.builder.note_values(ValuesRead("a", at, {"level": level, "=x": 0.25}))
    recorder.save(1000)
    drawn = recorder.store.values("a", 0, 1000, max_points=50)["level"]
    assert len(drawn) <= 50 and {(300, 9.5), (700, -2.0), (999, 1.5)} <= set(drawn)
    rows = table_of(lociq("export", "values", "--db", place, "--since", "1970-01-01T00:05"))
    assert [(row["column"], row["value"]) for row in rows[:2]] == [
        ("level", "9.5"),
        ("'=x", "0.25"),
    ]


@pytest.mark.parametrize("restart", [False, True])
def test_a_retired_device_that_joins_anew_does_not_repeat_its_history(recorder, restart):
    recorder.note(10, "idle")
    with recorder.store.database.writing() as connection:
        registry.ask_to_retire(connection, ["a"])
    recorder.fleet.central.retire("a", 20)
    recorder.builder.note_retired("a", 20)
    recorder.save(20)
    if restart:
        recorder.restart()
    for at, state in ((9.5, "worn"), (10.1, "idle"), (25, "pumping")):
        recorder.builder.note_change(Change("a", at, state, 0.9, late=True))
    recorder.save(30)
    assert recorder.spans(0, 30) == [(10, 20, "idle"), (20, 25, None), (25, 30, "pumping")]


def test_alerts_are_saved_and_deleted_with_their_batch(recorder):
    recorder.save(1, alerts={"a": "open", "b": "open"})
    recorder.save(2, alerts={"a": None, "b": "sent"})
    recorder.restart()
    assert recorder.saved.alerts == {"b": "sent"}


@pytest.mark.parametrize("settings", [(), ("server_round_robin = 1", "min_pool_size = 2")])
def test_a_pooler_in_transaction_mode_is_refused(postgres, lociq, settings):
    small_model().save(Path("m.model"))
    with postgres.pooled(postgres.new_database(), "transaction", *settings) as url:
        outcome = lociq("central", "m.model", "--broker", "mqtt://127.0.0.1:1", "--db", url)
    assert outcome.status and "pool_mode = session" in outcome.err


def test_a_pooler_in_session_mode_keeps_two_centrals_apart(postgres):
    with postgres.pooled(postgres.new_database(), "session") as url, Store.open(url) as store:
        first = Recorder(store)
        with closing(first.shard), closing(ShardConnection(store.database, (3,), DAY_S)) as second:
            assert second.take_over(0.0, as_standby=False) is None
            first.note(1, "idle")
            first.save(2)
            assert first.spans(0, 2) == [(1, 2, "idle")]
