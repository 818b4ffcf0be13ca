"""The one place that books bytes, and that says whether more may be spent.

Devices keep to their limits by themselves, so the central has little to do. It gives each its
terms, keeps a copy of each one's windows to see what a request may cost, and has `shares` move
bytes from quiet devices to busy ones.
"""

import math

from lociq.budget.account import Account
from lociq.budget.limit import Budget
from lociq.budget.purpose import Purpose
from lociq.budget.settings import BudgetSettings
from lociq.budget.shares import ShareAllocator, has_finished
from lociq.budget.summary import BudgetSummary
from lociq.protocol.frames import DEFAULT_KEEPALIVE_S
from lociq.protocol.terms import DOUBLING_STEPS, Limit, Terms, TermsFlags, Unit
from lociq.protocol.topics import SHARES
from lociq.protocol.window import SpendingWindow
from lociq.transport.costs import DEFAULT_OVERHEAD_BYTES, mqtt_costs

LEAST_WINDOW_BYTES, LEAST_WINDOW_READINGS = 4096, 256
"""A live budget per reading is kept over so many readings that it comes to at least this."""
REVIEW_S_PER_DEVICE = 0.002
"""A review stalls the central. This spaces those of a large fleet to under 1% of its time."""
REVIEW_AGAIN_READINGS = 32
SAMPLING_RESERVE = 1 / 4
"""What can wait leaves this share of a limit to the states."""
ROLLOUT_SHARE = 1 / 8
"""A model that no operator has asked for may cost this share of what is left."""
MOST_UNSEEN_BYTES = 1 << 30
_MOST_LIMIT = 1 << 48


class BudgetController:
    def __init__(self, settings: BudgetSettings, now: float) -> None:
        self.settings = settings
        self.accounts: dict[Account, None] = {}
        self.surcharge_steps = 0
        """While the central is overloaded: by how many eighths of a doubling devices slow down."""
        self.other_bytes = 0.0
        """Spent on no device since this central started."""
        self.period_bytes = 0.0
        """All that counts against the budget in its present period."""
        self.review_at = math.inf
        budget, trace = settings.budget, settings.trace_readings
        self.allocator: ShareAllocator | None = None
        if budget and (budget.by_time or trace):
            self.allocator = ShareAllocator(budget, sum((trace or {}).values()), settings.devices)
        self.period = budget.period_around(now) if budget and budget.by_time else (0.0, math.inf)
        self._readings = 0
        self._reviewed_at = -math.inf
        self._counts_upkeep = bool(budget and budget.by_time)

    @property
    def capped(self) -> bool:
        return bool(self.settings.budget or self.settings.device_cap)

    # Devices.

    def open(self, device: str, now: float) -> Account:
        settings = self.settings
        costs = mqtt_costs(settings.topics, device, keepalive_s=DEFAULT_KEEPALIVE_S)
        account = Account(device, costs, now, now)
        account.share, account.cap = (
            self._window(b, device) for b in (settings.budget, settings.device_cap)
        )
        self.accounts[account] = None
        return account

    def close(self, account: Account) -> None:
        """The device has left for good. What it has spent stays spent."""
        del self.accounts[account]
        if self.allocator:
            self.allocator.close(account)

    def release(self, account: Account, now: float) -> None:
        """The device has stopped, and will wait for new terms before it spends on news."""
        if self.allocator and (self._counts_upkeep or has_finished(account)):
            self.allocator.hold(account, 0)
            self.review_soon(now)

    # Booking.

    def charge(self, account: Account, wire_bytes: float, is_data: bool, now: float) -> None:
        if is_data:
            account.data_bytes += wire_bytes
            account.data_packets += 1
        else:
            account.upkeep_bytes += wire_bytes
        if account.usage_bytes is not None:
            account.usage_bytes += wire_bytes
        if account.share or account.cap:
            self._charge_limits(account, wire_bytes, is_data, now)

    def charge_other(self, wire_bytes: float, now: float) -> None:
        """Book bytes that belong to no device."""
        self.turn_period(now)
        self.other_bytes += wire_bytes
        self.period_bytes += wire_bytes
        if self.allocator:
            self.allocator.other_bytes += wire_bytes

    def heard(self, account: Account, readings: int, throttled: bool, now: float) -> None:
        """A packet has come from the device, and has been charged."""
        account.count(readings, now)
        account.throttled, account.approved_bytes = throttled, 0.0
        self._readings += readings
        if account.unconfirmed_packets is not None:
            account.unconfirmed_packets += 1
        if (share := account.share) and self.allocator:
            is_short = throttled and not self.surcharge_steps
            if not (is_short or self._is_running_low(account, share, now)):
                account.wants_more = False
            else:
                self.ask_for_more(account, now)

    def reconcile(self, account: Account, usage_bytes: int, now: float) -> None:
        """Take the device's own meter, before its packet is charged. Only that sees connections,
        keepalives and lost packets. A meter that has gone back belongs to a lost spool."""
        expected, account.usage_bytes = account.usage_bytes, None
        unseen = usage_bytes - (expected or 0)
        if expected is None:  # what it spent before this central knew it may be of any period
            unseen = min(unseen, 2 * account.costs.connection_bytes)
            account.lost_count |= bool(account.data_bytes)
        elif usage_bytes < expected / 2:
            unseen, account.lost_count = usage_bytes, True
        self.charge(account, min(max(unseen, -account.upkeep_bytes), MOST_UNSEEN_BYTES), False, now)
        account.usage_bytes = usage_bytes

    def turn_period(self, now: float) -> None:
        if now >= self.period[1] and self.allocator:
            self.period, self.period_bytes = self.allocator.budget.period_around(now), 0.0
            self.allocator.other_bytes = 0.0
            for account in self.accounts:
                self.allocator.spend(account, -account.period_bytes)
            self.review_soon(now)

    # Terms.

    def admit(self, account: Account, now: float) -> bool:
        """Whether the device has a share of the budget. If not, `review` says when it has."""
        self.turn_period(now)
        if not self.allocator or account.held_bytes or has_finished(account):
            return True
        if not (admitted := self.allocator.admit(account, now)):
            self.review_soon(now)
        return admitted

    def terms_for(
        self, account: Account, wishes: Terms, now: float, welcome: bool = False
    ) -> Terms | None:
        """New terms, if any are due. `wishes` holds the policy, price, flags and watched columns.

        A device that has not been admitted gets none, and must not be welcomed.
        """
        if not self.admit(account, now):
            return None
        held, wait = account.terms, self._least_wait(wishes)
        is_same = (
            (held.policy, held.price_code, held.watched)
            == (wishes.policy, wishes.price_code, wishes.watched)
            and held.flags & ~_CONFIRM == wishes.flags
            and not (account.terms_outdated or account.lost_count)
            and (held.least_wait_readings == wait or wait / 2 < held.least_wait_readings < 2 * wait)
        )
        # The packet after the terms may have crossed them, but not the one after that.
        if is_same and not welcome and (account.unconfirmed_packets or 0) < 2 + account.sleeps:
            return None
        windows = list(account.windows())
        is_cut = account.share is not None and account.share.limit.bytes < account.held_bytes
        overhead = self.settings.overhead_bytes
        account.terms = wishes._replace(
            serial=held.serial + 1,
            flags=wishes.flags | _CONFIRM * (is_cut and self._counts_upkeep),
            limits=tuple(window.limit for window in windows),
            least_wait_readings=wait,
            overhead_bytes=(overhead,) * (overhead != DEFAULT_OVERHEAD_BYTES),
            spent=tuple(w.parts(account.position(w, now)) for w in windows if account.lost_count),
        )
        account.terms_outdated = account.lost_count = False
        account.unconfirmed_packets = 0
        return account.terms

    def confirm(self, account: Account, serial: int, now: float) -> None:
        """The device holds the terms of that serial."""
        if serial > account.terms.serial:  # from a central that saved less than it had said
            account.terms, account.terms_outdated = account.terms._replace(serial=serial), True
        elif serial < account.terms.serial:
            account.unconfirmed_packets = account.unconfirmed_packets or 1
        elif serial:
            account.unconfirmed_packets = None
            share = account.share
            is_cut = share and share.limit.bytes < account.held_bytes and not account.terms_outdated
            if self.allocator and share and is_cut:
                self.allocator.hold(account, share.limit.bytes)
                self.review_soon(now)

    def ask_for_more(self, account: Account, now: float) -> None:
        if self.allocator and not account.wants_more:
            account.wants_more = True
            self.review_soon(now)

    def review(self, now: float) -> list[Account]:
        """Due at `review_at`. Return the accounts that have new terms to be told."""
        self.turn_period(now)
        self.review_at, self._reviewed_at = math.inf, now
        if not self.allocator:
            return []
        changed = self.allocator.review(now)
        if self.allocator.is_short:  # a lease may run out, or a device turn out to be quiet
            period_s = min((account.period_s for account in self.accounts), default=1.0)
            rest_s = 10 * REVIEW_S_PER_DEVICE * len(self.accounts)
            self.review_at = now + max(REVIEW_AGAIN_READINGS * period_s, rest_s, 1.0)
        return changed

    # Spending.

    def approve(
        self, purpose: Purpose, wire_bytes: float, now: float, account: Account | None = None
    ) -> bool:
        """May these bytes be spent? What is then really sent still has to be charged."""
        self.turn_period(now)
        if account is None:
            return self._approve_for_fleet(purpose, wire_bytes, now)
        for window in account.windows():
            if wire_bytes > self._room(purpose, account, window, now):
                if window is account.share and purpose is not Purpose.SURPLUS:
                    self.ask_for_more(account, now)
                return False
        account.approved_bytes += wire_bytes * (purpose is not Purpose.DOWNLOAD)
        return not self.allocator or account.held_bytes > 0

    def pace(self, now: float, account: Account | None = None) -> float:
        """The bytes of data per second that the fleet's budget allows, or the account's own cap."""
        budget = self.settings.budget
        if account or not budget:
            return account.pace(account.cap, now) if account else math.inf
        self.turn_period(now)
        present = [a for a in self.accounts if a.held_bytes or not self.allocator]
        if budget.by_time:
            upkeep = sum(account.upkeep_bytes_per_s for account in present)
            return max(self._left_bytes(budget) / (self.period[1] - now) - upkeep, 0.0)
        per_reading = budget.bytes
        if trace := self.settings.trace_readings:
            to_come = sum(trace.values()) - sum(a.readings_by(now) for a in self.accounts)
            per_reading = max(self._left_bytes(budget), 0.0) / max(to_come, 1)
        return per_reading * sum(account.readings_per_s for account in present)

    def summary(self, now: float) -> BudgetSummary:
        self.turn_period(now)
        settings, accounts = self.settings, self.accounts
        present = (a for a in accounts if now < a.heard_at + 1.5 * a.heartbeat_s)
        upkeep = sum(a.upkeep_bytes_per_s for a in present if a.held_bytes or not self.allocator)
        return BudgetSummary(
            budget=settings.budget,
            device_cap=settings.device_cap,
            spent_bytes=self.period_bytes * self._counts_upkeep,
            readings=sum(account.readings for account in accounts),
            data_bytes=sum(account.data_bytes for account in accounts),
            upkeep_bytes_per_s=upkeep * SHARES / len(settings.shares),
            other_bytes=self.other_bytes,
            surcharge_steps=self.surcharge_steps,
        )

    def _window(self, budget: Budget | None, device: str) -> SpendingWindow | None:
        if not budget:
            return None
        if budget.by_time:
            return SpendingWindow(Limit(int(min(budget.bytes, _MOST_LIMIT)), budget.period_s))
        readings = math.ceil(max(LEAST_WINDOW_READINGS, LEAST_WINDOW_BYTES / budget.bytes))
        unit = Unit.READINGS
        if (trace := self.settings.trace_readings) and device in trace:
            readings, unit = max(trace[device], 1), Unit.TRACE_READINGS
        return SpendingWindow(Limit(int(min(budget.bytes * readings, _MOST_LIMIT)), readings, unit))

    def _charge_limits(
        self, account: Account, wire_bytes: float, is_data: bool, now: float
    ) -> None:
        self.turn_period(now)
        for window in account.windows():
            if window.limit.unit == Unit.SECONDS:
                window.add(wire_bytes, now)
            elif is_data:
                window.add(wire_bytes, account.readings)
        if account.share and (is_data or self._counts_upkeep):
            self.period_bytes += wire_bytes
            if self.allocator:
                self.allocator.spend(account, wire_bytes)

    def _is_running_low(self, account: Account, share: SpendingWindow, now: float) -> bool:
        """A device that has had to space its heartbeats is short too."""
        limit = share.limit
        if limit.unit != Unit.SECONDS:
            return False
        if account.upkeep_bytes_per_s * limit.period > 0.45 * limit.bytes:
            return True
        return share.spent > limit.bytes / 8 and account.spare(share, now) < limit.bytes / 8

    def review_soon(self, now: float) -> None:
        rested_at = self._reviewed_at + REVIEW_S_PER_DEVICE * len(self.accounts)
        self.review_at = min(self.review_at, max(now, rested_at))

    def _least_wait(self, wishes: Terms) -> int:
        """In readings. A wait adds to the price, so this is as if that were raised by the steps."""
        if not self.surcharge_steps:
            return 0
        return math.ceil(max(wishes.price, 1) * (2 ** (self.surcharge_steps / DOUBLING_STEPS) - 1))

    def _room(
        self, purpose: Purpose, account: Account, window: SpendingWindow, now: float
    ) -> float:
        limit, spare = window.limit, account.spare(window, now)
        if purpose is Purpose.DOWNLOAD:  # it cannot come in pieces, so it may take all that is left
            if limit.unit != Unit.SECONDS:
                return math.inf
            return limit.bytes - window.spent - account.upkeep_bytes_per_s * limit.period
        if purpose not in (Purpose.SAMPLE, Purpose.SURPLUS):
            return spare - 2 * account.packet_bytes * (limit.unit == Unit.SECONDS)
        if limit.unit != Unit.TRACE_READINGS:
            return spare - SAMPLING_RESERVE * limit.bytes
        to_come = max(1 - account.readings_by(now) / limit.period, 0)
        return spare - limit.bytes * to_come * (
            1 if purpose is Purpose.SURPLUS else 1 - SAMPLING_RESERVE
        )

    def _approve_for_fleet(self, purpose: Purpose, wire_bytes: float, now: float) -> bool:
        if not (budget := self.settings.budget):
            return True
        if purpose is Purpose.ROLLOUT:  # only a budget per time counts downloads
            return not budget.by_time or wire_bytes <= ROLLOUT_SHARE * self._left_bytes(budget)
        if not self.allocator:
            return wire_bytes <= self._left_bytes(budget)
        self.allocator.serves_peers = True
        if not (approved := wire_bytes <= self.allocator.free_bytes):
            self.review_soon(now)
        return approved

    def _left_bytes(self, budget: Budget) -> float:
        if not self.allocator:
            return budget.bytes * self._readings - self.period_bytes
        return self.allocator.held_portion * self.allocator.total_bytes - self.period_bytes


_CONFIRM = int(TermsFlags.CONFIRM)  # an operation on an IntFlag takes a microsecond
