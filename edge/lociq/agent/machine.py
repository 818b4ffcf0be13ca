"""The device's state machine. It does no I/O: it takes readings, packets and the time.

Deciding and telling are two things. `Decider` always decides at the model's price, and every change
goes into the journal. `Sender` tells the central as soon as the device's limits allow. This file
joins the two, and obeys what the central says.

Times are seconds on any clock that never steps.
"""

import logging
import math
import zlib
from collections.abc import Callable

from lociq.agent.decider import Columns, Decider, Decision
from lociq.agent.journal import CHANGE_BYTES
from lociq.agent.pacing import Pacer
from lociq.agent.sampling import sample_runs
from lociq.agent.sender import FIRST_RETRY_S, Sender
from lociq.agent.settings import AgentSettings
from lociq.agent.state import AgentState
from lociq.agent.values import ValueTracker
from lociq.common.arrays import Floats, Readings
from lociq.common.errors import MalformedError
from lociq.inference.backend import Backend
from lociq.inference.calibration import Calibration
from lociq.inference.onnx import onnxruntime_fault
from lociq.parsing.selection import select
from lociq.protocol import frames, packets, v1
from lociq.protocol.conditions import SILENT, Condition
from lociq.protocol.frames import Flags, Stamp
from lociq.protocol.part import DevicePart
from lociq.protocol.terms import Terms, TermsFlags
from lociq.transport.costs import WireCosts

log = logging.getLogger(__name__)

LINGER_S = 2.0
"""How long a link must have been quiet before a hang-up: the central may still have an answer."""
FREE_CONNECTIONS = 3
FIRST_PAUSE_S = 60.0
"""After so many connections that no central answered, a device pauses so long before the next, and
then twice as long each time. It may have a cap by now that it has not heard of."""
SLEEP_HYSTERESIS = 1.25
MOST_ROWS = 1 << 15
OLD_CENTRAL = (
    "the central speaks only version 1 of the protocol, and this agent version 2; "
    "upgrade the central first"
)


class Agent:
    def __init__(
        self,
        settings: AgentSettings,
        costs: WireCosts,
        backend: Backend,
        boot: int,
        now: float = 0.0,
        state: AgentState | None = None,
        onnx_fault: Callable[[], str | None] = onnxruntime_fault,
    ) -> None:
        self.settings = settings
        self.state = state = state or AgentState()
        self.decider = Decider(backend, onnx_fault, settings.stale_after_s)
        self.sender = Sender(state, self.decider, costs, boot, self._keyframe)
        self.sleeps = settings.sleeps
        self.dropped = 0
        """Readings that never reached `feed`, as counted by the driver."""
        self.malformed = 0
        self.met_old_central = False
        self._boot, self._connection = boot, 0
        self._journalled: str | int = frames.NO_INPUT
        self._changes = 0
        self._started_at = self._connected_at = self._heard_at = self._reached_at = now
        self._economises = False
        self._plan(now)
        if state.models.current:
            self._start(now)
        self.sender.act(now)

    # What it knows.

    @property
    def part(self) -> DevicePart | None:
        return self.state.models.current

    @property
    def decision(self) -> Decision | None:
        """The device's own view. None without a model, or without sound and familiar input."""
        return self.decider.decision

    @property
    def problem(self) -> str:
        return self.decider.verdict.describe(self.part.columns if self.part else ())

    @property
    def takes_readings(self) -> bool:
        """False while it waits for its first model. Readings are better kept until then."""
        return self.part is not None or bool(self.state.terms.flags & TermsFlags.NO_MODEL)

    @property
    def online(self) -> bool:
        return self.sender.online

    # The link.

    def dial_at(self) -> float:
        """From when the device wants a connection, and can pay for it."""
        if self.online or not self.sender.wants_link:
            return math.inf
        unanswered = self.state.unanswered_connections - FREE_CONNECTIONS
        if unanswered < 0 or not self.state.terms.serial:
            return -math.inf
        pause_s = FIRST_PAUSE_S * 2.0 ** min(unanswered, 20)
        return self._connected_at + min(pause_s, self.sender.heartbeat_s)

    def dial(self, now: float) -> bytes:
        """Set aside the cost of a connection, and return its will."""
        self.state.account.reserve(self.sender.costs.connection_bytes)
        gone = frames.Gone(self._boot, self._connection + 1)
        return packets.encode_uplink(packets.UplinkPacket(0, [gone], upkeep=True))

    def connected(self, now: float) -> None:
        sender = self.sender
        self._connection += 1
        self.state.account.reserve(0)
        sender.online, self._connected_at = True, now
        sender.answered &= now < self._reached_at + frames.lease_s(sender.heartbeat_s)
        if not sender.answered:
            self.state.unanswered_connections += 1
            sender.demand_keyframe()
        self._act(now)

    def disconnected(self, now: float, *, on_purpose: bool = False) -> None:
        self.sender.online = False
        if not (on_purpose and self.sleeps):
            self.sender.demand_keyframe()
        self._act(now)

    def hang_up_at(self) -> float:
        """When a sleeper's link will have been quiet for long enough."""
        return self.quiet_at() if self.sleeps and self.online else math.inf

    def quiet_at(self) -> float:
        """From when no answer of the central's is to be expected."""
        sender = self.sender
        linger_until = max(sender.sent_at, self._heard_at, self._connected_at) + LINGER_S
        return max(linger_until, min(sender.answer_due_at, sender.sent_at + 2 * FIRST_RETRY_S))

    def metered(self, wire_bytes: int, costs: WireCosts, now: float) -> bool:
        """Settle with the link. Return False if the device can no longer afford to stay on it."""
        account = self.state.account
        account.settle(wire_bytes, now)
        if costs != self.sender.costs:
            self.sender.costs = costs
            self._plan(now)
            self._act(now)
        if not (account.windows and self.online and account.is_overdrawn(now)):
            return True
        if not self.sender.throttled:
            self.sender.send_last(now, [])
        return False

    def lost_packet(self) -> None:
        """The link could not even queue a packet, so the next one has to stand alone."""
        self.sender.demand_keyframe()

    def say_goodbye(self, now: float) -> None:
        """The agent is about to stop, and hands back its share of the budget."""
        if self.online:
            self.sender.send_last(now, [frames.Gone(self._boot, self._connection, orderly=True)])
        self.sender.answered = False

    def drain(self) -> list[bytes]:
        """The packets to send, in order."""
        outbox, self.sender.outbox = self.sender.outbox, []
        return outbox

    # Time and readings.

    def next_wake(self) -> float:
        return min(self.decider.silent_at, self.sender.wake_at)

    def tick(self, now: float) -> None:
        if now >= self.next_wake():
            if now >= (silent_at := self.decider.silent_at):
                self.decider.go_silent()
                self._note_decision(silent_at)
            if self.sender.costs.idle_limited:
                self._plan(now)
            self._act(now)

    def see_columns(self, columns: Columns, now: float) -> None:
        """Readings with these columns are waiting. The central may need them to choose a model."""
        self.decider.note_columns(columns)
        self._act(now)

    def feed(self, times: Floats, rows: Readings, columns: Columns | None = None) -> int:
        """Take rows up to the first at which something happens. Return how many were taken.

        The next call must begin with the rest. Without `columns`, rows have the model's.
        """
        decider, sender, values = self.decider, self.sender, self.sender.composer.values
        if columns is None:
            if not self.part:
                return len(rows)
            columns = self.part.columns
        count = min(len(rows), MOST_ROWS)
        if times.item(0) >= self.next_wake():
            self.tick(times.item(0))
            count = 1  # what the timer has brought about must not wait for later rows
        if times.item(count - 1) >= sender.wake_at:
            count = max(int(times[:count].searchsorted(sender.wake_at)), 1)
        if values.names:
            watched = select(values.names, columns, rows[:count])
            count = values.rows_until_move(watched)
        held, had_moved = decider.decision, values.has_moved
        used_onnx = decider.pipeline and decider.pipeline.uses_onnx
        most_readings = max(math.ceil(min(sender.wake_in_readings, MOST_ROWS)), 1)
        scanned = decider.scan(times[:count], rows[:count], columns, most_readings)
        now = times.item(scanned.rows - 1)
        if values.names:
            values.observe(times[: scanned.rows], watched[: scanned.rows])
        self._count(scanned.readings, held, now)
        if used_onnx and decider.pipeline and not decider.pipeline.uses_onnx:
            sender.demand_keyframe()
        if scanned.eventful or sender.wake_in_readings <= 0 or values.has_moved > had_moved:
            self._note_decision(now)
            self._act(now)
        return scanned.rows

    def _count(self, readings: int, held: Decision | None, now: float) -> None:
        """All but the last of the readings were taken under the decision `held`."""
        sender, decision = self.sender, self.decision
        sender.uncounted_readings += readings
        sender.wake_in_readings -= readings
        self.state.account.readings += readings
        if sender.pacer and held and readings > 1:
            sender.pacer.observe(held.state, readings - 1, now)
        if sender.pacer and decision and readings:
            sender.pacer.observe(decision.state, 1, now)

    def _note_decision(self, now: float) -> None:
        decision, condition = self.decision, self.decider.verdict.condition
        no_state = frames.UNFAMILIAR if condition == Condition.UNFAMILIAR else frames.NO_INPUT
        if (state := decision.state if decision else no_state) != self._journalled:
            percent = round(100 * decision.confidence) if decision else 0
            self.state.journal.add(self.state.epoch, now, state, percent)
            self._journalled, self._changes = state, self._changes + 1
            if self.state.account.windows:
                self.state.account.expect_history(
                    CHANGE_BYTES * self._changes, now - self._started_at
                )
                self.sender.replan(now)

    def _act(self, now: float) -> None:
        sender, retries = self.sender, self.sender.retries
        sender.act(now)
        if not sender.costs.datagram:
            self._reached_at = max(self._reached_at, sender.sent_at)
            if not sender.answered and retries < sender.retries == 2:
                sender.outbox.append(v1.PROBE)
                self.state.account.pay(sender.costs.up(len(v1.PROBE)), False, now)

    # What the central says.

    def receive(self, payload: bytes, now: float) -> None:
        """An empty payload is a datagram link's answer that the central has nothing to say."""
        self._heard_at = self._reached_at = now
        account, cost = self.state.account, self.sender.costs.down(len(payload))
        try:
            packet = _decode(payload)
            account.pay(cost, not packet.upkeep, now)
            for frame in packet.frames:
                self._obey(frame, packet.seen, now)
        except MalformedError as error:
            self.malformed += 1
            self.met_old_central |= v1.is_v1(payload)
            if self.malformed.bit_count() == 1:
                log.warning("%s", OLD_CENTRAL if v1.is_v1(payload) else f"dropped {error}")
        self._act(now)

    def _obey(self, frame: frames.Downlink, seen: int, now: float) -> None:
        state, sender = self.state, self.sender
        match frame:
            case frames.Resync():
                self._resync(frame)
            case frames.Welcome() if frame.boot == self._boot and not sender.answered:
                self._welcome(frame, now)
            case Terms() if frame.serial > state.terms.serial:
                self._agree(frame, now)
            case frames.Stored():
                state.journal.forget(frame.through)
            case frames.Recall():
                state.journal.rewind(frame.after)
            case frames.ModelOffer() | frames.Piece():
                self._download(frame, now)
            case frames.Calibrate() if frame != state.calibration:
                state.calibration = frame
                self._start(now)
            case _ if sender.answered:
                self._answer(frame, seen, now)

    def _answer(self, frame: frames.Downlink, seen: int, now: float) -> None:
        decider, sender = self.decider, self.sender
        is_latest = seen == packets.short_seq(sender.stamp, self._boot) % packets.SEEN_MODULUS
        match frame:
            case frames.Ask() if is_latest and sender.composer.reference:
                sender.answer(now, request=frame)
            case frames.Poll() if decider.decision and decider.pipeline:
                decider.pipeline.policy.reconsider()
                decider.conclude()
                self._note_decision(now)
                sender.answer(now, request=frame)
            case frames.Fetch():
                sender.answer(now, [decider.fetch(frame, now)])
            case frames.SampleRequest():
                sender.answer(now, sample_runs(decider.ring, frame, now))

    def _resync(self, frame: frames.Resync) -> None:
        state, sender = self.state, self.sender
        if frame.boot != self._boot and frame.epoch >= state.epoch:
            # The central follows an earlier start, whose count of epochs this one has lost.
            state.journal.move(state.epoch, frame.epoch + 1)
            state.epoch = frame.epoch + 1
            sender.stamp = Stamp(state.epoch, sender.stamp.seq)
        sender.composer.told_columns = ()
        sender.demand_keyframe()

    def _welcome(self, frame: frames.Welcome, now: float) -> None:
        state, sender = self.state, self.sender
        offset_s = frame.clock_s - now
        # The device's own wall clock cannot be trusted to say for how long it was off.
        off_s = 0 if state.central_offset_s is None else offset_s - state.central_offset_s
        if state.reboot_epoch and off_s > LINGER_S:
            state.journal.backdate(state.reboot_epoch, off_s)
            state.account.was_off(off_s, now)
        state.central_offset_s = offset_s
        state.reboot_epoch = state.unanswered_connections = 0
        sender.answered, sender.review_at = True, -math.inf
        sender.stop_waiting()

    def _agree(self, terms: Terms, now: float) -> None:
        before, self.state.terms = self.state.terms, terms
        if terms.watched != before.watched:
            self.sender.composer.values = ValueTracker(terms.watched)
        self._plan(now)
        self.state.account.recall(terms.spent, now)
        self.sender.replan(now)
        self.sender.review_at = -math.inf
        if terms.policy != before.policy:
            self._start(now)
        elif self.decider.pipeline:
            self.decider.pipeline.set_terms(terms)

    def _download(self, frame: frames.ModelOffer | frames.Piece, now: float) -> None:
        models, sender = self.state.models, self.sender
        part, refused = models.current, models.refused
        try:
            if isinstance(frame, frames.ModelOffer):
                partial = models.downloading and models.partial
                models.consider(frame)
                progressed = partial is not (models.downloading and models.partial)
            else:
                progressed = models.add(frame)
            if progressed and sender.answered:
                self.state.account.reserve(0)
                sender.stop_waiting()
        finally:
            if models.refused != refused:
                sender.demand_keyframe()
        if models.current is not part:
            self._start(now)

    # Its own set-up.

    def _start(self, now: float) -> None:
        """Begin on the present model, policy and calibration."""
        if not (part := self.part):
            return
        self.decider.start(part, self.state.terms, self._calibration(part))
        self.sender.pacer = Pacer(part)
        self.state.account.has_alarms = bool(self.sender.pacer.alarms)
        self.sender.demand_keyframe()
        self.sender.replan(now)
        if self.decider.verdict != SILENT or self._journalled != frames.NO_INPUT:
            self._note_decision(now)

    def _calibration(self, part: DevicePart) -> Calibration | None:
        model, blob = self.state.calibration
        if model != part.id or not blob:
            return None
        try:
            return Calibration.unpack(blob, part.codebook.features)
        except MalformedError as error:
            log.warning("going on without %s", error)
            return None

    def _plan(self, now: float) -> None:
        """Fit the heartbeat, and whether to sleep, to the link and the limits."""
        sender, costs, account = self.sender, self.sender.costs, self.state.account
        sleeps, heartbeat_s = self.settings.sleeps, self.settings.heartbeat_s
        if costs.idle_limited and not sleeps:
            packets_per_s = 1 / heartbeat_s + self._changes / (now - self._started_at + heartbeat_s)
            bias = 1 / SLEEP_HYSTERESIS if self.sleeps else SLEEP_HYSTERESIS
            sleeps = bias * packets_per_s * costs.connection_bytes < costs.keepalive_bytes_per_s
        account.adopt(self.state.terms.limits, costs, now)
        if (planned := account.plan(heartbeat_s, sleeps)) != (sender.heartbeat_s, self.sleeps):
            sender.heartbeat_s, self.sleeps = planned
            sender.demand_keyframe()
        self._economises = sender.heartbeat_s > heartbeat_s or self.sleeps > sleeps

    def _keyframe(self, stamp: Stamp) -> frames.Keyframe:
        settings, state, sender = self.settings, self.state, self.sender
        pipeline, costs, calibration = self.decider.pipeline, sender.costs, state.calibration
        flags = {
            Flags.UNANSWERED: not sender.answered,
            Flags.SLEEPS: self.sleeps,
            Flags.DATAGRAM: costs.datagram,
            Flags.ECONOMISES: self._economises,
            Flags.ONNX: pipeline and pipeline.uses_onnx,
            Flags.ONNX_FAILED: pipeline and pipeline.onnx_failed,
        }
        model = self.part.id if self.part else 0
        return frames.Keyframe(
            stamp=stamp,
            boot=self._boot,
            connection=self._connection,
            flags=sum(flag for flag, is_set in flags.items() if is_set),
            model=model,
            terms_serial=state.terms.serial,
            last_change=state.journal.sent,
            heartbeat_s=sender.heartbeat_s,
            uplink_bytes=costs.uplink_bytes,
            downlink_bytes=costs.downlink_bytes,
            connection_bytes=costs.connection_bytes,
            keepalive_bytes_per_day=round(86400 * costs.keepalive_bytes_per_s),
            dropped=self.dropped,
            calibration=zlib.crc32(calibration.blob) if calibration.model == model else 0,
            group=settings.group,
            role=settings.role,
            kind=settings.kind,
            refused_model=state.models.refused,
        )


def _decode(payload: bytes) -> packets.DownlinkPacket:
    if payload == v1.ROLL_CALL:
        return packets.DownlinkPacket(0, [frames.Resync()])
    return packets.decode_downlink(payload) if payload else packets.DownlinkPacket(0)
