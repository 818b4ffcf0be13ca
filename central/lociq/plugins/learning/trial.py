"""A candidate in the shadow of the running model: both decide each label that neither has seen."""

from dataclasses import dataclass

from lociq.plugins.learning.opinion import Opinion

LEAST_VOTES, MOST_VOTES = 3, 20
LEAD = 2.0


@dataclass(eq=False)
class ShadowTrial:
    candidate: Opinion
    votes: float = 0.0
    lead: float = 0.0
    """The labels that only the candidate got right, less those that only the running model did."""
    credit: float = 0.0
    """The lead that its forerunners had built up over the same running model.

    Labels come in long runs that both decide alike, so one candidate's term is often too short
    to tell, though the learner behind it has long been better.
    """

    @property
    def won(self) -> bool:
        return self.votes >= LEAST_VOTES and self.lead >= 0 and self.lead + self.credit >= LEAD

    @property
    def over(self) -> bool:
        """By then a fresher candidate has the better chance."""
        return self.votes >= MOST_VOTES or self.lead <= -LEAD
