"""The models that a device holds: one in use, a spare for a rollback, and one on its way."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from lociq.common.errors import MalformedError
from lociq.protocol.frames import ModelOffer, Piece
from lociq.protocol.part import FORMAT, DevicePart, part_id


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
        self.parts = list(parts)[:2]
        """The one in use comes first."""
        self.partial = partial
        self.downloading = False
        """A partial model from an earlier start is taken up only once it is offered again."""
        self.refused = 0
        """The id of a model that arrived whole and could not be read."""

    @property
    def current(self) -> DevicePart | None:
        return self.parts[0] if self.parts else None

    def consider(self, offer: ModelOffer) -> None:
        """Switch to the offered model if it is held, and otherwise begin or resume its download."""
        held = next((part for part in self.parts if part.id == offer.model), None)
        self.downloading = not held and offer.model != self.refused
        if held:
            self._use(held)
        elif not 0 < offer.size <= FORMAT.max_bytes:
            self.downloading = False
            raise MalformedError(f"the offer of a model of {offer.size} bytes")
        elif not self.partial or (self.partial.model, self.partial.size) != offer:
            self.partial = PartialModel(*offer)

    def add(self, piece: Piece) -> bool:
        """Return whether it was the next piece. The last one puts the model into use."""
        partial = self.partial
        if not partial or (piece.model, piece.offset) != (partial.model, len(partial.content)):
            return False
        partial.content += piece.content[: partial.missing_bytes]
        if not partial.missing_bytes:
            self._finish(partial)
        return bool(piece.content)

    def _finish(self, partial: PartialModel) -> None:
        blob, self.partial, self.downloading = bytes(partial.content), None, False
        if part_id(blob) != partial.model:
            raise MalformedError("a model that does not match its digest")
        try:
            self._use(DevicePart.unpack(blob))
        except MalformedError:
            self.refused = partial.model
            raise

    def _use(self, part: DevicePart) -> None:
        self.parts = [part, *(other for other in self.parts if other is not part)][:2]
        self.partial = None
