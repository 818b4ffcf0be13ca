"""Whether sleeping between packets would make a device's month cheaper."""

from lociq.budget.limit import format_bytes
from lociq.sim.options import ReplayOptions
from lociq.sim.outcome import MONTH_S, Outcome
from lociq.sim.scores import DAY_S


def with_sleep_advice(outcome: Outcome, options: ReplayOptions) -> Outcome:
    """A sleeper saves its keepalives, and pays for a connection at each exchange."""
    costs = options.costs("d0", "", again=True)
    plan, device = options.upkeep(len(outcome.bills)), options.device
    is_set_by_cap = (plan.sleeps, plan.heartbeat_s) != (device.sleeps, device.heartbeat_s)
    if costs.datagram or (is_set_by_cap and plan.sleeps):
        return outcome
    needed_per_s = outcome.bill.exchanges / outcome.bill.powered_s
    paying_per_s = costs.keepalive_bytes_per_s / costs.connection_bytes
    saved_bytes = (paying_per_s - needed_per_s) * costs.connection_bytes * MONTH_S
    verdict = "pays: it saves" if saved_bytes > 0 else "does not pay: it adds"
    headline = (
        f"{verdict} {format_bytes(abs(saved_bytes))} a month. "
        f"At {format_bytes(costs.connection_bytes)} each, it pays below "
        f"{paying_per_s * DAY_S:,.0f} connections a day, "
        f"and this pace needs {needed_per_s * DAY_S:,.0f}"
    )
    if saved_bytes <= 0 and outcome.bill.messages / outcome.bill.powered_s < paying_per_s:
        headline += "; a longer --heartbeat would make it pay"
    sleeping = {
        "headline": headline,
        "saves_bytes_per_month": saved_bytes,
        "connection_bytes": costs.connection_bytes,
        "connections_per_day": needed_per_s * DAY_S,
        "pays_below_per_day": paying_per_s * DAY_S,
    }
    return outcome.with_extras(sleeping=sleeping)
