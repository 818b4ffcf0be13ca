"""The plug-in that checks and keeps labels, and finds the readings that they cover.

An operator names a state as it is shown. From `take` on, a label holds the model's class instead,
so that renaming a state touches no label. A name that no model has yet is a class of its own.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lociq.budget.limit import format_bytes
from lociq.common.arrays import Floats, Readings
from lociq.common.bundle import Arrays, Format
from lociq.common.errors import LociqError, MalformedError
from lociq.fleet.events import Label, Samples
from lociq.fleet.plans import RolloutPlan
from lociq.fleet.plugin import Plugin
from lociq.fleet.shadow import DeviceShadow
from lociq.learn.labelled import LabelledBatch, LabelledReadings
from lociq.plugins.labels import messages
from lociq.plugins.labels.finder import Finder
from lociq.plugins.labels.names import class_for
from lociq.plugins.labels.search import READINGS_PER_LABEL, READINGS_PER_NEW_STATE, Search
from lociq.plugins.labels.store import LabelStore
from lociq.protocol.topics import share_of

FORMAT = Format("store of labels", b"LQLB", version=2, max_bytes=512 << 20)
_FIRST_FORMAT = replace(FORMAT, version=1)
"""It held only the labels that waited for their readings."""
CLOCK_SKEW_S = 60.0
_OUTCOMES = ("received", "found", "lost", "withdrawn")


class Labels(Plugin):
    name = "labels"
    topics = ("label/#",)

    def __init__(self) -> None:
        self.store = LabelStore()
        self.listeners: list[Callable[[str, LabelledBatch, float], None]] = []
        """Each is told a kind, and a label with those of its readings that are new, if any."""
        self._finders: dict[str, Finder] = {}
        self._counts: Counter[str] = Counter()
        self._changed = False

    def take(self, label: Label, now: float) -> str:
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
        label = label._replace(state=class_for(label.state, plan))
        if label in self.store.between(*label[:3]):
            return "accepted; it was given before"
        self.host.label(label, now)
        if plan and label.state not in plan.current.classes:
            return f"accepted; {label.state!r} is a new state"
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

    def adopt(self, kind: str, meta: dict[str, Any], arrays: Arrays) -> None:
        """Take over the labelled readings that the first release saved with its learners."""
        readings = self.readings(kind)
        readings.restore(meta, arrays)
        for batch in readings.batches:
            self.store.put(Label(*batch[:3], readings.classes[batch.state]))
        self._changed = True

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
        fields = messages.read(payload)
        try:
            text = self.take(messages.to_label(subject, fields, now), now)
        except LociqError as error:
            self._answer(fields, False, str(error))
            raise
        self._answer(fields, True, text)

    def on_label(self, label: Label, now: float) -> None:
        self._changed = True
        self._counts["withdrawn" if label.state is None else "received"] += 1
        self.store.put(self._widened(label))
        if (kind := self.kind_of(label.subject)) is None or kind not in self.host.plans:
            return
        finder, model = self.finder(kind), self.host.plans[kind].current
        finder.cancel(*self._widened(label)[:3])
        if label.state is None:
            finder.labelled.withdraw(*label[:3])
            return
        finder.labelled.overrule(*label[:3], finder.labelled.index_of(label.state))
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

    def save(self) -> bytes | None:
        changed, self._changed = self._changed, False
        if not changed:
            return None
        kinds = {}
        arrays: Arrays = {}
        for kind, finder in self._finders.items():
            kinds[kind], own = finder.labelled.pack()
            arrays |= {f"{kind}/{name}": array for name, array in own.items()}
        meta = {
            "counts": self._counts,
            "bytes": self._fetched_bytes(),
            "waiting": [[search.label, search.wanted.tolist()] for search in self._waiting()],
            "labels": list(self.store),
            "kinds": kinds,
        }
        return FORMAT.pack(meta, arrays)

    def load(self, saved: bytes, now: float) -> None:
        meta, arrays = unpack(saved)
        try:
            self._counts = Counter(meta["counts"] | {"earlier_bytes": meta["bytes"]})
            self.store = stored_labels(meta)
            for kind in meta.get("kinds", {}).keys() & self.host.plans.keys():
                own = {name: arrays[f"{kind}/{name}"] for name in ("times", "rows")}
                self.readings(kind).restore(meta["kinds"][kind], own)
            waiting = [(Label(*label), np.array(times, float)) for label, times in meta["waiting"]]
        except (KeyError, TypeError, ValueError) as error:
            raise MalformedError(f"a damaged {FORMAT.name} ({error!r})") from error
        for label, times in waiting:
            if (kind := self.kind_of(label.subject) or "") in self.host.plans:
                self._search(kind, label, times, now)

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

    def _answer(self, fields: messages.Json, accepted: bool, text: str) -> None:
        if "receipt" in fields:
            self.host.publish(f"receipt/{fields['receipt']}", messages.receipt(accepted, text))

    def _search(self, kind: str, label: Label, times: Floats, now: float) -> None:
        search = Search(label.subject, times, partial(self._found, kind, label), label)
        self.finder(kind).add(search, now)

    def _found(self, kind: str, label: Label, times: Floats, rows: Readings, now: float) -> None:
        self._changed = True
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


def unpack(saved: bytes) -> tuple[dict[str, Any], Arrays]:
    return (_FIRST_FORMAT if saved[4:5] == b"\x01" else FORMAT).unpack(saved)


def stored_labels(meta: dict[str, Any]) -> LabelStore:
    store = LabelStore()
    store.restore([Label(*label) for label in meta.get("labels", ())])
    for label, _ in () if "labels" in meta else meta["waiting"]:
        store.put(Label(*label))
    return store
