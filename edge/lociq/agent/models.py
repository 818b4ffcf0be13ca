"""The models that an agent holds: those in use, spares for a rollback, and one on its way.

A model is downloaded once, however many of a site's devices run it.
"""

import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from lociq.common.errors import MalformedError
from lociq.protocol.frames import ModelOffer, Piece
from lociq.protocol.part import FORMAT, DevicePart, part_id

log = logging.getLogger(__name__)


@dataclass
class PartialModel:
    model: int
    size: int
    content: bytearray = field(default_factory=bytearray)

    @property
    def missing_bytes(self) -> int:
        return self.size - len(self.content)


class ModelCache:
    def __init__(self, parts: Iterable[DevicePart] = (), partial: PartialModel | None = None):
        self.parts = list(parts)
        """The one that was last put into use comes first."""
        self.partial = partial
        self.offers: dict[int, ModelOffer] = {}
        """By the device's number: the models that have yet to come. A partial model from an earlier
        start is taken up only once it is offered again."""
        self.refused: set[int] = set()
        """Models that arrived whole and could not be read."""

    @property
    def downloading(self) -> bool:
        return bool(self.offers)

    def get(self, model: int) -> DevicePart | None:
        return next((part for part in self.parts if part.id == model), None)

    def consider(self, number: int, offer: ModelOffer) -> None:
        """Begin or resume its download, unless it is held or refused, or another is under way."""
        self.offers.pop(number, None)
        if not 0 < offer.size <= FORMAT.max_bytes:
            raise MalformedError(f"the offer of a model of {offer.size} bytes")
        if not self.get(offer.model) and offer.model not in self.refused:
            self.offers[number] = offer
        self._choose_download()

    def add(self, piece: Piece) -> bool:
        """Return whether it was the next piece."""
        partial = self.partial
        if not partial or (piece.model, piece.offset) != (partial.model, len(partial.content)):
            return False
        partial.content += piece.content[: partial.missing_bytes]
        return bool(piece.content)

    def finish(self) -> list[int]:
        """Call it once no bytes are missing. Return the devices that were waiting for the model."""
        assert self.partial
        model, blob, self.partial = self.partial.model, bytes(self.partial.content), None
        waiting = [number for number, offer in self.offers.items() if offer.model == model]
        self.withdraw(waiting)
        if part_id(blob) != model:
            raise MalformedError("a model that does not match its digest")
        try:
            self.parts.insert(0, DevicePart.unpack(blob))
        except MalformedError as error:
            log.warning("cannot run the central's model: %s", error)
            self.refused.add(model)
        return waiting

    def withdraw(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self.offers.pop(number, None)
        self._choose_download()

    def keep(self, latest: DevicePart, in_use: Collection[int]) -> None:
        """Drop all but the models in use, and as many spares."""
        others = [part for part in self.parts if part is not latest]
        spares = [part for part in others if part.id not in in_use][: len(in_use)]
        self.parts = [latest, *(part for part in others if part.id in in_use), *spares]

    def _choose_download(self) -> None:
        partial = self.partial
        if self.offers and not (partial and (partial.model, partial.size) in self.offers.values()):
            self.partial = PartialModel(*next(iter(self.offers.values())))
