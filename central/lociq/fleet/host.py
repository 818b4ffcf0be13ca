"""All that a plug-in may see of the fleet, and ask of it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from lociq.budget.controller import BudgetController
from lociq.budget.purpose import Purpose
from lociq.fleet.catalog import Catalog
from lociq.fleet.downloads import download_bytes
from lociq.fleet.events import Job, Label, Publish
from lociq.fleet.fetcher import Fetcher
from lociq.fleet.groups import Group
from lociq.fleet.outbox import Outbox
from lociq.fleet.plans import RolloutPlan
from lociq.fleet.provisioning import Provisioner
from lociq.fleet.reporter import Reporter
from lociq.fleet.settings import CentralSettings
from lociq.fleet.shadow import DeviceShadow
from lociq.model.model import Model
from lociq.protocol.packets import max_fetch
from lociq.protocol.topics import Topics


class PluginHost:
    max_fetch = staticmethod(max_fetch)

    def __init__(
        self,
        settings: CentralSettings,
        devices: Mapping[str, DeviceShadow],
        groups: Mapping[str, Group],
        catalog: Catalog,
        controller: BudgetController,
        fetcher: Fetcher,
        provisioner: Provisioner,
        reporter: Reporter,
        outbox: Outbox,
        follow: Callable[[RolloutPlan, float, str], None],
        label: Callable[[Label, float], None],
        watch_limits: Callable[[Iterable[tuple[str, float, float]], float], None],
    ) -> None:
        self._controller, self._outbox = controller, outbox
        self.catalog, self.follow = catalog, follow
        self.settings, self.devices, self.groups = settings, devices, groups
        self.plans: Mapping[str, RolloutPlan] = catalog.plans
        """By kind. There may be none."""
        self.loaded_model = catalog.loaded_model
        self.ask, self.poll, self.fetch = fetcher.ask, fetcher.poll, fetcher.fetch
        self.is_deferred, self.fetch_bytes = fetcher.is_deferred, fetcher.fetch_bytes
        self.poll_bytes, self.download_bytes = fetcher.poll_bytes, download_bytes
        self.sample, self.calibrate = fetcher.sample, provisioner.calibrate
        self.charge = controller.charge_other
        self.report, self.set_problem = reporter.report, reporter.set_problem
        self.notify = outbox.notify
        self.label = label
        """Hands a label to every plug-in."""
        self.watch_limits = watch_limits
        """Takes all the watched columns' limits, each as a name, a low and a high. Devices tell
        at once of a value that rises above the high, or falls below the low."""

    def members(self, subject: str) -> Mapping[str, DeviceShadow]:
        """The subject's devices by role. A device that decides alone has the role ""."""
        if subject.startswith("group/"):
            group = self.groups.get(subject.removeprefix("group/"))
            return group.members if group else {}
        return {"": self.devices[subject]} if subject in self.devices else {}

    def approve(
        self, purpose: Purpose, wire_bytes: float, now: float, device: DeviceShadow | None = None
    ) -> bool:
        """May these bytes be spent? `ask`, `poll` and `fetch` find that out for themselves."""
        account = device.account if device else None
        return self._controller.approve(purpose, wire_bytes, now, account)

    def pace(self, now: float, device: DeviceShadow | None = None) -> float:
        """The bytes per second that the fleet's budget allows, or that device's own cap."""
        return self._controller.pace(now, device.account if device else None)

    @property
    def has_slack(self) -> bool:
        """Whether the budget outlasts all that the devices would say unasked."""
        return self._controller.slack

    def raw_bytes(self, device: DeviceShadow) -> int:
        """What it would cost to send one reading in full."""
        return device.account.costs.uplink_bytes + 4 * device.features

    def deploy(
        self, kind: str, model: Model, now: float, percent: int = 100, first: Iterable[str] = ()
    ) -> None:
        """Roll `model` out to the devices of that kind, which may be a new one."""
        self.follow(self.catalog.deployed(kind, model, self.devices, percent, first), now, kind)

    def publish(
        self, path: str, payload: bytes, retain: bool = False, prefix: str | None = None
    ) -> None:
        """Under this central's prefix, unless a peer's is given."""
        topics = self.settings.topics if prefix is None else Topics(prefix)
        self._outbox.events.append(Publish(topics.side(path), payload, retain))

    def submit(
        self, work: Callable[[], Any], done: Callable[[Any, float], None], now: float
    ) -> None:
        """Have slow `work` done where it holds up no frame. It must touch nothing of the fleet.

        `done` gets its result, or the exception that it raised, and the time.
        """
        job = Job(work, done)
        if self.settings.background_jobs:
            self._outbox.events.append(job)
        else:
            job.run()
            done(job.outcome, now)
