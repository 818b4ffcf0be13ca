"""A database that the release e2d9e69 wrote, in SQLite and copied row by row into PostgreSQL."""

import json
import lzma
from contextlib import closing
from datetime import UTC, date, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sql
from alembic import command, config

from lociq.common.errors import LociqError
from lociq.fleet.central import Central
from lociq.fleet.settings import CentralSettings
from lociq.protocol.topics import SHARES
from lociq.store import database, locks
from lociq.store.history import Store
from lociq.store.names import save_names
from lociq.store.shard import ShardConnection
from tests.release.observe import FIRST_RELEASE
from tests.support.recorder import table_of

EXPORTS = json.loads((FIRST_RELEASE / "seen.json").read_text())["databases"]["learning"]["exports"]


@pytest.fixture
def released(place):
    """An engine for it."""
    file = Path("fleet.db").absolute()
    file.write_bytes(lzma.decompress((FIRST_RELEASE / "learning.sqlite.xz").read_bytes()))
    engine = sql.create_engine(f"sqlite:///{file}", poolclass=sql.NullPool)
    if "://" not in place:
        return engine
    target = sql.create_engine(place.replace(":", "+psycopg:", 1), poolclass=sql.NullPool)
    with engine.connect() as source, target.begin() as connection:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option(
            "script_location", str(Path(database.__file__).parent / "migrations")
        )
        command.upgrade(settings, "1")
        tables = sql.MetaData()
        tables.reflect(source)
        for table in tables.sorted_tables:
            connection.execute(table.delete())
            if rows := source.execute(table.select()).mappings().all():
                connection.execute(table.insert(), list(map(dict, rows)))
        connection.exec_driver_sql("SELECT setval('changes_id_seq', max(id)) FROM changes")
    return target


def test_it_opens_whole_and_its_history_is_counted(released, place, lociq):
    for table, rows in EXPORTS.items():
        assert table_of(lociq("export", table, "--db", place))[: len(rows)] == rows
    with Store.open(place) as store:
        with closing(ShardConnection(store.database, tuple(range(SHARES)), 1e9)) as shard:
            fleet = shard.take_over(0.0, as_standby=False)[0].fleet
        central = Central({}, CentralSettings(), fleet.at)
        central.restore(fleet, fleet.at)
        assert fleet.plugins and fleet.plans[""].candidate
        last = {row["source"]: row for row in EXPORTS["changes"]}
        assert {report.subject for report in central.reports()} == set(last)
        for report in central.reports():
            change = last[report.subject]
            assert report.last_state == change["state"]
            assert report.status == "offline"  # so `since` is when it was last heard
            assert datetime.fromisoformat(change["time"]).timestamp() < report.since < fleet.at

        day = datetime.fromtimestamp(fleet.at, UTC).date()
        (counted,) = store.time_in_state(None, day, day, ZoneInfo("UTC"), fleet.at)
        assert sum(counted.starts.values()) == len(EXPORTS["changes"]) - len(last)


def test_it_is_not_upgraded_under_a_central_of_the_release(released, place):
    with released.connect() as connection, locks.lock_file(Path("fleet.db")):
        assert locks.lock_shares(connection, [3], as_standby=False)
        with pytest.raises(LociqError, match="earlier lociq is using"):
            Store.open(place)


def test_time_in_state_from_before_the_retention_is_kept_and_follows_a_rename(tmp_path):
    """000ba95 counted six days of four devices, kept two, and gave `swept.json` for them.

    Its class `idle` was named `resting`, and the device `d` was retired.
    """
    here = Path(__file__).parent
    (tmp_path / "old.db").write_bytes(lzma.decompress((here / "swept.sqlite.xz").read_bytes()))
    then = json.loads((here / "swept.json").read_text())
    with Store.open(str(tmp_path / "old.db")) as store:
        for name in ("resting", "at rest"):
            for key, days in json.loads(json.dumps(then["days"]).replace("resting", name)).items():
                zone, who = key.split()
                chosen, week = (
                    None if who == "fleet" else [who],
                    (date(2026, 3, 27), date(2026, 4, 2)),
                )
                found = store.time_in_state(chosen, *week, ZoneInfo(zone), then["now"])
                assert [[d.seconds, d.starts, d.silent_s, d.unwatched_s] for d in found] == days, (
                    key
                )
            with store.database.writing() as connection:
                save_names(connection, "", {"idle": "at rest"})
