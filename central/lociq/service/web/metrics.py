"""Prometheus metrics. None has a series for each device, so a scrape's size is not the fleet's."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from lociq.fleet.events import Status
from lociq.service.calls import BusyError
from lociq.service.web.view import View

_OUTCOMES = ("applied", "ignored", "malformed")


class FleetCollector(Collector):
    def __init__(self, view: View) -> None:
        self._view = view

    def collect(self) -> Iterator[Metric]:
        yield from self._health()
        try:
            yield from self._fleet()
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
        fleet, snapshot = self._view.fleet(), self._view.snapshot.get()
        groups = Counter(row.report.status for row in snapshot.groups)
        by_status = {status.value: count for status, count in fleet.statuses.items()}
        yield _gauge("devices", "Devices.", by_status, "status")
        yield _gauge("groups", "Groups.", {each.value: groups[each] for each in Status}, "status")
        yield _gauge("devices_with_problem", "Devices that have a problem.", fleet.problems)
        states = {each.state: each.count for each in fleet.states}
        yield _gauge("in_state", "Groups, or else devices, now in a state.", states, "state")
        models = {each.model or "none": each.count for each in fleet.rollout.models}
        yield _gauge("devices_on_model", "Devices that run a model.", models, "model")
        frames = {outcome: snapshot.counts.get(outcome, 0) for outcome in _OUTCOMES}
        yield _counter("frames", "Frames received.", frames, "outcome")
        yield _counter("readings", "Readings that devices have reported.", snapshot.books.readings)
        spent = {
            "data": sum(row.data_bytes for row in snapshot.devices),
            "upkeep": sum(row.upkeep_bytes for row in snapshot.devices),
        }
        yield _counter("link_bytes", "Bytes on the devices' links, both ways.", spent, "kind")
        spending = fleet.spending
        for name, meaning, value in (
            ("spent", "What the fleet has spent in this period.", spending.spent_bytes),
            ("limit", "The budget for this period.", spending.limit_bytes),
            ("forecast", "What this period will cost at this pace.", spending.forecast_bytes),
        ):
            if value is not None:
                yield _gauge(f"period_{name}_bytes", meaning, value)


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
