"""The lending side of cooperative contextual bandits."""

from collections.abc import Sequence

from lociq.bandits.bandit import ContextualBandit, Feedback
from lociq.bandits.contexts import Contexts
from lociq.bandits.experts import Expert
from lociq.bandits.messages import NO_LABEL, PeerAnswer, PeerQuery

TRAINED_DOUBT = 0.1
"""Above this doubt in a cell, the lender is still in training there."""


class Lender:
    """Picks among this site's experts for one borrower, in that borrower's contexts.

    It learns from the borrower's labels alone, and they never bear on this site's own decisions.
    """

    def __init__(self, experts: Sequence[Expert], problem: str, features: int, window: int) -> None:
        self.experts = experts
        self.answers = 0
        self._problem = problem
        self._features = features
        self._window = window
        self.expect(())

    def expect(self, unordered: Sequence[bool]) -> None:
        """Start afresh, for points of this kind."""
        names = [str(index) for index in range(len(unordered))]
        contexts = Contexts(names, (n for n, text in zip(names, unordered, strict=True) if text))
        self.bandit = ContextualBandit(contexts, [0.0] * len(self.experts), self._window)

    def answer(self, query: PeerQuery) -> PeerAnswer:
        if query.problem != self._problem or len(query.values) not in (0, self._features):
            return PeerAnswer(
                query.number, refusal="its model has other feature columns or classes"
            )
        if query.withdrawn:
            self.bandit.withdraw(set(query.withdrawn))
        if not len(query.values):
            return PeerAnswer(query.number)
        if list(query.unordered) != self.bandit.contexts.unordered:
            self.expect(query.unordered)

        self.answers += 1
        cell = self.bandit.cell(query.point)
        best = cell.ranking[0]
        prediction = self.experts[best].predict(query.values)
        trained = cell.doubt() < TRAINED_DOUBT
        if query.label != NO_LABEL and len(self.experts) > 1:
            # The borrower sends only the labels that are worth their bytes, so each tries all.
            results = {
                index: (prediction if index == best else expert.predict(query.values)).state
                == query.label
                for index, expert in enumerate(self.experts)
            }
            self.bandit.learn(Feedback(query.tag, query.point, results))
        return PeerAnswer(query.number, prediction, trained)
