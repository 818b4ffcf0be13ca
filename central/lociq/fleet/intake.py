"""The central's side of the protocol: what each frame from a device does to that device's shadow.

A frame is applied only if it is the next in its device's stream. Anything older is ignored, and
anything after a gap makes the central ask for a keyframe.
"""

import math

import numpy as np

from lociq.budget.controller import BudgetController
from lociq.budget.costs import LinkProfile, link_costs
from lociq.common.arrays import Readings
from lociq.common.errors import MalformedError
from lociq.fleet.catalog import Catalog
from lociq.fleet.events import Change, Features, Samples
from lociq.fleet.outbox import Outbox
from lociq.fleet.reporter import Reporter
from lociq.fleet.runner import PluginRunner
from lociq.fleet.shadow import DeviceShadow
from lociq.protocol import frames
from lociq.protocol.frames import Flags
from lociq.protocol.reference import Reference
from lociq.protocol.topics import is_name

RESYNC_PAUSE_S = 2.0
MAX_READINGS_PER_S = 1e6
CLONE_PROBLEM = "two devices use this id; give one of them another"
NEWS = frames.Delta, frames.Reading
"""A tuple, since a union would be built anew for every frame."""


class Intake:
    def __init__(
        self,
        catalog: Catalog,
        controller: BudgetController,
        outbox: Outbox,
        reporter: Reporter,
        plugins: PluginRunner,
    ) -> None:
        self._catalog, self._controller, self._outbox = catalog, controller, outbox
        self._reporter, self._plugins = reporter, plugins

    def take(self, device: DeviceShadow, frame: frames.Uplink, payload: bytes, now: float) -> bool:
        """Return whether the frame was applied. A malformed one raises before it does harm."""
        if isinstance(frame, frames.Keyframe):
            return self._keyframe(device, frame, payload, now)
        if isinstance(frame, frames.Gone):
            return self._gone(device, frame, now)
        if frame.stamp <= device.position:
            return False
        is_news = isinstance(frame, NEWS)
        elapsed_s = max(now - device.account.counted_at, 0) + 1
        if is_news and getattr(frame, "readings", 0) > MAX_READINGS_PER_S * elapsed_s:
            raise MalformedError("more readings than a device can have taken")
        applied = (
            device.is_next(frame.stamp) and device.loaded_model and self._apply(device, frame, now)
        )
        if isinstance(frame, NEWS):
            self._controller.count(device.account, frame.readings, now)
            self._controller.spend_frame(device.account, len(payload), frame.exhausted)
        if not applied:
            device.current = False
            self.resync(device, now)
            return False
        device.position = frame.stamp
        self._hear(device, now)
        return True

    def _apply(self, device: DeviceShadow, frame: frames.Stamped, now: float) -> bool:
        if isinstance(frame, frames.Delta):
            return self._delta(device, frame, now)
        match frame:
            case frames.Reading():
                self._reading(device, _rows(device, frame.values, 1), now)
            case frames.Fetched():
                times = now - np.array(frame.ages_ms, np.float64) / 1000
                rows = _rows(device, frame.values, len(times))
                samples = Samples(device.id, frame.request, times, rows)
                self._outbox.events.append(samples)
                self._plugins.on_samples(device, samples, now)
            case frames.History():
                changes = [_change(device, past, now) for past in frame.changes]
                if device.settle(frame):
                    for change in changes:
                        self._reporter.record(device, change, latest=False)
        return True

    def _delta(self, device: DeviceShadow, frame: frames.Delta, now: float) -> bool:
        if device.reference is None:
            return False
        knowledge = device.reference.decode(frame.bits)
        if device.reference.check() != frame.check:
            device.reference = None
            return False
        device.believe(knowledge)
        self._outbox.events.append(Features(device.id, now, knowledge))
        return True

    def _reading(self, device: DeviceShadow, rows: Readings, now: float) -> None:
        assert device.loaded_model
        self._outbox.events.append(Features(device.id, now, rows[0]))
        probabilities = self._plugins.judge(device, rows[0], now)
        if probabilities is None and device.loaded_model.opinion:
            try:
                probabilities = device.loaded_model.opinion.posteriors(rows)[0]
            except Exception as error:
                device.current = False
                problem = f"the central's ONNX model fails on its reading: {error!s:.200}"
                self._reporter.set_problem(device, "opinion", problem, now)
                return
        device.problems.pop("opinion", None)
        if probabilities is None:
            device.encoder = device.encoder or device.loaded_model.encoder.fork()
            device.believe(device.encoder.encode(rows)[0].tolist())
        else:
            device.weigh(probabilities)

    def _keyframe(
        self, device: DeviceShadow, frame: frames.Keyframe, payload: bytes, now: float
    ) -> bool:
        if not (frame.heartbeat_s and frame.keepalive_s) or not all(
            is_name(name) for name in (frame.group, frame.role) if name
        ):
            raise MalformedError("a keyframe with settings that no agent has")
        if device.betrays_clone(frame):
            self._reporter.set_problem(device, "clone", CLONE_PROBLEM, now)
        if device.is_behind(frame):
            if not device.last_keyframe or frame.boot != device.last_keyframe.boot:
                self.resync(device, now)
            return False
        loaded_model = self._catalog.loaded_model(frame.model)
        classifier = loaded_model.classifier_for(frame.flags) if loaded_model else None
        reference = None
        if classifier and frame.vector:
            reference = Reference.unpack(frame.vector, classifier.codebook, frame.boot)
        if loaded_model and any(
            past.state >= len(loaded_model.part.classes) for past in frame.latest
        ):
            raise MalformedError("a keyframe that names an unknown class")

        in_step = (
            device.current and device.is_next(frame.stamp) and loaded_model is device.loaded_model
        )
        if loaded_model is not device.loaded_model:
            device.encoder = device.score = None
        device.loaded_model, device.classifier = loaded_model, classifier
        device.reference, device.resync_at = reference, now
        self._book(device, frame, len(payload), now)
        self._catch_up(device, frame, now)
        device.greet(frame, payload)
        device.position = frame.stamp
        self._hear(device, now)
        if reference:
            device.believe(list(reference.values))
            self._outbox.events.append(Features(device.id, now, device.knowledge))
        elif frame.flags & Flags.STALE or not in_step:
            device.current = False
            speaking = loaded_model and frame.terms.credit and not frame.flags & Flags.STALE
            if speaking and frame.flags & Flags.HEARTBEAT:
                self.resync(device, now)  # it speaks in raw readings, and one was lost
        return True

    def _book(self, device: DeviceShadow, frame: frames.Keyframe, size: int, now: float) -> None:
        account, controller, before = device.account, self._controller, device.last_keyframe
        self._book_keepalives(device, now)
        part = device.loaded_model.part if device.loaded_model else None
        tariff = link_costs(LinkProfile.of(device.id, frame), part, controller.settings)
        same_start = before is not None and before.boot == frame.boot
        connections = frame.connection - before.connection if before and same_start else 1
        controller.charge(account, min(connections, 100) * tariff.connection, False, now)
        controller.count(account, frame.readings, now)
        terms = frame.terms
        if same_start and terms.toll:
            self._book_unheard(device, frame, now)
        if same_start and terms.credit and terms.toll:  # a grant may still be on its way
            terms = terms._replace(credit=max(terms.credit, account.terms.credit))
        controller.record(account, terms, tariff)
        if frames.is_paid(frame):
            spent = terms.toll + size
            controller.record(
                account, terms.less(spent if spent < frame.terms.credit else terms.credit)
            )

    def _book_unheard(self, device: DeviceShadow, frame: frames.Keyframe, now: float) -> None:
        """Frames that were lost, or sent while the central was down, still used up credit."""
        account = device.account
        missed = frame.stamp.seq - device.position.seq - 1
        spent = min(
            account.terms.credit - frame.terms.credit, missed * account.tariff.largest_frame
        )
        if spent > 0 and account.terms.toll:
            self._controller.charge(account, spent, True, now)
            self._controller.record(account, account.terms.less(spent))

    def _book_keepalives(self, device: DeviceShadow, now: float) -> None:
        """The central never sees them, so it works them out from the time connected."""
        account = device.account
        connected_s = max(now - account.booked_at, 0) * device.connected
        self._controller.charge(account, connected_s * account.tariff.keepalive_per_s, False, now)
        account.booked_at = now

    def _catch_up(self, device: DeviceShadow, frame: frames.Keyframe, now: float) -> None:
        """Record the last change if it was missed, and note where to ask for those before it."""
        unseen = [past for past in frame.latest[:1] if past.stamp > device.position]
        device.note_missing(
            unseen[0].stamp if unseen and not device.loaded_model else frame.earlier
        )
        if unseen and device.loaded_model:
            self._reporter.record(device, _change(device, unseen[0], now))

    def _gone(self, device: DeviceShadow, frame: frames.Gone, now: float) -> bool:
        last_keyframe = device.last_keyframe
        if (
            not last_keyframe
            or frame.boot != last_keyframe.boot
            or frame.connection < last_keyframe.connection
        ):
            return False
        self._book_keepalives(device, now)
        device.connected, device.ended_connection = False, (frame.boot, frame.connection)
        if frame.orderly:
            self._controller.record(device.account, device.account.terms.kept())
        return True

    def _hear(self, device: DeviceShadow, now: float) -> None:
        """The broker may deliver a frame after its connection's will. The device stays offline."""
        assert device.last_keyframe
        device.heard_at, device.answer_by = now, math.inf
        device.connected = device.ended_connection != (
            device.last_keyframe.boot,
            device.last_keyframe.connection,
        )

    def resync(self, device: DeviceShadow, now: float) -> None:
        if now >= device.resync_at:
            device.resync_at = now + RESYNC_PAUSE_S
            boot = device.last_keyframe.boot if device.last_keyframe else 0
            self._outbox.send(device, frames.Resync(boot, device.position.epoch), now)


def _rows(device: DeviceShadow, values: bytes, count: int) -> Readings:
    assert device.loaded_model
    features = device.loaded_model.part.codebook.features
    if len(values) != 4 * features * count:
        raise MalformedError("readings of the wrong length")
    return np.frombuffer(values, "<f4").reshape(count, features).copy()


def _change(device: DeviceShadow, past: frames.Past, now: float) -> Change:
    assert device.loaded_model
    classes = device.loaded_model.part.classes
    if past.state >= len(classes):
        raise MalformedError("a change to an unknown class")
    at = max(now - past.age_s, 0.0)
    return Change(device.id, at, classes[past.state], min(past.percent, 100) / 100, late=True)
