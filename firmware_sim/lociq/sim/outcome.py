"""What a replay found: a decision for each row, and the bill."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lociq.common.arrays import Floats, Ints
from lociq.sim.detection import Detection, detect
from lociq.sim.meter import Bill
from lociq.traces.trace import UNLABELLED, Trace

NO_STATE = -1
MONTH_S = 31 * 86400


class Month(NamedTuple):
    """What one device would spend in 31 days at the replay's pace, once it has joined."""

    data_bytes: float
    upkeep_bytes: float


@dataclass(frozen=True)
class Outcome:
    trace: Trace
    """One row for each decision, on the playing clock."""
    classes: tuple[str, ...]
    states: Ints
    """What the central believed at each row, as an index into `classes`, or NO_STATE."""
    confidences: Floats
    readings: int
    devices: int
    bill: Bill
    extras: dict[str, Any] = field(default_factory=dict)
    """The plug-ins' overviews, and whatever else belongs in the summary."""

    @property
    def month(self) -> Month | None:
        """None if nothing was played over a link."""
        bill = self.bill
        if not bill.powered_s:
            return None
        months = bill.powered_s / MONTH_S
        return Month(bill.data_bytes / months, bill.recurring_bytes / months)

    @property
    def truth(self) -> Ints:
        return self.trace.labels_among(self.classes)

    @cached_property
    def accuracy(self) -> float | None:
        """Over the labelled rows. A row with no state is wrong."""
        truth = self.truth
        labelled = truth != UNLABELLED
        return float((self.states == truth)[labelled].mean()) if labelled.any() else None

    @property
    def balanced_accuracy(self) -> float | None:
        recalls = self.recalls()
        return sum(recalls.values()) / len(recalls) if recalls else None

    @property
    def labelled_rows(self) -> int:
        return int(np.count_nonzero(self.trace.label != UNLABELLED))

    @property
    def guessing_accuracy(self) -> float:
        """Of always naming the commonest label."""
        labels = self.trace.label
        return float(np.bincount(labels[labels != UNLABELLED]).max() / self.labelled_rows)

    def recalls(self) -> dict[str, float]:
        """For each class that the trace has, whether or not the model knows it."""
        labels, classes = self.trace.label, self.trace.classes
        labelled = labels != UNLABELLED
        rows = np.bincount(labels[labelled], minlength=len(classes))
        hits = np.bincount(labels[labelled & (self.states == self.truth)], minlength=len(classes))
        return {name: float(hits[c] / rows[c]) for c, name in enumerate(classes) if rows[c]}

    def detection(self) -> Detection:
        return detect(self.trace, self.states, self.states == self.truth)

    def summary(self) -> dict[str, Any]:
        bill = self.bill
        return {
            "readings": self.readings,
            "devices": self.devices,
            "accuracy": self.accuracy,
            "balanced_accuracy": self.balanced_accuracy,
            "labelled_rows": self.labelled_rows,
            "recall": self.recalls(),
            "detection": self.detection()._asdict(),
            **vars(bill),
            "data_bytes_per_reading": bill.data_bytes / self.readings,
            "upkeep_bytes_per_reading": bill.upkeep_bytes / self.readings,
            "month": self.month and self.month._asdict(),
            **self.extras,
        }
