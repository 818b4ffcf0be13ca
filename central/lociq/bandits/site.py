"""One central's choice among experts, from reading to verdict. It does no I/O."""

import hashlib
import json
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from lociq.bandits.asks import Asks
from lociq.bandits.borrower import Peer
from lociq.bandits.chooser import worth_asking
from lociq.bandits.contexts import Contexts
from lociq.bandits.experts import Case, Expert, Verdict
from lociq.bandits.hedge import Hedge
from lociq.bandits.history import Sample
from lociq.bandits.lender import Lender
from lociq.bandits.local import LocalLearner
from lociq.bandits.messages import Answer, Query
from lociq.bandits.window import MAX_LABELS


@dataclass(frozen=True)
class Settings:
    features: tuple[str, ...]
    classes: tuple[str, ...]
    contexts: tuple[str, ...] = ()
    window: int = MAX_LABELS
    label_cost: float | None = None
    """In wrong decisions. With None, no label is asked for."""
    ask_lifetime_s: float = 3600.0
    borrow_from: tuple[str, ...] = ()
    lend_to: tuple[str, ...] = ()


class Site:
    """`teams` holds each local learner's experts. Hedge fuses them if there are several.

    The first learner is the one that borrows and lends. `send` takes a peer's name and a query.
    """

    def __init__(
        self,
        settings: Settings,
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
        self.asks = Asks(settings.ask_lifetime_s)
        self.readings = self.labels = self.runs = 0

    def decide(self, case: Case, now_s: float, then: Callable[[Verdict], None]) -> None:
        """`then` is called once: at once, or when a peer has answered or timed out."""
        self.readings += 1
        verdicts: dict[int, Verdict] = {}

        def gather(index: int, verdict: Verdict) -> None:
            verdicts[index] = verdict
            if len(verdicts) == len(self.learners):
                fused = self._fuse(case, [verdicts[i] for i in range(len(verdicts))])
                self._ask_if_worth_it(case, fused)
                then(fused)

        for index, learner in enumerate(self.learners):
            pick = learner.decide(case, now_s, partial(gather, index))
            if learner.history.wants(self.readings):
                counts = self.readings, learner.chooser.labels, self.asks.answered
                learner.history.add(Sample(*counts, pick, case.point))
        self.runs += len(case.verdicts)

    def learn(self, case: Case, label: int, now_s: float) -> None:
        if case.label is not None:
            return
        case.label = label
        self.labels += 1
        runs = len(case.verdicts)
        asked = self.asks.answer(case)
        if self.hedge:
            advice = case.advice or self.hedge.advice(
                [learner.own_verdict(case).state for learner in self.learners]
            )
            self.hedge.learn(case.tag, advice, label)
        for learner in self.learners:
            learner.learn(case, label, asked, now_s)
        self.runs += len(case.verdicts) - runs

    def withdraw(self, tags: Container[int], now_s: float) -> None:
        for learner in self.learners:
            learner.withdraw(tags, now_s)
        if self.hedge:
            self.hedge.withdraw(tags)

    def answer(self, peer: str, query: bytes) -> bytes:
        return self.lenders[peer].answer(Query.unpack(query)).pack()

    def receive(self, peer: str, answer: bytes) -> None:
        self.peers[peer].receive(Answer.unpack(answer, len(self.settings.classes)))

    def tick(self, now_s: float) -> None:
        self.asks.lapse(now_s)
        for peer in self.peers.values():
            peer.tick(now_s)

    def _fuse(self, case: Case, verdicts: list[Verdict]) -> Verdict:
        if not self.hedge:
            return verdicts[0]
        case.advice = self.hedge.advice([verdict.state for verdict in verdicts])
        state = case.advice[self.hedge.follow()]
        return max((v for v in verdicts if v.state == state), key=lambda v: v.confidence)

    def _ask_if_worth_it(self, case: Case, verdict: Verdict) -> None:
        if self.settings.label_cost is None:
            return
        doubt = max(learner.doubt(case) for learner in self.learners)
        if self.hedge:
            doubt = max(doubt, self.hedge.doubt)
        if worth_asking(doubt, self.readings, self.settings.label_cost):
            self.asks.add(case, verdict.state)
