"""What the budget saves, which is all that it needs to go on after a restart."""

import json
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from lociq.budget.account import Account
from lociq.budget.controller import PACKETS_TO_CONFIRM, BudgetController
from lociq.protocol import packets
from lociq.protocol.terms import Limit, Terms
from lociq.protocol.window import SpendingWindow

VERSION = 1

_SavedWindow = tuple[Limit, float, tuple[int, ...]]
"""With a position, and its `parts` from there."""


class SavedAccount(Struct, omit_defaults=True, gc=False):
    """The store keeps `data_bytes` and `upkeep_bytes` itself."""

    readings: int
    packets: int = 0
    usage_bytes: float | None = None
    terms: str = ""
    settled: bool = False
    share: _SavedWindow | None = None
    cap: _SavedWindow | None = None
    held: tuple[float, float, float] | None = None
    """Its `held_bytes`, the start of the budget's period, and its `period_bytes`."""
    cap_start: float | None = None
    cap_used_bytes: float | None = None
    """The first release saved what had been spent in the cap's calendar period."""


def save_budget(controller: BudgetController, now: float) -> str:
    """An equal part for each of the central's shares, so that they can be dealt out anew."""
    saved: dict[str, object] = {"version": VERSION}
    if (budget := controller.settings.budget) and budget.by_time:
        controller.turn_period(now)
        saved["period"] = [budget.per, controller.period[0]]
        saved["spent_bytes"] = controller.period_bytes / len(controller.settings.shares)
    return json.dumps(saved)


def restore_budget(
    controller: BudgetController, saved: Sequence[str], ledger_bytes: float, now: float
) -> None:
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
    if controller.allocator.is_short:  # the budget may have been lowered
        controller.review_soon(now)


def save_account(controller: BudgetController, account: Account) -> SavedAccount:
    return SavedAccount(
        account.readings,
        account.data_packets,
        account.usage_bytes,
        _pack_terms(account.terms),
        account.unconfirmed_packets is None and not account.terms_outdated,
        _save_window(account, account.share) if account.share else None,
        _save_window(account, account.cap) if account.cap else None,
        (account.held_bytes, controller.period[0], account.period_bytes) if account.share else None,
    )


def restore_account(
    controller: BudgetController, account: Account, saved: SavedAccount, now: float
) -> None:
    """The device has as long as ever to be heard again, however long the central was down."""
    account.readings, account.data_packets = saved.readings, saved.packets
    account.opened_at = min(account.opened_at, now - account.readings * account.period_s)
    if saved.terms:  # an agent of the first release had none
        account.usage_bytes, account.terms = saved.usage_bytes, _unpack_terms(saved.terms)
    share = _restore_window(account.share, saved.share)
    account.share = share or account.share
    account.cap = _restore_window(account.cap, saved.cap) or account.cap
    cap = controller.settings.device_cap
    if account.cap and cap and cap.by_time and cap.period_around(now)[0] == saved.cap_start:
        account.cap.add(saved.cap_used_bytes or 0, saved.cap_start)
    if share and saved.share and saved.held and controller.allocator:
        share.limit, (held_bytes, period_start, period_bytes) = saved.share[0], saved.held
        controller.allocator.hold(account, held_bytes)
        if period_start == controller.period[0]:
            controller.allocator.spend(account, period_bytes)
    limits = tuple([window.limit for window in account.windows()])
    account.terms_outdated = account.terms.limits != limits
    account.unconfirmed_packets = None if saved.settled else PACKETS_TO_CONFIRM


def _save_window(account: Account, window: SpendingWindow) -> _SavedWindow:
    position = account.position(window, account.heard_at)
    return window.limit, position, window.parts(position)


def _restore_window(
    fresh: SpendingWindow | None, saved: _SavedWindow | None
) -> SpendingWindow | None:
    """None unless the saved window is of the same period."""
    if not (fresh and saved):
        return None
    limit, position, parts = saved
    if (limit.period, limit.unit) != (fresh.limit.period, fresh.limit.unit):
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
