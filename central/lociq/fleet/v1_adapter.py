"""Devices of protocol version 1, made to look like those of version 2 to the rest of the central.

Their frames become packets, and the central's frames become theirs. What has no counterpart is
dealt with here: credit in place of limits, history in spans of the stream, and models in one piece.
"""

from collections.abc import Sequence

from lociq.budget.controller import BudgetController
from lociq.budget.purpose import Purpose
from lociq.common.errors import MalformedError
from lociq.fleet.catalog import Catalog
from lociq.fleet.events import Change
from lociq.fleet.loaded import LoadedModel
from lociq.fleet.reporter import Reporter
from lociq.fleet.settings import CentralSettings
from lociq.fleet.shadow import DeviceShadow
from lociq.fleet.v1_session import V1Session
from lociq.protocol import frames, v1
from lociq.protocol.conditions import SILENT
from lociq.protocol.frames import Flags, Stamp
from lociq.protocol.packets import UplinkPacket, short_seq
from lociq.protocol.reference import Reference
from lociq.protocol.v1 import V1Flags
from lociq.transport.costs import mqtt_costs

BUDGET_PROBLEM = "its model's download does not fit the budget yet"
_HISTORY_BYTES = 2560  # a full page of changes
_NEW_MODEL_BYTES = 256  # the frame's other fields, and the topic
_SAME_FLAGS = (
    (V1Flags.SLEEPS, Flags.SLEEPS),
    (V1Flags.ONNX, Flags.ONNX),
    (V1Flags.ONNX_FAILED, Flags.ONNX_FAILED),
)


class V1Adapter:
    def __init__(
        self,
        settings: CentralSettings,
        catalog: Catalog,
        controller: BudgetController,
        reporter: Reporter,
    ) -> None:
        self._settings, self._catalog = settings, catalog
        self._controller, self._reporter = controller, reporter

    def packet_of(self, device: DeviceShadow, frame: v1.V1Uplink, length: int) -> UplinkPacket:
        """It changes nothing. Call `took` once the packet has been offered to the intake."""
        if isinstance(frame, v1.V1Gone):
            return UplinkPacket(0, [frames.Gone(frame.boot, frame.connection)], upkeep=True)
        if isinstance(frame, v1.V1Keyframe):
            return self._keyframe(device, frame, length)
        contents: list[frames.Uplink] = []
        readings, throttled = 0, device.throttled
        match frame:
            case v1.V1Delta():
                contents.append(frames.Delta(frame.bits))
                readings, throttled = frame.readings, frame.exhausted
            case v1.V1Reading():
                contents.append(frames.Reading(frame.values))
                readings, throttled = frame.readings, frame.exhausted
            case v1.V1Fetched():
                contents.append(frames.Fetched(frame.request, frame.ages_ms, frame.values))
            case v1.V1History():
                _check_classes(frame.changes, device.loaded_model)
        return UplinkPacket(device.seq + _steps(device, frame), contents, readings, throttled)

    def took(
        self, device: DeviceShadow, frame: v1.V1Uplink, length: int, before: Stamp, now: float
    ) -> None:
        """`before` is the device's position before this frame, which was applied if that moved."""
        applied = device.position != before
        if isinstance(frame, v1.V1Keyframe):
            if applied:
                self._took_keyframe(device, frame, length, before, now)
        elif not (session := device.v1):
            return
        elif isinstance(frame, v1.V1Delta | v1.V1Reading) and frame.stamp > before:
            terms = session.terms
            spent = terms.credit if frame.exhausted else terms.frame_overhead_bytes + length
            session.terms = terms.less(spent)
        elif isinstance(frame, v1.V1Gone) and frame.orderly and not device.connected:
            session.terms = session.terms._replace(credit=min(session.terms.credit, v1.KEPT_CREDIT))
            goodbye = UplinkPacket(0, [frames.Gone(*frame)])
            self._controller.charge_up(device.account, goodbye, length, False, now)
        elif isinstance(frame, v1.V1History) and applied:
            session.recall_due = True
            for past in frame.changes if device.loaded_model and session.settle(frame) else ():
                self._reporter.record(device, _change(device, past, now), latest=False)

    def messages(
        self, device: DeviceShadow, contents: Sequence[frames.Downlink], now: float
    ) -> list[v1.V1Downlink]:
        """The frames in their old form, and the terms and the recall that are due."""
        messages = [self._message(device, frame, now) for frame in contents]
        has_terms = any(isinstance(message, v1.V1NewModel) for message in messages)
        session, account = device.v1, device.account
        if session and device.connected and device.loaded_model and not has_terms:
            if terms := self._controller.v1_terms(account, device.wishes, session.terms, now):
                session.terms = terms
                messages.insert(0, v1.V1NewTerms(device.position, terms))
                if not terms.credit:  # it falls silent, and cannot say so itself
                    device.throttled = True
                    self._reporter.report(device, now)
            if session.recall_due and session.missing:
                messages.append(self._recall(device, session.missing[0], now))
            session.recall_due = False
        return [message for message in messages if message is not None]

    def _keyframe(self, device: DeviceShadow, frame: v1.V1Keyframe, length: int) -> UplinkPacket:
        _check_classes(frame.latest, self._catalog.loaded_model(frame.model))
        keyframe = keyframe_of(device.id, frame, self._settings)
        contents: list[frames.Uplink] = [keyframe]
        if frame.flags & V1Flags.STALE:
            contents.append(SILENT)
        elif frame.vector:
            contents.append(frames.Vector(frame.vector))
        elif _is_plain_heartbeat(device, keyframe):
            contents = []
        throttled = not _after_paying(frame, length).credit
        seq = short_seq(frame.stamp, frame.boot)
        return UplinkPacket(seq, contents, frame.readings, throttled, v1.is_upkeep(frame))

    def _took_keyframe(
        self, device: DeviceShadow, frame: v1.V1Keyframe, length: int, before: Stamp, now: float
    ) -> None:
        session = device.v1 = device.v1 or V1Session()
        held, terms = session.terms, _after_paying(frame, length)
        if before.epoch == frame.stamp.epoch and held.frame_overhead_bytes:
            # Frames that were lost, or sent while the central was down, still used up credit.
            most = (frame.stamp.seq - before.seq - 1) * device.account.v1_largest_frame_bytes
            if (unheard := int(min(held.credit - frame.terms.credit, most))) > 0:
                self._controller.charge_unseen(device.account, unheard, now)
            if terms.credit and terms.frame_overhead_bytes:  # a grant may still be on its way
                still_granted = held.credit - max(unheard, 0) - (frame.terms.credit - terms.credit)
                terms = terms._replace(credit=max(terms.credit, still_granted))
        session.terms, session.recall_due, device.spare_model = terms, True, frame.spare_model
        unseen = [past for past in frame.latest[:1] if past.stamp > before]
        if unseen and device.loaded_model:
            self._reporter.record(device, _change(device, unseen[0], now))
        missed = unseen[0].stamp if unseen and not device.loaded_model else frame.earlier
        session.note_missing(before, missed)

    def _message(
        self, device: DeviceShadow, frame: frames.Downlink, now: float
    ) -> v1.V1Downlink | None:
        match frame:
            case frames.Resync():
                return v1.V1Resync(*frame)
            case frames.Ask():
                return v1.V1Ask(device.position, frame.vectors, tuple(frame.components))
            case frames.Poll():
                return v1.V1Poll()
            case frames.Fetch():
                return v1.V1Fetch(*frame)
            case frames.ModelOffer():
                return self._new_model(device, now)
        return None

    def _new_model(self, device: DeviceShadow, now: float) -> v1.V1NewModel | None:
        if not (device.wanted and (session := device.v1)):
            return None
        part, account = device.wanted.part, device.account
        blob = b"" if device.spare_model == part.id else part.blob
        wire_bytes = account.costs.downlink_bytes + len(blob) + 2 * account.packet_bytes
        # First, since it is what gives a new device its share of the budget.
        terms = self._controller.v1_terms(account, device.wishes, session.terms, now, always=True)
        problem = ""
        if part.window_bands:
            problem = "its agent cannot run a model with spectral bands; upgrade the agent"
        elif len(blob) + _NEW_MODEL_BYTES > self._settings.max_packet_bytes:
            problem = (
                f"its agent takes a model only in one packet, and {len(blob):,} bytes may be too "
                "many for the broker; upgrade the agent, or raise --max-packet"
            )
        elif not self._controller.approve(Purpose.DOWNLOAD, wire_bytes, now, account):
            problem = BUDGET_PROBLEM
        self._reporter.set_problem(device, "download", problem, now)
        if problem:
            return None
        session.terms = terms or session.terms
        return v1.V1NewModel(device.position, session.terms, part.id, blob)

    def _recall(self, device: DeviceShadow, span: v1.V1Recall, now: float) -> v1.V1Recall | None:
        stamps, account = span.through.seq - span.after.seq, device.account
        size = 10 * stamps if span.through.epoch == span.after.epoch else _HISTORY_BYTES
        wire_bytes = (
            account.costs.downlink_bytes
            + account.costs.uplink_bytes
            + 30
            + min(size, _HISTORY_BYTES)
        )
        return span if self._controller.approve(Purpose.HISTORY, wire_bytes, now, account) else None


def keyframe_of(device_id: str, frame: v1.V1Keyframe, settings: CentralSettings) -> frames.Keyframe:
    if not frame.keepalive_s:
        raise MalformedError("a keyframe with settings that no agent has")
    costs = mqtt_costs(
        settings.topics,
        device_id,
        frame.group,
        keepalive_s=frame.keepalive_s,
        tls=bool(frame.flags & V1Flags.TLS),
        overhead_bytes=settings.overhead_bytes,
    )
    return frames.Keyframe(
        stamp=frame.stamp,
        boot=frame.boot,
        connection=frame.connection,
        flags=sum(new for old, new in _SAME_FLAGS if frame.flags & old),
        model=frame.model,
        terms_serial=0,
        last_change=frames.NEVER,
        heartbeat_s=frame.heartbeat_s,
        uplink_bytes=costs.uplink_bytes,
        downlink_bytes=costs.downlink_bytes,
        connection_bytes=costs.connection_bytes,
        keepalive_bytes_per_day=round(86400 * costs.keepalive_bytes_per_s),
        dropped=frame.dropped,
        group=frame.group,
        role=frame.role,
    )


def lacks_reading(device: DeviceShadow, frame: v1.V1Uplink) -> bool:
    """A heartbeat shows that the device speaks in raw readings, and that one of them was lost."""
    if not (isinstance(frame, v1.V1Keyframe) and frame.flags & V1Flags.HEARTBEAT):
        return False
    speaks = device.loaded_model and device.takes_readings and frame.terms.credit
    return bool(speaks) and not device.current


def _is_plain_heartbeat(device: DeviceShadow, keyframe: frames.Keyframe) -> bool:
    """A device that speaks in raw readings sends keyframes that leave its evidence standing."""
    if not (device.current and (held := device.keyframe)):
        return False
    is_same = keyframe._replace(stamp=held.stamp, dropped=held.dropped) == held
    return is_same and keyframe.stamp == device.position.advanced()


def _steps(device: DeviceShadow, frame: v1.V1Stamped) -> int:
    """0 for a frame that is old, 1 for the next, and 2 for one that cannot be followed."""
    if frame.stamp <= device.position:
        return 0
    if frame.stamp != device.position.advanced() or not (device.v1 and device.keyframe):
        return 2
    if isinstance(frame, v1.V1Delta) and device.reference and device.classifier:
        trial = Reference(device.reference.values, device.classifier.codebook.value_bits)
        trial.decode_v1(frame.bits)
        return 1 if trial.v1_check(device.keyframe.boot) == frame.check else 2
    return 1


def _after_paying(frame: v1.V1Keyframe, length: int) -> v1.V1Terms:
    terms = frame.terms
    return terms.less(terms.frame_overhead_bytes + length) if v1.is_paid(frame) else terms


def _check_classes(changes: Sequence[v1.V1Past], model: LoadedModel | None) -> None:
    if model and any(past.state >= len(model.part.classes) for past in changes):
        raise MalformedError("a change to an unknown class")


def _change(device: DeviceShadow, past: v1.V1Past, now: float) -> Change:
    assert device.loaded_model
    state, at = device.loaded_model.part.classes[past.state], max(now - past.age_s, 0.0)
    return Change(device.id, at, state, min(past.percent, 100) / 100, late=True)
