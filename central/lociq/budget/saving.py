"""What the budget saves, which is all that it needs to go on after a restart."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from lociq.budget.account import Account
from lociq.budget.controller import BudgetController
from lociq.protocol import packets
from lociq.protocol.terms import Terms, Unit
from lociq.protocol.window import SpendingWindow

VERSION = 1


def save_budget(controller: BudgetController, now: float) -> str:
    """An equal part for each of the central's shares, so that they can be dealt out anew."""
    saved: dict[str, object] = {"version": VERSION}
    if (budget := controller.settings.budget) and budget.by_time:
        controller.turn_period(now)
        saved["period"] = [budget.per, controller.period[0]]
        saved["spent_bytes"] = controller.period_bytes / len(controller.settings.shares)
    return json.dumps(saved)


def restore_budget(controller: BudgetController, saved: Sequence[str], ledger_bytes: float) -> None:
    """Call it after the accounts are restored. `saved` has an entry for each share, and the ledger
    covers a period that they do not."""
    if not (controller.allocator and (budget := controller.allocator.budget).by_time):
        return
    shares = [json.loads(text) for text in saved if text]
    period = [budget.per, controller.period[0]]
    spent = sum(share["spent_bytes"] for share in shares if share.get("period") == period)
    by_devices = sum(account.period_bytes for account in controller.accounts)
    controller.period_bytes = max(spent, ledger_bytes, by_devices)
    controller.allocator.other_bytes = controller.period_bytes - by_devices


def save_account(controller: BudgetController, account: Account) -> dict[str, Any]:
    """JSON. The store keeps `data_bytes` and `upkeep_bytes` itself."""
    saved: dict[str, Any] = {
        "readings": account.readings,
        "packets": account.data_packets,
        "usage_bytes": account.usage_bytes,
        "terms": _pack_terms(account.terms),
        "settled": account.unconfirmed_packets is None and not account.terms_outdated,
    }
    for name, window in (("share", account.share), ("cap", account.cap)):
        if window:
            at = account.position(window, account.heard_at)
            saved[name] = [list(map(int, window.limit)), at, window.parts(at)]
    if account.share:
        saved["held"] = [account.held_bytes, controller.period[0], account.period_bytes]
    return saved


def restore_account(
    controller: BudgetController, account: Account, saved: Mapping[str, Any], now: float
) -> None:
    """The device has as long as ever to be heard again, however long the central was down."""
    account.readings, account.data_packets = int(saved["readings"]), saved.get("packets", 0)
    account.opened_at = min(account.opened_at, now - account.readings * account.period_s)
    if "terms" in saved:  # an agent of the first release had none
        account.usage_bytes, account.terms = saved["usage_bytes"], _unpack_terms(saved["terms"])
    share = _restore_window(account.share, saved.get("share"))
    account.share = share or account.share
    account.cap = _restore_window(account.cap, saved.get("cap")) or account.cap
    cap = controller.settings.device_cap
    # The first release saved what had been spent in the cap's calendar period.
    if account.cap and cap and cap.by_time and cap.period_around(now)[0] == saved.get("cap_start"):
        account.cap.add(saved["cap_used_bytes"], saved["cap_start"])
    if share and controller.allocator:
        held_bytes, period_start, period_bytes = saved["held"]
        share.limit = share.limit._replace(bytes=saved["share"][0][0])
        controller.allocator.hold(account, held_bytes)
        if period_start == controller.period[0]:
            controller.allocator.spend(account, period_bytes)
    limits = tuple(window.limit for window in account.windows())
    account.terms_outdated = not saved.get("settled") or account.terms.limits != limits
    controller.review_soon(now)


def _restore_window(fresh: SpendingWindow | None, saved: Any) -> SpendingWindow | None:
    """None unless the saved window is of the same period."""
    if not (fresh and saved):
        return None
    (_, period, unit), position, parts = saved
    if (period, Unit(unit)) != (fresh.limit.period, fresh.limit.unit):
        return None
    return SpendingWindow.from_parts(fresh.limit, parts, position)


@lru_cache(1024)
def _pack_terms(terms: Terms) -> str:
    return packets.encode_downlink(packets.DownlinkPacket(0, [terms])).hex()


@lru_cache(1024)
def _unpack_terms(text: str) -> Terms:
    (terms,) = packets.decode_downlink(bytes.fromhex(text)).frames
    assert isinstance(terms, Terms)
    return terms
