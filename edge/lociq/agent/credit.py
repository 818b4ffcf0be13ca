"""A device's terms, and the credit that is left of them."""

from collections import deque

from lociq.protocol import frames
from lociq.protocol.terms import Policy, Terms


class CreditAccount:
    def __init__(self) -> None:
        self.terms = Terms(Policy.PUSH, 0)
        self._seen = frames.NEVER
        self._payments: deque[tuple[frames.Stamp, int]] = deque(maxlen=256)

    def pay(self, frame: frames.Stamped) -> frames.Stamped:
        """Pay for a frame that needs it. Return the frame, marked if it has emptied the purse."""
        if not (self.terms.toll and frames.is_paid(frame)):
            return frame
        cost = self.terms.toll + len(frames.encode(frame))
        self._payments.append((frame.stamp, cost))
        self.terms = self.terms.less(cost)
        if isinstance(frame, frames.Delta | frames.Reading) and not self.terms.credit:
            return frame._replace(exhausted=True)
        return frame

    def count(self, readings: int) -> int:
        self.terms = self.terms.after(readings)
        return readings

    def accept(self, offer: frames.NewTerms | frames.NewModel, epoch: int) -> None:
        """Taking off what was paid since makes a duplicate, or a late copy, harmless."""
        if offer.seen.epoch == epoch and offer.seen >= self._seen:
            self._seen = offer.seen
            self.terms = offer.terms.less(sum(c for at, c in self._payments if at > offer.seen))
