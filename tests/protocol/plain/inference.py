"""From rows to a vector and a state, and the regret of `push`, from docs/protocol-model.md."""

import math
import statistics
import struct
from itertools import islice, pairwise

PUSH, PULL, RAW, POLLED = range(4)


def first_greatest(values):
    return values.index(max(values))


def value(code):
    return (8 + min(code, 255) % 8) * 2.0 ** (min(code, 255) // 8 - 11)


def window_features(rows):
    features = []
    for column in zip(*rows, strict=True):
        present = [x for x in column if math.isfinite(x)] or [math.nan]
        steps = [abs(b - a) for a, b in pairwise(column) if math.isfinite(b - a)] or [math.nan]
        mean = statistics.fmean(present)
        deviation = math.sqrt(statistics.fmean((x - mean) ** 2 for x in present))
        features += [mean, deviation, min(present), max(present), statistics.fmean(steps)]
    return struct.unpack(f"{len(features)}f", struct.pack(f"{len(features)}f", *features))


def held_readings(times, rows, period_s, burst_s):
    """Of columns that are sent on change, up to the last row: each reading's date and values."""
    held, readings = [math.nan] * len(rows[0]), []
    for at, row in zip(times, rows, strict=True):
        if all(map(math.isnan, row)):
            continue
        joins = readings and at < readings[-1][0] + burst_s
        while not joins and readings and at >= readings[-1][0] + 1.5 * period_s:
            readings.append((readings[-1][0] + period_s, held))
        news = [old if math.isnan(x) else x for old, x in zip(held, row, strict=True)]
        held = [x if math.isfinite(x) else math.nan for x in news]
        readings.append((readings.pop()[0] if joins else at, held))
    return readings


def summaries(values, bounds, kind, span, octave):
    """One summary of one feature, after each of its values."""
    unit = 2.0 ** (math.frexp(max(map(abs, bounds)))[1] - 30)
    m = a = b = n = last = 0

    def moved(mean, target, readings):
        step = -(-abs(target - mean) // min(readings, n))
        return mean + step if target > mean else mean - step

    for x in values:
        if not bounds[0] <= x <= bounds[1]:
            yield math.nan
            continue
        n, z = n + 1, round(x / unit)
        d, last = z - last if n > 1 else 0, z
        if kind == 3:
            a, b = moved(a, z, 2 ** (octave - 1)), moved(b, z, 2**octave)
        m = moved(m, [z, abs(d), z, abs(a - b), 2**20 * ((d > 0) - (d < 0))][kind], 2**span)
        m = max(m, z) if kind == 2 else m
        yield m / 2**20 if kind == 4 else m * unit


class PlainClassifier:
    """A new one has started afresh."""

    def __init__(self, model):
        self.model, self.classes = model, range(len(model["classes"]))
        self.z = [0] * len(model["roots"])
        self.vector = self.held = None
        self.age = 1
        """The readings, the last included, to whose first the latest change is dated."""

    def take(self, reading, policy, price):
        """Return whether the reading calls for a frame."""
        y = self.rotate(reading)
        if self.vector is None or policy != PUSH:
            first = self.vector is None
            self.hold(self.bins(y))
            return first or policy != POLLED
        weights = self.model["class_weight"]
        w = [
            s + round(64 * math.log(x))
            for s, x in zip(self.score(self.bins(y)), weights, strict=True)
        ]
        lead = [max(each - max(w), -512) for each in w]
        due = []
        for c in self.classes:
            gain = lead[c] - lead[self.held]
            self.regret[c] = max(0, self.regret[c] + gain)
            self.runs[c] = [*self.runs[c], y] if self.regret[c] or c == self.held else []
            due.append(self.regret[c] * (gain > 0 and self.regret[c] > self.limit(c, price)))
        if any(due) and not self.hold_run(first_greatest(due)):
            self.hold(self.bins(y))
        return any(due)

    def polled(self, price):
        if self.runs[self.held]:
            c = first_greatest(self.regret)
            self.hold_run(c if self.regret[c] > self.limit(c, price) / 4 else self.held)

    def limit(self, c, price):
        patience = self.model["patience"][self.held][c] if "patience" in self.model else 0
        return 512 * price * 2.0**patience / self.model["class_weight"][c]

    def hold_run(self, c):
        vector = self.bins([sum(axis) / len(axis) for axis in zip(*self.runs[c], strict=True)])
        if fits := self.decide(vector)[0] == c:
            self.hold(vector)
        return fits

    def hold(self, vector):
        before, self.vector, self.held = self.held, vector, self.decide(vector)[0]
        if before not in (None, self.held):
            self.age = max(len(self.runs[self.held]), 1)
        self.regret, self.runs = [0 for _ in self.classes], [[] for _ in self.classes]

    def rotate(self, reading):
        model = self.model
        for i, x in enumerate(reading):
            if math.isfinite(x):
                for _ in range(model["roots"][i]):
                    x = math.copysign(math.sqrt(abs(x)), x)
                z = round((x - model["center"][i]) * model["gain"][i])
                self.z[i] = min(max(z, -(2**23)), 2**23)
        return [
            sum(z * p for z, p in zip(self.z, axis, strict=True))
            for axis in zip(*model["projection"], strict=True)
        ]

    def bins(self, y):
        cuts = zip(*(self.model[name] for name in ("cut_axis", "cut_at", "cut_step")), strict=True)
        return [
            sum(step for axis, at, step in islice(cuts, count) if y[axis] > at)
            for count in self.model["cut_count"]
        ]

    def score(self, vector):
        rows = [table[b] for table, b in zip(self.model["log_likelihood"], vector, strict=True)]
        return list(map(sum, zip(self.model["log_prior"], *rows, strict=True)))

    def decide(self, vector):
        score = self.score(vector)
        odds = [round(2**20 * math.exp((each - max(score)) / 64)) for each in score]
        p = [each / sum(odds) for each in odds]
        state = first_greatest(
            [each * w for each, w in zip(p, self.model["class_weight"], strict=True)]
        )
        return state, p[state]
