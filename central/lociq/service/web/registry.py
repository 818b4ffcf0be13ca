"""Names, tags and notes, and retiring a device."""

import csv
import io
from typing import Annotated

from fastapi import APIRouter, Body, Response
from pydantic import BaseModel

from lociq.common.spreadsheet import inert
from lociq.service.registry import ListedEntry, RegistryChange, RegistryEntry, warn_of_strangers
from lociq.service.registry_csv import registry_rows
from lociq.service.web.fields import Confirmation, Counted, Subjects
from lociq.service.web.view import FleetView
from lociq.store.registry import registrations


class RegistryList(BaseModel):
    items: list[ListedEntry]


class RegistryImport(Confirmation, Counted):
    ids: list[str]


def add_routes(api: APIRouter, view: FleetView) -> None:
    live = view.live

    @api.get("/registry")
    def list_registry(subject: Subjects = ()) -> RegistryList:
        """Every subject that has joined or is registered, over all the centrals of the fleet."""
        return RegistryList(items=live.registry.listed(subject))

    @api.patch("/subjects/{subject:path}")
    def register_subject(subject: str, change: RegistryChange) -> RegistryEntry:
        """Give a subject a name, tags or a note. It need not have joined yet."""
        name, tags, note, kind = live.registry.change([subject], change)[subject]
        view.expire()
        return RegistryEntry(id=subject, name=name, tags=sorted(tags), note=note, kind=kind)

    @api.delete("/subjects/{subject:path}")
    def retire_subject(subject: str) -> Confirmation:
        """Clear its retained state, its Home Assistant entry and its share of the budget."""
        if not (live.registry.listed([subject]) or subject in live.central.links):
            view.look_up(subject)
        live.registry.retire([subject])
        view.expire()
        return Confirmation(detail=f"Retired {subject}. Its history is kept.")

    @api.get("/registry.csv", response_class=_CsvResponse)
    def download_registry() -> Response:
        """A row for every subject, to be filled in with a spreadsheet and posted back."""
        heard = [row.report.subject for row in view.snapshot.get().rows]
        with view.store.database.reading() as connection:
            rows = registry_rows(heard, registrations(connection))
        csv.writer(text := io.StringIO()).writerows(map(inert, row) for row in rows)
        # The mark makes a spreadsheet read it as UTF-8.
        return _CsvResponse(text.getvalue().encode("utf-8-sig"))

    @api.post("/registry.csv")
    def upload_registry(file: Annotated[bytes, Body(media_type="text/csv")]) -> RegistryImport:
        """Take in all of the file, or none. Subjects and columns that it lacks stay as they are."""
        ids = live.registry.take_in(file)
        view.expire()
        detail = f"Rows taken in: {len(ids):,}. {warn_of_strangers(live.registry.listed(ids))}"
        return RegistryImport(count=len(ids), ids=ids, detail=detail.strip())


class _CsvResponse(Response):
    media_type = "text/csv"
