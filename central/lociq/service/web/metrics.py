"""Prometheus metrics. Series for each device are an option, since they swell every scrape."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from lociq.fleet.events import Status
from lociq.service.calls import BusyError
from lociq.service.web.fleet import summarise
from lociq.service.web.view import FleetView
from lociq.store.database import StoreError
from lociq.store.totals import ByState

_OUTCOMES = ("applied", "ignored", "malformed")


class FleetCollector(Collector):
    def __init__(self, view: FleetView, per_device: bool) -> None:
        self._view, self._per_device = view, per_device
        self._highest: dict[tuple[str, ...], float] = {}

    def collect(self) -> Iterator[Metric]:
        yield from self._health()
        try:
            yield from self._fleet()
            yield from self._alerts()
            with suppress(StoreError):
                yield from self._totals("", [], [([], self._view.fleet_totals())])
            if self._per_device:
                yield from self._subjects()
        except BusyError:
            return  # a stalled central's health is what most needs to be seen

    def _health(self) -> Iterator[Metric]:
        health = self._view.live.health()
        yield _gauge("healthy", "1 if /health finds no problem.", not health.problems)
        yield _gauge("standby", "1 while another central holds these shares.", health.standby)
        yield _gauge("broker_connected", "1 while connected to the broker.", health.connected)
        yield _gauge("behind_seconds", "How long frames wait to be handled.", health.behind_s)
        yield _gauge("store_unsaved_rows", "Rows that wait to be written.", health.unsaved_rows)
        yield _counter("store_dropped_rows", "Rows lost while it was away.", health.dropped_rows)

    def _fleet(self) -> Iterator[Metric]:
        fleet, snapshot = summarise(self._view), self._view.snapshot.get()
        groups = Counter(row.report.status for row in snapshot.groups)
        by_status = {status.value: count for status, count in fleet.statuses.items()}
        yield _gauge("devices", "Devices.", by_status, "status")
        yield _gauge("groups", "Groups.", {each.value: groups[each] for each in Status}, "status")
        yield _gauge("devices_with_problem", "Devices that have a problem.", fleet.problems)
        states = {each.state: each.count for each in fleet.states}
        yield _gauge("in_state", "Groups, or else devices, now in a state.", states, "state")
        models = Counter(row.report.model or "none" for row in snapshot.devices)
        yield _gauge("devices_on_model", "Devices that run a model.", models, "model")
        counts, accounts = self._view.live.call(
            lambda c, _: (dict(c.counts), [*c.controller.accounts])
        )
        frames = {outcome: counts.get(outcome, 0) for outcome in _OUTCOMES}
        yield _counter("frames", "Frames received.", frames, "outcome")
        readings = sum(account.readings for account in accounts)
        yield _counter("readings", "Readings that devices have reported.", readings)
        spent = {k: sum(map(attrgetter(f"{k}_bytes"), accounts)) for k in ("data", "upkeep")}
        yield _counter("link_bytes", "Bytes on the links, both ways.", spent, "kind")
        spending = fleet.spending
        for name, meaning, value in (
            ("spent", "What the fleet has spent in this period.", spending.spent_bytes),
            ("limit", "The budget for this period.", spending.limit_bytes),
            ("forecast", "What this period will cost at this pace.", spending.forecast_bytes),
        ):
            if value is not None:
                yield _gauge(f"period_{name}_bytes", meaning, value)

    def _alerts(self) -> Iterator[Metric]:
        alerts = self._view.alerts
        rules = Counter({rule.name: 0 for rule in alerts.rules})
        rules.update(alert.rule for alert in self._view.snapshot.get().annotations.open_alerts)
        yield _gauge("alerts_open", "Alerts that are open.", rules, "rule")
        receivers = self._view.live.call(lambda *_: alerts.receiver_health())
        waiting = {each.name: each.waiting for each in receivers}
        yield _gauge("alert_messages_waiting", "Messages yet to be taken.", waiting, "receiver")

    def _totals(
        self, prefix: str, labels: list[str], totals: Sequence[tuple[list[str], ByState]]
    ) -> Iterator[Metric]:
        """A run's end may be dated back, and Prometheus would take any fall for a reset."""
        for figure, meaning in ("seconds", "Time in a state."), ("starts", "Changes into it."):
            name = f"lociq_{prefix}state_{figure}"
            family = CounterMetricFamily(name, meaning, labels=[*labels, "state"])
            for values, by_state in totals:
                for state, total in by_state.items():
                    key = figure, *values, state
                    self._highest[key] = max(self._highest.get(key, 0), total[figure])
                    family.add_metric(key[1:], self._highest[key])
            yield family

    def _subjects(self) -> Iterator[Metric]:
        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"lociq_subject_{name}", meaning, labels=["subject", *labels])

        info = gauge("info", "Always 1.", "name", "kind", "tags")
        status = gauge("status", "1 for its present status.", "status")
        state = gauge("state", "1 for its present state; no series while it has none.", "state")
        heard = gauge("heard_timestamp_seconds", "The time of its last frame.")
        value = gauge("value", "The latest of a --value column, unless offline.", "column")
        spent = CounterMetricFamily("lociq_subject_bytes", "Both ways.", labels=["subject", "kind"])
        snapshot = self._view.snapshot.get()
        for row in snapshot.rows:
            report, subject, tags = row.report, row.report.subject, sorted(row.entry.tags)
            info.add_metric([subject, row.name or "", report.kind or "", ",".join(tags)], 1)
            status.add_metric([subject, report.status.value], 1)
            heard.add_metric([subject], max(row.heard_at, 0))
            spent.add_metric([subject, "data"], row.data_bytes)
            spent.add_metric([subject, "upkeep"], row.upkeep_bytes)
            if report.state is not None:
                state.add_metric([subject, report.state], 1)
            if report.status is not Status.OFFLINE:
                for column, latest in report.values.items():
                    value.add_metric([subject, column], latest.value)
        yield from (info, status, state, heard, value, spent)
        subjects = [row.report.subject for row in snapshot.rows]
        totals = [([each], self._view.live.totals.of(each, snapshot.at)) for each in subjects]
        yield from self._totals("subject_", ["subject"], totals)


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    meaning: str,
    values: float | Mapping[str, float],
    label: str = "",
) -> Metric:
    if not isinstance(values, Mapping):
        return kind(f"lociq_{name}", meaning, float(values))
    family = kind(f"lociq_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


_gauge, _counter = partial(_family, GaugeMetricFamily), partial(_family, CounterMetricFamily)
