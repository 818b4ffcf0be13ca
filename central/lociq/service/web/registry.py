"""Names, tags and notes, and retiring a device."""

import csv
import io
from typing import Annotated

from fastapi import APIRouter, Body, Response
from pydantic import BaseModel, Field

from lociq.common.spreadsheet import inert
from lociq.fleet.plans import Registration
from lociq.service.registry_csv import read_registry, registry_rows
from lociq.service.web.fields import Confirmation, Counted, RequestBody, look_up
from lociq.service.web.view import FleetView
from lociq.store.registry import one_line


class RegistryChange(RequestBody):
    """What is left out stays as it is."""

    name: str = ""
    tags: list[str] = Field(default_factory=list)
    note: str = ""
    kind: str = Field("", description="Gives the device that kind's model, whatever its columns.")


class RegistryEntry(BaseModel):
    id: str
    name: str
    tags: list[str]
    note: str
    kind: str


def add_routes(api: APIRouter, view: FleetView) -> None:
    live = view.live

    @api.patch("/subjects/{subject:path}")
    def register_subject(subject: str, change: RegistryChange) -> RegistryEntry:
        """Give a subject a name, tags or a note. It need not have joined yet."""
        given = change.model_dump(exclude_unset=True)
        if "name" in given:
            given["name"] = one_line(change.name)
        if "tags" in given:
            given["tags"] = frozenset(map(one_line, change.tags))
        name, tags, note, kind = live.registry.edit(
            lambda known: {subject: known.get(subject, Registration())._replace(**given)}
        )[subject]
        view.expire()
        return RegistryEntry(id=subject, name=name, tags=sorted(tags), note=note, kind=kind)

    @api.delete("/subjects/{subject:path}")
    def retire_subject(subject: str) -> Confirmation:
        """Clear its retained state, its Home Assistant entry and its share of the budget."""
        if subject not in live.registry.stored():
            live.call(lambda central, now: look_up(central, subject))
        live.registry.retire(subject)
        view.expire()
        return Confirmation(detail=f"Retired {subject}. Its history is kept.")

    @api.get("/registry.csv", response_class=_CsvResponse)
    def download_registry() -> Response:
        """A row for every subject, to be filled in with a spreadsheet and posted back."""
        snapshot = view.snapshot.get()
        entries = {row.report.subject: row.entry for row in snapshot.devices + snapshot.groups}
        rows = registry_rows(entries | dict(live.registry.stored()))
        csv.writer(text := io.StringIO()).writerows(map(inert, row) for row in rows)
        # The mark makes a spreadsheet read it as UTF-8.
        return _CsvResponse(text.getvalue().encode("utf-8-sig"))

    @api.post("/registry.csv")
    def upload_registry(file: Annotated[bytes, Body(media_type="text/csv")]) -> Counted:
        """Take in all of the file, or none. Subjects and columns that it lacks stay as they are."""
        entries = live.registry.edit(lambda known: read_registry(file, known))
        view.expire()
        return Counted(count=len(entries))


class _CsvResponse(Response):
    media_type = "text/csv"
