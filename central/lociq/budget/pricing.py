"""Each device's price, from the model's curve and from how often the device has really spoken.

Every device starts from the lowest price that is of any use. If the fleet would then outspend its
budget, only the devices above a common level of bytes per second are charged more, each enough to
bring it down to that level. So a noisy device pays for its own noise, and a quiet one is never told
anything.
"""

import math
from collections.abc import Sequence

import numpy as np

from lociq.budget.account import Account
from lociq.common.arrays import Floats
from lociq.model.model import PriceCurve
from lociq.protocol.terms import PRICES, Terms, price_code

LEAST_ELASTICITY = 0.25
"""A curve is flat where the training rows had no short events. The field has them."""
MOST_OVERSHOOT = 1.5
TOLERATED_RATIO = 1.4
TOLERATED_FRAMES = 6
"""A price stands until it is this many times off in frames per reading, and so many frames off."""


class Pricing:
    def __init__(self, curve: PriceCurve, lowest_price: float) -> None:
        self._floor = price_code(lowest_price)
        self._rates = _falling_rates(curve, self._floor)
        accuracy = np.interp(np.log(PRICES), np.log(curve.prices), curve.accuracy)
        self._gain = np.maximum.accumulate(accuracy[::-1])[::-1] - accuracy[-1]
        """Over a device that never speaks again."""
        self._level_bytes_per_s = math.inf
        self._usual_activity = 1.0

    def rate(self, code: int) -> float:
        """The frames per reading that the curve predicts."""
        return self._rates.item(min(code, len(PRICES) - 1))

    def share_out(self, accounts: Sequence[Account], bytes_per_s: float) -> float:
        """Set the level. Return the bytes per second that the lowest price would cost."""
        # The geometric mean, which one noisy device hardly moves.
        self._usual_activity = float(np.exp(np.log([a.activity(1) for a in accounts]).mean()))
        demands = np.array([self._appetite(a) for a in accounts]) * self.rate(self._floor)
        self._level_bytes_per_s = water_level(demands, bytes_per_s)
        return float(demands.sum())

    def price(self, account: Account, own_bytes_per_s: float) -> int:
        """The code that promises most accuracy, given that a device which has run dry is blind.

        That is the price which just meets the level, unless the last few frames could be saved
        only by delaying every one: then a little overshoot, which credit will stop, costs less.
        """
        allowed = self._allowed_rate(account, own_bytes_per_s)
        if allowed >= self.rate(self._floor):
            return self._floor
        lasts = np.minimum(allowed / self._rates[self._floor :], 1.0)
        worth = np.where(lasts * MOST_OVERSHOOT >= 1, self._gain[self._floor :] * lasts, -1.0)
        return self._floor + int(worth.argmax()) if worth.max() >= 0 else len(PRICES) - 1

    def readings_gained(self, account: Account, price: int, own_bytes_per_s: float) -> float:
        """How many more of its span's readings a device would get right, at `price`."""
        codes = [price, min(account.price_code, len(PRICES) - 1)]
        lasts = np.minimum(self._allowed_rate(account, own_bytes_per_s) / self._rates[codes], 1.0)
        new, old = self._gain[codes] * lasts
        return float(new - old) * account.terms.span

    def paced(self, account: Account, terms: Terms, span: int) -> Terms:
        """Terms that open at the same price, and then move it so that the credit lasts `span`."""
        lowest = min(self._floor, terms.price_code)
        allowed = (terms.credit + terms.toll) / span
        thirst = allowed * math.sqrt(terms.price / PRICES[lowest])
        if terms.price_code == lowest:
            demand = self._appetite(account) * self.rate(lowest)
            thirst = min(thirst, demand / account.readings_per_s)
        return terms._replace(price_code=lowest, span=span, thirst_code=price_code(thirst))

    def price_needs_update(self, account: Account, price: int, bytes_left: float) -> bool:
        """Whether the device's price is so wrong that correcting it pays for the message."""
        ratio = self.rate(account.price_code) / self.rate(price)
        wanted_frames = account.readings_since_told * self.rate(price)
        wanted_frames *= account.activity(self._usual_activity)
        return (
            not 1 / TOLERATED_RATIO < ratio < TOLERATED_RATIO
            and abs(account.frames_since_told - wanted_frames) >= TOLERATED_FRAMES
            and bytes_left >= 2 * TOLERATED_FRAMES * account.frame_bytes
        )

    def _allowed_rate(self, account: Account, own_bytes_per_s: float) -> float:
        level = min(self._level_bytes_per_s, own_bytes_per_s)
        return max(level, 1e-12) / self._appetite(account)

    def _appetite(self, account: Account) -> float:
        """Bytes per second, for each frame per reading that the curve predicts."""
        return account.activity(self._usual_activity) * account.readings_per_s * account.frame_bytes


def water_level(demands: Floats, supply: float) -> float:
    """The level L at which Σ min(demand, L) = supply: max-min fairness. Infinite if all fit."""
    if demands.sum() <= supply:
        return math.inf
    ordered = np.sort(demands)
    below = np.cumsum(ordered) - ordered
    levels = (supply - below) / np.arange(len(ordered), 0, -1)
    return max(float(levels[np.argmax(levels <= ordered)]), 0.0)


def _falling_rates(curve: PriceCurve, anchor: int) -> Floats:
    """Frames per reading at each price code, falling strictly, and as measured at `anchor`."""
    log_prices = np.log(PRICES)
    measured = np.log(np.maximum(curve.frames_per_reading, 1e-6))
    log_rates = np.interp(log_prices, np.log(curve.prices), measured)
    # Regret grows by about one a reading at most, so a frame takes at least `price` readings.
    log_rates = np.minimum.accumulate(np.minimum(log_rates, -log_prices))
    falls = np.maximum(-np.diff(log_rates), LEAST_ELASTICITY * np.diff(np.log1p(PRICES)))
    shape = -np.concatenate([[0.0], np.cumsum(falls)])
    return np.asarray(np.exp(shape - shape[anchor] + log_rates[anchor]))
