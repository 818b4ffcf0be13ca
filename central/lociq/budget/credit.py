"""Credit for devices of protocol version 1, which cannot keep limits themselves.

The central keeps their windows for them, and hands out what is spare as credit. A device stops by
itself when that is gone. Its upkeep is beyond the central's control, and comes off the spare bytes.
"""

from lociq.budget.account import Account
from lociq.protocol.part import DevicePart
from lociq.protocol.terms import DOUBLING_STEPS, Policy
from lociq.protocol.v1 import V1Terms

TERMS_BYTES = 22
LEAST_GRANT_FRAMES = 4
MOST_GRANT_BYTES = 1 << 27
GRANTED_SHARE = 0.5
"""Of the spare bytes. The rest stays for requests, repairs and a cut of the share."""


def needs_correction(held: V1Terms, wanted: V1Terms, capped: bool, overloaded: bool) -> bool:
    """An overloaded central cannot afford to tell every device of every small step in price."""
    steps = abs(held.price_code - wanted.price_code) if held.policy == Policy.PUSH else 0
    is_mispriced = steps >= (DOUBLING_STEPS if overloaded else 1)
    return held.policy != wanted.policy or bool(held.frame_overhead_bytes) != capped or is_mispriced


def with_credit(terms: V1Terms, account: Account, is_admitted: bool, now: float) -> V1Terms:
    """New credit replaces the old."""
    spare = min(account.spare(window, now) for window in account.windows())
    spare += account.promised_bytes - account.approved_bytes
    spare -= account.costs.down(TERMS_BYTES) + account.v1_largest_frame_bytes
    least = LEAST_GRANT_FRAMES * account.packet_bytes
    credit = min(max(GRANTED_SHARE * spare, least), MOST_GRANT_BYTES)
    counts_upkeep = any(window.limit.by_time for window in account.windows())
    waking = account.costs.connection_bytes if account.sleeps and counts_upkeep else 0
    return terms._replace(
        credit=int(credit) if is_admitted and spare >= least else 0,
        # A long packet's length takes a second byte.
        frame_overhead_bytes=account.costs.uplink_bytes + 1 + waking,
    )


def largest_evidence_bytes(part: DevicePart, policy: Policy) -> int:
    books = filter(None, (part.codebook, part.onnx_codebook))
    delta_bytes = max(book.components * (book.value_bits + 2) // 8 + 1 for book in books)
    sends_readings = part.second_opinion or policy in (Policy.RAW, Policy.CASCADE)
    return max(delta_bytes, 4 * part.codebook.features) if sends_readings else delta_bytes
