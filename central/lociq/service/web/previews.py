"""A device's recent readings, and the states that rules would have given for them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import numpy as np
from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, Field, FiniteFloat

from lociq.common.errors import LociqError
from lociq.fleet.central import Central
from lociq.fleet.events import Samples
from lociq.fleet.shadow import DeviceShadow
from lociq.model import rules
from lociq.model.history import changes
from lociq.model.model import Model
from lociq.protocol.packets import max_fetch
from lociq.service.web.fetches import Fetches, device_named, names_fetched
from lociq.service.web.fields import RequestBody, StateTotal, StateTotals, json_number
from lociq.service.web.view import FleetView

KEPT_DEVICES = 32
LONGEST_S = 7 * 86400


class ThresholdEntry(RequestBody):
    state: str
    column: str
    side: Literal["above", "below"]
    value: FiniteFloat


class RecentReadings(BaseModel):
    columns: list[str]
    times: list[float]
    rows: list[list[float | None]] = Field(description="As last fetched. Asking costs no bytes.")
    waiting: bool = Field(description="For the device's answer.")
    fetch_bytes: int = Field(description="The most that a fetch costs.")
    has_model: bool
    thresholds: list[ThresholdEntry] = Field(description="Of its kind's rules, if it has any.")


class RecentRequest(RequestBody):
    seconds: float = Field(86400, gt=0, le=LONGEST_S, description="How far back, at most.")


class PreviewRequest(RequestBody):
    """Where the kind has no rules, the first threshold parts `running` from `off`."""

    thresholds: list[ThresholdEntry] = Field(min_length=1, max_length=64)
    delay_on_s: FiniteFloat = Field(0, ge=0, description="Both only where the kind has no rules.")
    delay_off_s: FiniteFloat = Field(0, ge=0)


class RulesPreview(BaseModel):
    rules: str = Field(description="The file, which /states/rules rolls out.")
    spans: list[tuple[float, float, str | None]] = Field(description="Start, end and state.")
    totals: StateTotals


class _Fetch:
    """Readings spread evenly from `start` until now. It is for the central's thread."""

    def __init__(self, fetches: Fetches, device: DeviceShadow, start: float, now: float) -> None:
        self.names = list(names_fetched(device))
        self.rows: dict[float, list[float]] = {}
        self._fetches, self._device, self._start, self._end = fetches, device, start, now
        self._ask(start, now, self._take_and_narrow)

    def _ask(self, start: float, now: float, then: Callable[[Samples], None]) -> None:
        times = np.linspace(start, self._end, max_fetch(len(self.names))).tolist()
        self._fetches.ask(self._device, times, now, then)
        self.is_waiting = True

    def _take(self, samples: Samples) -> None:
        self.rows.update(zip(samples.times.tolist(), samples.values.tolist(), strict=True))
        self.is_waiting = False

    def _take_and_narrow(self, samples: Samples) -> None:
        """Where the device remembers much less than was asked for, ask again for just that."""
        self._take(samples)
        oldest, length_s = min(self.rows, default=self._end), self._end - self._start
        if oldest > self._start + length_s / 2:
            step_s = length_s / max_fetch(len(self.names))
            with suppress(HTTPException):
                self._ask(oldest - step_s, self._device.heard_at, self._take)


def add_routes(api: APIRouter, view: FleetView) -> None:
    fetches: dict[str, _Fetch] = {}

    def recent(central: Central, name: str) -> tuple[RecentReadings, Model | None]:
        device, fetch = device_named(central, name), fetches.get(name)
        names, rows = (fetch.names, fetch.rows) if fetch else ([], {})
        model = plan.current if (plan := central.catalog.plan_of(device)) else None
        loaded, given = device.loaded_model, rules.thresholds(model) if model else []
        # What a model derives, such as a window's statistics, is no column for a rule.
        columns = [n for n in names if not loaded or n in loaded.part.columns]
        places, times = list(map(names.index, columns)), sorted(rows)
        found = RecentReadings(
            columns=columns,
            times=times,
            rows=[[json_number(rows[at][place]) for place in places] for at in times],
            waiting=bool(fetch and fetch.is_waiting),
            fetch_bytes=2 * central.fetcher.fetch_bytes(device, max_fetch(device.features)),
            has_model=model is not None,
            thresholds=[ThresholdEntry(**t._asdict()) for t in given],
        )
        return found, model

    @api.get("/recent/{device}")
    def get_recent(device: str) -> RecentReadings:
        """The readings that were last fetched for a preview."""
        return view.live.call(lambda central, _: recent(central, device))[0]

    @api.post("/recent/{device}")
    def fetch_recent(device: str, wanted: RecentRequest) -> RecentReadings:
        """Ask for readings spread over the device's memory, and charge the budget."""

        def ask(central: Central, now: float) -> None:
            found = device_named(central, device)
            fetches.pop(device, None)
            fetches[device] = _Fetch(view.fetches, found, now - wanted.seconds, now)
            if len(fetches) > KEPT_DEVICES:
                del fetches[next(iter(fetches))]

        view.live.call(ask)
        return get_recent(device)

    @api.post("/previews/{device}")
    def preview_rules(device: str, wanted: PreviewRequest) -> RulesPreview:
        """What those readings give with these thresholds. It changes nothing."""
        readings, model = view.live.call(lambda central, _: recent(central, device))
        if model and readings.thresholds:
            text = model.rules_text
            for each in wanted.thresholds:
                text = rules.with_threshold(text, **each.model_dump())
        else:
            first, delays = wanted.thresholds[0], (wanted.delay_on_s, wanted.delay_off_s)
            text = rules.simple_rules(first.column, first.value, *delays)
        return _preview(rules.parse_rules(text, model), readings)


def _preview(model: Model, readings: RecentReadings) -> RulesPreview:
    if not readings.times:
        raise LociqError("there are no readings to try it on; fetch some with POST /recent")
    if lack := rules.missing_columns(model, readings.columns):
        raise LociqError(lack)
    rows = np.array(readings.rows, np.float32)[:, list(map(readings.columns.index, model.inputs))]
    found = changes(model, np.array(readings.times), rows)
    ends = [*(each.at for each in found[1:]), readings.times[-1]]
    spans = [(at, max(end, at), state) for (at, state), end in zip(found, ends, strict=False)]
    totals = {
        name: StateTotal(
            seconds=sum(end - at for at, end, state in spans if state == name),
            starts=sum(state == name for *_, state in spans[1:]),
        )
        for name in model.classes
    }
    return RulesPreview(rules=model.rules_text, spans=spans, totals=totals)
