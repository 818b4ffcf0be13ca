"""`pull`: each device sends its first boolean vector with every reading, and is asked for more.

`corrections` says how by default. This file is LOCI as published, with its requests grouped into a
few rounds a tick. It serves `--published`.

The tick's remaining units are pooled. Each goes to the source with the lowest Q, for whichever of
its next boolean vector (γ_b) and its most informative changed value (γ_c) promises the wider
margin. Within a round the answers are not yet known, so each unit is taken to widen its source's α
a little; otherwise the most doubtful source would get the whole round. With one unit a round this
is the method exactly.
"""

import heapq
import math
import random
from dataclasses import dataclass, field

from lociq.fleet.host import PluginHost
from lociq.fleet.plugin import Plugin
from lociq.fleet.shadow import DeviceShadow
from lociq.inference import selection
from lociq.plugins.corrections import CorrectionScheduler
from lociq.plugins.corrections import Select as Select

DEFAULT_UNITS = 4
DEFAULT_ROUNDS = 3
EXPECTED_GAIN = 0.1
"""The share of a source's doubt that a unit is expected to remove."""


@dataclass(slots=True, eq=False)
class Source:
    """One device during one tick."""

    device: DeviceShadow
    vectors: int = 1
    """Boolean vectors sent, or asked for in this round."""
    sent_values: int = 0
    alpha: float = 0.0
    unsent: list[int] = field(default_factory=list)
    asked: list[int] = field(default_factory=list)

    def observe(self) -> None:
        evidence = self.device.evidence
        assert evidence.classifier
        assert evidence.score is not None
        self.alpha = float(selection.margin(evidence.score))
        self.unsent = selection.unsent_values(evidence.classifier, evidence.knowledge)
        self.vectors = -(-len(evidence.knowledge) // evidence.classifier.codebook.value_bits)
        self.asked = []

    def quality(self) -> float:
        """Q, or infinity for a source that has nothing left to send."""
        reference = self.device.evidence.reference
        if reference is None or (self.vectors == reference.vectors and not self.unsent):
            return math.inf
        n_all = len(reference.values) + reference.vectors
        return selection.quality(self.alpha, n_all - self.vectors - self.sent_values)

    def plan_one_unit(self) -> None:
        self.alpha += EXPECTED_GAIN * (1 - self.alpha)
        if self.unsent and self._value_promises_more():
            self.asked.append(self.unsent.pop(0))
            self.sent_values += 1
        else:
            self.vectors += 1

    def _value_promises_more(self) -> bool:
        """Whether γ_c > γ_b."""
        evidence, component = self.device.evidence, self.unsent[0]
        classifier, score, reference = evidence.classifier, evidence.score, evidence.reference
        assert classifier
        assert reference
        assert score is not None
        span = range(reference.covered(self.vectors), reference.covered(self.vectors + 1))
        gamma_c = selection.value_benefit(classifier, score, component, reference.values[component])
        return not span or gamma_c > selection.boolean_vector_benefit(
            classifier, score, reference.bins, span
        )


class Pull(Plugin):
    def __init__(
        self, units: int, rounds: int, select: Select, gather_s: float, published: bool = False
    ) -> None:
        """A tick opens `gather_s` after its first frame, and a round waits as long for answers.

        `rounds` 0 gives each unit a round of its own.
        """
        self._units, self._rounds, self._select, self._gather_s = units, rounds, select, gather_s
        self._published = published
        self._rng = random.Random(0)
        self._turns = 0
        self._last_turn: dict[str, int] = {}
        self._gathered: dict[str, Source] = {}
        self._sources: dict[str, Source] = {}
        self._awaited: set[str] = set()
        self._heap: list[tuple[float, str]] = []
        self._places: dict[str, float] = {}
        """Each source's valid entry in the heap; the others are skipped as they come up."""
        self._clock = 0.0
        self._units_left = self._rounds_left = 0
        self._opens_at = self._deadline = math.inf

    def start(self, host: PluginHost, now: float) -> None:
        super().start(host, now)
        self._corrections = CorrectionScheduler(host, self._units, self._select)

    def next_wake(self) -> float:
        return min(self._opens_at, self._deadline)

    def on_evidence(self, device: DeviceShadow, readings: int, now: float) -> None:
        if device.evidence.reference and not self._published:
            self._corrections.take(device, readings, now)
            if self._corrections.waiting:
                self._opens_at = min(self._opens_at, now + self._gather_s)
            return
        was_awaited = device.id in self._awaited
        self._awaited.discard(device.id)
        if readings:
            self._sources.pop(device.id, None)  # its older reading can no longer be asked about
            self._gathered[device.id] = Source(device)
            self._opens_at = min(self._opens_at, now + self._gather_s)
        elif was_awaited:
            self._enqueue(self._sources[device.id])
        if was_awaited and not self._awaited:
            self._next_round(now)

    def tick(self, now: float) -> None:
        if now >= self._opens_at:
            self._corrections.tick(now)
            self._sources, self._gathered, self._heap = self._gathered, {}, []
            self._opens_at, self._places, self._clock = math.inf, {}, 0.0
            self._units_left = (self._units - 1) * len(self._sources)
            self._rounds_left = self._rounds or self._units_left
            for source in self._sources.values():
                self._enqueue(source)
        self._next_round(now)

    def on_retire(self, subject: str, now: float) -> None:
        self._corrections.forget(subject)
        self._gathered.pop(subject, None)

    def _enqueue(self, source: Source) -> None:
        if source.device.evidence.current:
            source.observe()
            self._push(source)

    def _push(self, source: Source) -> None:
        quality, name = source.quality(), source.device.id
        if quality == math.inf:
            return
        if self._select is Select.RANDOM:
            quality = self._clock + self._rng.expovariate(1)  # memoryless, so each pick is uniform
        elif self._select is Select.ROUND_ROBIN:
            quality = self._last_turn.get(name, 0)
        self._places[name] = quality
        heapq.heappush(self._heap, (quality, name))

    def _next_round(self, now: float) -> None:
        """Each unit costs one pop and one push: O(log n)."""
        self._awaited, self._deadline = set(), math.inf
        units = -(-self._units_left // self._rounds_left) if self._rounds_left else 0
        self._rounds_left = max(self._rounds_left - 1, 0)
        chosen: dict[str, Source] = {}
        while units and self._heap:
            self._clock, name = heapq.heappop(self._heap)
            source = self._sources.get(name)
            if (
                source is None
                or self._places.get(name) != self._clock
                or not source.device.evidence.current
            ):
                continue
            del self._places[name]
            source.plan_one_unit()
            chosen[name] = source
            units, self._units_left, self._turns = units - 1, self._units_left - 1, self._turns + 1
            self._last_turn[name] = self._turns
            self._push(source)
        for name, source in chosen.items():
            self._places.pop(name, None)
            if self.host.ask(source.device, source.vectors, source.asked, now):
                self._awaited.add(name)
        if self._awaited:
            self._deadline = now + max(self._gather_s, 1e-3)
