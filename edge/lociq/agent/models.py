"""The two models that a device holds: the one in use, and a spare for a rollback."""

from collections.abc import Iterable

from lociq.common.errors import MalformedError
from lociq.protocol.frames import NewModel
from lociq.protocol.part import DevicePart, part_id


class ModelCache:
    """Models stay in the frames that brought them, so that a cached one has its opening terms."""

    def __init__(self, frames: Iterable[NewModel] = ()) -> None:
        self.frames = list(frames)[:2]

    @property
    def spare_id(self) -> int:
        return self.frames[1].model if len(self.frames) > 1 else 0

    def take(self, frame: NewModel) -> DevicePart:
        """Verify a model, and make it the one in use. A bad one leaves the shelf as it was."""
        blob = frame.blob or next((f.blob for f in self.frames if f.model == frame.model), b"")
        if part_id(blob) != frame.model:
            raise MalformedError("a model that does not match its digest")
        part = DevicePart.unpack(blob)
        others = [held for held in self.frames if held.model != frame.model]
        self.frames = [frame._replace(blob=blob), *others[:1]]
        return part
