"""What operators say of a machine's hours: the reading of its own hour meter, and its services."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection

from lociq.common.errors import LociqError
from lociq.store.plans import load_plans
from lociq.store.schema import meters, subjects
from lociq.store.time_in_state import totals_at
from lociq.store.totals import ByState, Counts, Names, add_named, cell_of

MAX_HOURS = 1e7


class HourMeter(NamedTuple):
    offsets: Counts
    """Added to what the central has counted."""
    serviced_at: float | None
    at_service: Counts
    """What the central had counted by then."""

    def totals(self, counts: Counts, names: Names) -> ByState:
        return add_named(add_named({}, counts, names), self.offsets, names)

    def since_service(self, counts: Counts, names: Names) -> ByState:
        """Before the first service, since the machine was new."""
        if self.serviced_at is None:
            return self.totals(counts, names)
        since = add_named(add_named({}, counts, names), self.at_service, names, sign=-1)
        # A change that is dated back to before the service must not take a figure below zero.
        return {state: {k: max(n, 0) for k, n in each.items()} for state, each in since.items()}


NO_METER = HourMeter({}, None, {})


def never_had_state(subject: str) -> LociqError:
    return LociqError(f"{subject!r:.80} has never had a state; `lociq devices` lists the ids")


def read(connection: Connection, subject: str | None = None) -> dict[str, HourMeter]:
    """The last row of each subject is in force."""
    query = meters.select().order_by(meters.c.id)
    rows = connection.execute(query.where(meters.c.subject == subject) if subject else query)
    return {
        row.subject: HourMeter(json.loads(row.offsets), row.serviced_at, json.loads(row.at_service))
        for row in rows
    }


def edit(
    connection: Connection, subject: str, hours: Mapping[str, float], serviced: bool, now: float
) -> None:
    """Make the subject's totals read so many `hours`, by state, and perhaps note a service."""
    row = next(totals_at(connection, now, subjects.c.subject == subject), None)
    if not row:
        raise never_had_state(subject)
    plans, counts = load_plans(connection), row.counts_at(now)
    meter = read(connection, subject).get(subject, HourMeter({}, None, {}))
    plan = plans.get(row.kind)
    shown = meter.totals(counts, {kind: each.names for kind, each in plans.items()})
    for name, wanted in hours.items():
        if not (plan and (state := plan.class_of(name))):
            states = ", ".join(plan.states if plan else ())
            raise LociqError(f"{subject} has no state {name!r:.70}; give one of {states}")
        if not 0 <= wanted <= MAX_HOURS:
            raise LociqError(f"an hour meter reads from 0 to {MAX_HOURS:,.0f} hours")
        shown_s = shown.get(name, {}).get("seconds", 0.0)
        cell_of(meter.offsets, row.kind, state)[0] += round(3600 * wanted - shown_s, 3)
    if serviced:
        meter = meter._replace(serviced_at=now, at_service=counts)
    saved = {"offsets": json.dumps(meter.offsets), "at_service": json.dumps(meter.at_service)}
    connection.execute(
        meters.insert().values(subject=subject, serviced_at=meter.serviced_at, **saved)
    )
