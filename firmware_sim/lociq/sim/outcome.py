"""What a replay found: the states over time, and the bills."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from lociq.common.arrays import Floats, Ints
from lociq.sim.meter import Bill
from lociq.sim.playlist import Playlist
from lociq.sim.scores import DAY_S, Detection, FaultDetection, Spans
from lociq.sim.series import NO_STATE, StateSeries
from lociq.traces.trace import Trace

MONTH_S = 31 * DAY_S


class Month(NamedTuple):
    """What one link would carry in 31 days at the replay's pace, once it has joined."""

    data_bytes: float
    upkeep_bytes: float


@dataclass(frozen=True)
class Outcome:
    playlist: Playlist
    shown: StateSeries
    """What the central showed at each moment. For a model of health, `unknown` has the code after
    the one class."""
    history: StateSeries
    """What it has stored by the end, with each change dated to its start."""
    readings: int
    devices: int
    bills: Sequence[Bill]
    """One for each link."""
    max_delay_s: float = 0.0
    extras: dict[str, Any] = field(default_factory=dict)
    """The plug-ins' overviews, and whatever else belongs in the summary."""

    def with_extras(self, **extras: object) -> Self:
        return replace(self, extras=self.extras | extras)

    @property
    def trace(self) -> Trace:
        """One row for each decision, on the playing clock."""
        return self.playlist.scored

    @property
    def classes(self) -> tuple[str, ...]:
        return self.playlist.model.classes

    @cached_property
    def states(self) -> Ints:
        """At each row of `trace`."""
        return self.shown.at(self.playlist.moments)[0]

    @property
    def confidences(self) -> Floats:
        return self.shown.at(self.playlist.moments)[1]

    @property
    def truth(self) -> Ints:
        return self.playlist.truth

    @cached_property
    def bill(self) -> Bill:
        return sum(self.bills, Bill())

    @property
    def month(self) -> Month:
        """Of the mean link."""
        return self._month_of(self.bill)

    @property
    def busiest_month(self) -> Month:
        return max((self._month_of(bill) for bill in self.bills), key=sum)

    def _month_of(self, bill: Bill) -> Month:
        months, data_bytes = bill.powered_s / MONTH_S, float(bill.data_bytes)
        if len(self.bills) < self.devices and bill.messages:
            # Recordings differ in length, and a site's month has all its devices on all the time.
            # That multiplies the news, and shortens the wait for a packet's first change.
            news, interval_s = (
                bill.powered_s / self.playlist.mean_played_s,
                bill.powered_s / bill.messages,
            )
            delay_s = min(self.max_delay_s, interval_s)
            packets = interval_s / (delay_s + (interval_s - delay_s) / news)
            data_bytes = packets * data_bytes + (news - packets) * bill.payload_bits / 8
        return Month(data_bytes / months, bill.recurring_bytes / months)

    @cached_property
    def spans(self) -> Spans:
        return self.playlist.spans(self.shown)

    @property
    def accuracy(self) -> float | None:
        """The share of the labelled time in which the right state was shown."""
        return self.spans.accuracy

    @property
    def balanced_accuracy(self) -> float | None:
        recalls = self.recalls()
        return sum(recalls.values()) / len(recalls) if recalls else None

    @property
    def guessing_accuracy(self) -> float:
        """Of always naming the commonest label."""
        seconds = self.spans.seconds_by_label()
        return float(seconds.max() / seconds.sum())

    def recalls(self) -> dict[str, float]:
        """For each class that the trace has, whether or not the model knows it."""
        right_s, all_s = self.spans.seconds_by_label(only_right=True), self.spans.seconds_by_label()
        return {self.trace.classes[c]: float(right_s[c] / all_s[c]) for c in np.flatnonzero(all_s)}

    def detection(self) -> Detection:
        return self.spans.detection()

    def fault_detection(self) -> FaultDetection | None:
        return self.spans.fault_detection(1) if self.playlist.is_of_health else None

    def totals(self) -> dict[str, dict[str, Any]]:
        """Each state's hours and starts by the history, beside the true ones."""
        spans, found = self.playlist.spans(self.history), {}
        for state, name in enumerate(self.classes):
            told = spans.totals(spans.state, state)
            true = spans.totals(spans.truth, state) if spans.is_labelled else (None, None)
            keys = "hours", "starts", "true_hours", "true_starts"
            found[name] = dict(zip(keys, (*told, *true), strict=True))
        return found

    def summary(self) -> dict[str, Any]:
        bill, faults = self.bill, self.fault_detection()
        return {
            "readings": self.readings,
            "devices": self.devices,
            "links": len(self.bills),
            "accuracy": self.accuracy,
            "balanced_accuracy": self.balanced_accuracy,
            "history_accuracy": self.playlist.spans(self.history).accuracy,
            "no_state_share": self.spans.share(self.spans.state == NO_STATE),
            "labelled_rows": self.playlist.labelled_rows,
            "recall": self.recalls(),
            "states": self.totals(),
            "detection": self.detection()._asdict(),
            **({"health": faults._asdict()} if faults else {}),
            **vars(bill),
            "data_bytes_per_reading": bill.data_bytes / self.readings,
            "upkeep_bytes_per_reading": bill.upkeep_bytes / self.readings,
            "month": self.month._asdict(),
            "busiest_month": self.busiest_month._asdict(),
            **self.extras,
        }
