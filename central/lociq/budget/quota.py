"""One budget among several centrals. Each steers by its portion, as if that were the whole.

The portions in the database never add up to more than 1, and a central never uses more than the
database shows for it: it gives up bytes before it says so, and takes more only once that is
committed. So the cap holds while any of them is dead or cut off.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lociq.budget.controller import BudgetController
from lociq.protocol.topics import SHARES


class QuotaRequest(NamedTuple):
    """In fractions of the budget."""

    portion: float
    need: float
    """Spent, promised to devices, or set aside for their upkeep."""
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

    def __init__(self, controller: Any, granted: float) -> None:
        self._controller: BudgetController = getattr(controller, "controller", controller)
        budget = self._controller.settings.budget
        self._budget = budget if budget and budget.by_time else None
        self._even = len(self._controller.settings.shares) / SHARES
        self._grant: QuotaGrant | None = None
        self._use(granted if self._even < 1 else 1.0)

    @property
    def is_shared(self) -> bool:
        return self._budget is not None and self._even < 1

    def claim(self, now: float) -> QuotaRequest:
        """One at a time: `take` its answer before making another."""
        controller = self._controller
        weight = len(controller.accounts) + self._even
        if not (self.is_shared and self._budget and controller.allowance):
            return QuotaRequest(self._even, self._even, weight)
        unneeded = controller.allowance.left(controller.outlook, now) - controller.promised_bytes
        need, wanted = self._held - unneeded / self._budget.bytes, self._held
        if grant := self._grant:
            spare = max(1 - need - grant.others_need, 0.0)
            wanted = need + spare * weight / (weight + grant.others_weight)
        self._use(min(self._held, wanted))
        return QuotaRequest(wanted, need, weight)

    def take(self, grant: QuotaGrant) -> None:
        self._grant = grant
        self._use(grant.granted)

    def _use(self, portion: float) -> None:
        self._held = portion
        if self.is_shared and self._budget and (allowance := self._controller.allowance):
            allowance.budget = replace(self._budget, bytes=portion * self._budget.bytes)
