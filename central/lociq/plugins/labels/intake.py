"""The former way to give a label, until its callers have moved to `Labels.take`."""

from typing import TYPE_CHECKING, Protocol, runtime_checkable

from lociq.common.arrays import Floats, Readings
from lociq.common.errors import LociqError
from lociq.fleet.events import Label
from lociq.fleet.shadow import DeviceShadow
from lociq.plugins.labels.plugin import Labels

if TYPE_CHECKING:
    from lociq.fleet.central import Central

CLOCK_SKEW_S = 60.0


@runtime_checkable
class LabelConsumer(Protocol):
    """A plug-in that learns from labels. It hears of a withdrawal through `on_label`."""

    def on_labelled(self, label: Label, times: Floats, values: Readings, now: float) -> None:
        """The readings that a label covers have been found. A group's are whole rows."""


def pupils(central: "Central") -> list[LabelConsumer]:
    return [plugin for plugin in central.plugins if isinstance(plugin, LabelConsumer)]


def members(central: "Central", subject: str) -> dict[str, DeviceShadow]:
    """The subject's devices by role. A device that decides alone has the role ""."""
    if subject.startswith("group/"):
        group = central.groups.get(subject.removeprefix("group/"))
        return group.members if group else {}
    return {"": central.devices[subject]} if subject in central.devices else {}


def take_label(central: "Central", label: Label, now: float) -> None:
    """Hand the label to the central, or say why it would be of no use."""
    for plugin in central.plugins:
        if isinstance(plugin, Labels):
            plugin.take(label, now)
            return
    subject, classes = label.subject, central.catalog.current.classes
    if not pupils(central):
        raise LociqError("this central does not learn from labels; start it with --learn auto")
    devices = members(central, subject)
    if not devices:
        raise LociqError(f"there is no device or group {subject!r}; `lociq status` lists them")
    if "" in devices and (group := devices[""].group):
        raise LociqError(f"{subject} decides as part of a group; label group/{group}")
    if label.state is not None and label.state not in classes:
        raise LociqError(
            f"the model has no state {label.state!r}; give one of {', '.join(classes)}, "
            "or train a model that has it"
        )
    if not label.start <= label.end:
        raise LociqError("the label ends before it starts; swap its times")
    if label.state is not None and label.end > now + CLOCK_SKEW_S:
        raise LociqError("the label ends in the future; check its time zone")
    central.label(label, now)
