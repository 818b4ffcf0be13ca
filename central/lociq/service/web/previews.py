"""A device's recent readings, and the states that rules would have given for them."""

from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, Field, FiniteFloat

from lociq.common.errors import LociqError
from lociq.fleet.central import Central
from lociq.fleet.events import Notice, Samples
from lociq.model import rules
from lociq.model.history import changes
from lociq.model.model import Model
from lociq.protocol.packets import max_fetch
from lociq.service.web.fields import RequestBody, StateTotal, StateTotals, json_number
from lociq.service.web.readings import ask_for, device_named, names_fetched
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


@dataclass
class _Fetch:
    names: list[str]
    start: float
    end: float
    request: int | None = None
    is_narrowed: bool = False
    rows: dict[float, list[float]] = field(default_factory=dict)
    """By time. It is replaced and never changed, since other threads read it."""

    def ask(self, central: Central, name: str, now: float) -> None:
        times = np.linspace(self.start, self.end, max_fetch(len(self.names))).tolist()
        self.request = ask_for(central, device_named(central, name), times, now)


def add_routes(api: APIRouter, view: FleetView) -> None:
    fetches: OrderedDict[str, _Fetch] = OrderedDict()

    def hear(event: Samples | Notice) -> None:
        fetch = fetches.get(event.device) if isinstance(event, Samples) else None
        if not (isinstance(event, Samples) and fetch and fetch.request == event.request):
            return
        fetch.request = None
        fetch.rows = fetch.rows | dict(
            zip(event.times.tolist(), event.values.tolist(), strict=True)
        )
        oldest, length_s = min(fetch.rows, default=fetch.end), fetch.end - fetch.start
        # Where the device's memory is much shorter than was asked for, ask again for just that.
        if oldest > fetch.start + length_s / 2 and not fetch.is_narrowed:
            fetch.start, fetch.is_narrowed = oldest - length_s / max_fetch(len(fetch.names)), True
            with suppress(HTTPException):
                central = view.live.central
                fetch.ask(central, event.device, device_named(central, event.device).heard_at)

    def recent(central: Central, name: str) -> tuple[RecentReadings, Model | None]:
        device, fetch = device_named(central, name), fetches.get(name, _Fetch([], 0, 0))
        model = plan.current if (plan := central.catalog.plan_of(device)) else None
        loaded = device.loaded_model
        # What a model derives, such as a window's statistics, is no column for a rule.
        columns = [n for n in fetch.names if not loaded or n in loaded.part.columns]
        places, times = list(map(fetch.names.index, columns)), sorted(fetch.rows)
        found = RecentReadings(
            columns=columns,
            times=times,
            rows=[[json_number(fetch.rows[at][place]) for place in places] for at in times],
            waiting=fetch.request is not None,
            fetch_bytes=2 * central.fetcher.fetch_bytes(device, max_fetch(device.features)),
            has_model=model is not None,
            thresholds=[ThresholdEntry(**t._asdict()) for t in rules.thresholds(model)]
            if model
            else [],
        )
        return found, model

    view.live.listeners.append(hear)

    @api.get("/recent/{device}")
    def get_recent(device: str) -> RecentReadings:
        """The readings that were last fetched for a preview."""
        return view.live.call(lambda central, _: recent(central, device))[0]

    @api.post("/recent/{device}")
    def fetch_recent(device: str, wanted: RecentRequest) -> RecentReadings:
        """Ask for readings spread over the device's memory, and charge the budget."""

        def ask(central: Central, now: float) -> None:
            names = list(names_fetched(device_named(central, device)))
            (fetch := _Fetch(names, now - wanted.seconds, now)).ask(central, device, now)
            fetches[device] = fetch
            fetches.move_to_end(device)
            if len(fetches) > KEPT_DEVICES:
                fetches.popitem(last=False)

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
