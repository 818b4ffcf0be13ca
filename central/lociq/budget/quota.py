"""One budget among several centrals. Each steers by its portion, as if that were the whole.

The portions in the database never add up to more than 1, and a central never uses more than the
database shows for it: it gives up bytes before it says so, and takes more only once that is
committed. So the cap holds while any of them is dead or cut off.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lociq.budget.controller import BudgetController
from lociq.protocol.topics import SHARES


class QuotaRequest(NamedTuple):
    """In fractions of the budget."""

    portion: float
    need: float
    """Spent, held by devices, or waited for by new ones."""
    weight: float
    """What nobody needs yet is divided in proportion to this."""


class QuotaGrant(NamedTuple):
    granted: float
    others_need: float
    others_weight: float


def settle(claim: QuotaRequest, others: Sequence[QuotaRequest]) -> QuotaGrant:
    free = max(1 - sum(other.portion for other in others), 0.0)
    need, weight = sum(o.need for o in others), sum(o.weight for o in others)
    return QuotaGrant(min(claim.portion, free), need, weight)


class ShardQuota:
    """A budget per reading needs no dividing, as each central's own devices earn it."""

    def __init__(self, controller: BudgetController, granted: float) -> None:
        self._controller = controller
        self._even = len(controller.settings.shares) / SHARES
        self._grant: QuotaGrant | None = None
        self._wanted = granted
        self._allocator = controller.allocator if self._even < 1 else None
        if self._allocator:
            self._allocator.held_portion = self._allocator.wanted_portion = granted

    def claim(self, now: float) -> QuotaRequest:
        """One at a time: `take` its answer before making another."""
        weight, allocator = len(self._controller.accounts) + self._even, self._allocator
        if not allocator:
            return QuotaRequest(self._even, self._even, weight)
        self._controller.turn_period(now)
        committed = allocator.committed_bytes / allocator.total_bytes
        need = committed + allocator.waiting_bytes / allocator.total_bytes
        wanted = allocator.held_portion
        if grant := self._grant:
            fair, spare = weight / (weight + grant.others_weight), 1 - need - grant.others_need
            wanted = need + spare * fair if spare >= 0 else min(need, max(fair, need + spare))
        # What devices hold can be given up only once they have confirmed their cuts.
        portion = max(wanted, min(committed, allocator.held_portion))
        allocator.held_portion = min(allocator.held_portion, portion)
        allocator.wanted_portion = min(allocator.held_portion, wanted)
        self._wanted = wanted
        if allocator.is_short:
            self._controller.review_soon(now)
        return QuotaRequest(portion, need, weight)

    def take(self, grant: QuotaGrant) -> None:
        self._grant = grant
        if allocator := self._allocator:
            allocator.held_portion = grant.granted
            allocator.wanted_portion = min(grant.granted, self._wanted)
