"""A small made-up fleet: its readings, a model of them, and a reader of its published states."""

import csv
import json
import random
from functools import cache

from lociq.model.train import train
from lociq.sim.pumps import FEATURES, TYPICAL, simulate_pumps
from lociq.transport.mqtt.broker import Broker
from tests.support.paho_client import paho_client
from tests.support.processes import eventually

sensor_trace = simulate_pumps
_NOISE = random.Random(0)


@cache
def small_model(seed=0):
    """Knows the states in TYPICAL, from the columns in FEATURES. Each seed is another model."""
    return train(sensor_trace(3, 500, seed=seed, dwell_rows=25))


def readings_of(state, count=60, columns=FEATURES):
    """JSON lines that leave no doubt of `state`. They vary a little, or they would seem stuck."""
    typical = dict(zip(FEATURES, TYPICAL[state], strict=True))
    rows = ({c: typical[c] * _NOISE.gauss(1, 1e-3) for c in columns} for _ in range(count))
    return "".join(json.dumps(row) + "\n" for row in rows)


def csv_lines_of(state, count=1):
    """The same as lines of CSV, without a header."""
    rows = map(json.loads, readings_of(state, count).splitlines())
    return "".join(",".join(f"{value:.6g}" for value in row.values()) + "\n" for row in rows)


def feed(agent, state, count=60):
    agent.stdin.write(readings_of(state, count))
    agent.stdin.flush()


def listened(replay, kind):
    """The list that gathers a replay's events of that kind."""
    events = []
    replay.world.listeners.append(lambda event: isinstance(event, kind) and events.append(event))
    return events


def write_csv(trace, path):
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["time", "source", *trace.features, "label"])
        for time, source, row, label in zip(
            trace.times_s, trace.source, trace.values, trace.label, strict=True
        ):
            table.writerow([time, trace.sources[source], *row, (*trace.classes, "")[label]])
    return path


class States(dict):
    """The latest JSON of each subject, as a plain MQTT client sees it."""

    def __init__(self, broker, prefix="lq"):
        broker = Broker.parse(broker) if isinstance(broker, str) else broker
        self._client = paho_client(broker, f"states-{id(self)}")
        self._client.reconnect_delay_set(1, 1)
        self._client.on_connect = lambda client, *_: client.subscribe(f"{prefix}/state/#")
        self._client.on_message = self._take
        self._client.connect(broker.host, broker.port)
        self._client.loop_start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.disconnect()  # this ends paho's thread, and `loop_stop` would race with that

    def wait_for(self, subject, **fields):
        """Return the subject's JSON once it has these fields."""
        try:
            eventually(lambda: fields.items() <= self.get(subject, {}).items())
        except AssertionError:
            raise AssertionError(f"{subject} is {self.get(subject)}, not {fields}") from None
        return self[subject]

    def _take(self, client, userdata, message):
        if message.payload:
            self[message.topic.split("/state/", 1)[1]] = json.loads(message.payload)
