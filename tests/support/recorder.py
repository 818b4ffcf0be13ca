"""A store with a central's writing end, whose batches go when the test says so."""

import csv
import io

import pytest

from lociq.budget.quota import QuotaRequest
from lociq.fleet.events import Change, Report, Status
from lociq.fleet.records import save_device
from lociq.protocol.topics import SHARES
from lociq.store import retention
from lociq.store.batches import BatchBuilder, CentralState
from lociq.store.history import Store
from lociq.store.names import save_names
from lociq.store.shard import ShardConnection
from tests.support.direct import DirectFleet, new_agent
from tests.support.fleet import small_model
from tests.support.processes import eventually

RETENTION_S = 10 * 86400


class Recorder:
    def __init__(self, store):
        self.store, self.fleet = store, DirectFleet(new_agent("a"))
        self._start()

    def _start(self):
        self.shard = ShardConnection(self.store.database, tuple(range(SHARES)), RETENTION_S)
        self.shard.launch({"": small_model()}, 0.0)
        # PostgreSQL frees the last connection's locks a moment after it has closed.
        self.saved, _ = eventually(lambda: self.shard.take_over(0.0, as_standby=False))
        saved = self.saved
        self.builder = BatchBuilder(0, saved.fleet.devices, saved.last_statuses, saved.totals)

    def restart(self):
        self.shard.close()
        self._start()

    def note(self, at, state, status=Status.LIVE, subject="a"):
        self.report(at, status, subject)
        if status.has_state:
            self.builder.note_change(Change(subject, at, state, 0.9, False))

    def report(self, at, status, subject="a"):
        self.builder.note_report(Report(subject, at, status, None, 0.9, "", ""))

    def save(self, now, **state):
        touched = self.fleet.central.touched
        devices = [
            save_device(device, self.fleet.central.controller) for device in touched.values()
        ]
        touched.clear()
        usual = CentralState("", 0.0, QuotaRequest(1, 1, 1), devices, {}, {}, {})
        self.builder.settle(now)
        batch = self.builder.batch(usual._replace(**state), now)
        self.receipt = self.shard.write(batch)
        return batch

    def maintain(self, now, retention_s=RETENTION_S):
        with self.store.database.writing() as connection:
            assert retention.sweep(connection, now, retention_s)

    def rename(self, names, kind=""):
        with self.store.database.writing() as connection:
            save_names(connection, kind, names)

    def query(self, text):
        with self.store.database.reading() as connection:
            return [tuple(row) for row in connection.exec_driver_sql(text)]

    def spans(self, since, until, **options):
        timeline = self.store.timeline("a", since, until, **options)
        return [(span.start, span.end, span.state) for span in timeline.spans]


@pytest.fixture
def recorder(place):
    with Store.open(place) as store:
        recorder = Recorder(store)
        yield recorder
        recorder.shard.close()


def table_of(outcome):
    assert outcome.status == 0, outcome.err
    return list(csv.DictReader(io.StringIO(outcome.out)))
