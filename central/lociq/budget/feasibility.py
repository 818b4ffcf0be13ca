"""Refusing, at the start, a budget under which no device could work."""

from lociq.budget.settings import BudgetSettings
from lociq.protocol.terms import Limit
from lociq.transport.costs import WireCosts, coap_costs
from lociq.transport.upkeep import joining_bytes, upkeep_at

RAREST_HEARTBEAT_S = 86400
FIRST_PACKET_BYTES = 64


def refuse_hopeless_budgets(
    settings: BudgetSettings, model_bytes: int, costs: WireCosts | None = None
) -> None:
    """Half of a budget per time must pay for a sleeping device's daily heartbeat, for its joining
    and for its model. Without `costs`, devices are taken to be on the cheapest link."""
    costs = costs or coap_costs()
    upkeep = upkeep_at(costs, RAREST_HEARTBEAT_S, sleeps=True)
    for cap, devices in ((settings.budget, settings.devices or 1), (settings.device_cap, 1)):
        who = "1 device" if devices == 1 else f"{devices} devices"
        if cap and cap.by_time:
            joining = 1.25 * joining_bytes(Limit(0, 1), costs)
            month_share = min(cap.period_s / (31 * RAREST_HEARTBEAT_S), 1)
            least = 2 * (upkeep.bytes_per_s * cap.period_s + joining + model_bytes * month_share)
            cap.refuse_below(devices * least, f"the upkeep of {who}")
        elif cap and (trace := settings.trace_readings):
            least = len(trace) * costs.up(FIRST_PACKET_BYTES) / max(sum(trace.values()), 1)
            cap.refuse_below(least, "one frame from each device")
