"""How often the fleet's devices take a reading, for the plug-ins that tick in step with them."""

from lociq.fleet.host import PluginHost
from lociq.model.model import Model


def fastest_model(host: PluginHost) -> Model | None:
    models = (plan.current for plan in host.plans.values())
    return min(models, key=lambda model: model.period_s, default=None)


def shortest_period_s(host: PluginHost) -> float:
    return model.period_s if (model := fastest_model(host)) else 1.0
