"""The device's rules, from docs/protocol.md alone.

This device neither sleeps nor stores, has no limits, and leaves out all that an agent may.
"""

import math

from tests.protocol.plain import wire
from tests.protocol.plain.inference import (
    POLLED,
    PULL,
    PUSH,
    RAW,
    PlainClassifier,
    value,
    window_features,
)

SOUND, SILENT = 0, 4
REQUESTS = "Ask", "Poll", "Fetch"


class PlainAgent:
    """Set `now` before each call. Packets gather in `sent`. `link` has a keyframe's four costs."""

    def __init__(self, boot, heartbeat_s, link):
        self.boot, self.heartbeat_s, self.link = boot, heartbeat_s, link
        self.now, self.sent_at, self.silent_at, self.retry_at = 0, -math.inf, math.inf, -math.inf
        self.epoch, self.number, self.connection, self.uncounted, self.wire_bytes = 1, 0, 0, 0, 0
        self.serial = self.told_serial = self.policy = self.price = self.retries = 0
        self.online = self.answered = self.due = self.throttled = False
        self.owes, self.state, self.told_state, self.told_condition = True, None, None, SOUND
        self.model = self.reference = self.offer = self.latest = None
        self.model_id, self.blob, self.window, self.unbroken = 0, b"", [], []
        self.sent, self.readings, self.changes, self.last_sent = [], [], [], (0, 0)

    def connected(self):
        self.online, self.connection = True, self.connection + 1
        self.answered &= self.now < self.sent_at + 3 * self.heartbeat_s + 60
        self.act()

    def broken(self):
        self.online, self.owes = False, True
        gone = {"boot": self.boot, "connection": self.connection}
        return wire.uplink(0, [("Gone", gone)], upkeep=True)

    def tick(self):
        if self.now >= self.silent_at:
            self.classifier, self.window, self.unbroken = PlainClassifier(self.model), [], []
            self.decide(self.read_at + self.model["period_s"] / (self.model["window_rows"] or 1))
            self.silent_at = math.inf
        self.act()

    def read(self, row):
        if not self.model:
            return
        self.read_at, self.silent_at = self.now, self.now + self.gap_s
        if self.model["window_rows"]:
            self.window.append(row)
            if len(self.window) < self.model["window_rows"]:
                return
            row, self.window = window_features(self.window), []
        self.readings.append((self.now, row))
        self.unbroken.append(row)
        self.uncounted += 1
        self.take(row)
        self.decide(self.began_at)
        self.act()

    def receive(self, payload):
        self.wire_bytes += self.link["downlink_bytes"] + len(payload)
        self.seen = payload[0] % 16
        called = payload == wire.ROLL_CALL
        for name, fields in wire.decode_frames(b"\0" if called else payload[1:], wire.DOWN):
            obey = getattr(self, f"on_{name.lower()}", None)
            if obey and (self.answered or name not in REQUESTS):
                obey(**fields)
        self.act()

    def on_resync(self, boot, epoch):
        if boot != self.boot and epoch >= self.epoch:
            self.epoch, self.last_sent = epoch + 1, (0, 0)
            self.changes = [((self.epoch, stamp[1]), *rest) for stamp, *rest in self.changes]
        self.owes = True

    def on_welcome(self, boot, clock_s):
        if boot == self.boot and not self.answered:
            self.answered, self.retry_at, self.retries = True, -math.inf, 0

    def on_terms(self, serial, policy, price_code, **_):
        if serial > self.serial:
            is_new = policy != self.policy
            self.serial, self.policy, self.price = serial, policy, value(price_code)
            if is_new and self.model:
                self.restart()

    def on_recall(self, after):
        self.last_sent = min(after, self.changes[-1][0] if self.changes else (0, 0))

    def on_modeloffer(self, model, size):
        if model == self.model_id:
            self.offer = None
        elif self.offer != (model, size):
            self.offer, self.blob, self.retry_at, self.retries = (model, size), b"", -math.inf, 0

    def on_piece(self, model, offset, content):
        if self.offer and (model, offset) == (self.offer[0], len(self.blob)):
            self.blob, self.retry_at, self.retries = self.blob + content, -math.inf, 0
            if len(self.blob) == self.offer[1]:
                assert wire.model_id(self.blob) == model
                self.model, self.model_id, self.offer = wire.unpack_model(self.blob), model, None
                self.width = len(self.model["log_likelihood"][0]).bit_length() - 1
                self.gap_s = max(10 * self.model["period_s"], 60)
                self.restart()

    def on_ask(self, vectors, components):
        if self.seen == self.seq % 16 and self.reference and not self.owes:
            self.send(asked=(vectors, components))

    def on_poll(self):
        if self.state is not None:
            if self.policy in (PUSH, RAW):
                self.classifier.polled(self.price)
            self.decide(self.began_at)
            self.send(asked=self.everything)

    def on_fetch(self, request, ages_ms):
        found = wire.nearest(self.readings, self.now, ages_ms, self.gap_s)
        self.send(answers=[("Fetched", {"request": request, **found})])

    @property
    def seq(self):
        return (4 * self.boot + self.number) % 65536

    @property
    def began_at(self):
        return self.readings[-(1 if self.state is None else self.classifier.age)][0]

    @property
    def everything(self):
        components = len(self.classifier.vector)
        return math.ceil(components / self.width), range(components)

    @property
    def unsent(self):
        return [change for change in self.changes if change[0] > self.last_sent]

    def take(self, row):
        self.classifier.take(row, PUSH, self.price)
        self.latest = self.classifier.bins(self.classifier.rotate(row))
        self.due = self.policy in (PULL, RAW)

    def restart(self):
        self.classifier, self.owes = PlainClassifier(self.model), True
        for row in self.unbroken[-256:]:
            self.take(row)
        self.decide(self.now)

    def decide(self, at):
        vector = self.classifier.vector
        before, (self.state, share) = (
            self.state,
            self.classifier.decide(vector) if vector else (None, 0),
        )
        if self.state != before:
            code = 0 if self.state is None else 2 + self.state
            at = max([at, *(change[1] for change in self.changes[-1:])])
            self.changes.append(((self.epoch, len(self.changes) + 1), at, code, round(100 * share)))

    def act(self):
        while self.online and self.has_occasion():
            self.send()

    def has_occasion(self):
        if self.owes or self.now >= self.sent_at + self.heartbeat_s:
            return True
        if not self.answered:
            return self.now >= self.retry_at
        has_state = self.state is not None
        return (
            (SOUND if has_state else SILENT) != self.told_condition
            or self.throttled
            or (has_state and self.due)
            or (self.unsent and self.policy != POLLED)
            or (self.offer and self.now >= self.retry_at)
        )

    def send(self, asked=None, answers=()):
        frames, is_keyframe = [], self.owes or not self.answered
        if is_keyframe:
            self.told_state, self.told_condition, self.reference = None, SOUND, None
        if self.serial != self.told_serial:
            frames.append(("TermsTaken", {"serial": self.serial}))
        if is_keyframe:
            frames.append(("Usage", {"wire_bytes": self.wire_bytes}))
        if (condition := SILENT if self.state is None else SOUND) != self.told_condition:
            frames.append(("InputVerdict", {"condition": condition}))
        if self.state is None:
            self.reference = None
        elif has_evidence := bool(asked or self.due or self.state != self.told_state):
            frames.append(self.evidence(asked))
        has_evidence = self.state is not None and has_evidence
        is_late = self.now >= self.sent_at + self.heartbeat_s
        for_history = self.unsent and self.policy != POLLED and not (is_keyframe or is_late)
        for_history = for_history and condition == self.told_condition and not self.throttled
        frames += [*answers, *self.changes_frame(has_evidence)]
        self.number += 1
        if is_keyframe:
            frames.insert(0, self.keyframe())
        self.finish(frames, is_data=has_evidence or answers or for_history)
        self.told_state, self.told_condition, self.told_serial = self.state, condition, self.serial

    def finish(self, frames, is_data):
        wants_piece = self.offer and self.answered and self.now >= self.retry_at
        if wants_piece:
            (model, size), offset = self.offer, len(self.blob)
            length = min(size - offset, 15_968)
            frames.append(("WantPiece", {"model": model, "offset": offset, "length": length}))
        self.throttled = self.retries > 0 and not self.answered
        self.sent.append(wire.uplink(self.seq, frames, self.uncounted, self.throttled, not is_data))
        if wants_piece or not self.answered:
            self.retry_at = self.now + min(10 * 2**self.retries, self.heartbeat_s)
            self.retries += 1
        self.wire_bytes += self.link["uplink_bytes"] + len(self.sent[-1])
        self.owes, self.due, self.sent_at, self.uncounted = False, False, self.now, 0

    def evidence(self, asked):
        if self.policy == RAW:
            return "Reading", {"values": wire.floats(self.unbroken[-1])}
        vector = self.classifier.vector if self.policy == PUSH else self.latest
        if not self.reference:
            self.reference = list(vector)
            return "Vector", {"bits": wire.packed((each, self.width) for each in vector)}
        vectors, components = asked or ((1, []) if self.policy == PULL else self.everything)
        fields = wire.delta_fields(vector, self.reference, self.width, vectors, components)
        return "Delta", {"bits": wire.packed([(2**vectors - 2, vectors), *fields])}

    def changes_frame(self, has_evidence):
        changes = self.unsent[: None if self.answered else 5]
        if not changes:
            return []
        ages = [round(10 * (self.now - at)) for _, at, _, _ in changes]
        ticks = [max(age - later, 0) for age, later in zip(ages, [*ages[1:], 0], strict=True)]
        pasts = [(*change[2:], tick) for change, tick in zip(changes, ticks, strict=True)]
        after, first, self.last_sent = self.last_sent, changes[0][0], changes[-1][0]
        first = (0, 0) if first == (after[0], after[1] + 1) else first
        more = int(bool(self.unsent))
        if has_evidence and len(pasts) == 1 and after[0] == self.epoch and not (more or any(first)):
            return [
                ("NextChange", {"after_seq": after[1], "state": pasts[0][0], "ticks": ticks[0]})
            ]
        return [("Changes", {"after": after, "changes": pasts, "first": first, "more": more})]

    def keyframe(self):
        return "Keyframe", self.link | {
            "stamp": (self.epoch, self.number),
            "boot": self.boot,
            "connection": self.connection,
            "flags": (not self.answered) + 64 * bool(self.unsent),
            "model": self.model_id,
            "terms_serial": self.serial,
            "last_change": self.last_sent,
            "heartbeat_s": self.heartbeat_s,
        }
