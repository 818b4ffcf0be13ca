"""What centrals say to each other when one lends its experts to another."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from lociq.bandits.contexts import MAX_CONTEXTS, Point
from lociq.bandits.experts import Prediction
from lociq.common.arrays import Readings
from lociq.common.bundle import Arrays, Format

QUERY = Format("peer's query", b"LQPQ", version=1, max_bytes=1 << 20)
ANSWER = Format("peer's answer", b"LQPA", version=1, max_bytes=1 << 20)
NO_LABEL = -1


@dataclass(frozen=True, eq=False)
class PeerQuery:
    """With a reading, it asks for its state; with a label too, it teaches. Bare, it is a hello."""

    number: int
    problem: str
    """A digest of the feature columns and the classes, on which both sites must agree."""
    values: Readings = field(default_factory=lambda: np.empty(0, np.float32))
    point: Point = ()
    unordered: tuple[bool, ...] = ()
    label: int = NO_LABEL
    tag: int = 0
    withdrawn: tuple[int, ...] = ()
    """The tags of labels taught earlier that were wrong."""

    def pack(self) -> bytes:
        meta = {"n": self.number, "problem": self.problem, "label": self.label}
        arrays: Arrays = {
            "values": self.values,
            "point": np.array(self.point, np.float64),
            "unordered": np.array(self.unordered, bool),
            "tags": np.array([self.tag, *self.withdrawn], np.int64),
        }
        return QUERY.pack(meta, arrays)

    @classmethod
    def unpack(cls, blob: bytes) -> Self:
        meta, arrays = QUERY.unpack(blob)
        with QUERY.reading():
            values, point = arrays["values"], arrays["point"].astype(np.float64)
            tag, *withdrawn = arrays["tags"].astype(np.int64).tolist()
            if (
                any(array.ndim != 1 for array in arrays.values())
                or not len(point) == len(arrays["unordered"]) <= MAX_CONTEXTS
                or not (point < np.inf).all()
            ):
                raise ValueError("its arrays do not fit together")
            return cls(
                int(meta["n"]),
                str(meta["problem"]),
                values.astype(np.float32),
                tuple(point.tolist()),
                tuple(map(bool, arrays["unordered"])),
                int(meta["label"]),
                tag,
                tuple(withdrawn),
            )


@dataclass(frozen=True, eq=False)
class PeerAnswer:
    number: int
    prediction: Prediction | None = None
    trained: bool = False
    """The lender knew its best expert for this context, so the prediction shows what it can do."""
    refusal: str = ""

    def pack(self) -> bytes:
        meta = {"n": self.number, "trained": self.trained, "refusal": self.refusal}
        if not self.prediction:
            return ANSWER.pack(meta, {})
        state, probabilities = self.prediction
        return ANSWER.pack(meta | {"state": state}, {"chances": probabilities.astype(np.float32)})

    @classmethod
    def unpack(cls, blob: bytes, classes: int) -> Self:
        meta, arrays = ANSWER.unpack(blob)
        with ANSWER.reading():
            prediction = None
            if "state" in meta:
                state, probabilities = int(meta["state"]), arrays["chances"].astype(np.float64)
                if not (
                    0 <= state < classes
                    and probabilities.shape == (classes,)
                    and (abs(probabilities - 0.5) <= 0.5).all()
                ):
                    raise ValueError("its prediction does not fit the classes")
                prediction = Prediction(state, probabilities)
            return cls(
                int(meta["n"]), prediction, bool(meta["trained"]), str(meta["refusal"])[:200]
            )
