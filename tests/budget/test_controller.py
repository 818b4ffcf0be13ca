"""The budget through its own interface, with no central around it."""

import random

import msgspec
import pytest

from lociq.budget import saving
from lociq.budget.controller import BudgetController
from lociq.budget.limit import Budget
from lociq.budget.purpose import Purpose
from lociq.budget.settings import BudgetSettings
from lociq.protocol import frames
from lociq.protocol.packets import UplinkPacket
from lociq.protocol.terms import Terms, TermsFlags

DAY_S = 86400
WISHES = Terms(price_code=64)


def controller_for(budget=None, now=0.0, **settings):
    return BudgetController(BudgetSettings(budget=budget and Budget.parse(budget), **settings), now)


def join(controller, name="a", now=0.0):
    """Return the account, and whether it was given terms."""
    account = controller.open(name, now)
    costs = 119, 120, 876, 11_520
    keyframe = frames.Keyframe(frames.Stamp(1, 1), 1, 1, 1, 0, 0, frames.NEVER, 3600, *costs)
    controller.link(account, keyframe, now)
    return account, controller.terms_for(account, WISHES, now, always=True)


def hear(controller, account, now, *contents, length=10, throttled=False):
    packet = UplinkPacket(0, contents, throttled=throttled)
    controller.charge_up(account, packet, length, now)


@pytest.mark.parametrize("purpose", sorted(Purpose, key=str))
def test_a_request_is_approved_only_while_its_bytes_are_left(purpose):
    controller = controller_for("1MB/day")
    account, _ = join(controller)
    payer = None if purpose in (Purpose.PEER, Purpose.ROLLOUT) else account
    assert controller.approve(purpose, 1000, 0.0, payer)
    controller.charge_down(account, 932_400, True, 0.0)  # 999,500 with its segments
    assert not controller.approve(purpose, 1000, 0.0, payer)


def test_a_device_cap_refuses_what_the_fleet_could_pay():
    controller = controller_for("1GB/day", devices=1, device_cap=Budget.parse("100kB/day"))
    account, _ = join(controller)
    assert not controller.approve(Purpose.FETCH, 200_000, 0.0, account)
    assert controller.approve(Purpose.FETCH, 20_000, 0.0, account)


def test_samples_leave_most_of_the_budget_to_what_cannot_wait():
    controller = controller_for("1MB/day", devices=1)
    account, _ = join(controller)
    approved = sum(controller.approve(Purpose.SAMPLE, 1000, 0.0, account) for _ in range(1000))
    assert 100 < approved < 400
    assert controller.approve(Purpose.FETCH, 300_000, 0.0, account)


def test_a_cut_frees_bytes_only_once_it_is_confirmed():
    controller = controller_for("1MB/day", devices=1)
    first, terms = join(controller)
    hear(controller, first, 0.0, frames.TermsTaken(terms.serial))
    second, terms = join(controller, "b", 1.0)
    assert terms is None
    assert controller.tick(controller.next_wake()) == [first]
    cut = controller.terms_for(first, WISHES, 2.0)
    assert cut.flags & TermsFlags.CONFIRM
    assert controller.terms_for(second, WISHES, 3.0, always=True) is None
    hear(controller, first, 4.0, frames.TermsTaken(cut.serial))
    assert controller.tick(controller.next_wake()) == [second]
    terms = controller.terms_for(second, WISHES, 5.0, always=True)
    assert cut.limits[0].bytes + terms.limits[0].bytes <= 1e6


def test_terms_that_cross_a_confirmation_are_not_repeated_for_ever():
    controller = controller_for("1MB/day")
    account, first = join(controller)
    on_their_way = [first, controller.terms_for(account, WISHES._replace(price_code=65), 0.0)]
    for _ in range(2):
        hear(controller, account, 1.0, frames.TermsTaken(on_their_way.pop(0).serial))
        assert controller.terms_for(account, WISHES._replace(price_code=65), 1.0) is None


def test_a_device_that_has_stopped_gives_way_to_one_that_waits():
    controller = controller_for("1MB/day", devices=1)
    first, terms = join(controller)
    hear(controller, first, 0.0, frames.TermsTaken(terms.serial), frames.Gone(1, 1, orderly=True))
    second, terms = join(controller, "b", 1.0)
    assert terms is None
    assert controller.tick(1.0) == [second]


@pytest.mark.parametrize("seed", range(4))
def test_the_limits_that_devices_may_hold_never_add_up_to_more_than_the_budget(seed):
    """Devices come, go, run short and miss terms. Each may hold any that it has not replaced."""
    rng, controller, held, offered = random.Random(seed), controller_for("2MB/month"), {}, {}
    raises, left = 0, set()

    def tell(account, terms):
        if terms:
            offered.setdefault(account, []).append(terms)

    for now in range(0, 30_000, 100):
        if len(controller.accounts) < 12 and rng.random() < 0.1:
            tell(*join(controller, f"d{now}", now))
        for account in rng.sample(list(offered), min(len(offered), 3)):
            contents = []
            if offered[account] and rng.random() < 0.7:
                held[account], offered[account] = offered[account][-1], []
                contents.append(frames.TermsTaken(held[account].serial))
            if leaves := rng.random() < 0.02:
                contents.append(frames.Gone(1, 1, orderly=True))
            hear(controller, account, now, *contents, throttled=rng.random() < 0.2)
            if leaves:
                left.add(account)
                del offered[account]
                held.pop(account, None)
            else:
                tell(account, controller.terms_for(account, WISHES, now))
        for account in controller.tick(now) if now >= controller.next_wake() else ():
            if account not in left:  # the central cannot reach the others
                tell(account, controller.terms_for(account, WISHES, now))
                raises += 1
        possible = ([*terms, *filter(None, [held.get(a)])] for a, terms in offered.items())
        assert sum(max(t.limits[0].bytes for t in terms) for terms in possible) <= 2e6
    assert raises > 5


def test_what_only_the_device_has_seen_is_booked_from_its_meter():
    controller = controller_for("1MB/day")
    account, _ = join(controller)
    hear(controller, account, 0.0, frames.Usage(900))
    hear(controller, account, 9.0, frames.Usage(900 + 129 + 5000))
    assert controller.summary(9.0).spent_bytes == 900 + 129 + 5000 + 129


def restarted(before, now, ledger_bytes=0, **settings):
    after = controller_for(str(before.settings.budget), now, **settings)
    for account in before.accounts:
        saved = msgspec.json.encode(saving.save_account(before, account))
        saved = msgspec.json.decode(saved, type=saving.SavedAccount)
        saving.restore_account(after, after.open(account.id, now), saved, now)
    shares = len(after.settings.shares)
    saving.restore_budget(after, [saving.save_budget(before, 2.0)] * shares, ledger_bytes, now)
    return after


def test_shares_and_bytes_spent_on_peers_outlive_a_restart():
    before = controller_for("20MB/month")
    account, terms = join(before)
    hear(before, account, 1.0, frames.TermsTaken(terms.serial), length=881)
    before.charge_other(3_280_000, 1.0)
    after = restarted(before, 3.0, ledger_bytes=1000)
    assert after.summary(3.0).spent_bytes == 3_281_000
    assert after.allocator.free_bytes == before.allocator.free_bytes
    assert after.terms_for(next(iter(after.accounts)), WISHES, 3.0) is None
    assert restarted(before, 3.0, shares=tuple(range(8))).summary(3.0).spent_bytes == 3_281_000 / 2


def test_what_was_saved_for_another_period_gives_way_to_the_ledger():
    before = controller_for("1MB/day")
    before.charge_other(900_000, 1.0)
    assert restarted(before, DAY_S + 5, ledger_bytes=700).summary(DAY_S + 5).spent_bytes == 700


def test_a_false_report_of_usage_takes_no_more_than_the_device_s_own_share():
    controller = controller_for("10MB/day", devices=10)
    liar, terms = join(controller)
    hear(controller, liar, 0.0, frames.TermsTaken(terms.serial), frames.Usage(900))
    hear(controller, liar, 1.0, frames.Usage(10**12))
    assert controller.summary(1.0).spent_bytes < 1.01 * terms.limits[0].bytes < 1.1e6
    assert all(join(controller, f"d{number}", 2.0)[1] for number in range(9))
    hear(controller, liar, 3.0, frames.Usage(1200))
    assert controller.summary(3.0).spent_bytes < 2000
