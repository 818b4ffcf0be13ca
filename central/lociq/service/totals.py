"""Each subject's totals as they are shown: under the states' names, and with its hour meter."""

import math
from collections.abc import Mapping

from lociq.fleet.plans import RolloutPlan
from lociq.store.meters import NO_METER, HourMeter
from lociq.store.totals import ByState, Counts, Names, Totals, add_named


class LiveTotals:
    """Any thread may read them. The central's thread keeps the fields up to date."""

    def __init__(self) -> None:
        self.latest: Mapping[str, Totals] = {}
        self.meters: Mapping[str, HourMeter] = {}
        self.states: Mapping[str, Mapping[str, str]] = {}
        """By kind and shown name: the state's first class."""
        self._names: Names = {}
        self._plans: list[RolloutPlan] = []
        self._delay_s: Mapping[str, float] = {}

    def follow(self, plans: Mapping[str, RolloutPlan]) -> bool:
        """Return whether any kind's states have changed."""
        if list(map(id, plans.values())) == list(map(id, self._plans)):
            return False
        before, self._plans = (self.states, self._names), list(plans.values())
        self._names = {kind: plan.names for kind, plan in plans.items()}
        self._delay_s = {kind: _longest_delay_s(plan) for kind, plan in plans.items()}
        self.states = {
            kind: {name: plan.class_of(name) or name for name in plan.states}
            for kind, plan in plans.items()
        }
        return (self.states, self._names) != before

    def of(self, subject: str, now: float) -> ByState:
        """Every state of its kind is there, once the subject has had any."""
        if not (row := self.latest.get(subject)):
            return {}
        counts, names, meter = self._counts(row, now), self._names, self.meters.get(subject)
        found = meter.totals(counts, names) if meter else add_named({}, counts, names)
        return self._with_every_state(row, found)

    def since_service(self, subject: str, now: float) -> ByState:
        if not (row := self.latest.get(subject)):
            return {}
        meter = self.meters.get(subject, NO_METER)
        return self._with_every_state(row, meter.since_service(self._counts(row, now), self._names))

    def serviced_at(self, subject: str) -> float | None:
        return self.meters.get(subject, NO_METER).serviced_at

    def _counts(self, row: Totals, now: float) -> Counts:
        """A rule may yet date the run's end back by its delay, and totals should only grow."""
        is_open = row.ended_at == math.inf
        return row.counts_at(now - self._delay_s.get(row.kind, 0.0) if is_open else now)

    def _with_every_state(self, row: Totals, found: ByState) -> ByState:
        for name in self.states.get(row.kind, ()):
            if name not in found:
                found[name] = {"seconds": 0.0, "starts": 0}
        return found


def _longest_delay_s(plan: RolloutPlan) -> float:
    parts = (role.part for model in plan.models for role in model.roles)
    rules = [rule for part in parts if part.rules for rule in part.rules.rules]
    return max((max(rule.delay_on_s, rule.delay_off_s) for rule in rules), default=0.0)
