"""Turns reports into the rows of the status history, and keeps a central's outages apart.

When a central stops listening, each subject that had a state becomes `unwatched`. If it has a
state again when it has answered the roll call, its device has supplied the changes in between. Then
a second row with the same time takes the first one's place, and the stretch is unbroken. If not,
its silence counts from when the central was back.
"""

import math
from collections.abc import Mapping

from lociq.fleet.events import Status
from lociq.store.schema import RETIRED, UNWATCHED
from lociq.store.totals import STATUSES_WITH_STATE

StatusRow = tuple[str, float, str]


class StatusLog:
    def __init__(self, last_rows: Mapping[str, tuple[float, str]]) -> None:
        """`last_rows` has the time and the status of each subject's last row."""
        self._status_of = {subject: status for subject, (_, status) in last_rows.items()}
        self._unwatched_since = {
            subject: at for subject, (at, status) in last_rows.items() if status == UNWATCHED
        }
        self._status_of |= dict.fromkeys(self._unwatched_since, str(Status.OFFLINE))
        self._back_at = self._answers_due_at = math.inf

    def note(self, subject: str, status: str, at: float) -> StatusRow | None:
        before, self._status_of[subject] = self._status_of.get(subject), status
        if subject not in self._unwatched_since:
            return None if status == before else (subject, at, status)
        if status in STATUSES_WITH_STATE:
            return subject, self._unwatched_since.pop(subject), status
        if status == RETIRED:
            del self._unwatched_since[subject]
            return subject, at, status
        return None

    def stop_watching(self, at: float) -> list[StatusRow]:
        self._answers_due_at = math.inf
        subjects = [
            subject
            for subject, status in self._status_of.items()
            if status in STATUSES_WITH_STATE and subject not in self._unwatched_since
        ]
        self._unwatched_since |= dict.fromkeys(subjects, at)
        return [(subject, at, UNWATCHED) for subject in subjects]

    def watch_again(self, now: float, answers_due_at: float) -> None:
        self._back_at, self._answers_due_at = now, answers_due_at

    def settle(self, now: float) -> list[StatusRow]:
        """Once the roll call is over, the last report of each subject stands."""
        if now < self._answers_due_at:
            return []
        unwatched, self._unwatched_since = self._unwatched_since, {}
        return [
            (subject, since if status in STATUSES_WITH_STATE else self._back_at, status)
            for subject, since in unwatched.items()
            for status in [self._status_of[subject]]
        ]
