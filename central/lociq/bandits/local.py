"""A local learner: it runs the expert that it trusts for a reading, here or at a peer."""

from collections.abc import Callable, Container, Sequence
from functools import partial

from lociq.bandits.borrower import Peer
from lociq.bandits.chooser import Chooser
from lociq.bandits.contexts import Contexts
from lociq.bandits.experts import Case, Expert, Verdict
from lociq.bandits.history import History
from lociq.bandits.messages import Answer
from lociq.bandits.window import Lesson

PEER_FEE = 0.02
"""The accuracy that a peer has to gain before readings are sent to it."""


class LocalLearner:
    """The chooser numbers this site's experts first, and then each peer as one more."""

    def __init__(
        self,
        name: str,
        experts: Sequence[Expert],
        peers: Sequence[Peer],
        contexts: Contexts,
        window: int,
    ) -> None:
        self.name = name
        self.experts = experts
        self.peers = dict(enumerate(peers, len(experts)))
        self.names = [expert.name for expert in experts] + [f"peer {peer.name}" for peer in peers]
        self.chooser = Chooser(contexts, [0.0] * len(experts) + [PEER_FEE] * len(peers), window)
        self.history = History()
        self.uses = [0] * len(self.names)

    def decide(self, case: Case, now_s: float, then: Callable[[Verdict], None]) -> int:
        """Return the expert picked. `then` is called once: at once, unless that is a peer."""
        for pick in self.chooser.cell(case.point).ranking:
            if pick not in self.peers:
                then(self.own_verdict(case))
                break
            if self._consult(pick, case, now_s, partial(self._answered, case, then)):
                break
        self.uses[pick] += 1
        return pick

    def own_verdict(self, case: Case) -> Verdict:
        ranking = self.chooser.cell(case.point).ranking
        return case.verdict_of(self.experts[next(e for e in ranking if e not in self.peers)])

    def doubt(self, case: Case) -> float:
        absent = [index for index, peer in self.peers.items() if not peer.ready]
        return self.chooser.cell(case.point).doubt(absent)

    def learn(self, case: Case, label: int, asked: bool, now_s: float) -> None:
        """A label that was asked for has been paid for, so it tries every expert."""
        if len(self.names) == 1:
            return
        trials = range(len(self.names)) if asked else self.chooser.trials(case.point)
        results = {
            index: case.verdict_of(expert).state == label
            for index, expert in enumerate(self.experts)
            if index in trials or expert.name in case.verdicts
        }
        lesson = Lesson(case.tag, case.point, results)
        root = self.chooser.root
        self.chooser.learn(lesson, asked)
        if self.chooser.root is not root:
            self.history.review(self.chooser)
        for index in self.peers:
            if index in trials:
                then = partial(self._taught, lesson, index, label)
                self._consult(index, case, now_s, then, label=label, tag=lesson.tag)

    def withdraw(self, tags: Container[int], now_s: float) -> None:
        known = tuple(lesson.tag for lesson in self.chooser.window.lessons if lesson.tag in tags)
        self.chooser.withdraw(tags)
        for peer in self.peers.values() if known else ():
            peer.query(now_s, lambda _: None, withdrawn=known)

    def _consult(
        self,
        index: int,
        case: Case,
        now_s: float,
        then: Callable[[Answer | None], None],
        **teaching: int,
    ) -> bool:
        unordered = tuple(self.chooser.contexts.unordered)
        return self.peers[index].query(
            now_s, then, values=case.values, point=case.point, unordered=unordered, **teaching
        )

    def _answered(self, case: Case, then: Callable[[Verdict], None], answer: Answer | None) -> None:
        then(answer.verdict if answer and answer.verdict else self.own_verdict(case))

    def _taught(self, lesson: Lesson, index: int, label: int, answer: Answer | None) -> None:
        # While a peer is in training, its answers would make it seem worse than it is.
        if answer and answer.verdict and answer.trained:
            self.chooser.amend(lesson, index, answer.verdict.state == label)
