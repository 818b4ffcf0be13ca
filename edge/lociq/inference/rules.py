"""Rules at work on one stream: comparisons with hysteresis, delays, and states that follow others.

They run on the readings' own times, so a delay is exact whatever the pace of the input. Nothing
happens between a comparison's flip and a delay's end, and readings in between are skipped in bulk.
"""

import math
from functools import lru_cache

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.inference.backend import Backend
from lociq.inference.encoder import Encoder
from lociq.inference.regret import Regret
from lociq.protocol.part import DevicePart
from lociq.protocol.rules import Rules

_ROUNDING_S = 1e-6
"""A delay that ends with a row must not miss it through the rounding of times."""
_ROWS_AT_ONCE = 256
_LONGEST_FIRST_WAIT_S = 300.0
"""A machine may be running when its device starts. Showing `off` until `delay_on` has passed would
add a false start to the history, so there is no state yet, unless the delay is longer than this."""


@lru_cache(64)
def _lay_out(rules: Rules) -> tuple[Ints, Floats, list[tuple[int, float, float, float]]]:
    """With a sign, `below` becomes `above`. Thresholds are rounded as readings are."""
    table = []
    for feature, above, threshold, hysteresis in rules.comparisons:
        sign = 1.0 if above else -1.0
        with np.errstate(over="ignore"):
            levels = np.array([sign * threshold, sign * threshold - hysteresis], np.float32)
        table.append((feature, sign, levels.item(0), levels.item(1)))
    return np.array([row[0] for row in table], int), np.array(table).reshape(-1, 4).T[1:], table


class RuleMachine:
    def __init__(self, part: DevicePart, rules: Rules, backend: Backend) -> None:
        """`rules` are the part's, with any thresholds of the device's own.

        Over a learned model, a rule without a condition holds while that model gives its state.
        """
        self.state: int | None = None
        self.since = -math.inf
        """When `state` began, which may be long before that was known."""
        self.deadline = math.inf
        """When the next delay ends."""
        self._learned, self._period_s = None, part.period_s
        if learned := part.learned:
            encoder = Encoder(learned.codebook, backend)
            self._learned = Regret(encoder, rules.learned_price, learned.patience)
        self._rules = rules.rules
        self._features, self._levels, self._comparisons = _lay_out(rules)
        self._holds = [False] * len(rules.comparisons)
        # By rule: whether its condition holds, since when, and the same after its delays.
        self._is_met = [not rule.when for rule in self._rules]
        self._met_at = [-math.inf] * len(self._rules)
        self._is_on = self._is_met.copy()
        self._follows_until: dict[int, float] = {}

    @property
    def is_provisional(self) -> bool:
        """The state began within its own `delay_off`, as another ended. Unless its condition holds
        again in time, its end is dated back to its start."""
        on = [
            n for n, rule in enumerate(self._rules) if rule.state == self.state and self._is_on[n]
        ]
        return bool(on) and all(not self._is_met[n] and self._met_at[n] <= self.since for n in on)

    def scan(self, times: Floats, readings: Readings) -> tuple[int, float | None]:
        """Read up to a change of state. Return the readings used, and when it became known.

        A delay may end before a reading, which is then not used.
        """
        used = 0
        while used < len(readings):
            if (changed_at := self.tick(times.item(used) + _ROUNDING_S)) is not None:
                return used, changed_at
            count = self._until_flip(times[used:], readings[used:])
            if self._learned:
                count = self._learned.scan(readings[used : used + count])[0]
            used += count
            now = times.item(used - 1)
            has_flipped = self._compare(readings[used - 1].tolist(), now)
            if is_first := self.since == -math.inf:
                self.since = now
            if (has_flipped or is_first) and self._settle(now):
                return used, now
        return used, None

    def tick(self, now: float) -> float | None:
        """Let delays end up to `now`, until the state changes. Return when it did."""
        while (deadline := self.deadline) <= now:
            if self._settle(deadline):
                return deadline
        return None

    def _until_flip(self, times: Floats, readings: Readings) -> int:
        """The readings up to the first that flips a comparison, and before the next deadline."""
        if len(readings) == 1 or self.since == -math.inf:
            return 1
        count = max(int(times[:_ROWS_AT_ONCE].searchsorted(self.deadline - _ROUNDING_S)), 1)
        sign, on_level, off_level = self._levels
        values = readings[:count, self._features] * sign
        flips = np.where(self._holds, values <= off_level, values > on_level).any(axis=1)
        first = int(flips.argmax())
        return first + 1 if flips[first] else count

    def _compare(self, reading: list[float], now: float) -> bool:
        """Return whether a rule's condition has changed. A missing value changes nothing."""
        holds = [
            not sign * reading[feature] <= off_level if held else sign * reading[feature] > on_level
            for held, (feature, sign, on_level, off_level) in zip(
                self._holds, self._comparisons, strict=True
            )
        ]
        if holds == self._holds and not self._learned:
            return False
        self._holds, has_flipped = holds, False
        for index, rule in enumerate(self._rules):
            is_met, met_at = all(holds[each] for each in rule.when), now
            if self._learned and not rule.when and rule.after is None:
                is_met = self._learned.held == rule.state
                met_at -= (self._learned.age - 1) * self._period_s
            if is_met != self._is_met[index]:
                self._is_met[index], self._met_at[index], has_flipped = is_met, met_at, True
        return has_flipped

    def _settle(self, now: float) -> bool:
        """Work out the state at `now`, and return whether it is another."""
        deadlines, switched_at, begun = [math.inf], {}, set()
        for index, rule in enumerate(self._rules):
            if (is_met := self._is_met[index]) != self._is_on[index]:
                due_at = self._met_at[index] + (rule.delay_on_s if is_met else rule.delay_off_s)
                if due_at <= now:
                    self._is_on[index], switched_at[rule.state] = is_met, self._met_at[index]
                    begun |= {rule.state} if is_met else set()
                else:
                    deadlines.append(due_at)
        self._follows_until = {
            index: until
            for index, until in self._follows_until.items()
            if until > now and self._rules[index].after not in begun
        }
        before = self.state
        if before is not None and self._first_holding() != before:
            for index, rule in enumerate(self._rules):
                if rule.after == before:
                    self._follows_until[index] = now + (rule.lasts_s or math.inf)
                elif rule.state == before:
                    self._follows_until.pop(index, None)
        self.deadline = min(deadlines + list(self._follows_until.values()))
        if before is None:
            self.state = None if self._awaits_first_delay() else self._first_holding()
            return self.state is not None
        self.state = self._first_holding()
        if self.state == before:
            return False
        dates = [switched_at[state] for state in (before, self.state) if state in switched_at]
        self.since = max(self.since, min(dates, default=now))
        return True

    def _awaits_first_delay(self) -> bool:
        for index, rule in enumerate(self._rules):
            if rule.after is None and self._is_on[index]:
                break
            began_with_input = self._is_met[index] and self._met_at[index] == self.since
            if began_with_input and 0 < rule.delay_on_s <= _LONGEST_FIRST_WAIT_S:
                return True
        return False

    def _first_holding(self) -> int:
        """The last rule holds whenever no other does."""
        for index, rule in enumerate(self._rules):
            if self._is_on[index] and (rule.after is None or index in self._follows_until):
                break
        return rule.state
