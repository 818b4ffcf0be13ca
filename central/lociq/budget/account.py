"""One device's spending, and what the central has learned of its appetite."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lociq.budget.allowance import Allowance, Outlook
from lociq.budget.costs import LinkCosts
from lociq.protocol.terms import Policy, Terms, price_code

PRIOR_FRAMES = 12.0
"""Frames come in bursts, so a few say little of a device's appetite."""
PRIOR_READINGS = 10.0
LEAST_MEMORY_FRAMES = 32


@dataclass(slots=True, eq=False)
class Account:
    tariff: LinkCosts
    terms: Terms
    """As far as the central knows. The credit errs on the high side."""
    period_s: float
    counted_at: float
    booked_at: float
    cap: Allowance | None = None
    data_bytes: float = 0.0
    upkeep_bytes: float = 0.0
    readings: int = 0
    present: bool = False
    """Connected or asleep, and taking readings."""
    connected: bool = True
    exhausted: bool = False
    paid_bytes: int = 0
    paid_frames: int = 0
    frames: float = 0.0
    expected_frames: float = 0.0
    """What the model's curve predicts for the same readings and prices. Both fade together."""
    frames_since_told: int = 0
    readings_since_told: int = 0
    last_grant: int = 0
    _timed_readings: float = 0.0
    _timed_s: float = 0.0

    @property
    def promised_bytes(self) -> int:
        """The last frame may be sent on a single byte of credit."""
        terms = self.terms
        return terms.credit + self.tariff.largest_frame - 1 if terms.toll and terms.credit else 0

    @property
    def price_code(self) -> int:
        """Of the price that the device asks of itself at present."""
        return price_code(self.terms.price) if self.terms.span else self.terms.price_code

    @property
    def frame_bytes(self) -> float:
        """The cost of this device's usual frame."""
        return (self.paid_bytes + self.tariff.usual_frame) / (self.paid_frames + 1)

    @property
    def readings_per_s(self) -> float:
        prior_s = PRIOR_READINGS * self.period_s
        return (self._timed_readings + PRIOR_READINGS) / (self._timed_s + prior_s)

    def count(self, readings: int, now: float) -> None:
        self.terms = self.terms.after(readings)
        self.readings += readings
        self.readings_since_told += readings
        if self.present:
            self._timed_readings += readings
            self._timed_s += max(now - self.counted_at, 0.0)
        self.counted_at = now

    def note_frame(self, size: int) -> None:
        self.frames += 1
        self.frames_since_told += 1
        self.paid_frames += 1
        self.paid_bytes += self.tariff.toll + size

    def activity(self, usual: float) -> float:
        """How many times the expected frames it sends; `usual` is the guess without evidence."""
        return (self.frames + PRIOR_FRAMES) / (self.expected_frames + PRIOR_FRAMES / usual)

    def fade(self, bytes_left: float) -> None:
        """Remember an eighth as many frames as are still to come."""
        memory_frames = max(bytes_left / self.frame_bytes / 8, LEAST_MEMORY_FRAMES)
        evidence = max(self.frames, self.expected_frames)
        if evidence > memory_frames:
            self.frames *= memory_frames / evidence
            self.expected_frames *= memory_frames / evidence

    def save(self) -> dict[str, Any]:
        terms, cap = self.terms, self.cap
        return {
            "policy": int(terms.policy),
            "price_code": terms.price_code,
            "credit": terms.credit,
            "toll": terms.toll,
            "last_grant": self.last_grant,
            "readings": self.readings,
            "booked_at": self.booked_at,
            "cap_start": cap.period_start if cap else -1.0,
            "cap_used_bytes": cap.used_bytes if cap else 0.0,
        }

    def restore(self, saved: Mapping[str, Any]) -> Terms:
        """Return the terms, which the controller has to record."""
        self.readings, self.last_grant = int(saved["readings"]), saved["last_grant"]
        self.booked_at = saved["booked_at"]
        if self.cap and self.cap.period_start == saved["cap_start"]:
            self.cap.spent = saved["cap_used_bytes"]
        return Terms(Policy(saved["policy"]), saved["price_code"], saved["credit"], saved["toll"])

    def outlook(self, now: float) -> Outlook:
        """For its own cap."""
        return replace(self.add_to(Outlook(), now), readings_per_s=self.readings_per_s)

    def add_to(self, outlook: Outlook, now: float, most_upkeep_per_s: float = math.inf) -> Outlook:
        outlook.devices += 1
        outlook.upkeep_bytes_per_s += min(self.tariff.upkeep_per_s, most_upkeep_per_s)
        outlook.upkeep_lump_bytes += self.tariff.upkeep_lump
        if self.present:
            rate = self.readings_per_s
            outlook.readings_per_s += rate
            # A burst, such as a file piped in, must not be taken for a lasting rate.
            unreported = min(rate, 1 / self.period_s) * (now - self.counted_at)
            outlook.unreported_readings += unreported
            outlook.throttled_readings += unreported * self.exhausted
        return outlook
