"""Keeping a fleet within its budget. `pricing` sets the pace; credit makes the cap hard.

A device stops by itself when its credit is gone, and the central never promises more than is left.
So no absence of the central can break the cap. Only a request for a keyframe is never held back, as
the device would go on paying for frames that nobody can read. Grants leave room for those.

Telling a device costs as much as a frame. It is told only in answer to a frame of its own, and only
when its price is far from right or its credit is gone.
"""

import json
import math
from collections.abc import Sequence

import numpy as np

from lociq.budget.account import Account
from lociq.budget.allowance import Outlook, allowance_for
from lociq.budget.costs import LinkCosts, LinkProfile, link_costs
from lociq.budget.limit import LONGEST_PERIOD_S
from lociq.budget.pricing import TOLERATED_FRAMES, Pricing
from lociq.budget.purpose import Purpose
from lociq.budget.settings import BudgetSettings
from lociq.budget.summary import BudgetSummary
from lociq.model.model import Model, PriceCurve
from lociq.protocol.terms import DOUBLING_STEPS, PRICES, Policy, Terms
from lociq.protocol.topics import SHARES

TERMS_BYTES = 22
MAX_GRANT_BYTES = 1 << 27
GRANTED_SHARE = 0.5
"""The part of its even share that a device gets at once. The rest is pooled, for the busy."""
FIRST_GRANT_FRAMES = 32
"""Grants start here and grow fourfold, so that little lies idle with quiet devices."""
LEAST_GRANT_FRAMES = 4
LAST_GRANT_FRAMES = 24
"""A top-up from so small a share is all of it, as more top-ups would cost more than they gain."""
LAST_GRANT_SHARE = 0.9
"""A device that holds so much of its even share cannot count on more."""
CUT_AFTER_FRAMES, RISE_AFTER_FRAMES, CORRECTION_WORTH_FRAMES = 24, 96, 8
"""Such a device's price is corrected after so many frames, if that gains what so many would buy."""
ASKED_SHARE = 0.2
LARGE_FLEET = 500
REVIEW_S_PER_DEVICE = 0.002
"""A review stalls the central. This spaces those of a large fleet to under 1% of its time."""
SPARE_PACE, SPARE_DEPTH = 0.6, 0.1
"""What can wait takes at most this share of the budget's pace, and at once of what is left."""
_NO_CURVE = PriceCurve(np.ones(1), np.ones(1), np.ones(1), 1.0)


class BudgetController:
    def __init__(self, settings: BudgetSettings, now: float) -> None:
        self.settings = settings
        budget = settings.budget
        self.allowance = allowance_for(budget, now, settings.total_readings) if budget else None
        self.accounts: list[Account] = []
        self.outlook = Outlook()
        self.promised_bytes = 0.0
        self.surcharge_steps = 0
        """Added to every price while the central is overloaded."""
        self.slack = False
        """Whether the budget outlasts the fleet's demand at the lowest price."""
        self.keeps_pool = False
        """Whether the central has requests to pay for, so that no device gets all there is."""
        self.repair_bytes = 0.0
        """What requests for keyframes have cost."""
        self._data_bytes = self._reserved_bytes = 0.0
        self._news = 0
        self._reviewed_at, self._reviewed_accounts = now, 0
        self._other_bytes = 0.0
        self._owed_bytes, self._owed_at = 0.0, 0.0
        self._pricing, self._period_s = Pricing(_NO_CURVE, 1.0), 1.0

    @property
    def capped(self) -> bool:
        return bool(self.settings.budget or self.settings.device_cap)

    @property
    def _devices(self) -> int:
        """Including those that have yet to join."""
        return max(len(self.accounts), self.settings.devices or 0)

    def approve(
        self, purpose: Purpose, wire_bytes: float, now: float, account: Account | None = None
    ) -> bool:
        """May these bytes be spent? What is then really sent still has to be charged."""
        if account is None:
            return self._approve_for_fleet(purpose, wire_bytes, now)
        match purpose:
            case Purpose.POLL if account.exhausted:
                return self.reserve(account, wire_bytes + account.tariff.largest_frame, now)
            case Purpose.ASK | Purpose.POLL:
                return self.affords(account, wire_bytes, now)
            case Purpose.SURPLUS if not self.slack:
                return False
            case Purpose.SAMPLE:
                return self._approve_sample(account, wire_bytes, now)
            # History must not take the bytes that the present needs.
            case Purpose.HISTORY if not self.affords(account, 4 * wire_bytes, now):
                return False
            case Purpose.DOWNLOAD:
                return self.affords_download(account, wire_bytes, now)
        return self.reserve(account, wire_bytes, now)

    def pace(self, now: float, account: Account | None = None) -> float:
        """The bytes per second that the fleet's budget allows, or that account's own cap."""
        if account:
            return max(self._own_pace(account, now), 0.0)
        return max(self.allowance.pace(self.outlook, now), 0.0) if self.allowance else math.inf

    def charge_other(self, wire_bytes: float, now: float) -> None:
        """Book bytes that belong to no device."""
        self._other_bytes += wire_bytes
        if self.allowance:
            self.allowance.charge(wire_bytes, True, now)

    def summary(self, now: float) -> BudgetSummary:
        settings, accounts = self.settings, self.accounts
        upkeep = sum(account.tariff.upkeep_per_s for account in accounts if account.connected)
        spent = 0.0
        if self.allowance and self.allowance.budget.by_time:
            self.allowance.charge(0, False, now)  # which closes a period that has ended
            spent = self.allowance.spent
        return BudgetSummary(
            budget=settings.budget,
            device_cap=settings.device_cap,
            spent_bytes=spent,
            readings=sum(account.readings for account in accounts),
            data_bytes=sum(account.data_bytes for account in accounts),
            upkeep_bytes_per_s=upkeep * SHARES / len(settings.shares),
            other_bytes=self._other_bytes,
            surcharge_steps=self.surcharge_steps,
        )

    def save(self, now: float) -> str:
        """An equal part for each of the central's shares, so that they can be dealt out anew."""
        saved: dict[str, object] = {"version": 1}
        if allowance := self.allowance:
            allowance.charge(0, False, now)  # which closes a period that has ended
            saved["period"] = [allowance.budget.per, allowance.period_start]
            key = "spent_bytes" if allowance.budget.by_time else "bucket_used_bytes"
            saved[key] = allowance.used_bytes / len(self.settings.shares)
        return json.dumps(saved)

    def restore(self, saved: Sequence[str], ledger_bytes: float) -> None:
        """`saved` has an entry for each share. The ledger covers a period that they do not."""
        shares = [json.loads(text) for text in saved if text]
        if not (allowance := self.allowance):
            return
        if allowance.budget.by_time:
            period = [allowance.budget.per, allowance.period_start]
            spent = sum(share["spent_bytes"] for share in shares if share.get("period") == period)
            allowance.spent = max(spent, ledger_bytes)
        else:
            allowance.spent = sum(share.get("bucket_used_bytes", 0.0) for share in shares)

    def follow(self, model: Model) -> None:
        self._pricing = Pricing(model.curve, self.settings.price or model.curve.best_price)
        self._news += len(self.accounts)
        self._period_s = model.period_s

    def open(self, tariff: LinkCosts, now: float) -> Account:
        settings = self.settings
        account = Account(tariff, Terms(settings.policy, 0), self._period_s, now, now)
        if settings.device_cap:
            total = settings.total_readings
            each = total and total // (settings.devices or 1)
            account.cap = allowance_for(settings.device_cap, now, each)
        self.accounts.append(account)
        account.add_to(self.outlook, now, self._share_per_s())
        self._news += 1
        return account

    def close(self, account: Account, now: float) -> None:
        """The device has left for good. What it has spent stays spent."""
        self.promised_bytes -= account.promised_bytes
        self.accounts.remove(account)
        self.review(now)

    def charge(self, account: Account, wire_bytes: float, is_data: bool, now: float) -> None:
        if is_data:
            account.data_bytes += wire_bytes
            self._data_bytes += wire_bytes
        else:
            account.upkeep_bytes += wire_bytes
        for allowance in (self.allowance, account.cap):
            if allowance:
                allowance.charge(wire_bytes, is_data, now)

    def count(self, account: Account, readings: int, now: float) -> None:
        account.expected_frames += readings * self._pricing.rate(account.price_code)
        account.count(readings, now)
        self._news += 1
        for allowance in (self.allowance, account.cap):
            if allowance:
                allowance.readings += readings

    def spend_frame(self, account: Account, size: int, exhausted: bool) -> None:
        account.note_frame(size)
        if (terms := account.terms).toll:
            self.record(account, terms.less(terms.credit if exhausted else terms.toll + size))

    def record(self, account: Account, terms: Terms, tariff: LinkCosts | None = None) -> None:
        self.promised_bytes -= account.promised_bytes
        account.terms, account.exhausted = terms, not terms.credit
        account.tariff = tariff or account.tariff
        self.promised_bytes += account.promised_bytes

    def affords(self, account: Account, wire_bytes: float, now: float) -> bool:
        """Whether this much can be spent without touching any device's credit."""
        return wire_bytes <= self._unpromised(account, now) - account.promised_bytes

    def pool_can_pay(self, account: Account, now: float) -> bool:
        """Whether the fleet's budget has room for a top-up, whatever the device's own cap says."""
        needed = account.tariff.downlink + TERMS_BYTES + account.tariff.largest_frame
        taken = self.promised_bytes + self._reserved_bytes
        return not self.allowance or self.allowance.left(self.outlook, now) - taken >= needed

    def reserve(self, account: Account, wire_bytes: float, now: float) -> bool:
        """Set bytes aside for a request and its answer, if they can be afforded.

        `release` frees them, as the answer is booked by then, or lost.
        """
        if not self.affords(account, wire_bytes, now):
            return False
        self._reserved_bytes += wire_bytes
        return True

    def release(self) -> None:
        self._reserved_bytes = 0.0

    def affords_download(self, account: Account, wire_bytes: float, now: float) -> bool:
        """Only budgets per time count a download. It may take the device's own credit."""
        self._review_if_due(now)
        return wire_bytes <= self._unpromised(account, now, upkeep=True)

    def opening_terms(self, account: Account, now: float) -> Terms:
        """Terms that ride along with a model, at no cost of their own."""
        self._review_if_due(now)
        return self._grant(account, self._price(account, now), self._credit(account, 0, now), now)

    def new_terms(self, account: Account, now: float) -> Terms | None:
        """Terms that are worth a message, if there are any."""
        self._review_if_due(now)
        held, price = account.terms, self._price(account, now)
        wrong = held.policy != self.settings.policy or self.capped != bool(held.toll)
        wrong |= self._is_overdrawn(account, now)
        if not (wrong or account.exhausted or self._is_worth_telling(account, price, now)):
            return None
        credit = self._credit(account, account.tariff.downlink + TERMS_BYTES, now)
        return self._grant(account, price, credit, now) if credit or wrong else None

    def review(self, now: float) -> None:
        """Work out the fleet's level anew, in O(n log n)."""
        self._news, self.outlook = 0, Outlook()
        self._reviewed_at, self._reviewed_accounts = now, len(self.accounts)
        share_per_s = self._share_per_s() if self.accounts else 0.0
        # One that is gone may return, so it keeps what a device with the default settings needs.
        usual_per_s = link_costs(LinkProfile(tls=True), None, self.settings).upkeep_per_s
        for account in self.accounts:
            account.add_to(
                self.outlook,
                now,
                share_per_s if account.connected else min(share_per_s, usual_per_s),
            )
        if not (self.allowance and self.accounts):
            return
        takers = [account for account in self.accounts if account.present]
        if not takers:  # the opening price, for devices that have yet to take a reading
            takers = self.accounts
            self.outlook.readings_per_s = sum(account.readings_per_s for account in takers)
        joined = len(self.accounts) / self._devices
        self.outlook.readings_per_s /= joined
        self.outlook.upkeep_bytes_per_s /= joined
        self.outlook.upkeep_lump_bytes /= joined
        pace = joined * self.allowance.pace(self.outlook, now)
        # Room is kept for a last frame of the largest size, and half a usual one is used of it.
        stranded = sum(a.tariff.largest_frame - a.frame_bytes / 2 for a in takers)
        pace -= stranded / self.allowance.seconds_left(self.outlook, now)
        self.slack = 2 * self._pricing.share_out(takers, pace) < pace
        share = self.allowance.left(self.outlook, now) / len(self.accounts)
        for account in takers:
            account.fade(share)

    def _share_per_s(self) -> float:
        """No more than this is set aside for a device's upkeep, whatever its settings cost."""
        if not (self.allowance and (budget := self.allowance.budget).by_time):
            return math.inf
        return budget.bytes / LONGEST_PERIOD_S[budget.per] / self._devices

    def _approve_for_fleet(self, purpose: Purpose, wire_bytes: float, now: float) -> bool:
        if not self.allowance:
            return True
        if purpose is not Purpose.ROLLOUT:
            return wire_bytes <= self.allowance.left(self.outlook, now) - self.promised_bytes
        if self.allowance.budget.by_time:  # no other budget counts downloads
            if not self.can_spare(wire_bytes, now):
                return False
            self.spend_spare(wire_bytes)
        return True

    def _approve_sample(self, account: Account, wire_bytes: float, now: float) -> bool:
        """A sleeping device is asked when it wakes, and its bytes are reserved only then."""
        approved = (
            self.can_spare(wire_bytes, now)
            and (not account.cap or self.affords(account, wire_bytes / SPARE_DEPTH, now))
            and (account.tariff.sleeps or self.reserve(account, wire_bytes, now))
        )
        if approved:
            self.spend_spare(wire_bytes)
        return approved

    def can_spare(self, wire_bytes: float, now: float) -> bool:
        """A leaky bucket, so that a flood of labels cannot use up a month's budget in a day."""
        if not self.allowance:
            return True
        repaid = SPARE_PACE * self.pace(now) * (now - self._owed_at)
        self._owed_bytes, self._owed_at = max(self._owed_bytes - repaid, 0.0), now
        left = self.allowance.left(self.outlook, now)
        # A debt is repaid before the next, so one large item may go beyond the depth.
        return self._owed_bytes <= SPARE_DEPTH * left and wire_bytes <= SPARE_PACE * left

    def spend_spare(self, wire_bytes: float) -> None:
        self._owed_bytes += wire_bytes

    def _is_overdrawn(self, account: Account, now: float) -> bool:
        """Repairs have taken bytes that were promised, and this device can give them back."""
        ample = account.terms.credit > LEAST_GRANT_FRAMES * account.frame_bytes
        return bool(self.repair_bytes) and ample and not self.affords(account, 0, now)

    def _is_worth_telling(self, account: Account, price: int, now: float) -> bool:
        if account.terms.policy != Policy.PUSH or price == account.price_code:
            return False
        if self.surcharge_steps and price >= account.price_code + DOUBLING_STEPS:
            return True  # waiting for evidence would cost several frames from every device
        if account.terms.span:
            return self._misses_its_pace(account, price, now)
        return not self.capped or self._pricing.price_needs_update(
            account, price, self._even_share(account, now)
        )

    def _misses_its_pace(self, account: Account, price: int, now: float) -> bool:
        """It steers itself, but too gently where a large step in price saves few frames."""
        more_bytes = self._credit(account, 0, now) - account.terms.credit
        if more_bytes > TOLERATED_FRAMES * account.frame_bytes:
            return True
        evidence_frames = CUT_AFTER_FRAMES if price < account.price_code else RISE_AFTER_FRAMES
        gained = self._pricing.readings_gained(account, price, self._own_pace(account, now))
        return (
            gained > CORRECTION_WORTH_FRAMES * (1 + account.terms.price)
            and account.frames_since_told >= evidence_frames
            and account.terms.credit >= CUT_AFTER_FRAMES / 2 * account.frame_bytes
        )

    def _own_pace(self, account: Account, now: float) -> float:
        return account.cap.pace(account.outlook(now), now) if account.cap else math.inf

    def _even_share(self, account: Account, now: float) -> float:
        """What is left for each device."""
        left = math.inf
        if self.allowance:
            left = self.allowance.left(self.outlook, now) / self._devices
        if account.cap:
            left = min(left, account.cap.left(account.outlook(now), now))
        return left

    def _review_if_due(self, now: float) -> None:
        size = len(self.accounts)
        grown = 4 * size > 5 * self._reviewed_accounts
        rested = size < LARGE_FLEET or now >= self._reviewed_at + REVIEW_S_PER_DEVICE * size
        if self.capped and 4 * self._news >= size and (grown or rested):
            self.review(now)

    def _price(self, account: Account, now: float) -> int:
        price = self._pricing.price(account, self._own_pace(account, now))
        return min(price + self.surcharge_steps, len(PRICES) - 1)

    def _credit(self, account: Account, message_bytes: int, now: float) -> int:
        if not self.capped:
            return 1
        overshoot, share = account.tariff.largest_frame - 1, self._even_share(account, now)
        wanted = float(MAX_GRANT_BYTES)
        if self.settings.policy in (Policy.PULL, Policy.POLLED):  # requests come out of the pool
            wanted = ASKED_SHARE * share
        elif self.keeps_pool or (self.allowance and self.settings.devices != 1):
            growing = max(4 * account.last_grant, FIRST_GRANT_FRAMES * account.frame_bytes)
            wanted = min(wanted, growing, GRANTED_SHARE * share)
            if account.last_grant and share <= LAST_GRANT_FRAMES * account.frame_bytes:
                wanted = share - message_bytes - overshoot
        least = LEAST_GRANT_FRAMES * account.frame_bytes
        if not account.last_grant:  # there must be enough for those that join later
            least = max(min(least, share - overshoot), 1)
        affordable = self._unpromised(account, now) - message_bytes - overshoot
        if self.repair_bytes:
            for_repairs = min(2 * self.repair_bytes / max(self._data_bytes, 1), 0.5)
            affordable = (affordable - 2 * message_bytes) * (1 - for_repairs)
        return int(max(min(max(wanted, least), affordable), 0))

    def _grant(self, account: Account, price: int, credit: int, now: float) -> Terms:
        terms = Terms(self.settings.policy, price, credit, account.tariff.toll * self.capped)
        if span := self._span(account, terms, now):
            terms = self._pricing.paced(account, terms, span)
        self.record(account, terms)
        account.frames_since_told = account.readings_since_told = 0
        account.last_grant = credit or account.last_grant
        return account.terms

    def _span(self, account: Account, terms: Terms, now: float) -> int:
        """The readings for which a credit has to last, or 0 if more is likely to be had."""
        if terms.policy != Policy.PUSH or not terms.credit or self.surcharge_steps:
            return 0
        granted = terms.credit + account.tariff.largest_frame + account.tariff.downlink
        if granted < LAST_GRANT_SHARE * self._even_share(account, now):
            return 0
        limits = ((self.allowance, self.outlook), (account.cap, account.outlook(now)))
        left_s = min(limit.seconds_left(outlook, now) for limit, outlook in limits if limit)
        return math.ceil(left_s * account.readings_per_s) if left_s < math.inf else 0

    def _unpromised(self, account: Account, now: float, upkeep: bool = False) -> float:
        """What is left for this device once the others have used all their credit."""
        left = math.inf
        if self.allowance and (self.allowance.budget.by_time or not upkeep):
            others = self.promised_bytes - account.promised_bytes + self._reserved_bytes
            left = self.allowance.left(self.outlook, now) - others
        if account.cap and (account.cap.budget.by_time or not upkeep):
            left = min(left, account.cap.left(account.outlook(now), now))
        return left
