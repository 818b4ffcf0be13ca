"""The one place that books bytes, and that says whether more may be spent.

Devices keep to their limits by themselves, so the central has little to do. It gives each its
terms, keeps a copy of each one's windows to see what a request may cost, and has `shares` move
bytes from quiet devices to busy ones.
"""

import math
from functools import lru_cache

from lociq.budget.account import Account, assumed_costs
from lociq.budget.limit import Budget
from lociq.budget.purpose import Purpose
from lociq.budget.settings import BudgetSettings
from lociq.budget.shares import ShareAllocator, has_finished
from lociq.budget.summary import BudgetSummary
from lociq.protocol.frames import FromDevice, Gone, Keyframe, TermsTaken, Usage
from lociq.protocol.packets import UplinkPacket
from lociq.protocol.part import DevicePart
from lociq.protocol.terms import DOUBLING_STEPS, Limit, Terms, TermsFlags, Unit
from lociq.protocol.topics import SHARES
from lociq.protocol.window import SpendingWindow
from lociq.transport.costs import DEFAULT_OVERHEAD_BYTES

LEAST_WINDOW_BYTES, LEAST_WINDOW_READINGS = 4096, 256
"""A live budget per reading is kept over so many readings that it comes to at least this."""
REVIEW_S_PER_DEVICE = 0.002
"""A review stalls the central. This spaces those of a large fleet to under 1% of its time."""
REVIEW_AGAIN_READINGS = 32
SAMPLING_RESERVE = 1 / 2
"""What can wait leaves this share of a window's capacity to the states."""
ROLLOUT_SHARE = 1 / 8
"""A model that no operator has asked for may cost this share of what is left."""
INTRODUCTION_BYTES = 64
"""What each of a site's devices costs when the site joins."""
PACKETS_TO_CONFIRM = 2
"""The packet after new terms may have crossed them, and a sleeper's next one too."""
_MOST_LIMIT = 1 << 48
_BOOKED_FRAMES = {Usage, FromDevice, TermsTaken, Gone}
_CONFIRM = int(TermsFlags.CONFIRM)  # an operation on an IntFlag takes a microsecond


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
        self._review_at = math.inf
        budget, trace = settings.budget, settings.trace_readings
        self.allocator: ShareAllocator | None = None
        if budget and (budget.by_time or trace):
            self.allocator = ShareAllocator(budget, sum((trace or {}).values()), settings.devices)
        self.period = budget.period_around(now) if budget and budget.by_time else (0.0, math.inf)
        self._readings = 0
        self._reviewed_at = -math.inf
        self._counts_upkeep = bool(budget and budget.by_time)

    @property
    def slack(self) -> bool:
        """Whether every device has the bytes that it wants."""
        return not (self.allocator and self.allocator.is_short)

    # Devices.

    def open(self, device: str, now: float) -> Account:
        settings = self.settings
        account = Account(device, assumed_costs(settings.topics.prefix, len(device)), now, now)
        trace_readings = (settings.trace_readings or {}).get(device)
        if settings.budget:
            account.share = SpendingWindow(_limit(settings.budget, trace_readings))
        if settings.device_cap:
            account.cap = SpendingWindow(_limit(settings.device_cap, trace_readings))
        self.accounts[account] = None
        return account

    def close(self, account: Account, now: float) -> None:
        """The device has left for good. What it has spent stays spent."""
        del self.accounts[account]
        if self.allocator:
            self.allocator.close(account)
            self.review_soon(now)

    def expect(self, account: Account, part: DevicePart, devices: int) -> None:
        """The link's devices are to run this model, or one like it."""
        account.period_s = part.period_s / devices
        account.model_bytes = len(part.blob) + INTRODUCTION_BYTES * (devices - 1)

    def link(self, account: Account, keyframe: Keyframe, now: float) -> None:
        """A keyframe has been accepted. Call it before its packet is charged."""
        account.set_link(keyframe)
        self._confirm(account, keyframe.terms_serial, now)
        if keyframe.terms_serial < account.terms.serial:  # so that the answer repeats them
            account.unconfirmed_packets = account.unconfirmed_packets or 1
        if keyframe.boot != account.connection[0]:
            # It may have lost its disk, or have misjudged for how long it was off.
            account.is_new_start, account.needs_spent = True, bool(account.upkeep_bytes)
        account.connection, account.stopped_at = (keyframe.boot, keyframe.connection), math.inf

    def clock_stepped(self, step_s: float) -> None:
        """The central's clock has moved by so much, and no time has passed."""
        self._review_at += step_s
        self._reviewed_at += step_s
        for account in self.accounts:
            account.shift_clock(step_s)

    # Booking.

    def charge_up(self, account: Account, packet: UplinkPacket, length: int, now: float) -> None:
        has_stopped, throttled = False, packet.throttled
        for frame in packet.frames:
            if type(frame) not in _BOOKED_FRAMES:
                continue
            if type(frame) is Usage:
                self._charge(account, account.unseen_bytes(frame.wire_bytes, now), False, now)
            elif type(frame) is FromDevice:
                throttled |= frame.throttled
            elif type(frame) is TermsTaken:
                self._confirm(account, frame.serial, now)
            elif type(frame) is Gone:
                has_stopped = frame.orderly
        account.count(packet.readings, now)
        self._readings += packet.readings
        self._charge(account, account.costs.up(length), not packet.upkeep, now)
        is_short = throttled and not self.surcharge_steps
        if is_short or account.economises:
            account.note_shortage(now)
        if not (self.allocator and account.share):
            return
        if has_stopped:
            account.stopped_at, account.wants_more = now, False
            self.review_soon(now)
        elif is_short or account.is_running_low(now):
            self._ask_for_more(account, now)
        else:
            account.wants_more = False

    def charge_down(self, account: Account, length: int, is_data: bool, now: float) -> None:
        self._charge(account, account.costs.down(length), is_data, now)

    def charge_other(self, wire_bytes: float, now: float) -> None:
        """Book bytes that belong to no device."""
        self.turn_period(now)
        self.other_bytes += wire_bytes
        self.period_bytes += wire_bytes
        if self.allocator:
            self.allocator.other_bytes += wire_bytes

    def turn_period(self, now: float) -> None:
        if now >= self.period[1] and self.allocator:
            self.period, self.period_bytes = self.allocator.budget.period_around(now), 0.0
            self.allocator.other_bytes = 0.0
            for account in self.accounts:
                self.allocator.spend(account, -account.period_bytes)
            self.review_soon(now)

    # Terms.

    def _admit(self, account: Account, now: float) -> bool:
        """Whether a device without a share gets one now. If not, `tick` says when it has."""
        self.turn_period(now)
        if not self.allocator or has_finished(account):
            return True
        if not (admitted := self.allocator.admit(account, now)):
            account.note_shortage(now)
            self.review_soon(now)
        return admitted

    def terms_for(
        self, account: Account, wishes: Terms, now: float, always: bool = False
    ) -> Terms | None:
        """New terms, if any are due. `wishes` holds the policy, price, flags and watched columns.

        A device that has no share of the budget yet gets none, and must not be welcomed.
        """
        if self.allocator and not account.held_bytes and not self._admit(account, now):
            return None
        held, wait = account.terms, self.surcharge_steps and self._least_wait(wishes)
        is_same = (wishes is account.wishes or _agree(held, wishes)) and (
            held.least_wait_readings == wait or wait / 2 < held.least_wait_readings < 2 * wait
        )
        account.wishes = wishes
        were_lost = (account.unconfirmed_packets or 0) >= PACKETS_TO_CONFIRM + account.sleeps
        if is_same and not (always or were_lost or account.terms_outdated or account.needs_spent):
            return None
        windows = list(account.windows())
        is_cut = account.share is not None and account.share.limit.bytes < account.held_bytes
        overhead = self.settings.overhead_bytes
        account.terms = wishes._replace(
            serial=held.serial + 1,
            flags=wishes.flags | _CONFIRM if is_cut and self._counts_upkeep else wishes.flags,
            limits=tuple(window.limit for window in windows),
            least_wait_readings=wait,
            overhead_bytes=() if overhead == DEFAULT_OVERHEAD_BYTES else (overhead,),
            spent=tuple(w.parts(account.position(w, now)) for w in windows if account.needs_spent),
        )
        account.terms_outdated = account.needs_spent = False
        account.unconfirmed_packets = 0
        return account.terms

    def absence_s(self, waited_s: float, now: float) -> float:
        """For how long to send away a link that has waited in vain for a share.

        Each visit is paid from bytes that nobody holds. While those last, it stays away for as long
        as it has waited, so that it soon hears of a larger budget.
        """
        left_s = self.period[1] - now
        return min(waited_s, left_s) if self.allocator and self.allocator.free_bytes > 0 else left_s

    def _confirm(self, account: Account, serial: int, now: float) -> None:
        """The device holds the terms of that serial."""
        if serial > account.terms.serial:  # from a central that saved less than it had said
            account.terms, account.terms_outdated = account.terms._replace(serial=serial), True
        elif 0 < serial == account.terms.serial:
            account.unconfirmed_packets = None
            share = account.share
            is_cut = share and share.limit.bytes < account.held_bytes and not account.terms_outdated
            if self.allocator and share and is_cut:
                self.allocator.hold(account, share.limit.bytes)
                self.review_soon(now)

    def _ask_for_more(self, account: Account, now: float) -> None:
        if self.allocator and not account.wants_more:
            account.wants_more = True
            self.review_soon(now)

    def next_wake(self) -> float:
        return self._review_at

    def tick(self, now: float) -> list[Account]:
        """Return the accounts that may have new terms to be told."""
        self.turn_period(now)
        self._review_at, self._reviewed_at = math.inf, now
        changed = self.allocator.review(now) if self.allocator else []
        if self.allocator and self.allocator.is_short:  # a lease may end, or a device fall quiet
            self._review_at = now + self._review_interval_s()
        return list(dict.fromkeys(changed))

    def review_soon(self, now: float) -> None:
        rested_at = self._reviewed_at + REVIEW_S_PER_DEVICE * len(self.accounts)
        self._review_at = min(self._review_at, max(now, rested_at))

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
                    self._ask_for_more(account, now)
                return False
        account.approved_bytes += wire_bytes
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
            spent_bytes=self.period_bytes if self._counts_upkeep else 0.0,
            readings=sum(account.readings for account in accounts),
            data_bytes=sum(account.data_bytes for account in accounts),
            upkeep_bytes_per_s=upkeep * SHARES / len(settings.shares),
            other_bytes=self.other_bytes,
            links=len(accounts) * SHARES // len(settings.shares),
            short_links=sum(now < account.short_until for account in accounts),
        )

    def _charge(self, account: Account, wire_bytes: float, is_data: bool, now: float) -> None:
        account.charge(wire_bytes, is_data, now)
        if account.share and (is_data or self._counts_upkeep):
            if now >= self.period[1]:
                self.turn_period(now)
            self.period_bytes += wire_bytes
            if self.allocator:
                self.allocator.spend(account, wire_bytes)

    def _review_interval_s(self) -> float:
        period_s = next(iter(self.accounts)).period_s if self.accounts else 1.0
        rest_s = 10 * REVIEW_S_PER_DEVICE * len(self.accounts)
        return max(REVIEW_AGAIN_READINGS * period_s, rest_s, 1.0)

    def _least_wait(self, wishes: Terms) -> int:
        """In readings. A wait adds to the price, so this is as if that were raised by the steps."""
        return math.ceil(max(wishes.price, 1) * (2 ** (self.surcharge_steps / DOUBLING_STEPS) - 1))

    def _room(
        self, purpose: Purpose, account: Account, window: SpendingWindow, now: float
    ) -> float:
        limit, spare = window.limit, account.spare(window, now)
        if purpose not in (Purpose.SAMPLE, Purpose.SURPLUS):
            return spare - 2 * account.packet_bytes if limit.by_time else spare
        if limit.renews:
            upkeep = account.upkeep_bytes_per_s if limit.by_time else 0.0
            return spare - SAMPLING_RESERVE * window.capacity(upkeep)
        to_come = max(1 - account.readings_by(now) / limit.period, 0)
        kept_share = 1 if purpose is Purpose.SURPLUS else 1 - SAMPLING_RESERVE
        return spare - kept_share * limit.bytes * to_come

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


@lru_cache(256)
def _limit(budget: Budget, trace_readings: int | None) -> Limit:
    if budget.by_time:
        return Limit(int(min(budget.bytes, _MOST_LIMIT)), budget.period_s)
    readings = math.ceil(max(LEAST_WINDOW_READINGS, LEAST_WINDOW_BYTES / budget.bytes))
    unit = Unit.READINGS
    if trace_readings is not None:
        readings, unit = max(trace_readings, 1), Unit.TRACE_READINGS
    return Limit(int(min(budget.bytes * readings, _MOST_LIMIT)), readings, unit)


def _agree(held: Terms, wishes: Terms) -> bool:
    ours = wishes.policy, wishes.price_code, wishes.flags, wishes.watched, wishes.thresholds
    return ours == (
        held.policy,
        held.price_code,
        held.flags & ~_CONFIRM,
        held.watched,
        held.thresholds,
    )
