"""What a packet says of one device: all that the central lacks, as far as the bytes reach.

It is first drafted, which changes nothing. The draft is sent only if it can be afforded.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lociq.agent.decider import Columns
from lociq.agent.local import LocalDevice
from lociq.inference.selection import correction
from lociq.protocol import frames
from lociq.protocol.conditions import SOUND
from lociq.protocol.packets import frame_bytes
from lociq.protocol.reference import Reference
from lociq.protocol.terms import Policy, TermsFlags

_CHANGES_FRAME_BYTES = 16
_TELL_COLUMNS = TermsFlags.TELL_COLUMNS.value

Request = frames.Ask | frames.Poll


class DeviceDraft(NamedTuple):
    frames: list[frames.Uplink]
    reference: Reference | None
    has_evidence: bool


class Composer:
    """The `told_` fields are what the central holds, if every packet has arrived."""

    def __init__(self, device: LocalDevice) -> None:
        self.is_introduced = False
        self.told_verdict = SOUND
        self.told_state: str | None = None
        self.told_problem = ""
        self.told_columns: Columns = ()
        self.reference: Reference | None = None
        self._device, self._decider = device, device.decider

    @property
    def has_evidence(self) -> bool:
        """Whether the device knows more of its state than the central does."""
        decision, pipeline = self._decider.decision, self._decider.pipeline
        if not (decision and pipeline):
            return False
        return decision.state != self.told_state or pipeline.policy.has_news

    @property
    def owes_columns(self) -> bool:
        is_wanted = self._device.terms.flags & _TELL_COLUMNS > 0
        return is_wanted and self._decider.columns != self.told_columns

    def start_over(self, columns_too: bool = False) -> None:
        """An introduction is next, so nothing that the central had counts any more."""
        self.is_introduced, self.told_problem = False, ""
        self.told_verdict, self.told_state, self.reference = SOUND, None, None
        self._device.values.forget_told()
        if columns_too:
            self.told_columns = ()

    def draft(
        self, now: float, request: Request | None = None, *, evidence: bool = True
    ) -> DeviceDraft:
        """All but the changes, which `add_changes` fits into the bytes that are left."""
        device, decider = self._device, self._decider
        contents: list[frames.Uplink] = []
        if (verdict := decider.verdict.shortened()) != self.told_verdict:
            contents.append(verdict)
        reference = self.reference if verdict.condition.has_state else None
        evidence &= decider.decision is not None and (request is not None or self.has_evidence)
        if evidence:
            reference = self._add_evidence(contents, request)
        if self.owes_columns:
            contents.append(frames.InputColumns(decider.columns))
        if device.values.names and (values := device.values.frame(now)):
            contents.append(values)
        if device.input_problem != self.told_problem:
            contents.append(frames.Problem(device.input_problem))
        return DeviceDraft(contents, reference, evidence)

    def add_changes(
        self, draft: DeviceDraft, room_bytes: float, spare_bytes: float, now: float
    ) -> None:
        """One change may overfill the packet's room, but not the bytes that are to spare."""
        device = self._device
        room_bytes = min(room_bytes, spare_bytes) - _CHANGES_FRAME_BYTES
        classes = device.part.classes if device.part else ()
        frame = device.journal.frame(room_bytes, classes, device.values.names, now)
        if spare_bytes > 1 << 16 or frame_bytes(frame) <= spare_bytes:
            draft.frames.append(frame)

    def commit(self, draft: DeviceDraft) -> None:
        device, decider = self._device, self._decider
        self.is_introduced, self.reference = True, draft.reference
        self.told_verdict, self.told_problem = decider.verdict.shortened(), device.input_problem
        if not decider.decision:
            self.told_state = None
        elif draft.has_evidence and decider.pipeline:
            self.told_state, decider.pipeline.policy.has_news = decider.decision.state, False
        for frame in draft.frames:
            if isinstance(frame, frames.Changes):
                device.journal.mark_sent(frame)
            elif isinstance(frame, frames.Values):
                device.values.mark_sent(frame)
            elif isinstance(frame, frames.InputColumns):
                self.told_columns = frame.names

    def _add_evidence(
        self, contents: list[frames.Uplink], request: Request | None
    ) -> Reference | None:
        """Return the reference as it will then be."""
        assert self._decider.pipeline
        policy = self._decider.pipeline.policy
        if policy.reading is not None:
            contents.append(frames.Reading(policy.reading.astype("<f4").tobytes()))
            return self.reference
        bins, value_bits = policy.bins, policy.encoder.codebook.value_bits
        assert bins is not None
        reference = Reference(
            self.reference.values if self.reference else bins.tolist(), value_bits
        )
        if not self.reference:
            contents.append(frames.Vector(reference.pack()))
            return reference
        components: Sequence[int]
        if isinstance(request, frames.Poll):
            vectors, components = reference.vectors, range(len(bins))
        elif request and request.vectors:
            vectors, components = min(request.vectors, reference.vectors), request.components
        elif request:
            vectors, components = correction(policy.classifier, bins, reference)
        else:
            vectors, components = policy.choose(bins, reference)
        changes = policy.encoder.backend.pack_changes(bins, reference.bins)
        contents.append(frames.Delta(reference.encode(bins, changes, max(vectors, 1), components)))
        if not request and self._device.terms.policy == Policy.PULL:
            vectors, components = correction(policy.classifier, bins, reference)
            if vectors:
                contents.append(frames.Dispute(vectors + len(components)))
        return reference
