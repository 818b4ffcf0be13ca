"""Dividing the fleet's budget into the devices' shares.

Each device keeps to its share by itself, so the budget holds as long as the shares, and what has
been spent beyond them, add up to no more than it. A share is raised only from bytes that nobody
holds, and a cut frees bytes only once the device has confirmed it. A device that is gone holds
nothing but what it has spent.

Every change of a share costs a message. So a device is raised only when it runs short, and others
are cut only when the free bytes do not suffice. The aim is max-min fairness.
"""

import math

import numpy as np

from lociq.budget.account import Account
from lociq.budget.limit import Budget
from lociq.common.arrays import Floats
from lociq.protocol.frames import lease_s
from lociq.protocol.terms import Limit
from lociq.transport.upkeep import joining_bytes

POOL_SHARE = 1 / 16
"""Of a budget per time, what is kept for devices that join unannounced."""
PEER_SHARE = 1 / 4
"""What is kept for other centrals, once this one has asked to send them anything."""
RESTART_S = 600.0
"""A device that has stopped in order keeps its share for so long, as it may only be restarting,
unless another is waiting for one."""
GROWTH = 4
"""A share is raised at most so many times at once, so that little lies idle."""
LEAST_CHANGE = 1 / 8
LEAST_RAISE_PACKETS, LEAST_CUT_PACKETS = 2, 8
"""A change must be worth the packets that announce and confirm it."""


class ShareAllocator:
    """For a budget per time, or per reading of a replay. Without a known end, a budget per reading
    needs no dividing, as each device earns its own."""

    def __init__(self, budget: Budget, trace_readings: int, devices: int | None) -> None:
        self.budget = budget
        self.held_portion = self.wanted_portion = 1.0
        """Of the budget, where several centrals divide it."""
        self.other_bytes = 0.0
        """Spent in this period, and by no present device."""
        self.serves_peers = False
        self.total_bytes = budget.bytes * (1 if budget.by_time else trace_readings)
        self._devices = devices or 0
        self._holders: dict[Account, None] = {}
        self._waiting: dict[Account, None] = {}
        self._committed_bytes = 0.0

    @property
    def committed_bytes(self) -> float:
        return self._committed_bytes + self.other_bytes

    @property
    def free_bytes(self) -> float:
        return self.held_portion * self.total_bytes - self.committed_bytes

    @property
    def waiting_bytes(self) -> float:
        """What the devices without a share need."""
        return sum(map(self._decent_share, self._waiting))

    def spend(self, account: Account, wire_bytes: float) -> None:
        before, held = account.period_bytes, account.held_bytes
        account.period_bytes += wire_bytes
        if before > held or account.period_bytes > held:
            self._committed_bytes += _commitment(account) - max(before, held)

    def hold(self, account: Account, held_bytes: float) -> None:
        before = _commitment(account)
        account.held_bytes = held_bytes
        self._committed_bytes += _commitment(account) - before
        self._waiting.pop(account, None)
        if held_bytes:
            self._holders[account] = None
        else:
            self._holders.pop(account, None)

    def close(self, account: Account) -> None:
        self.hold(account, 0)
        self.other_bytes += account.period_bytes
        self.spend(account, -account.period_bytes)

    def admit(self, account: Account, now: float) -> bool:
        """Give a share to a device that holds none. False if it has to wait for others' cuts."""
        assert account.share
        room = self.free_bytes + account.period_bytes
        claimants = len(self._holders) + len(self._waiting) + (account not in self._waiting)
        even = self._supply() / max(self._devices, claimants)
        if not self.budget.by_time:
            wanted = needed = self.budget.bytes * account.share.limit.period
        else:
            decent = min(self._decent_share(account), even)
            wanted = even if len(self._holders) < self._devices else min(room / 8, 8 * decent, even)
            least = self._least_share(account, now)
            needed = max(decent, least)
            # Under a lower limit than it had, a device that returns could not even say so.
            if room < max(decent / 2, least):
                self._waiting[account] = None
                return False
        self._set_share(account, min(max(wanted, needed), room))
        return True

    def review(self, now: float) -> list[Account]:
        """Return the devices that have a new share. It takes O(n log n)."""
        for account in [*self._holders, *self._waiting]:
            if self._is_gone(account, now):
                self.hold(account, 0)
        changed = [account for account in list(self._waiting) if self.admit(account, now)]
        targets = dict(zip(self._holders, self._targets(now), strict=True))
        lacking = self.waiting_bytes + self.committed_bytes - self.wanted_portion * self.total_bytes
        for account in sorted(targets, key=_share):
            share = _share(account)
            wanted = min(targets[account], GROWTH * max(share, account.model_bytes))
            least = share + max(LEAST_CHANGE * share, LEAST_RAISE_PACKETS * account.packet_bytes)
            if account.wants_more and wanted >= least:
                lacking += wanted - share
                if (room := self._room(account)) >= least:
                    self._set_share(account, min(wanted, room))
                    changed.append(account)
        if lacking + self._kept_bytes() > 1:
            changed += [account for account in targets if self._cut(account, targets[account], now)]
        return changed

    @property
    def is_short(self) -> bool:
        is_overdrawn = self.committed_bytes > self.wanted_portion * self.total_bytes + 1
        return is_overdrawn or bool(self._waiting) or any(a.wants_more for a in self._holders)

    def _targets(self, now: float) -> list[float]:
        """Each holder's max-min fair share, with what nobody needs spread evenly."""
        holders = self._holders
        needs = [math.inf if a.wants_more else self._need(a, now) for a in holders]
        needs += [math.inf] * max(len(self._waiting), self._expected_devices())
        held = sum(map(_commitment, holders))
        supply = self._supply() - (self._committed_bytes - held)
        level = water_level(np.array(needs), supply)
        unneeded = (supply - sum(needs)) / len(needs) if needs and level == math.inf else 0.0
        return [min(need, level) + unneeded / 2 for need in needs[: len(holders)]]

    def _room(self, account: Account) -> float:
        """The most that its share can be now, with enough left for those that are announced."""
        even = self._supply() / max(self._devices, 1)
        kept = self._kept_bytes() + self._expected_devices() * even / 2
        return self.free_bytes - kept + _commitment(account)

    def _expected_devices(self) -> int:
        """Those that were announced and hold no share. In a replay, they have finished."""
        return max(self._devices - len(self._holders), 0) if self.budget.by_time else 0

    def _supply(self) -> float:
        return self.wanted_portion * self.total_bytes - self.other_bytes - self._kept_bytes()

    def _kept_bytes(self) -> float:
        share = PEER_SHARE if self.serves_peers else 0.0
        if self.budget.by_time and len(self._holders) > self._devices:
            share += POOL_SHARE
        return share * self.wanted_portion * self.total_bytes

    def _need(self, account: Account, now: float) -> float:
        """Twice what it will spend at its pace so far, since events come in bursts."""
        assert account.share
        period, spent = account.share.limit.period, account.share.spent
        if not self.budget.by_time:
            to_come = max(period - account.readings, 0) / max(account.readings, 1)
            return spent + 2 * to_come * (spent + account.packet_bytes)
        data_bytes = min(spent, account.data_bytes) + account.packet_bytes
        periods = min(max(now - account.opened_at, account.heartbeat_s) / period, 1)
        return self._decent_share(account) + data_bytes * 2 / periods

    def _decent_share(self, account: Account) -> float:
        """Pays for the device's upkeep as it is set, and for its model at once."""
        limit = Limit(0, self.budget.period_s)
        joining = 3 * (joining_bytes(limit, account.costs) + account.model_bytes)
        return joining + 1.1 * account.upkeep_bytes_per_s * limit.period

    def _least_share(self, account: Account, now: float) -> float:
        """Below this, what the device has already spent would leave it without heartbeats."""
        window = account.share
        assert window
        if not self.budget.by_time:
            return window.spent + account.approved_bytes + 2 * account.packet_bytes
        kept = joining_bytes(Limit(0, 1), account.costs) + account.approved_bytes
        return 1.25 * max(window.least_limit(now, kept), 2 * kept)

    def _cut(self, account: Account, target: float, now: float) -> bool:
        share = _share(account)
        most = share - max(LEAST_CHANGE * share, LEAST_CUT_PACKETS * account.packet_bytes)
        if target > most or (target := max(target, self._least_share(account, now))) > most:
            return False
        self._set_share(account, target)
        return True

    def _set_share(self, account: Account, share_bytes: float) -> None:
        assert account.share
        if share_bytes >= 2 * account.held_bytes:
            account.short_until = -math.inf
        account.share.limit = account.share.limit._replace(bytes=max(int(share_bytes), 1))
        account.terms_outdated, account.wants_more = True, False
        self.hold(account, max(account.held_bytes, account.share.limit.bytes))

    def _is_gone(self, account: Account, now: float) -> bool:
        if self.budget.by_time:
            lease_ends_at = account.heard_at + 2 * lease_s(account.heartbeat_s)
            grace_s = 0.0 if self._waiting else RESTART_S
            return now > min(lease_ends_at, account.stopped_at + grace_s)
        return has_finished(account)


def has_finished(account: Account) -> bool:
    """Whether a replayed device has taken its last reading."""
    limit = account.share and account.share.limit
    return bool(limit and not limit.renews and account.readings >= limit.period)


def water_level(demands: Floats, supply: float) -> float:
    """The level L at which Σ min(demand, L) = supply: max-min fairness. Infinite if all fit."""
    if demands.sum() <= supply:
        return math.inf
    ordered = np.minimum(np.sort(demands), max(supply, 0))
    below = np.cumsum(ordered) - ordered
    levels = (supply - below) / np.arange(len(ordered), 0, -1)
    return max(float(levels[np.argmax(levels <= ordered)]), 0.0) if len(levels) else 0.0


def _share(account: Account) -> float:
    return account.share.limit.bytes if account.share else 0


def _commitment(account: Account) -> float:
    return max(account.held_bytes, account.period_bytes)
