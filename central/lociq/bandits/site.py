"""One central's choice among experts, from reading to prediction. It does no I/O."""

import hashlib
import json
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from lociq.bandits.bandit import MAX_LABELS, worth_asking
from lociq.bandits.borrower import Peer
from lociq.bandits.contexts import Contexts
from lociq.bandits.experts import Case, Expert, Prediction
from lociq.bandits.hedge import Hedge
from lociq.bandits.history import SampledChoice
from lociq.bandits.lender import Lender
from lociq.bandits.local import LocalLearner
from lociq.bandits.messages import PeerAnswer, PeerQuery
from lociq.bandits.requests import LabelRequests


@dataclass(frozen=True)
class SiteSettings:
    features: tuple[str, ...]
    classes: tuple[str, ...]
    contexts: tuple[str, ...] = ()
    window: int = MAX_LABELS
    label_cost: float | None = None
    """In wrong decisions. With None, no label is asked for."""
    request_lifetime_s: float = 3600.0
    borrow_from: tuple[str, ...] = ()
    lend_to: tuple[str, ...] = ()


class Site:
    """`teams` holds each local learner's experts. Hedge fuses them if there are several.

    The first learner is the one that borrows and lends. `send` takes a peer's name and a query.
    """

    def __init__(
        self,
        settings: SiteSettings,
        teams: Mapping[str, Sequence[Expert]],
        send: Callable[[str, bytes], bool],
    ) -> None:
        self.settings = settings
        self.contexts = Contexts(settings.contexts)
        problem = json.dumps([settings.features, settings.classes]).encode()
        digest = hashlib.blake2s(problem, digest_size=4).hexdigest()
        self.peers = {n: Peer(n, digest, partial(send, n)) for n in settings.borrow_from}
        peers = list(self.peers.values())
        self.learners = [
            LocalLearner(name, experts, [] if index else peers, self.contexts, settings.window)
            for index, (name, experts) in enumerate(teams.items())
        ]
        self.lenders = {
            name: Lender(self.learners[0].experts, digest, len(settings.features), settings.window)
            for name in settings.lend_to
        }
        self.hedge = Hedge(len(teams), len(settings.classes)) if len(teams) > 1 else None
        self.requests = LabelRequests(settings.request_lifetime_s)
        self.readings = self.labels = self.runs = 0

    def decide(self, case: Case, now_s: float, then: Callable[[Prediction], None]) -> None:
        """`then` is called once: at once, or when a peer has answered or timed out."""
        self.readings += 1
        predictions: dict[int, Prediction] = {}

        def gather(index: int, prediction: Prediction) -> None:
            predictions[index] = prediction
            if len(predictions) == len(self.learners):
                fused = self._fuse(case, [predictions[i] for i in range(len(predictions))])
                self._ask_if_worth_it(case, fused)
                then(fused)

        for index, learner in enumerate(self.learners):
            pick = learner.decide(case, now_s, partial(gather, index))
            if learner.history.wants(self.readings):
                counts = self.readings, learner.bandit.labels, self.requests.answered
                learner.history.add(SampledChoice(*counts, pick, case.point))
        self.runs += len(case.predictions)

    def learn(self, case: Case, label: int, now_s: float) -> None:
        if case.label is not None:
            return
        case.label = label
        self.labels += 1
        runs = len(case.predictions)
        asked = self.requests.answer(case)
        if self.hedge:
            advice = case.advice or self.hedge.advice(
                [learner.own_prediction(case).state for learner in self.learners]
            )
            self.hedge.learn(case.tag, advice, label)
        for learner in self.learners:
            learner.learn(case, label, asked, now_s)
        self.runs += len(case.predictions) - runs

    def withdraw(self, tags: Container[int], now_s: float) -> None:
        for learner in self.learners:
            learner.withdraw(tags, now_s)
        if self.hedge:
            self.hedge.withdraw(tags)

    def answer(self, peer: str, query: bytes) -> bytes:
        return self.lenders[peer].answer(PeerQuery.unpack(query)).pack()

    def receive(self, peer: str, answer: bytes) -> None:
        self.peers[peer].receive(PeerAnswer.unpack(answer, len(self.settings.classes)))

    def tick(self, now_s: float) -> None:
        self.requests.lapse(now_s)
        for peer in self.peers.values():
            peer.tick(now_s)

    def _fuse(self, case: Case, predictions: list[Prediction]) -> Prediction:
        if not self.hedge:
            return predictions[0]
        case.advice = self.hedge.advice([prediction.state for prediction in predictions])
        state = case.advice[self.hedge.follow()]
        return max((v for v in predictions if v.state == state), key=lambda v: v.confidence)

    def _ask_if_worth_it(self, case: Case, prediction: Prediction) -> None:
        if self.settings.label_cost is None:
            return
        doubt = max(learner.doubt(case) for learner in self.learners)
        if self.hedge:
            doubt = max(doubt, self.hedge.doubt)
        if worth_asking(doubt, self.readings, self.settings.label_cost):
            self.requests.add(case, prediction.state)
