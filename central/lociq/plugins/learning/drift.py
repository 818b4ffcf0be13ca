"""Drift in a kind as a whole, and in each of its subjects: one of many would not move the whole."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from lociq.common.arrays import Readings
from lociq.learn.drift import (
    INLIER,
    LABELS,
    OUTLIER_SHARE_OFF,
    OUTLIER_SHARE_ON,
    CovariateDriftDetector,
    ErrorRateDriftDetector,
    OutlierTest,
)

FLEET_READINGS, SUBJECT_READINGS = 40, 20
MAX_SUSPECTS, MAX_LABELLED_SUBJECTS = 32, 1024
NAMED_SUBJECTS = 5
"""Up to so many get a warning each. More share one, once the whole kind shows their drift."""


class DriftMonitor:
    def __init__(self, test: OutlierTest, features: Sequence[str], promised: float) -> None:
        """`promised` is the accuracy in training."""
        self.audits: deque[Readings] = deque(maxlen=FLEET_READINGS)
        self.suspects: dict[str, CovariateDriftDetector] = {}
        """The subjects whose audits had many outliers. The next to be audited again is first."""
        self._test, self._features, self._promised = test, features, promised
        self._readings = CovariateDriftDetector(FLEET_READINGS)
        self._errors = ErrorRateDriftDetector(promised)
        self._audited: deque[str] = deque(maxlen=FLEET_READINGS)
        self._labelled: deque[str] = deque(maxlen=LABELS)
        self._errors_of: dict[str, ErrorRateDriftDetector] = {}

    def take_audit(self, subject: str, rows: Readings, at_random: bool) -> None:
        """Only an audit of a subject that was drawn at random speaks for the whole kind."""
        results = self._test(rows)
        if at_random:
            self.audits.extend(rows)
            self._readings.take(results)
            self._audited.extend([subject] * len(rows))
        known = self.suspects.pop(subject, None)
        own = known or CovariateDriftDetector(SUBJECT_READINGS)
        own.take(results)
        is_undecided = known and len(own.results) < SUBJECT_READINGS
        least = OUTLIER_SHARE_OFF if own.alarmed or is_undecided else OUTLIER_SHARE_ON
        if own.share >= least and len(self.suspects) < MAX_SUSPECTS:
            self.suspects[subject] = own

    def take_label(self, subject: str, share_right: float) -> None:
        self._errors.take(share_right)
        self._labelled.append(subject)
        own = self._errors_of.pop(subject, None) or ErrorRateDriftDetector(self._promised)
        own.take(share_right)
        self._errors_of[subject] = own
        if len(self._errors_of) > MAX_LABELLED_SUBJECTS:
            del self._errors_of[next(iter(self._errors_of))]

    def forget(self, subject: str) -> None:
        self.suspects.pop(subject, None)
        self._errors_of.pop(subject, None)

    def warnings(self) -> dict[tuple[str, str], str]:
        """Those that stand, by their cause and their subject, which is "" for the whole kind."""
        found = {}
        drifting = {name: own for name, own in self.suspects.items() if own.alarmed}
        results = zip(reversed(self._audited), reversed(self._readings.results), strict=False)
        outlying = [name for name, result in results if result != INLIER]
        for key, names, detector in _to_report(drifting, self._readings, outlying):
            found["readings", key] = (
                f"drift: {detector.share:.0%} of the audited readings of {names} are unlike the "
                f"training's, most of all in {self._features[detector.worst_feature]!r}; "
                "check that sensor, and label some readings"
            )
        erring = {name: own for name, own in self._errors_of.items() if own.alarmed}
        scores = zip(reversed(self._labelled), reversed(self._errors.right), strict=False)
        wrong = [name for name, right in scores if right < 0.5]
        for key, names, errors in _to_report(erring, self._errors, wrong):
            found["labels", key] = (
                f"drift: {errors.accuracy:.0%} of the last {len(errors.right)} labels of {names} "
                f"were decided rightly, and {self._promised:.0%} in training; go on labelling"
            )
        return found

    def pack(self) -> dict[str, Any]:
        """All but `audits`."""
        return {
            "right": list(self._errors.right),
            "alarms": [self._errors.alarmed, self._readings.alarmed],
            "audited": list(self._audited),
            "labelled": list(self._labelled),
            "suspects": {n: [list(own.results), own.alarmed] for n, own in self.suspects.items()},
            "errors": {n: [list(own.right), own.alarmed] for n, own in self._errors_of.items()},
        }

    def restore(self, meta: dict[str, Any], audits: Readings) -> None:
        """The first release saved only `right` and `alarms`."""
        self.audits.extend(audits)
        self._readings.results.extend(self._test(audits) if len(audits) else ())
        self._errors.right.extend(meta["right"])
        self._errors.alarmed, alarmed = meta["alarms"]
        self._readings.alarmed = alarmed and self._readings.share > 0
        self._audited.extend(meta.get("audited", ()))
        self._labelled.extend(meta.get("labelled", ()))
        for name, (results, alarmed) in meta.get("suspects", {}).items():
            own = self.suspects[name] = CovariateDriftDetector(SUBJECT_READINGS)
            own.results.extend(results)
            own.alarmed = alarmed
        for name, (right, alarmed) in meta.get("errors", {}).items():
            errors = self._errors_of[name] = ErrorRateDriftDetector(self._promised)
            errors.right.extend(right)
            errors.alarmed = alarmed


_Detector = TypeVar("_Detector", CovariateDriftDetector, ErrorRateDriftDetector)


def _to_report(
    alarmed: dict[str, _Detector], whole: _Detector, blamed: Iterable[str]
) -> list[tuple[str, str, _Detector]]:
    """Each warning's key, the subjects that it names, and the detector whose figures it gives."""
    worst = [name for name, _ in Counter(blamed).most_common()]
    if whole.alarmed and (not alarmed or len(alarmed) > NAMED_SUBJECTS):
        fleet = (
            f"the fleet (above all {', '.join(worst[:NAMED_SUBJECTS])})" if worst else "the fleet"
        )
        return [("", fleet, whole)]
    return [(name, name, alarmed[name]) for name in sorted(alarmed)[:NAMED_SUBJECTS]]
