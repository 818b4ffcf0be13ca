"""The queue between a sensor and the agent's loop."""

import threading
import time

import numpy as np

from lociq.agent import inbox
from lociq.agent.inputs.block import Block


def arrival(at, columns=("x",), rows=1):
    return inbox.Arrival(at, Block(columns, np.zeros((rows, len(columns)))))


def test_a_full_inbox_drops_and_counts_the_oldest():
    box = inbox.Inbox(wake=lambda: None)
    for n in range(inbox.MAX_ARRIVALS + 5):
        box.put(arrival(n, rows=2), patient=False)
    ((times, _),) = box.take()
    assert (box.dropped, times[0], bool(box)) == (10, 5, False)


def test_arrivals_with_the_same_columns_make_one_block():
    box = inbox.Inbox(wake=lambda: None)
    for at, columns in enumerate(["ab", "ab", "a", "ab"]):
        box.put(arrival(at, tuple(columns)), patient=False)
    assert [times.tolist() for times, _ in box.take()] == [[0, 1], [2], [3]]


def test_a_patient_reader_keeps_the_inbox_short_and_loses_nothing():
    box, columns = inbox.Inbox(wake=lambda: None), tuple(map(str, range(1024)))
    reader = threading.Thread(
        target=lambda: [box.put(arrival(n, columns), True) for n in range(500)]
    )
    reader.start()
    batches = []
    while reader.is_alive() or box:
        time.sleep(0.001)
        batches += [times.tolist() for times, _ in box.take()]
    assert [at for batch in batches for at in batch] == list(range(500))
    assert max(map(len, batches)) <= inbox.WAITING_VALUES // 1024
