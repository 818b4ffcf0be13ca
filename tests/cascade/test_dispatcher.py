"""A dispatcher and its workers on a virtual clock, with their real messages on a faulty network."""

import heapq
from collections import Counter
from contextlib import suppress
from itertools import count

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lociq.cascade import messages
from lociq.cascade.dispatcher import GIVE_UP_S, MAX_PENDING, Dispatcher
from lociq.cascade.layout import SOURCE
from lociq.cascade.pool import DEAD_AFTER_S
from lociq.cascade.worker import HEARTBEAT_S, Worker
from lociq.common.errors import MalformedError
from lociq.inference.gate import UNSCORED, Verdict
from tests.support.cascades import worker_plan

SESSION = 1 << 40
STEP_S = 0.5


class Bench:
    """A reading holds its own number, and then the score that each stage is to give it."""

    def __init__(self, seed=0, stages=3, forks=(), here=()):
        self.plan, self.rng = worker_plan(stages, forks), np.random.default_rng(seed)
        self.now = self.busy_s = self.loss = self.doubling = self.jitter_s = 0.0
        self.times_ms = [1.0] * stages
        self.looks = Counter()
        self.rows = np.empty((0, 1 + stages), np.float32)
        self.verdicts, self.payloads = {}, []
        scorers = {stage: self._scorer(stage) for stage in here}
        self.dispatcher = Dispatcher(self.plan, scorers, SESSION, self.now)
        self.workers, self._in_flight, self._sent = {}, [], count()
        for stage in range(stages):
            self.start(stage)

    def start(self, stage):
        self.workers[stage] = Worker(self.plan, stage, self._scorer(stage), lambda: self.busy_s)

    def feed(self, selectivities, batches, size=100):
        for _ in range(batches):
            scores = self.rng.random((size, len(selectivities))) - 0.5 + selectivities
            rows = np.c_[len(self.rows) + np.arange(size), scores.clip(0, 1)].astype(np.float32)
            self.rows = np.vstack([self.rows, rows])
            for start in range(0, size, step := self.dispatcher.batch_readings):
                self.dispatcher.submit(rows[start : start + step], self.now)
            self.wait(STEP_S)

    def wait(self, seconds):
        for end in self.now + STEP_S * np.arange(1, seconds / STEP_S + 1):
            self._collect()
            for worker in self.workers.values():
                self._post(worker.tick(self.now))
            while self._in_flight and self._in_flight[0][0] <= end:
                self.now, _, to, payload = heapq.heappop(self._in_flight)
                message = messages.decode(payload, self.plan)
                if to == SOURCE:
                    self.dispatcher.receive(message, self.now)
                    self._collect()
                elif to in self.workers:
                    self._post(self.workers[to].receive(message))
            self.now = end
            if self.dispatcher.next_wake() <= end:
                self.dispatcher.tick(end)
        self._collect()

    def given(self):
        return np.array([self.verdicts[number] for number in range(len(self.rows))])

    def right(self):
        return np.where((self.rows[:, 1:] >= 0.5).all(axis=1), Verdict.PASSED, Verdict.REJECTED)

    def _scorer(self, stage):
        def score(rows):
            self.looks.update((stage, int(number)) for number in rows[:, 0])
            self.busy_s += len(rows) * self.times_ms[stage] / 1000
            return np.nan_to_num(rows[:, 1 + stage].astype(np.float64), nan=UNSCORED)

        return score

    def _collect(self):
        self._post(self.dispatcher.outbox)
        self.dispatcher.outbox.clear()
        while self.dispatcher.verdicts:
            found = self.dispatcher.verdicts.pop()
            for number, verdict in zip(found.tickets - SESSION, found.verdicts, strict=True):
                assert number not in self.verdicts, "a second verdict on one reading"
                self.verdicts[number] = verdict

    def _post(self, outbox):
        for to, message in outbox:
            self.payloads.append(messages.encode(message))
            for _ in range((self.rng.random() >= self.loss) + (self.rng.random() < self.doubling)):
                at = self.now + 0.001 + self.jitter_s * self.rng.random() ** 4
                heapq.heappush(self._in_flight, (at, next(self._sent), to, self.payloads[-1]))


def reorderings(bench):
    return sum("reordered" in notice for notice in bench.dispatcher.pool.notices)


def test_workers_reorder_when_selectivities_change_and_again_when_times_do():
    bench = Bench()
    bench.feed([0.2, 0.6, 0.9], 30)
    assert reorderings(bench) == 0
    bench.feed([0.9, 0.6, 0.1], 40)
    assert bench.dispatcher.pool.chains[0][0] == 2
    bench.times_ms[2] = 30
    bench.feed([0.9, 0.6, 0.1], 20)
    assert bench.dispatcher.pool.chains[0][-1] == 2
    assert (bench.given() == bench.right()).all()


def test_equal_stages_do_not_keep_shuffling():
    bench = Bench()
    bench.feed([0.6, 0.6, 0.6], 80)
    assert reorderings(bench) <= 2


@pytest.mark.parametrize("seed", range(6))
def test_no_reading_is_lost_or_judged_twice_while_they_reorder_under_faults(seed):
    bench = Bench(seed, stages=4, forks=[2] * (seed % 2))
    bench.loss, bench.doubling, bench.jitter_s = 0.03, 0.1, 0.4
    for selectivities in ([0.9, 0.3, 0.9, 0.3], [0.2, 0.9, 0.2, 0.9]):
        bench.feed(selectivities, 50, size=40)
    bench.wait(GIVE_UP_S)
    assert reorderings(bench) >= 1
    assert (bench.given() == bench.right()).all()
    assert max(bench.looks.values()) == 1
    assert bench.dispatcher.pending == 0


def test_a_dead_worker_is_reported_and_its_readings_never_pass():
    bench = Bench()
    bench.feed([0.8] * 3, 2)
    del bench.workers[1]
    bench.feed([0.8] * 3, 3)
    bench.wait(DEAD_AFTER_S)
    assert "'s1'" in bench.dispatcher.pool.notices[-1]
    assert "unchecked" in bench.dispatcher.pool.notices[-1]
    bench.wait(GIVE_UP_S)
    others_pass = (bench.rows[200:, [1, 3]] >= 0.5).all(axis=1)
    expected = np.where(others_pass, Verdict.UNCHECKED, Verdict.REJECTED)
    assert (bench.given()[200:] == expected).all()


def test_readings_wait_for_a_worker_that_comes_back():
    bench = Bench()
    bench.feed([0.8] * 3, 2)
    del bench.workers[0]
    bench.feed([0.8] * 3, 4)
    bench.wait(2 * DEAD_AFTER_S)
    bench.start(0)
    bench.wait(2)
    assert (bench.given() == bench.right()).all()
    assert bench.dispatcher.pool.notices[-1] == "stage 's0' has a worker again"


def test_a_stage_of_the_centrals_comes_home_when_its_worker_dies():
    bench = Bench(here=[2])
    bench.wait(1)
    bench.feed([0.8] * 3, 2)
    assert bench.workers.pop(2).judged > 0
    bench.feed([0.8] * 3, 2)
    bench.wait(2 * DEAD_AFTER_S)
    assert (bench.given() == bench.right()).all()


def test_without_workers_the_queue_stays_bounded():
    bench = Bench()
    bench.workers.clear()
    bench.feed([1.0] * 3, 5, size=2000)
    assert bench.dispatcher.pending <= MAX_PENDING
    bench.wait(GIVE_UP_S + 1)
    assert (bench.given() == Verdict.UNCHECKED).all()


def test_a_reading_that_a_stage_cannot_score_is_unchecked_unless_another_rejects_it():
    bench = Bench()
    bench.feed([np.nan, 0.5, 1.0], 2)
    expected = np.where(bench.rows[:, 2] >= 0.5, Verdict.UNCHECKED, Verdict.REJECTED)
    assert (bench.given() == expected).all()


@pytest.fixture(scope="module")
def payloads():
    bench = Bench()
    bench.feed([0.9, 0.6, 0.1], 8)
    kinds = {type(messages.decode(payload, bench.plan)): payload for payload in bench.payloads}
    assert len(kinds) == 4
    return list(kinds.values())


@settings(max_examples=80)
@given(st.data())
def test_a_message_with_a_wrong_field_is_refused_or_harmless(payloads, data):
    meta, arrays = messages.FORMAT.unpack(data.draw(st.sampled_from(payloads)))
    key = data.draw(st.sampled_from([*meta, *arrays]))
    if key in arrays:
        arrays[key] = data.draw(st.sampled_from([arrays[key][:-1], *arrays.values()]))
    else:
        small = st.integers(-2, 4)
        meta[key] = data.draw(st.none() | st.text() | st.floats(-9, 9) | small | st.lists(small))
    bench = Bench()
    bench.feed([0.9, 0.6, 0.1], 1, size=5)
    with suppress(MalformedError):
        message = messages.decode(messages.FORMAT.pack(meta, arrays), bench.plan)
        bench.dispatcher.receive(message, bench.now)
        for worker in bench.workers.values():
            worker.receive(message)
    bench.feed([0.9, 0.6, 0.1], 1, size=5)
    bench.wait(2 * HEARTBEAT_S)
    assert (bench.given() == bench.right()).all()


def test_messages_for_a_plan_of_another_shape_are_refused(payloads):
    job = next(
        p for p in payloads if isinstance(messages.decode(p, worker_plan(3)), messages.ScoringJob)
    )
    with pytest.raises(MalformedError):
        messages.decode(job, worker_plan(2))
