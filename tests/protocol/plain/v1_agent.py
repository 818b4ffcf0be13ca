"""The device's rules, from docs/protocol-v1.md alone. This one neither sleeps nor stores."""

import math

from tests.protocol.plain import v1_wire, wire
from tests.protocol.plain.inference import PULL, PUSH, RAW, PlainClassifier, value, window_features

TERMS = v1_wire.RECORDS["terms"][1]


class PlainV1Agent:
    """Set `now` before each call. Frames gather in `sent`."""

    def __init__(self, boot, heartbeat_s):
        self.boot, self.heartbeat_s, self.retry_s = boot, heartbeat_s, 10
        self.now, self.heartbeat_at, self.stale_at = 0, math.inf, math.inf
        self.epoch, self.seq, self.connection, self.uncounted = 1, 0, 0, 0
        self.policy, self.price_code, self.credit, self.toll, self.span = 0, 0, 1, 0, 0
        self.thirst_code, self.price, self.seen = 0, 0, (0, 0)
        self.online, self.owes, self.state = False, True, None
        self.model = self.reference = None
        self.model_id, self.window, self.unbroken = 0, [], []
        self.sent, self.payments, self.changes, self.readings = [], [], [], []

    def connected(self):
        self.online, self.connection = True, self.connection + 1
        self.keyframe()

    def broken(self):
        self.online, self.owes = False, True
        return v1_wire.encode("Gone", boot=self.boot, connection=self.connection, orderly=0)

    def tick(self):
        if self.now >= self.stale_at:
            self.classifier, self.window, self.unbroken = PlainClassifier(self.model), [], []
            self.state, self.owes, self.stale_at = None, True, math.inf
            if self.online and self.credit:
                self.keyframe()
        if self.online and self.now >= self.heartbeat_at:
            self.keyframe(heartbeat=True)

    def read(self, row):
        if not self.model or not any(map(math.isfinite, row)):
            return
        self.stale_at = self.now + self.gap_s
        if self.model["window_rows"]:
            self.window.append(row)
            if len(self.window) < self.model["window_rows"]:
                return
            row, self.window = window_features(self.window), []
        self.readings.append((self.now, row))
        self.unbroken.append(row)
        self.price = price_of(vars(self), self.uncounted)
        self.uncounted += 1
        if self.classifier.take(row, self.policy, self.price):
            self.speak(self.online and self.credit, everything=self.policy != PULL)

    def receive(self, payload):
        name, fields = v1_wire.decode(payload, v1_wire.DOWN)
        if self.model or name in ("Resync", "NewModel"):
            getattr(self, f"on_{name.lower()}")(**fields)

    def on_resync(self, boot, epoch):
        if boot != self.boot and epoch >= self.epoch:
            self.epoch = epoch + 1
            self.changes = [((self.epoch, stamp[1]), *rest) for stamp, *rest in self.changes]
        self.keyframe()

    def on_newmodel(self, seen, terms, model, blob):
        assert wire.model_id(blob) == model
        self.model, self.model_id = wire.unpack_model(blob), model
        self.width = len(self.model["log_likelihood"][0]).bit_length() - 1
        self.gap_s = max(10 * self.model["period_s"], 60)
        self.take_terms(seen, terms)
        self.restart()

    def on_newterms(self, seen, terms):
        before = self.policy
        self.take_terms(seen, terms)
        if self.policy != before:
            self.restart()
        elif self.owes and self.credit and self.state is not None:
            self.keyframe()

    def on_ask(self, seen, vectors, components):
        if seen == (self.epoch, self.seq) and self.reference:
            self.delta(vectors, components)

    def on_poll(self):
        if self.state is not None:
            if self.policy == PUSH:
                self.classifier.polled(self.price)
            self.speak(True, everything=True)

    def on_fetch(self, request, ages_ms):
        self.send(
            "Fetched", request=request, **wire.nearest(self.readings, self.now, ages_ms, self.gap_s)
        )

    def on_recall(self, after, through):
        changes = [self.past(change) for change in self.changes if after < change[0] <= through]
        through = changes[255][0] if len(changes) > 256 else through
        self.send("History", after=after, through=through, changes=changes[:256])

    def take_terms(self, seen, terms):
        if seen[0] == self.epoch and seen >= self.seen:
            vars(self).update(zip(TERMS, terms, strict=True), seen=seen)
            paid = sum(cost for stamp, cost in self.payments if stamp > seen)
            self.credit = max(self.credit - paid * bool(self.toll), 0)
        self.price = price_of(vars(self), 0)

    def restart(self):
        self.classifier, self.owes = PlainClassifier(self.model), True
        if self.state is not None:
            for row in self.unbroken[-256 if self.policy == PUSH else -1 :]:
                self.classifier.take(row, self.policy, price_of(vars(self), 0))
            self.decide()
        self.keyframe()

    def decide(self):
        before, (self.state, confidence) = (
            self.state,
            self.classifier.decide(self.classifier.vector),
        )
        self.owes |= before is None
        if self.state != before:
            stamp = self.epoch, self.seq + 1
            self.changes.append((stamp, self.now, self.state, round(100 * confidence)))
        return self.state != before

    def speak(self, able, everything):
        changed, k = self.decide(), len(self.classifier.vector)
        if not able:
            self.owes, self.seq = True, self.seq + changed
        elif self.owes or (self.policy != RAW and not self.reference):
            self.keyframe()
        elif self.policy == RAW:
            self.reading()
        elif everything:
            self.delta(math.ceil(k / self.width), range(k))
        else:
            self.delta(1, [])

    def keyframe(self, heartbeat=False):
        stale = self.state is None
        heartbeat = heartbeat and not (not stale and self.owes and self.credit)
        may_tell = self.credit or (heartbeat and not self.owes)
        tells = may_tell and not stale
        self.reference = list(self.classifier.vector) if tells and self.policy != RAW else []
        before = [change for change in self.changes if change[0] <= (self.epoch, self.seq)]
        self.send(
            "Keyframe",
            paid=self.reference and not heartbeat,
            boot=self.boot,
            connection=self.connection,
            flags=heartbeat + 2 * stale,
            model=self.model_id,
            spare_model=0,
            readings=self.count(),
            terms=[getattr(self, field) for field in TERMS],
            dropped=0,
            heartbeat_s=self.heartbeat_s,
            keepalive_s=1200,
            group="",
            role="",
            earlier=before[-2][0] if len(before) > 1 else (0, 0),
            latest=list(map(self.past, before[-1:])),
            vector=wire.packed((value, self.width) for value in self.reference),
        )
        if tells and self.policy == RAW and not heartbeat:
            self.reading()
        self.owes = not stale and not may_tell
        self.heartbeat_at = self.now + self.heartbeat_s
        if not self.model:
            self.heartbeat_at = min(self.heartbeat_at, self.now + self.retry_s)
            self.retry_s *= 2

    def delta(self, vectors, components):
        vector, reference = self.classifier.vector, self.reference
        fields = [
            (vectors - 1, 8),
            *wire.delta_fields(vector, reference, self.width, vectors, components),
        ]
        check, bits = v1_wire.check(reference, self.boot), wire.packed(fields)
        self.send("Delta", paid=True, readings=self.count(), check=check, bits=bits)

    def reading(self):
        self.send(
            "Reading", paid=True, readings=self.count(), values=wire.floats(self.readings[-1][1])
        )

    def send(self, name, paid=False, **fields):
        self.seq += 1
        fields["stamp"] = self.epoch, self.seq
        if paid and self.toll:
            cost = self.toll + len(v1_wire.encode(name, exhausted=0, **fields))
            self.payments.append((fields["stamp"], cost))
            self.credit = max(self.credit - cost, 0)
        self.price = price_of(vars(self), 0)
        self.sent.append(v1_wire.encode(name, exhausted=not self.credit, **fields))

    def count(self):
        count, self.uncounted = self.uncounted, 0
        self.span = max(self.span - count, 0)
        return count

    def past(self, change):
        stamp, at, state, percent = change
        return stamp, round(self.now - at), state, percent


def price_of(terms, uncounted):
    stride = terms["span"] // 16 + 1
    left = max(terms["span"] - stride * (uncounted // stride), 0)
    shortfall = value(terms["thirst_code"]) * left / max(terms["credit"] + terms["toll"], 1)
    return value(terms["price_code"]) * max(shortfall**2, 1)
