"""The plug-in that checks and keeps labels, and finds the readings that they cover.

An operator names a state as it is shown. From `take` on, a label holds the model's class instead,
so that renaming a state touches no label. A name that no model has yet is a class of its own.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from lociq.budget.limit import format_bytes
from lociq.common.arrays import Floats, Readings
from lociq.common.bundle import Arrays, Format, prefixed, under
from lociq.common.errors import LociqError
from lociq.fleet.events import Label, Samples
from lociq.fleet.plans import RolloutPlan, checked_state_name
from lociq.fleet.shadow import DeviceShadow
from lociq.learn.labelled import LabelledBatch, LabelledReadings
from lociq.plugins.labels.finder import Finder
from lociq.plugins.labels.names import class_for
from lociq.plugins.labels.search import READINGS_PER_LABEL, READINGS_PER_NEW_STATE, Search
from lociq.plugins.labels.store import LabelStore
from lociq.plugins.saved import Json, SavedPlugin
from lociq.protocol.topics import share_of
from lociq.traces.names import class_key

FORMAT = Format("store of labels", b"LQLB", version=2, max_bytes=512 << 20, earlier=(1,))
"""Version 1 held only the labels that waited for their readings."""
CLOCK_SKEW_S = 60.0
_OUTCOMES = ("received", "found", "lost", "withdrawn")


class Labels(SavedPlugin):
    name, format = "labels", FORMAT
    topics = ("label/#",)

    def __init__(self) -> None:
        self.store = LabelStore()
        self.listeners: list[Callable[[str, LabelledBatch, float], None]] = []
        """Each is told a kind, and a label with those of its readings that are new, if any."""
        self.drafted: Callable[[str], Iterable[str]] = lambda kind: ()
        """Gives a kind's classes as the operator has edited them."""
        self._finders: dict[str, Finder] = {}
        self._counts: Counter[str] = Counter()

    def take(self, label: Label, now: float, new: bool = False) -> str:
        """Check an operator's label and hand it to every plug-in. Return the answer to give."""
        self._check_subject(label.subject)
        if not label.start <= label.end:
            raise LociqError("the label ends before it starts; swap its times")
        plan = self._plan_of(label.subject)
        if label.state is None:
            if not self.store.between(*self._widened(label)[:3]):
                raise LociqError(f"{label.subject} has no label at those times to withdraw")
            self.host.label(label, now)
            return "withdrawn"
        if label.end > now + CLOCK_SKEW_S:
            raise LociqError("the label ends in the future; check its time zone")
        name, classes = checked_state_name(label.state), self._classes_for(label.subject)
        label = label._replace(state=(state_class := class_for(name, classes, plan, new)))
        if label in self.store.between(*label[:3]):
            return "accepted; it was given before"
        self.host.label(label, now)
        if plan and state_class not in plan.classes:
            return f"accepted; {name!r} is a new state, which the devices get when you roll it out"
        if plan and class_key(shown := plan.name_of(state_class)) != class_key(name):
            return f"accepted; {name!r} is now called {shown!r}"
        return "accepted"

    def between(self, subject: str, start: float, end: float) -> list[Label]:
        """With their states as they are shown."""
        labels, plan = self.store.between(subject, start, end), self._plan_of(subject)
        return [
            label._replace(state=plan.name_of(label.state)) if plan and label.state else label
            for label in labels
        ]

    def finder(self, kind: str) -> Finder:
        """For a kind that has a model."""
        if kind not in self._finders:
            self._finders[kind] = Finder(self.host, kind)
        return self._finders[kind]

    def readings(self, kind: str) -> LabelledReadings:
        """For a kind that has a model. A model with other features starts them afresh."""
        return self.finder(kind).labelled

    def adopt(self, kind: str, meta: Json, arrays: Arrays) -> None:
        """Take over the labelled readings that the first release saved with its learners."""
        readings = self.readings(kind)
        readings.restore(meta, arrays)
        for batch in readings.batches:
            self.store.put(Label(*batch[:3], readings.classes[batch.state]))
        self.changed = True

    def next_wake(self) -> float:
        return min([super().next_wake(), *(each.retry_at for each in self._finders.values())])

    def tick(self, now: float) -> None:
        for finder in self._finders.values():
            if now >= finder.retry_at:
                finder.retry(now)

    def judge(self, device: DeviceShadow, reading: Readings, now: float) -> None:
        if device.kind is not None and device.kind in self.host.plans:
            self.finder(device.kind).remember(device.id, reading, now)

    def on_evidence(self, device: DeviceShadow, readings: int, now: float) -> None:
        for finder in self._finders.values():
            if finder.waiting and device.subject in finder.waiting:
                finder.pursue(device.subject, now)

    def on_samples(self, samples: Samples, now: float) -> None:
        for finder in self._finders.values():
            finder.take(samples, now)

    def on_message(self, path: str, payload: bytes, now: float) -> None:
        subject = path.partition("/")[2]
        ours = share_of(subject.removeprefix("group/")) in self.host.settings.shares
        if not (ours or self.host.members(subject)):
            return  # another central has that share of the fleet
        from lociq.plugins.labels import messages  # pydantic is slow to import

        def answer(accepted: bool, text: str) -> None:
            if receipt:
                self.host.publish(f"receipt/{receipt}", messages.receipt(accepted, text))

        fields, receipt = messages.read(payload)
        try:
            given = messages.given(subject, fields)
            answer(True, self.take(given.label(now), now, given.new))
        except LociqError as error:
            answer(False, str(error))
            raise

    def on_label(self, label: Label, now: float) -> None:
        self.changed = True
        self._counts["withdrawn" if label.state is None else "received"] += 1
        self.store.put(label := self._widened(label))
        if (kind := self.kind_of(label.subject)) is None or kind not in self.host.plans:
            return
        finder, model = self.finder(kind), self.host.plans[kind].current
        finder.cancel(*label[:3])
        state = None if label.state is None else finder.labelled.index_of(label.state)
        finder.labelled.overrule(*label[:3], state)
        if state is None:
            return
        most = READINGS_PER_LABEL if label.state in model.classes else READINGS_PER_NEW_STATE
        self._search(kind, label, Search.times_of(label, model.period_s, most), now)

    def kind_of(self, subject: str) -> str | None:
        return next((device.kind for device in self.host.members(subject).values()), None)

    def overview(self) -> dict[str, Any]:
        facts = {outcome: self._counts[outcome] for outcome in _OUTCOMES}
        facts |= {"waiting": len(self._waiting()), "fetched_bytes": self._fetched_bytes()}
        told = {
            "found": "matched to readings",
            "waiting": "waiting for a device or the budget",
            "lost": "without a reading",
            "withdrawn": "withdrawals",
        }
        parts = [f"{facts[key]:,} {text}" for key, text in told.items() if facts[key]]
        headline = ", ".join([f"{facts['received']:,} received", *parts])
        return {"headline": f"{headline}; {format_bytes(facts['fetched_bytes'])} fetched", **facts}

    def snapshot(self) -> tuple[Json, Arrays]:
        kinds = {}
        arrays: Arrays = {}
        for kind, finder in self._finders.items():
            kinds[kind], own = finder.labelled.pack()
            arrays |= prefixed(kind, own)
        meta = {
            "counts": self._counts,
            "bytes": self._fetched_bytes(),
            "waiting": [[search.label, search.wanted.tolist()] for search in self._waiting()],
            "labels": list(self.store),
            "kinds": kinds,
        }
        return meta, arrays

    def restore(self, meta: Json, arrays: Arrays, now: float) -> None:
        self._counts = Counter(meta["counts"] | {"earlier_bytes": meta["bytes"]})
        self.store = stored_labels(meta)
        for kind in meta.get("kinds", {}).keys() & self.host.plans.keys():
            self.readings(kind).restore(meta["kinds"][kind], under(kind, arrays))
        for fields, times in meta["waiting"]:
            if (kind := self.kind_of(fields[0]) or "") in self.host.plans:
                self._search(kind, Label(*fields), np.array(times, float), now)

    def _classes_for(self, subject: str) -> list[str]:
        """Those that a label may name: the models', the draft's, and those of earlier labels."""
        kind, plan = self.kind_of(subject) or "", self._plan_of(subject)
        labelled = self.readings(kind).classes if plan else (str(each.state) for each in self.store)
        return [*(plan.classes if plan else ()), *self.drafted(kind), *labelled]

    def _check_subject(self, subject: str) -> None:
        devices = self.host.members(subject)
        if not devices:
            raise LociqError(f"there is no device or group {subject!r}; `lociq status` lists them")
        if "" in devices and (group := devices[""].group):
            raise LociqError(f"{subject} decides as part of a group; label group/{group}")

    def _plan_of(self, subject: str) -> RolloutPlan | None:
        return None if (kind := self.kind_of(subject)) is None else self.host.plans.get(kind)

    def _widened(self, label: Label) -> Label:
        """The times of a withdrawal are typed by hand, and may miss by half a reading."""
        plan = self._plan_of(label.subject)
        slack_s = plan.current.period_s / 2 if plan and label.state is None else 0.0
        return label._replace(start=label.start - slack_s, end=label.end + slack_s)

    def _fetched_bytes(self) -> int:
        fetched = (finder.fetched_bytes for finder in self._finders.values())
        return sum(fetched, self._counts["earlier_bytes"])

    def _waiting(self) -> list[Search]:
        queues = (queue for finder in self._finders.values() for queue in finder.waiting.values())
        return [search for queue in queues for search in queue if search.label]

    def _search(self, kind: str, label: Label, times: Floats, now: float) -> None:
        search = Search(label.subject, times, partial(self._found, kind, label), label)
        self.finder(kind).add(search, now)

    def _found(self, kind: str, label: Label, times: Floats, rows: Readings, now: float) -> None:
        self.changed = True
        self._counts["found" if len(times) else "lost"] += 1
        if len(times):
            assert label.state is not None
            readings = self.readings(kind)
            state = readings.index_of(label.state)
            batch = readings.add(LabelledBatch(*label[:3], state, now, times, rows))
            for listener in self.listeners:
                listener(kind, batch, now)
        elif self._counts["lost"].bit_count() == 1:
            self.host.notify(
                f"{label.subject}: a label's reading could not be had ({self._counts['lost']} so "
                "far); a device keeps only its latest readings, so label sooner",
                now,
            )


def stored_labels(meta: Json) -> LabelStore:
    store = LabelStore()
    store.restore([Label(*label) for label in meta.get("labels", ())])
    for label, _ in () if "labels" in meta else meta["waiting"]:
        store.put(Label(*label))
    return store
