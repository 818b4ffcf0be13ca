"""The plug-in that takes labels from MQTT, and brings each label's readings to those who learn."""

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from lociq.budget.limit import format_bytes
from lociq.common.arrays import Floats, Readings
from lociq.common.bundle import Format
from lociq.common.errors import LociqError, MalformedError
from lociq.fleet.events import Label, Samples
from lociq.fleet.layout import subject_of
from lociq.fleet.plugin import Plugin
from lociq.fleet.shadow import DeviceShadow
from lociq.plugins.labels import messages
from lociq.plugins.labels.finder import Finder
from lociq.plugins.labels.intake import members, pupils, take_label
from lociq.plugins.labels.search import Search
from lociq.protocol.topics import share_of

if TYPE_CHECKING:
    from lociq.fleet.central import Central

FORMAT = Format("queue of labels", b"LQLB", version=1, max_bytes=8 << 20)
_OUTCOMES = ("received", "found", "lost", "withdrawn")


class Labels(Plugin):
    """It has to stand before the plug-ins that judge raw readings, or it would not see them."""

    topics = ("label/#",)

    def start(self, central: "Central", now: float) -> None:
        super().start(central, now)
        self.finder = Finder(central, self._deliver)
        self.on_audit: Callable[[Readings, float], None] = lambda rows, now: None
        self._pupils = pupils(central)
        self._counts: Counter[str] = Counter()
        self._changed = False
        if self._pupils:
            self.name, central.controller.keeps_pool = "labels", True

    def next_wake(self) -> float:
        return self.finder.retry_at

    def tick(self, now: float) -> None:
        self.finder.retry(now)

    def judge(self, device: DeviceShadow, reading: Readings, now: float) -> None:
        if self._pupils:
            self.finder.remember(device.id, reading, now)

    def on_evidence(self, device: DeviceShadow, readings: int, now: float) -> None:
        if self.finder.waiting and subject_of(device) in self.finder.waiting:
            self.finder.pursue(subject_of(device), now)

    def on_samples(self, samples: Samples, now: float) -> None:
        self.finder.take(samples, now)

    def on_message(self, path: str, payload: bytes, now: float) -> None:
        subject = path.partition("/")[2]
        ours = share_of(subject.removeprefix("group/")) in self.central.settings.shares
        if not (ours or members(self.central, subject)):
            return  # another central has that share of the fleet
        fields = messages.read(payload)
        try:
            label = messages.to_label(subject, fields, now)
            take_label(self.central, label, now)
        except LociqError as error:
            self._answer(fields, False, str(error))
            raise
        self._answer(fields, True, "withdrawn" if label.state is None else "accepted")

    def on_label(self, label: Label, now: float) -> None:
        model = self.central.catalog.current
        if not self._pupils:
            return
        self._changed = True
        slack_s = model.period_s / 2 if label.state is None else 0.0
        self.finder.cancel(label.subject, label.start - slack_s, label.end + slack_s)
        self._counts["withdrawn" if label.state is None else "received"] += 1
        if label.state in model.classes:
            self.finder.add(Search.of(label, model.period_s), now)

    def overview(self) -> dict[str, Any]:
        facts = {outcome: self._counts[outcome] for outcome in _OUTCOMES}
        facts |= {"waiting": len(self._waiting()), "fetched_bytes": self.finder.fetched_bytes}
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
        waiting = [[search.label, search.wanted.tolist()] for search in self._waiting()]
        meta = {"counts": self._counts, "bytes": self.finder.fetched_bytes, "waiting": waiting}
        return FORMAT.pack(meta, {})

    def load(self, saved: bytes, now: float) -> None:
        meta, _ = FORMAT.unpack(saved)
        try:
            self._counts, self.finder.fetched_bytes = Counter(meta["counts"]), meta["bytes"]
            searches = [
                Search(label[0], np.array(wanted, float), Label(*label))
                for label, wanted in meta["waiting"]
            ]
        except (KeyError, TypeError, ValueError) as error:
            raise MalformedError(f"a damaged queue of labels ({error!r})") from error
        for search in searches:
            self.finder.add(search, now)

    def _waiting(self) -> list[Search]:
        return [s for queue in self.finder.waiting.values() for s in queue if s.label]

    def _answer(self, fields: messages.Json, accepted: bool, text: str) -> None:
        if "receipt" in fields:
            self.central.publish(f"receipt/{fields['receipt']}", messages.receipt(accepted, text))

    def _deliver(self, search: Search, times: Floats, values: Readings, now: float) -> None:
        label = search.label
        if label is None:
            if len(times):
                self.on_audit(values, now)
            return
        self._changed = True
        self._counts["found" if len(times) else "lost"] += 1
        if len(times):
            for pupil in self._pupils:
                pupil.on_labelled(label, times, values, now)
        elif self._counts["lost"].bit_count() == 1:
            self.central.notify(
                f"{label.subject}: a label's reading could not be had ({self._counts['lost']} so "
                "far); a device keeps only its latest readings, so label sooner",
                now,
            )
