"""A candidate in the shadow of the running model: both decide each label that neither has seen."""

from dataclasses import dataclass

from lociq.plugins.predictor import Predictor

LEAST_VOTES, MOST_VOTES = 3, 20
LEAD = 2.0


@dataclass(eq=False)
class ShadowTrial:
    candidate: Predictor
    votes: float = 0.0
    lead: float = 0.0
    """The labels that only the candidate got right, less those that only the running model did."""
    credit: float = 0.0
    """The lead that earlier candidates had built up over the same running model.

    Labels come in long runs that both decide alike, so one candidate's trial is often too short
    to tell, though the learner behind it has long been better.
    """

    @property
    def won(self) -> bool:
        return self.votes >= LEAST_VOTES and self.lead >= 0 and self.lead + self.credit >= LEAD

    @property
    def over(self) -> bool:
        """By then a fresher candidate is more likely to win."""
        return self.votes >= MOST_VOTES or self.lead <= -LEAD
