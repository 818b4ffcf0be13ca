"""The choice among experts, in the central: raw readings and labels in, states and requests out."""

import json
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from lociq.bandits import saving
from lociq.bandits.display import display
from lociq.bandits.experts import Case, Prediction
from lociq.bandits.overview import overview, requests
from lociq.bandits.site import Site, SiteSettings
from lociq.common.arrays import Floats, Readings
from lociq.common.bundle import Arrays
from lociq.fleet.events import Label
from lociq.fleet.host import PluginHost
from lociq.fleet.layout import alike
from lociq.fleet.shadow import DeviceShadow
from lociq.inference.bayes import posterior_of
from lociq.learn.labelled import LabelledBatch
from lociq.model.model import Model
from lociq.plugins.experts.cases import Cases
from lociq.plugins.experts.contexts import ContextSources
from lociq.plugins.experts.peers import PeerLink
from lociq.plugins.experts.pool import ExpertPool
from lociq.plugins.labels.plugin import Labels
from lociq.plugins.saved import Json, SavedPlugin

CONNECTING_S = 0.5
"""The first hello to a peer waits this long, for the link to the broker."""


class Experts(SavedPlugin):
    name, format = "experts", saving.FORMAT
    topics = ("context/#", "peer/query/+", "peer/answer/+")

    def __init__(
        self,
        labels: Labels,
        pool: ExpertPool,
        sources: ContextSources,
        settings: SiteSettings,
        hedged: bool,
        learner: Callable[[Readings], Floats] | None = None,
    ) -> None:
        """`learner` is one more expert. It must be tried on a label before it learns that label."""
        labels.listeners.insert(0, self._take_fetched)
        self._learner = learner
        self.pool = pool
        self.sources = sources
        self._settings = settings
        self._hedged = hedged
        self._settled_at: dict[str, float] = {}
        """The time of the evidence on which each subject's state rests."""
        self._prompt: list[Prediction] | None = None
        """While a reading is being judged, its prediction if no peer is needed."""
        self._was_raw = False
        self._published: dict[str, list[dict[str, Any]]] = {}
        self._fitting = pool.model

    def start(self, host: PluginHost, now: float) -> None:
        super().start(host, now)
        self._awake_at = now + CONNECTING_S
        self.peer_link = PeerLink(host, len(self._settings.classes), now)
        teams = self.pool.teams(host, self._learner, self._hedged)
        self.site = Site(self._settings, teams, self.peer_link.query)
        self.site.contexts.text.update(self.sources.unordered)
        self._cases = Cases(self.site, self.pool.layout, self.sources, self.pool.model.period_s)
        self._published_requests = self.site.requests.open

    def next_wake(self) -> float:
        wakes = (peer.wake_at_s for peer in self.site.peers.values())
        return max(min(self.site.requests.wake_at_s, *wakes, math.inf), self._awake_at)

    def tick(self, now: float) -> None:
        self.peer_link.now = now
        self.site.tick(now)
        self._publish_requests()

    def judge(self, device: DeviceShadow, reading: Readings, now: float) -> Floats | None:
        assert device.loaded_model
        self._note(now)
        self._was_raw = True
        if not (self._fits(device.loaded_model.model) and self._in_use):
            return None
        if (case := self._cases.assemble(device, reading, now)) is None:
            return None
        prompt = self._prompt = []
        self.site.decide(case, now, partial(self._conclude, device, case))
        self._prompt = None
        self._publish_requests()
        if device.group:
            return None
        if prompt:
            return prompt[0].probabilities
        # While a peer is asked the last belief stands, so that the state does not flicker.
        return None if device.evidence.score is None else posterior_of(device.evidence.score)

    def on_evidence(self, device: DeviceShadow, readings: int, now: float) -> None:
        was_raw, self._was_raw = self._was_raw, False
        if not was_raw and device.evidence.reference:
            self._settled_at[device.subject] = now
            if group := self.host.groups.get(device.group):
                group.overruled = None

    def on_label(self, label: Label, now: float) -> None:
        self._note(now)
        if self._in_use:
            self._cases.label(label, now)
            self._publish_requests()

    def on_message(self, path: str, payload: bytes, now: float) -> None:
        self._note(now)
        if not path.startswith("peer/"):
            self.sources.tell(path.partition("/")[2], payload)
        elif self._in_use:
            self.peer_link.take(self.site, path, payload)
            self._publish_requests()

    def overview(self) -> dict[str, Any]:
        facts = overview(self.site) | {"peer_bytes": self.peer_link.wire_bytes}
        shown = display(facts)
        if not self._in_use:
            shown["headline"] = "not in use, as the model now has other columns or classes"
        return shown | facts

    def snapshot(self) -> tuple[Json, Arrays]:
        return saving.snapshot(self.site)

    def restore(self, meta: Json, arrays: Arrays, now: float) -> None:
        saving.restore(self.site, meta, arrays)
        self._publish_requests()

    @property
    def _in_use(self) -> bool:
        return self._fits(self.host.plans[self.pool.kind].current)

    def _take_fetched(self, kind: str, batch: LabelledBatch, now: float) -> None:
        self._note(now)
        classes = self._settings.classes
        if kind == self.pool.kind and self._in_use and batch.state < len(classes):
            label = Label(*batch[:3], classes[batch.state])
            self._cases.take_fetched(label, batch.times, batch.rows, now)

    def _note(self, now: float) -> None:
        self.peer_link.now, self.changed = now, True

    def _fits(self, model: Model) -> bool:
        """A rollout may bring a model for which the experts were not made."""
        if model is not self._fitting:
            if not alike(model, self.pool.model):
                return False
            self._fitting = model
        return True

    def _conclude(self, device: DeviceShadow, case: Case, prediction: Prediction) -> None:
        if self._settled_at.get(case.subject, -math.inf) > case.time_s:
            return  # a peer's answer that later evidence has overtaken
        self._settled_at[case.subject] = case.time_s
        if group := self.host.groups.get(device.group):
            group.overruled = prediction.state, prediction.confidence
        if self._prompt is not None:
            self._prompt.append(prediction)
            return
        loaded = device.loaded_model
        if not group and device.evidence.current and loaded and self._fits(loaded.model):
            device.evidence.weigh(prediction.probabilities)
        self.host.report(device, self.peer_link.now)

    def _publish_requests(self) -> None:
        if self.site.requests.open is self._published_requests:
            return
        self.changed, self._published_requests = True, self.site.requests.open
        wanted: dict[str, list[dict[str, Any]]] = {}
        for request in requests(self.site):
            wanted.setdefault(request["subject"], []).append(request)
        for subject in sorted(wanted.keys() | self._published.keys()):
            if (queue := wanted.get(subject)) != self._published.get(subject):
                payload = json.dumps({"requests": queue}).encode() if queue else b""
                self.host.publish(f"ask/{subject}", payload, retain=True)
        self._published = wanted
