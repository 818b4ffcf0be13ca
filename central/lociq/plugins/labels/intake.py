"""The former way to give a label, until its callers have moved to `Labels.take`."""

from lociq.common.errors import LociqError
from lociq.fleet.central import Central
from lociq.fleet.events import Label
from lociq.plugins.labels.plugin import Labels


def take_label(central: Central, label: Label, now: float) -> None:
    for plugin in central.plugins:
        if isinstance(plugin, Labels):
            plugin.take(label, now)
            return
    raise LociqError("this central takes no labels")
