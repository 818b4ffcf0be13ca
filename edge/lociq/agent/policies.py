"""The device's side of each policy: when to speak, and what to say."""

from collections.abc import Sequence

from lociq.common.arrays import Bins, Readings
from lociq.inference.bayes import Classifier
from lociq.inference.doubt import Doubt, needs_opinion
from lociq.inference.encoder import Encoder
from lociq.inference.regret import Regret
from lociq.inference.selection import worth_sending
from lociq.protocol.part import DevicePart
from lociq.protocol.reference import Reference
from lociq.protocol.terms import Policy


class SendPolicy:
    """Speaks of its first reading, and then only when polled. The other policies build on this."""

    memory_readings = 1
    """How many readings a new speaker needs, to know the state as well as the old one did."""

    def __init__(self, part: DevicePart, encoder: Encoder, price: float) -> None:
        self.part = part
        self.encoder = encoder
        self.classifier = Classifier(encoder.codebook)
        self.price = price
        self.bins: Bins | None = None
        """The vector that stands for the device's state."""
        self.reading: Readings | None = None
        """When set, this goes to the central in place of `bins`."""

    def scan(self, rows: Readings) -> tuple[int, bool]:
        """Read up to the first row that calls for a frame. Return the rows read, and if one did."""
        first = self.bins is None
        rows = rows[:1] if first else rows
        self.bins = self.encoder.encode(rows)[-1]
        return len(rows), first

    def choose(self, bins: Bins, reference: Reference) -> tuple[int, Sequence[int]]:
        """The number of boolean vectors to send unasked, and the components whose values go too."""
        return reference.vectors, range(len(bins))

    def reconsider(self) -> None:
        """Bring `bins` up to date, since the central has polled."""

    def decide(self) -> tuple[int, float] | None:
        """The device's own state, and its confidence."""
        if self.bins is None:
            return None
        return self.classifier.decide(self.classifier.score(self.bins))

    def set_price(self, price: float) -> None:
        self.price = price


class Push(SendPolicy):
    memory_readings = 256

    def __init__(self, part: DevicePart, encoder: Encoder, price: float) -> None:
        super().__init__(part, encoder, price)
        self._regret = Regret(encoder, price, part.patience)

    def scan(self, rows: Readings) -> tuple[int, bool]:
        used, bins = self._regret.scan(rows)
        if bins is not None:
            self.bins = bins
        return used, bins is not None

    def choose(self, bins: Bins, reference: Reference) -> tuple[int, Sequence[int]]:
        if self.part.member:
            return super().choose(bins, reference)
        return worth_sending(self.classifier, bins, reference)

    def reconsider(self) -> None:
        if (bins := self._regret.summarise()) is not None:
            self.bins = bins

    def set_price(self, price: float) -> None:
        self._regret.set_price(price)


class Pull(SendPolicy):
    def scan(self, rows: Readings) -> tuple[int, bool]:
        super().scan(rows[:1])
        return 1, True

    def choose(self, bins: Bins, reference: Reference) -> tuple[int, Sequence[int]]:
        return 1, ()


class Raw(SendPolicy):
    def scan(self, rows: Readings) -> tuple[int, bool]:
        super().scan(rows[:1])
        self.reading = rows[0].copy()
        return 1, True


class SecondOpinion(SendPolicy):
    """`push` to a central with a better model: a frame carries the reading if that is in doubt."""

    def __init__(self, part: DevicePart, encoder: Encoder, price: float) -> None:
        super().__init__(part, encoder, price)
        self._doubt = Doubt(encoder.scores.class_weight)

    def scan(self, rows: Readings) -> tuple[int, bool]:
        bins = self.encoder.encode(rows[:1])
        posterior = self.encoder.posteriors(bins)[0]
        if not self._doubt.is_due(posterior, self.price):
            return 1, False
        self.bins = bins[0]
        self.reading = rows[0].copy() if needs_opinion(posterior) else None
        return 1, True


def speaker_kind(policy: Policy, part: DevicePart) -> type[SendPolicy]:
    match policy:
        case Policy.PUSH:
            return SecondOpinion if part.second_opinion else Push
        case Policy.PULL:
            return Pull
        case Policy.POLLED:
            return SendPolicy
        case _:
            return Raw
