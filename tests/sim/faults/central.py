"""A central that can be killed, and that starts again from what its store had committed."""

import math
from collections import Counter, defaultdict
from functools import partial

from lociq.budget.saving import save_budget
from lociq.fleet.central import Central
from lociq.fleet.events import Change, Notice, Report, Status
from lociq.fleet.records import SavedFleet, save_device
from lociq.service.clock import SteadyClock
from lociq.sim.world import World


class FailingWorld(World):
    """A batch is taken when the central has something to save, and commits `commit_s` later."""

    def __init__(self, model, settings, plugins, network, commit_s):
        self._start = lambda now: Central(model, settings, now, plugins())
        super().__init__(self._start(0.0), network)
        self.wall_ahead_s = None
        """Set once the wall clock has stepped."""
        self.shown = defaultdict(list)
        """By subject: from when each state, or None, was shown as current."""
        self.history = defaultdict(list)
        """By subject: the changes that were committed."""
        self.notices = []
        self.packets = Counter()
        """By link: `all` that were handed to the network, either way, and those that it `lost`."""
        network.up, network.down = self._counting(network.up), self._counting(network.down)
        self.clock_offsets = [(-math.inf, 0.0)]
        """From when the central's time was so far ahead of the true time."""
        self._commit_s, self._clock = commit_s, SteadyClock()
        self._changes, self._writing = [], None
        self._saved = SavedFleet(0.0, [], {}, dict(self.central.catalog.plans), [], [], 0, 1.0, {})
        self.listeners.append(self._listen)

    @property
    def central_now(self):
        if self.wall_ahead_s is None:
            return self.now
        now = self._clock.read(self.now + self.wall_ahead_s, self.now)
        while self._clock.steps:
            before, after = self._clock.steps.pop(0)
            self.central.clock_stepped(after - before, after)
        if abs(now - self.now - self.clock_offsets[-1][1]) > 1e-6:
            self.clock_offsets.append((self.now, now - self.now))
        return now

    def step_wall_clock(self, ahead_s):
        self._clock.read(self.now + (self.wall_ahead_s or 0), self.now)
        self.wall_ahead_s = ahead_s

    def kill_central(self):
        """Its will tells every reader that no state is current."""
        self.central_up, self._changes, self._writing = False, [], None
        for shown in self.shown.values():
            shown.append((self.now, None))

    def start_central(self):
        if not self.central_up:
            now = self.central_now
            self.central, self.central_up = self._start(now), True
            self.central.restore(self._saved, now)
            self.central.roll_call(now)

    def follow(self, plan):
        """An operator's plan is in the store before any central hears of it."""
        self._saved = self._saved._replace(
            plans={"": plan}, models=[*self._saved.models, *plan.models]
        )
        if self.central_up:
            self.central.follow(plan, self.central_now)

    @property
    def is_writing(self):
        return self._writing is not None

    @property
    def plan(self):
        return self._saved.plans.get("")

    def _counting(self, carry):
        def counted(link, *rest):
            arrivals = carry(link, *rest)
            self.packets[link, "all"] += 1
            self.packets[link, "lost"] += [
                delay_s <= self.network.round_trip_s for delay_s, _ in arrivals
            ] != [True]
            return arrivals

        return counted

    def _arrive(self, device_id, payload):
        super()._arrive(device_id, payload)
        self._write_soon()

    def _listen(self, event):
        if isinstance(event, Report):
            is_current = event.status in (Status.LIVE, Status.ASLEEP)
            self.shown[event.subject].append((self.now, event.state if is_current else None))
            self._write_soon()
        elif isinstance(event, Change):
            self._changes.append(event)
            self._write_soon()
        elif isinstance(event, Notice):
            self.notices.append(event.text)

    def _write_soon(self):
        if self.central_up and not self._writing:
            self._writing = token = object()
            self.at(self.now + min(self._commit_s, 1), partial(self._take_batch, token))

    def _take_batch(self, token):
        if token is not self._writing:
            return
        central, now = self.central, self.central_now
        records = [save_device(device, central.controller) for device in central.touched.values()]
        central.touched.clear()
        groups = {
            n: (g.shown.status, g.shown.last_state or "")
            for n, g in central.groups.items()
            if g.shown
        }
        batch = now, records, groups, save_budget(central.controller, now), self._changes
        self._changes = []
        self.at(self.now + self._commit_s - 1, partial(self._commit, token, *batch))

    def _commit(self, token, at, records, groups, budget, changes):
        if token is not self._writing:
            return
        devices = {record.id: record for record in (*self._saved.devices, *records)}
        budgets = [budget] * len(self.central.settings.shares)
        self._saved = self._saved._replace(
            at=at, devices=list(devices.values()), groups=groups, budget=budgets
        )
        for change in changes:
            self.history[change.subject].append(change)
        self.central.stored(records, self.central_now)
        self._writing = None
        if self._changes or self.central.touched:
            self._write_soon()
