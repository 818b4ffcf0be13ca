"""Making cases of raw readings, and finding the cases that a label covers."""

import numpy as np

from lociq.bandits.experts import Case, tags_between
from lociq.bandits.site import Site
from lociq.common.arrays import Floats, Readings
from lociq.fleet.events import Label
from lociq.fleet.layout import Layout
from lociq.fleet.shadow import DeviceShadow
from lociq.learn.recent import ReadingCache
from lociq.plugins.experts.contexts import ContextSources
from lociq.plugins.labels.search import READINGS_PER_LABEL

CACHE_BYTES = 64 << 20


class Cases:
    def __init__(
        self, site: Site, layout: Layout, sources: ContextSources, period_s: float
    ) -> None:
        self._site = site
        self._layout = layout
        self._sources = sources
        self._period_s = period_s
        self._recent = ReadingCache[Case](CACHE_BYTES)
        prediction_bytes = 400 + 8 * len(site.settings.classes)
        self._case_bytes = 800 + 4 * len(layout.features) + len(site.learners) * prediction_bytes
        self._rows: dict[str, Readings] = {}
        self._heard: dict[str, set[str]] = {}

    def assemble(self, device: DeviceShadow, reading: Readings, now: float) -> Case | None:
        """A group's case is complete once each role has sent a new reading.

        A missing value repeats the subject's last, as it does on a device.
        """
        assert device.loaded_model
        role, subject = device.loaded_model.role.name, device.subject
        if subject not in self._rows:
            self._rows[subject] = np.full(len(self._layout.features), np.nan, np.float32)
        row, known = self._rows[subject], np.isfinite(reading)
        row[self._layout.columns[role][known]] = reading[known]
        if role:
            heard = self._heard.setdefault(subject, set())
            heard.add(role)
            if len(heard) < len(self._layout.columns):
                return None
            heard.clear()
        case = self._case(subject, now, row.copy())
        self._recent.add(subject, now, case, self._case_bytes)
        return case

    def label(self, label: Label, now: float) -> None:
        site, cases = self._site, self._covered(label)
        if label.state is None:
            times = [label.start, label.end, *(case.time_s for case in cases)]
            slack_s = 0 if cases else self._period_s
            site.withdraw(
                tags_between(label.subject, min(times) - slack_s, max(times) + slack_s), now
            )
            for case in cases:
                case.label = None
        elif label.state in site.settings.classes:
            state = site.settings.classes.index(label.state)
            asked = [request.case for request in site.requests.open if request.case in cases]
            corrected = [case for case in cases if case.label not in (None, state)]
            if corrected:
                site.withdraw({case.tag for case in corrected}, now)
            for case in corrected:
                case.label = None
            for case in asked + cases[:: -(-len(cases) // READINGS_PER_LABEL) or 1]:
                site.learn(case, state, now)

    def take_fetched(self, label: Label, times: Floats, rows: Readings, now: float) -> None:
        """Learn from readings that are not held here, in place of any earlier label of theirs."""
        site, slack_s = self._site, self._period_s / 2
        if label.state not in site.settings.classes or self._covered(label):
            return
        for time_s in times.tolist():
            site.withdraw(tags_between(label.subject, time_s - slack_s, time_s + slack_s), now)
        state = site.settings.classes.index(label.state)
        for time_s, values in zip(times.tolist(), rows, strict=True):
            site.learn(self._case(label.subject, time_s, values), state, now)

    def _case(self, subject: str, time_s: float, values: Readings) -> Case:
        contexts = self._sources.values(subject, values, time_s)
        return Case(subject, time_s, values, self._site.contexts.point(contexts))

    def _covered(self, label: Label) -> list[Case]:
        """A request holds on to its reading, even over a restart."""
        slack_s = self._period_s / 2
        asked = [
            case
            for case, *_ in self._site.requests.open
            if case.subject == label.subject
            and label.start - slack_s < case.time_s < label.end + slack_s
        ]
        if asked and label.start == label.end:
            return [min(asked, key=lambda case: abs(case.time_s - label.start))]
        recent = self._recent.between(label.subject, label.start, label.end, 3 * slack_s)
        return list(dict.fromkeys([case for _, case in recent] + asked))
