"""The device's state machine. It does no I/O: it takes readings, bytes and the time.

Silence means "unchanged", so every rule here serves to keep the central's copy right:

- Every frame, and every change that could not be sent, takes the next stamp. A loss leaves a gap.
- A keyframe depends on nothing before it. One follows each connection, each change of model and
  each request for one, and one is sent as a heartbeat, so that even a lost last frame is mended.
- Data frames that nobody asked for use up credit. Without credit the device goes on deciding,
  and owes the central a keyframe. So a budget holds even while the central is down.

Times are seconds on any clock that never steps.
"""

import logging
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lociq.agent.credit import CreditAccount
from lociq.agent.journal import Entry, Journal
from lociq.agent.models import ModelCache
from lociq.agent.pipeline import Pipeline
from lociq.agent.settings import AgentSettings
from lociq.common.arrays import Floats, Readings
from lociq.common.errors import MalformedError
from lociq.inference.backend import Backend
from lociq.inference.gaps import gap_s
from lociq.inference.onnx import onnxruntime_fault
from lociq.protocol import frames
from lociq.protocol.frames import Flags, Stamp
from lociq.protocol.part import DevicePart
from lociq.protocol.reference import Reference
from lociq.protocol.terms import Terms

log = logging.getLogger(__name__)

FIRST_MODEL_RETRY_S = 10.0


class Decision(NamedTuple):
    state: str
    confidence: float


class Agent:
    def __init__(
        self,
        settings: AgentSettings,
        backend: Backend,
        boot: int,
        epoch: int = 1,
        shelf: ModelCache | None = None,
        journal: Journal | None = None,
        onnx_fault: Callable[[], str | None] = onnxruntime_fault,
    ) -> None:
        self.settings = settings
        self.shelf = shelf or ModelCache()
        self.journal = journal or Journal()
        self.stamp = Stamp(epoch, 0)
        self.decision: Decision | None = None
        """The device's own view. None while its sensor is silent."""
        self.online = False
        self.dropped = 0
        """Readings that never reached `feed`, as counted by the driver."""
        self.malformed = 0
        self._backend, self._onnx_fault = backend, onnx_fault
        self._boot, self._connection = boot, 0
        self._pipeline: Pipeline | None = None
        self._reference: Reference | None = None
        self._outbox: list[frames.Uplink] = []
        self._owes_keyframe = True
        self._purse = CreditAccount()
        self._heartbeat_at = self._stale_at = math.inf
        self._model_retry_s = FIRST_MODEL_RETRY_S
        if self.shelf.frames:
            cached = self.shelf.frames[0]
            self._purse.terms = cached.terms.kept()
            self._start(self.shelf.take(cached))

    @property
    def terms(self) -> Terms:
        return self._purse.terms

    @property
    def part(self) -> DevicePart | None:
        return self._pipeline.part if self._pipeline else None

    @property
    def behind(self) -> bool:
        """Whether the central may lack something that the device could not send."""
        return self._owes_keyframe

    def wants_link(self, now: float) -> bool:
        """A sleeping device connects only when it has something to say."""
        has_news = self._owes_keyframe and (self.terms.credit > 0 or not self._connection)
        return not self.settings.sleeps or has_news or now >= self._heartbeat_at

    def will(self) -> frames.Gone:
        """What the broker should say if the next connection breaks."""
        return frames.Gone(self._boot, self._connection + 1, orderly=False)

    @property
    def has_frames(self) -> bool:
        return bool(self._outbox)

    def drain(self) -> list[frames.Uplink]:
        """The frames to send, in order."""
        outbox, self._outbox = self._outbox, []
        return outbox

    def connected(self, now: float) -> None:
        self.online = True
        self._connection += 1
        self._send_keyframe(now, heartbeat=self.settings.sleeps and not self._owes_keyframe)

    def disconnected(self, *, on_purpose: bool = False) -> None:
        self.online = False
        self._owes_keyframe |= not on_purpose

    def lost_frame(self) -> None:
        """The driver could not even queue a frame, so the next one has to stand alone."""
        self._owes_keyframe = True

    def say_goodbye(self) -> None:
        """The device is about to stop, and hands back its credit."""
        self._purse.terms = self.terms.kept()
        self._outbox.append(frames.Gone(self._boot, self._connection, orderly=True))

    def next_wake(self) -> float:
        return min(self._stale_at, self.next_heartbeat())

    def next_heartbeat(self) -> float:
        return self._heartbeat_at if self.online or self.settings.sleeps else math.inf

    def tick(self, now: float) -> None:
        if self._pipeline and now >= self._stale_at:
            self._pipeline.break_off()
            self.decision, self._stale_at, self._owes_keyframe = None, math.inf, True
            if self.online and self.terms.credit:
                self._send_keyframe(now)
        if self.online and now >= self._heartbeat_at:
            self._send_keyframe(now, heartbeat=True)

    def feed(self, times: Floats, rows: Readings) -> int:
        """Take rows in the order of `part.columns`, up to the first that calls for a frame.

        Return how many were taken. A row without a single value is no reading.
        """
        pipeline = self._pipeline
        if pipeline is None:
            return len(rows)
        self.tick(float(times[0]))
        if not np.isfinite(rows[:, 0]).all():
            valid = np.asarray(np.isfinite(rows).any(axis=1))
            if not valid[0]:
                return 1
            rows = rows[: len(rows) if valid.all() else int(valid.argmin())]
        had_onnx = pipeline.uses_onnx
        used, due = pipeline.scan(times, rows)
        now = float(times[used - 1])
        self._stale_at = now + (self.settings.stale_after_s or gap_s(pipeline.part.period_s))
        self._owes_keyframe |= had_onnx != pipeline.uses_onnx
        if due:
            self._speak(pipeline, now, may_send=self.online and self.terms.credit > 0)
        return used

    def receive(self, payload: bytes, now: float) -> None:
        try:
            self._obey(frames.decode_downlink(payload), now)
        except MalformedError as error:
            self.malformed += 1
            if self.malformed.bit_count() == 1:
                log.warning("dropped %s (%d so far)", error, self.malformed)

    def _obey(self, frame: frames.Downlink, now: float) -> None:
        if isinstance(frame, frames.Resync):
            if frame.boot != self._boot and frame.epoch >= self.stamp.epoch:
                # The central follows an earlier start, whose count of epochs this one has lost.
                self.journal.move(self.stamp.epoch, frame.epoch + 1)
                self.stamp = Stamp(frame.epoch + 1, self.stamp.seq)
            self._send_keyframe(now)
        elif isinstance(frame, frames.NewModel):
            part = self.shelf.take(frame)
            self._purse.accept(frame, self.stamp.epoch)
            self._start(part)
            self._announce(now)
        elif self._pipeline:
            self._answer(self._pipeline, frame, now)

    def _answer(self, pipeline: Pipeline, frame: frames.Downlink, now: float) -> None:
        match frame:
            case frames.NewTerms():
                self._agree(pipeline, frame, now)
            case frames.Ask() if frame.seen == self.stamp and self._reference:
                vectors = min(max(frame.vectors, 1), self._reference.vectors)
                self._send_delta(pipeline, now, (vectors, frame.components))
            case frames.Poll() if self.decision:
                pipeline.speaker.reconsider()
                self._speak(pipeline, now, may_send=True, in_full=True)
            case frames.Fetch():
                self._send(pipeline.fetch(frame, self._next_stamp(), now))
            case frames.Recall():
                classes = pipeline.part.classes
                self._send(self.journal.recall(frame, self._next_stamp(), classes, now))

    def _agree(self, pipeline: Pipeline, offer: frames.NewTerms, now: float) -> None:
        policy = self.terms.policy
        self._purse.accept(offer, self.stamp.epoch)
        pipeline.set_terms(self.terms)
        if self.terms.policy != policy:
            self._start(pipeline.part)
            self._announce(now)
        elif self._owes_keyframe and self.terms.credit and self.decision:
            self._send_keyframe(now)

    def _start(self, part: DevicePart) -> None:
        self._owes_keyframe = True
        self._pipeline = Pipeline(part, self.terms, self._backend, self._onnx_fault, self._pipeline)
        if self.decision:
            self._pipeline.resume()

    def _announce(self, now: float) -> None:
        """Tell the central what a new model or policy makes of the present."""
        if self._pipeline:
            self._note_decision(self._pipeline, now)
        self._send_keyframe(now)

    def _speak(self, pipeline: Pipeline, now: float, may_send: bool, in_full: bool = False) -> None:
        changed = self._note_decision(pipeline, now)
        if not may_send:
            self._owes_keyframe = True
            if changed:
                self.stamp = self._next_stamp()
        elif self._owes_keyframe:
            self._send_keyframe(now)
        elif pipeline.speaker.reading is not None:
            self._send_reading(pipeline.speaker.reading)
        else:
            self._send_delta(pipeline, now, pipeline.everything() if in_full else None)

    def _note_decision(self, pipeline: Pipeline, now: float) -> bool:
        """Return whether the state has changed."""
        before, decided = self.decision, pipeline.speaker.decide()
        self.decision = decided and Decision(pipeline.part.classes[decided[0]], decided[1])
        self._owes_keyframe |= before is None  # the central takes the device for stale
        if not self.decision or (before and before.state == self.decision.state):
            return False
        self.journal.entries.append(Entry(self._next_stamp(), now, *self.decision))
        return True

    def _send_delta(
        self, pipeline: Pipeline, now: float, asked: tuple[int, Sequence[int]] | None
    ) -> None:
        reference, bins = self._reference, pipeline.speaker.bins
        if reference is None or bins is None:
            self._send_keyframe(now)
            return
        vectors, components = asked or pipeline.speaker.choose(bins, reference)
        changes = self._backend.pack_changes(bins, reference.bins)
        bits = reference.encode(bins, changes, vectors, components)
        self._send(frames.Delta(self._next_stamp(), self._count(), False, reference.check(), bits))

    def _send_reading(self, reading: Readings) -> None:
        values = reading.astype("<f4").tobytes()
        self._send(frames.Reading(self._next_stamp(), self._count(), False, values))

    def _send_keyframe(self, now: float, heartbeat: bool = False) -> None:
        pipeline = self._pipeline
        speaker = pipeline.speaker if pipeline and self.decision else None
        heartbeat &= not (self._owes_keyframe and speaker and self.terms.credit)
        may_tell = self.terms.credit > 0 or (heartbeat and not self._owes_keyframe)
        self._reference = None
        if speaker and may_tell and speaker.bins is not None and speaker.reading is None:
            value_bits = speaker.encoder.codebook.value_bits
            self._reference = Reference(speaker.bins.tolist(), value_bits, self._boot)
        self._send(self._keyframe(now, heartbeat))
        if speaker and speaker.reading is not None and may_tell and not heartbeat:
            self._send_reading(speaker.reading)
        self._owes_keyframe = bool(speaker) and not may_tell
        self._heartbeat_at = now + self.settings.heartbeat_s
        if pipeline is None:
            self._heartbeat_at = min(self._heartbeat_at, now + self._model_retry_s)
            self._model_retry_s = min(2 * self._model_retry_s, self.settings.heartbeat_s)

    def _keyframe(self, now: float, heartbeat: bool) -> frames.Keyframe:
        settings, pipeline, stamp = self.settings, self._pipeline, self._next_stamp()
        flags = {
            Flags.HEARTBEAT: heartbeat,
            Flags.STALE: not self.decision,
            Flags.SLEEPS: settings.sleeps,
            Flags.TLS: settings.tls,
            Flags.ONNX: pipeline and pipeline.uses_onnx,
            Flags.ONNX_FAILED: pipeline and pipeline.onnx_failed,
        }
        earlier, latest = self.journal.last_two_before(stamp)
        readings = self._count()
        return frames.Keyframe(
            stamp=stamp,
            boot=self._boot,
            connection=self._connection,
            flags=sum(flag for flag, is_set in flags.items() if is_set),
            model=pipeline.part.id if pipeline else 0,
            spare_model=self.shelf.spare_id,
            terms=self.terms,
            readings=readings,
            dropped=self.dropped,
            heartbeat_s=settings.heartbeat_s,
            keepalive_s=settings.keepalive_s,
            group=settings.group,
            role=settings.role,
            earlier=earlier,
            latest=latest.told(pipeline.part.classes, now) if latest and pipeline else (),
            vector=self._reference.pack() if self._reference else b"",
        )

    def _count(self) -> int:
        return self._purse.count(self._pipeline.count()) if self._pipeline else 0

    def _next_stamp(self) -> Stamp:
        return Stamp(self.stamp.epoch, self.stamp.seq + 1)

    def _send(self, frame: frames.Stamped) -> None:
        self.stamp = frame.stamp
        self._outbox.append(self._purse.pay(frame))
        if self._pipeline and self.terms.toll:
            self._pipeline.set_terms(self.terms)
