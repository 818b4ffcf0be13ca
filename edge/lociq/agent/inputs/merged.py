"""Several inputs as one. Each has a thread, so that one that waits holds up no other."""

import queue
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lociq.agent.inputs.base import Input
from lociq.agent.inputs.block import Block

_MOST_WAITING = 256


class MergedInput(Input):
    def __init__(self, inputs: Sequence[Input]) -> None:
        super().__init__(", ".join(one.name for one in inputs))
        self._inputs, self.options = inputs, inputs[0].options
        self.patient = all(one.patient for one in inputs)
        self.files = tuple(file for one in inputs for file in one.files)

    @property
    def is_site(self) -> bool:
        return any(one.is_site for one in self._inputs)

    @property
    def fault(self) -> str | None:
        return "; ".join(f"{one.name}: {one.fault}" for one in self._inputs if one.fault) or None

    @property
    def unreadable(self) -> int:
        return sum(one.unreadable for one in self._inputs)

    def blocks(self) -> Iterator[Block]:
        return self._read()

    def close(self) -> None:
        super().close()
        for one in self._inputs:
            one.close()

    def _read(self) -> Iterator[Block]:
        arrived: queue.Queue[Block | Exception | None] = queue.Queue(_MOST_WAITING)

        def forward(one: Input) -> None:
            try:
                for block in one.blocks():
                    arrived.put(block)
                arrived.put(None)
            except Exception as error:
                arrived.put(error)

        for one in self._inputs:
            one.options = replace(one.options, backend=self.options.backend)
            one.rates.counters = self.rates.counters
            threading.Thread(target=forward, args=(one,), daemon=True).start()
        for _ in self._inputs:
            for item in iter(arrived.get, None):
                if isinstance(item, Exception):
                    raise item
                yield item
