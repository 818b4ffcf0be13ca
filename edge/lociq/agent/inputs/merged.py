"""Several inputs as one. Each has a thread, so that one that waits or fails stops no other."""

import logging
import queue
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lociq.agent.inputs.base import Input
from lociq.agent.inputs.block import Block
from lociq.agent.inputs.sources import MAX_SOURCES

log = logging.getLogger(__name__)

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

    def close(self) -> None:
        super().close()
        for one in self._inputs:
            one.close()

    def blocks(self, is_alone: bool = True) -> Iterator[Block]:
        """The error of an input that has ended is raised only once all the others have ended."""
        arrived: queue.Queue[Block | None] = queue.Queue(_MOST_WAITING)
        errors: list[Exception] = []

        def forward(one: Input) -> None:
            heard, problem = {one.options.source_name}, "it has ended"
            try:
                for block in one.blocks(is_alone=False):
                    heard.add(block.source if len(heard) < MAX_SOURCES else "")
                    if block.source or not self.is_site:  # no one input speaks for a whole site
                        arrived.put(block)
            except Exception as error:
                log.warning("%s: %s; the other inputs go on", one.name, problem := str(error))
                errors.append(error)
            for source in () if self.closed or self.patient else heard:
                if source or not self.is_site:
                    arrived.put(Block.of_availability(source, f"{one.name}: {problem}"))
            arrived.put(None)

        for one in self._inputs:
            one.options = replace(one.options, backend=self.options.backend)
            one.rates.counters = self.rates.counters
            threading.Thread(target=forward, args=(one,), daemon=True).start()
        for _ in self._inputs:
            yield from iter(arrived.get, None)
        if errors and not self.closed:
            raise errors[0]
