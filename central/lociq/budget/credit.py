"""Credit for devices of protocol version 1, which cannot keep limits themselves.

The central keeps their windows for them, and hands out what is spare as credit. A device stops by
itself when that is gone. Its upkeep is beyond the central's control, and comes off the spare bytes.
"""

import math

from lociq.budget.account import Account
from lociq.budget.controller import BudgetController
from lociq.protocol.terms import DOUBLING_STEPS, PRICES, Policy, Terms, Unit
from lociq.protocol.v1 import V1Terms

TERMS_BYTES = 22
LEAST_GRANT_FRAMES = 4
MOST_GRANT_BYTES = 1 << 27
GRANTED_SHARE = 0.5
"""Of the spare bytes. The rest stays for requests, repairs and a cut of the share."""


def v1_terms_for(
    controller: BudgetController, account: Account, wishes: Terms, now: float, opening: bool = False
) -> V1Terms | None:
    """Terms that are worth a message, if there are any. `opening` ones ride on a model.

    The caller keeps `account.v1_terms` and `account.v1_largest_frame_bytes` up to date.
    """
    held = account.v1_terms = account.v1_terms or V1Terms(wishes.policy, 0, 0)
    price = min(wishes.price_code + controller.surcharge_steps, len(PRICES) - 1)
    is_admitted = controller.admit(account, now)
    is_wrong = (
        opening
        or held.policy != wishes.policy
        or bool(held.frame_overhead_bytes) != controller.capped
        or (
            held.policy == Policy.PUSH
            and held.price_code != price
            and not controller.surcharge_steps
        )
        or (held.policy == Policy.PUSH and abs(held.price_code - price) >= DOUBLING_STEPS)
    )
    if held.credit and not is_wrong:
        return None
    if not controller.capped:
        account.v1_terms = V1Terms(wishes.policy, price)
        return account.v1_terms
    credit = _credit(account, now) * is_admitted
    if not (credit or is_wrong):
        controller.ask_for_more(account, now)
        return None
    counts_upkeep = any(window.limit.unit == Unit.SECONDS for window in account.windows())
    waking = account.costs.connection_bytes * (account.sleeps and counts_upkeep)
    overhead = account.costs.uplink_bytes + 1 + waking  # a long packet's length takes a second byte
    account.v1_terms = V1Terms(wishes.policy, price, credit, overhead)
    return account.v1_terms


def _credit(account: Account, now: float) -> int:
    """New credit replaces the old."""
    spare = min((account.spare(window, now) for window in account.windows()), default=math.inf)
    spare += account.promised_bytes - account.approved_bytes
    spare -= account.costs.down(TERMS_BYTES) + account.v1_largest_frame_bytes
    least = LEAST_GRANT_FRAMES * account.packet_bytes
    return int(min(max(GRANTED_SHARE * spare, least), MOST_GRANT_BYTES)) if spare >= least else 0
