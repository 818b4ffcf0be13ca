"""What goes into a packet: all that the central lacks, as far as the bytes reach.

A packet is first drafted, which changes nothing. The draft is sent only if it can be afforded.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lociq.agent.account import Priority
from lociq.agent.decider import Columns, Decider
from lociq.agent.journal import CHANGE_BYTES
from lociq.agent.state import AgentState
from lociq.agent.values import ValueTracker
from lociq.inference.selection import correction
from lociq.protocol import frames
from lociq.protocol.conditions import SOUND
from lociq.protocol.packets import MAX_PIECE_BYTES, frame_bytes
from lociq.protocol.reference import Reference
from lociq.protocol.terms import Policy, TermsFlags
from lociq.transport.costs import WireCosts

MOST_CHANGES = 256
"""In one packet. Those of version 1's spools take a frame each, and a packet holds 512 frames."""
LEAST_PIECE_BYTES = 256
HEADER_BYTES = 6
_CHANGES_FRAME_BYTES = _PIECE_FRAME_BYTES = 16

Request = frames.Ask | frames.Poll


def most_answer_bytes(costs: WireCosts, piece_bytes: int) -> int:
    return _copies(costs) * costs.down(piece_bytes + _PIECE_FRAME_BYTES)


def _copies(costs: WireCosts) -> int:
    """A gateway sends its answer again for each of a request's three retransmissions."""
    return 4 if costs.datagram else 1


class PacketDraft(NamedTuple):
    frames: list[frames.Uplink]
    reference: Reference | None
    has_evidence: bool


class Composer:
    """The `told_` fields are what the central holds, if every packet has arrived."""

    def __init__(self, state: AgentState, decider: Decider) -> None:
        self.values = ValueTracker(state.terms.watched)
        self.told_verdict = SOUND
        self.told_state: str | None = None
        self.told_serial = state.terms.serial
        self.told_columns: Columns = ()
        self.reference: Reference | None = None
        self._state, self._decider = state, decider

    @property
    def has_evidence(self) -> bool:
        """Whether the device knows more of its state than the central does."""
        decision, pipeline = self._decider.decision, self._decider.pipeline
        if not (decision and pipeline):
            return False
        return decision.state != self.told_state or pipeline.policy.has_news

    @property
    def owes_columns(self) -> bool:
        wanted = self._state.terms.flags & TermsFlags.TELL_COLUMNS
        return bool(wanted) and self._decider.columns != self.told_columns

    def start_over(self) -> None:
        """A keyframe is next, so nothing that the central had counts any more."""
        self.told_verdict, self.told_state, self.reference = SOUND, None, None
        self.values.forget_told()
        self._state.account.usage_unknown()

    def draft(
        self, now: float, *, evidence: bool, is_heartbeat: bool, request: Request | None = None
    ) -> PacketDraft:
        """All but the changes, which `add_changes` fits into the bytes that are left."""
        state, decider = self._state, self._decider
        contents: list[frames.Uplink] = []
        if (verdict := decider.verdict.shortened()) != self.told_verdict:
            contents.append(verdict)
        reference = self.reference if verdict.condition.has_state else None
        evidence &= decider.decision is not None and (request is not None or self.has_evidence)
        if evidence:
            reference = self._add_evidence(contents, request)
        if self.told_serial != state.terms.serial:
            contents.append(frames.TermsTaken(state.terms.serial))
        if self.owes_columns:
            contents.append(frames.InputColumns(decider.columns))
        if self.values.names and (values := self.values.frame(now, not is_heartbeat)):
            contents.append(values)
        if state.account.usage_is_news:
            contents.append(frames.Usage(state.account.total_bytes))
        return PacketDraft(contents, reference, evidence)

    def add_changes(self, draft: PacketDraft, room_bytes: float, now: float) -> None:
        journal, part = self._state.journal, self._state.models.current
        if journal.behind and part:
            most = int(min((room_bytes - _CHANGES_FRAME_BYTES) / CHANGE_BYTES, MOST_CHANGES))
            for frame in journal.frames(most, part.classes, now, draft.has_evidence):
                if (room_bytes := room_bytes - frame_bytes(frame)) < 0:
                    break
                draft.frames.append(frame)

    @property
    def piece_priority(self) -> Priority:
        """A device that has a model to go on with fetches the next from bytes that it can spare."""
        return Priority.BULK if self._state.models.current else Priority.UPKEEP

    def want_piece(self, room_bytes: float, costs: WireCosts) -> frames.WantPiece | None:
        """The largest next piece whose request and answer fit into `room_bytes`."""
        partial = self._state.models.partial
        assert partial
        length = min(partial.missing_bytes, min(costs.max_packet_bytes, MAX_PIECE_BYTES) - 32)
        if (cost := most_answer_bytes(costs, length) + _PIECE_FRAME_BYTES) > room_bytes:
            length -= math.ceil((cost - room_bytes) / _copies(costs))
        if length < min(partial.missing_bytes, LEAST_PIECE_BYTES):
            return None
        return frames.WantPiece(partial.model, len(partial.content), length)

    def commit(self, draft: PacketDraft) -> None:
        state, decider = self._state, self._decider
        self.reference, self.told_serial = draft.reference, state.terms.serial
        self.told_verdict = decider.verdict.shortened()
        if not decider.decision:
            self.told_state = None
        elif draft.has_evidence and decider.pipeline:
            self.told_state, decider.pipeline.policy.has_news = decider.decision.state, False
        for frame in draft.frames:
            if isinstance(frame, frames.Changes):
                state.journal.mark_sent(frame)
            elif isinstance(frame, frames.Values):
                self.values.mark_sent(frame)
            elif isinstance(frame, frames.InputColumns):
                self.told_columns = frame.names
            elif isinstance(frame, frames.Usage):
                state.account.usage_told()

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
        if not request and self._state.terms.policy == Policy.PULL:
            vectors, components = correction(policy.classifier, bins, reference)
            if vectors:
                contents.append(frames.Dispute(vectors + len(components)))
        return reference
