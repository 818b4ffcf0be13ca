"""The device's side of each policy: what it decides, and what evidence the central gets."""

import math
from collections.abc import Sequence

from lociq.common.arrays import Bins, Readings
from lociq.inference.bayes import shared_classifier
from lociq.inference.doubt import Doubt, needs_opinion
from lociq.inference.encoder import Encoder
from lociq.inference.regret import Regret
from lociq.inference.selection import worth_sending
from lociq.protocol.part import DevicePart
from lociq.protocol.reference import Reference
from lociq.protocol.terms import Policy


class SendPolicy:
    """`push`, on which the others build. The device decides anew when regret passes the price."""

    block_readings = 4096
    """The most that one `scan` is given."""
    tells_changes = True
    """Whether a change of the device's decision is news for the central."""

    def __init__(self, part: DevicePart, encoder: Encoder, price: float) -> None:
        self.part, self.encoder, self.price = part, encoder, price
        self.classifier = shared_classifier(encoder.codebook)
        self.decided: Bins | None = None
        """The vector that the device's own decision rests on."""
        self.bins: Bins | None = None
        """The vector for the central."""
        self.reading: Readings | None = None
        """When set, this goes to the central in place of `bins`."""
        self.has_news = False
        """There is evidence for the central, even if the device's decision is the same."""
        self._regret = Regret(encoder, price, part.patience)

    @property
    def age(self) -> int:
        """The readings that had spoken for the latest change when it was decided."""
        return self._regret.age

    def scan(self, rows: Readings) -> tuple[int, bool]:
        """Read up to the first row with a new vector. Return the rows read, and if one had it."""
        used, bins = self._regret.scan(rows)
        if bins is not None:
            self.decided = self.bins = bins
        return used, bins is not None

    def choose(self, bins: Bins, reference: Reference) -> tuple[int, Sequence[int]]:
        """The number of boolean vectors to send unasked, and the components whose values go too."""
        if self.part.member or len(bins) == 1:  # one component fills a byte either way
            return reference.vectors, range(len(bins))
        return worth_sending(self.classifier, bins, reference)

    def reconsider(self) -> None:
        """Bring `bins` up to date, since the central has polled."""
        if (bins := self._regret.summarise()) is not None:
            self.decided = self.bins = bins

    def decide(self) -> tuple[int, float] | None:
        """The device's own state, and its confidence."""
        return None if self.decided is None else self.classifier.decide_vector(self.decided)

    def set_price(self, price: float) -> None:
        self.price = price
        self._regret.set_price(price)


class PolledPolicy(SendPolicy):
    """The central gets the latest reading's vector, when it polls."""

    tells_changes = False

    def scan(self, rows: Readings) -> tuple[int, bool]:
        used, is_new = super().scan(rows)
        self.bins = self._regret.latest_bins()
        return used, is_new

    def choose(self, bins: Bins, reference: Reference) -> tuple[int, Sequence[int]]:
        return reference.vectors, range(len(bins))

    def reconsider(self) -> None:
        pass


class PullPolicy(PolledPolicy):
    block_readings = 1
    tells_changes = True

    def scan(self, rows: Readings) -> tuple[int, bool]:
        super().scan(rows[:1])
        self.has_news = True
        return 1, True

    def choose(self, bins: Bins, reference: Reference) -> tuple[int, Sequence[int]]:
        return 1, ()


class RawPolicy(SendPolicy):
    block_readings = 1

    def scan(self, rows: Readings) -> tuple[int, bool]:
        super().scan(rows[:1])
        # After a blank reading the last one stands.
        if self.reading is None or any(map(math.isfinite, rows[0].tolist())):
            self.reading = rows[0].copy()
        self.has_news = True
        return 1, True


class SecondOpinionPolicy(SendPolicy):
    """`push` to a central with a better model, which gets the reading if that is in doubt."""

    block_readings = 1

    def __init__(self, part: DevicePart, encoder: Encoder, price: float) -> None:
        super().__init__(part, encoder, price)
        self._doubt = Doubt(encoder.scores.class_weight)

    def scan(self, rows: Readings) -> tuple[int, bool]:
        bins = self.encoder.encode(rows[:1])
        posterior = self.encoder.posteriors(bins)[0]
        if not self._doubt.is_due(posterior, self.price):
            return 1, False
        self.decided = self.bins = bins[0]
        self.reading, self.has_news = rows[0].copy() if needs_opinion(posterior) else None, True
        return 1, True

    def choose(self, bins: Bins, reference: Reference) -> tuple[int, Sequence[int]]:
        return reference.vectors, range(len(bins))


def policy_class(policy: Policy, part: DevicePart) -> type[SendPolicy]:
    match policy:
        case Policy.PUSH:
            return SecondOpinionPolicy if part.second_opinion else SendPolicy
        case Policy.PULL:
            return PullPolicy
        case Policy.POLLED:
            return PolledPolicy
        case _:
            return RawPolicy
