"""A local learner: it runs the expert that it trusts for a reading, here or at a peer."""

from collections.abc import Callable, Container, Sequence
from functools import partial

from lociq.bandits.bandit import ContextualBandit, Feedback
from lociq.bandits.borrower import Peer
from lociq.bandits.contexts import Contexts
from lociq.bandits.experts import Case, Expert, Prediction
from lociq.bandits.history import RegretHistory
from lociq.bandits.messages import PeerAnswer

PEER_COST = 0.02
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
        self.bandit = ContextualBandit(
            contexts, [0.0] * len(experts) + [PEER_COST] * len(peers), window
        )
        self.history = RegretHistory()
        self.uses = [0] * len(self.names)

    def decide(self, case: Case, now_s: float, then: Callable[[Prediction], None]) -> int:
        """Return the expert picked. `then` is called once: at once, unless that is a peer."""
        for pick in self.bandit.cell(case.point).ranking:
            if pick not in self.peers:
                then(self.own_prediction(case))
                break
            if self._consult(pick, case, now_s, partial(self._answered, case, then)):
                break
        self.uses[pick] += 1
        return pick

    def own_prediction(self, case: Case) -> Prediction:
        ranking = self.bandit.cell(case.point).ranking
        return case.prediction_of(self.experts[next(e for e in ranking if e not in self.peers)])

    def doubt(self, case: Case) -> float:
        absent = [index for index, peer in self.peers.items() if not peer.ready]
        return self.bandit.cell(case.point).doubt(absent)

    def learn(self, case: Case, label: int, asked: bool, now_s: float) -> None:
        """A label that was asked for has been paid for, so it tries every expert."""
        if len(self.names) == 1:
            return
        trials = range(len(self.names)) if asked else self.bandit.trials(case.point)
        results = {
            index: case.prediction_of(expert).state == label
            for index, expert in enumerate(self.experts)
            if index in trials or expert.name in case.predictions
        }
        feedback = Feedback(case.tag, case.point, results)
        root = self.bandit.root
        self.bandit.learn(feedback, asked)
        if self.bandit.root is not root:
            self.history.review(self.bandit)
        for index in self.peers:
            if index in trials:
                then = partial(self._taught, feedback, index, label)
                self._consult(index, case, now_s, then, label=label, tag=feedback.tag)

    def withdraw(self, tags: Container[int], now_s: float) -> None:
        known = tuple(feedback.tag for feedback in self.bandit.window if feedback.tag in tags)
        self.bandit.withdraw(tags)
        for peer in self.peers.values() if known else ():
            peer.query(now_s, lambda _: None, withdrawn=known)

    def _consult(
        self,
        index: int,
        case: Case,
        now_s: float,
        then: Callable[[PeerAnswer | None], None],
        **teaching: int,
    ) -> bool:
        unordered = tuple(self.bandit.contexts.unordered)
        return self.peers[index].query(
            now_s, then, values=case.values, point=case.point, unordered=unordered, **teaching
        )

    def _answered(
        self, case: Case, then: Callable[[Prediction], None], answer: PeerAnswer | None
    ) -> None:
        then(answer.prediction if answer and answer.prediction else self.own_prediction(case))

    def _taught(
        self, feedback: Feedback, index: int, label: int, answer: PeerAnswer | None
    ) -> None:
        # While a peer is in training, its answers would make it seem worse than it is.
        if answer and answer.prediction and answer.trained:
            self.bandit.amend(feedback, index, answer.prediction.state == label)
