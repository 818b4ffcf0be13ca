"""How long a change must last before it is worth a packet of its own.

A device decides at the model's price, whatever its budget. With too few bytes to tell of every
change, it adds a *surcharge*: a new state is told once it has led the told one by so many readings,
times the model's patience for that change.

To choose the surcharge, the device plays its own states under every candidate at once, and counts
the packets that each would have cost and the readings that it would have left wrong. The model's
price curve is the first guess of both, and counts for little after a few changes.

States with a class weight above the least are alarms. They wait only if the bytes are too few even
for them alone.
"""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from lociq.common.arrays import Floats, Ints
from lociq.protocol.part import DevicePart

SURCHARGES = np.append(0.0, 2.0 ** np.arange(-4, 20.5, 0.5))
"""In readings."""
REMEMBERED_STRETCHES = 256
CURVE_PACKETS = 4.0
"""The price curve weighs as much as so many packets that were observed. On splits within the
public training traces, 1 to 12 did about equally well."""
HORIZON_PACKETS = 8.0
"""A plan looks at least as far ahead as the limits take to pay for so many packets."""
OVERSPENDING_POWER = 4
"""Bytes that are overspent now are missed later, where each buys more. So a surcharge that is not
fully paid for loses more than its unpaid share. On the same splits, 4 did slightly best."""


class Pacer:
    def __init__(self, part: DevicePart) -> None:
        weights, classes = part.codebook.class_weight, len(part.classes)
        self._period_s = part.period_s
        self._index = {name: index for index, name in enumerate(part.classes)}
        self._is_alarm = weights > weights.min()
        self.alarms = {name for name, index in self._index.items() if self._is_alarm[index]}
        patience = np.zeros((classes, classes)) if part.patience is None else part.patience
        # The candidates: each surcharge with alarms exempt, and then each for all states alike.
        self._surcharges = np.tile(SURCHARGES, 2 if self.alarms else 1)
        self._exempts_alarms = np.arange(len(self._surcharges)) < len(SURCHARGES)
        self._factors = 2.0**patience
        self._chosen = 0

        self._curve = None
        """By candidate, as the trainer measured: packets per reading, and the accuracy lost."""
        if (curve := part.price_curve) is not None:
            # Without patience, a part of a reading delays nothing.
            waits = np.floor(self._surcharges) if part.patience is None else self._surcharges
            self._curve = [np.interp(waits, curve[0], row) for row in curve[1:]]
        self._would_hold = np.full(len(self._surcharges), -1)
        self._would_lead = np.zeros((len(self._surcharges), classes))
        self._packets, self._wrong_readings = np.zeros((2, len(self._surcharges)))
        self._class_readings = np.zeros(classes)
        self._alarm_packets = self._seconds = 0.0
        self._state, self._readings, self._began_at = -1, 0, 0.0
        """The present stretch, which the counts above do not hold yet."""

        self._told: int | None = None
        self._leads: Counter[int] = Counter()
        """For each state, its readings less those of the told state, and never below 0."""

    @property
    def surcharge(self) -> float:
        return float(self._surcharges[self._chosen])

    def observe(self, name: str, readings: int, now: float) -> None:
        """The device has held that state for so many more readings."""
        if (state := self._index[name]) != self._state:
            if self._readings:
                self._count_stretch(now)
            self._state, self._readings, self._began_at = state, 0, now
        self._readings += readings
        if state != self._told:
            self._leads[state] += readings
        elif self._leads:
            self._leads -= Counter(dict.fromkeys(self._leads, readings))

    def told(self, name: str | None) -> None:
        self._told = self._index.get(name or "")
        self._leads.clear()

    def readings_to_wait(self, name: str, least_wait_readings: int) -> int:
        state = self._index[name]
        if state == self._told:
            return 0
        wait = 0 if self._is_alarm[state] else least_wait_readings
        if self._told is not None:
            wait = max(wait, int(self._waits(np.array(self._told), state)[self._chosen]))
        return wait and max(wait + 1 - self._leads[state], 0)

    def plan(self, packets_paid_for: Callable[[float, float], float], now: float) -> None:
        """`packets_paid_for` takes a span in seconds and in readings.

        Once the bytes have run out, the central is right only by chance.
        """
        seen = self._class_readings.sum() + self._readings
        period_s = self._period_s
        if self._readings:
            period_s = (self._seconds + now - self._began_at + period_s) / seen
        self._chosen = 0
        burst_packets = packets_paid_for(0, 0)
        if burst_packets == math.inf or not (self._curve or self._packets[0]):
            return
        pace = packets_paid_for(period_s, 1) - burst_packets
        rates, wrong = self._packets / max(seen, 1), self._wrong_readings / max(seen, 1)
        if self._curve:
            curve_rates, curve_wrong = self._curve
            guessed = CURVE_PACKETS / curve_rates  # the readings that the curve stands for
            rates = (self._packets + CURVE_PACKETS) / (seen + guessed)
            wrong = (self._wrong_readings + guessed * curve_wrong) / (seen + guessed)
        horizon = max(seen, HORIZON_PACKETS / max(pace, 1 / SURCHARGES[-1]))
        paid_for = packets_paid_for(horizon * period_s, horizon) / horizon
        if paid_for >= rates[0]:
            return
        chance = np.square((self._class_readings + 1) / (self._class_readings + 1).sum()).sum()
        paid_share = np.minimum(paid_for / np.maximum(rates, 1e-12), 1)
        gains = paid_share**OVERSPENDING_POWER * (1 - wrong - chance)
        alarms_are_paid_for = self._alarm_packets <= paid_for * horizon
        gains[self._exempts_alarms != alarms_are_paid_for] = -np.inf
        self._chosen = int(gains.argmax())

    def _waits(self, held: Ints, state: int) -> Floats:
        """For each candidate, the lead in readings that `state` has to pass."""
        is_exempt = self._exempts_alarms & self._is_alarm[state]
        return np.where(is_exempt, 0.0, np.floor(self._surcharges * self._factors[held, state]))

    def _count_stretch(self, now: float) -> None:
        state, readings, kept = self._state, self._readings, 1 - 1 / REMEMBERED_STRETCHES
        held, leads = self._would_hold, self._would_lead
        held[held < 0] = state
        is_news = held != state
        wrong = np.clip(self._waits(held, state) - leads[:, state], 0, readings) * is_news
        tells = is_news & (wrong < readings)
        leads[~is_news] = np.maximum(leads[~is_news] - readings, 0)
        leads[is_news, state] += readings
        leads[tells], held[tells] = 0, state

        self._packets = kept * self._packets + tells
        self._wrong_readings = kept * self._wrong_readings + wrong
        self._class_readings *= kept
        self._class_readings[state] += readings
        self._seconds = kept * self._seconds + now - self._began_at
        # The end of an alarm takes a packet too.
        self._alarm_packets = kept * self._alarm_packets + 2 * self._is_alarm[state]
