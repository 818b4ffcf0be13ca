"""A model's rules, as a device gets them. docs/rules.md says what they mean."""

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from lociq.common.errors import MalformedError

MAX_RULES = 320
MAX_COMPARISONS = 256
_THRESHOLDS_MARK = b"\x80"
"""A `Calibration` begins with its version, which is lower."""
_THRESHOLD = struct.Struct("<Bf")


class Comparison(NamedTuple):
    feature: int
    above: bool
    threshold: float
    hysteresis: float = 0.0
    """How far back past the threshold the value must come for the comparison to fail again."""


class Rule(NamedTuple):
    state: int
    when: tuple[int, ...] = ()
    """The comparisons that must all hold."""
    delay_on_s: float = 0.0
    delay_off_s: float = 0.0
    after: int | None = None
    """The state whose end this one follows."""
    lasts_s: float | None = None


@dataclass(frozen=True)
class Rules:
    rules: tuple[Rule, ...]
    """The first that holds gives the state, or else the last."""
    comparisons: tuple[Comparison, ...]
    learned_price: float = 0.0
    """At which a learned model under the rules decides."""

    def fits(self, features: int, classes: int) -> bool:
        return (
            0 < len(self.rules) <= MAX_RULES
            and 0 <= self.learned_price < math.inf
            and len(self.comparisons) <= MAX_COMPARISONS
            and all(
                _is_index(each.feature, features)
                and math.isfinite(each.threshold)
                and 0 <= each.hysteresis < math.inf
                for each in self.comparisons
            )
            and all(
                _is_index(rule.state, classes)
                and (rule.after is None or _is_index(rule.after, classes))
                and all(_is_index(index, len(self.comparisons)) for index in rule.when)
                and 0 <= rule.delay_on_s < math.inf
                and 0 <= rule.delay_off_s < math.inf
                and (rule.lasts_s is None or 0 < rule.lasts_s < math.inf)
                for rule in self.rules
            )
        )

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        rules = tuple(Rule(state, tuple(when), *rest) for state, when, *rest in content["rules"])
        comparisons = tuple(Comparison(*each) for each in content["comparisons"])
        return cls(rules, comparisons, content["learned_price"])

    def with_own_thresholds(self, blob: bytes) -> Self:
        """With those of one device, from `pack_thresholds`."""
        if blob[:1] != _THRESHOLDS_MARK or (len(blob) - 1) % _THRESHOLD.size:
            raise MalformedError("thresholds of an unknown format; upgrade lociq")
        comparisons = list(self.comparisons)
        for index, threshold in _THRESHOLD.iter_unpack(blob[1:]):
            if index >= len(comparisons) or not math.isfinite(threshold):
                raise MalformedError("thresholds that are not for these rules")
            comparisons[index] = comparisons[index]._replace(threshold=threshold)
        return replace(self, comparisons=tuple(comparisons))


def pack_thresholds(by_comparison: Mapping[int, float]) -> bytes:
    """What a `Calibrate` frame carries to a device that runs rules."""
    return _THRESHOLDS_MARK + b"".join(
        _THRESHOLD.pack(*item) for item in sorted(by_comparison.items())
    )


def _is_index(number: object, count: int) -> bool:
    return type(number) is int and 0 <= number < count
