"""The stages of a cascade as they run anywhere, and the rule that turns scores into a verdict."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np

from lociq.common.arrays import Floats, Ints, Mask, Readings
from lociq.common.errors import LociqError, MalformedError
from lociq.inference.onnx import OnnxClassifier
from lociq.protocol.part import DevicePart

ATTACHMENT = "cascade"
UNSCORED = -1.0
"""The score of a reading that a stage could make nothing of. NaN is a stage that has not looked."""
_VERSION = 1
_YES = ("1", "1.0", "true", "yes")

Scorer = Callable[[Readings], Floats]


class Verdict(IntEnum):
    UNCHECKED = 0
    """Not rejected, but some stage could not judge it."""
    REJECTED = 1
    PASSED = 2


STATES = ("unchecked", "0", "1")
"""The verdicts' names. They read like the label columns."""


def load_scorer(blob: bytes, features: int) -> Scorer:
    """The model's probability of the positive class."""
    model = OnnxClassifier(blob, features)
    positive = [name.lower() in _YES for name in model.classes]
    if len(positive) != 2 or sum(positive) != 1:
        raise LociqError(
            f"its classes are {', '.join(model.classes[:8])}; train it on labels 0 and 1"
        )
    return lambda rows: model.posteriors(rows, UNSCORED)[:, positive.index(True)]


def rejects(scores: Floats, thresholds: Floats | float) -> Mask:
    return (scores < thresholds) & (scores > UNSCORED)


def sift(rows: Readings, stages: Sequence[tuple[Scorer, float]]) -> Floats:
    """Scores as (stages, readings). Each stage sees only what the ones before have let through."""
    scores = np.full((len(stages), len(rows)), np.nan)
    left = np.arange(len(rows))
    for found, (scorer, threshold) in zip(scores, stages, strict=True):
        found[left] = own = scorer(rows if len(left) == len(rows) else rows.take(left, axis=0))
        left = left[~rejects(own, threshold)]
    return scores


def conclude(scores: Floats, thresholds: Floats) -> tuple[Ints, Floats]:
    """Each reading's verdict, and its probability were the stages calibrated and independent."""
    verdicts = np.where((scores >= 0).all(axis=0), Verdict.PASSED, Verdict.UNCHECKED)
    verdicts[rejects(scores, thresholds[:, None]).any(axis=0)] = Verdict.REJECTED
    wanted = np.where(scores >= 0, scores, 1.0).prod(axis=0)
    return verdicts, np.choose(verdicts, (0.0, 1 - wanted, wanted))


@dataclass(frozen=True)
class Gate:
    """The stages that run on a device, each with its threshold."""

    stages: list[tuple[Scorer, float]]
    final: bool
    """No stage comes after these."""

    @staticmethod
    def attachments(stages: Sequence[tuple[bytes, float]], final: bool) -> dict[str, bytes]:
        head = {"version": _VERSION, "thresholds": [at for _, at in stages], "final": final}
        models = {f"{ATTACHMENT}.{n}": blob for n, (blob, _) in enumerate(stages)}
        return {ATTACHMENT: json.dumps(head).encode(), **models}

    @classmethod
    def from_part(cls, part: DevicePart) -> Self:
        try:
            head = json.loads(part.attachments[ATTACHMENT])
            if head["version"] != _VERSION or part.classes != STATES:
                raise MalformedError("a cascade of a newer format; upgrade lociq")
            features = part.codebook.features
            stages = [
                (load_scorer(part.attachments[f"{ATTACHMENT}.{n}"], features), float(threshold))
                for n, threshold in enumerate(head["thresholds"])
            ]
            return cls(stages, bool(head["final"]))
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise MalformedError(f"a damaged cascade ({error!r})") from error
