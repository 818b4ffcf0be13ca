"""Live inputs, one reading at a time."""

import math
import queue
import threading

from lociq.agent.inputs.spec import open_input
from tests.support.processes import eventually


def each_reading(blocks):
    """Each row's numbers by name, without the missing ones."""
    for block in blocks:
        for row in block.values.tolist():
            yield {k: v for k, v in zip(block.names, row, strict=True) if math.isfinite(v)}


class InputReader:
    """Reads an input on a thread, as the agent does."""

    def __init__(self, spec):
        self.input, self.readings = open_input(spec), queue.Queue()
        self._thread = threading.Thread(target=self._read, daemon=True)
        self._thread.start()

    def _read(self):
        for reading in each_reading(self.input.blocks()):
            self.readings.put(reading)

    def next(self):
        return self.readings.get(timeout=60)

    def until(self, values, prompt=lambda: None):
        """Return the readings before the first that has `values`."""
        seen = []

        def arrived():
            prompt()
            while not self.readings.empty() and values not in seen:
                seen.append(self.next())
            return values in seen

        eventually(arrived, timeout_s=25)  # less than the MQTT input's own timer
        return seen[:-1]

    def close(self):
        self.input.close()
        self._thread.join(60)
        assert not self._thread.is_alive()
