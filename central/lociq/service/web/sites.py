"""Sites: the links that several devices share, each with its bill."""

from collections import Counter
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from lociq.fleet.central import Central
from lociq.fleet.shadow import LinkShadow
from lociq.plugins.alerts.alert import Mute
from lociq.service.web.snapshot import natural_key
from lociq.service.web.view import FleetView
from lociq.store.database import StoreError
from lociq.store.schema import DAY_S

MAX_LISTED = 1000


class SiteSummary(BaseModel):
    id: str
    connected: bool
    problem: str | None
    muted_until: float | None
    mute_reason: str | None
    devices: int
    states: dict[str, int] = Field(description="How many of its devices are in each.")
    data_bytes: int = Field(description="As `upkeep_bytes`, since it joined.")
    upkeep_bytes: int
    period_bytes: int | None = Field(default=None, description="Both, since `since`, if stored.")


class SiteList(BaseModel):
    total: int = Field(description="How many match.")
    since: float = Field(description="The UTC day on which the period of /fleet's spending began.")
    items: list[SiteSummary] = Field(description="Those in trouble first.")


def add_routes(api: APIRouter, view: FleetView) -> None:
    @api.get("/sites")
    def list_sites(
        search: str = "", limit: Annotated[int, Query(ge=0, le=MAX_LISTED)] = 100
    ) -> SiteList:
        """The sites whose id holds `search`."""

        def find(central: Central, now: float) -> tuple[int, list[SiteSummary]]:
            mutes = view.alerts.monitor.mutes
            sites = [link for link in central.links.values() if link.is_site]
            found = [site for site in sites if search.casefold() in site.id.casefold()]
            found.sort(
                key=lambda s: (s.id != search, s.connected, not s.problems, natural_key(s.id))
            )
            return len(found), [_summary(s, mutes.get(s.id), now) for s in found[:limit]]

        (total, items), since = view.live.call(find), view.spending.get().start // DAY_S * DAY_S
        with suppress(StoreError):
            spent = view.store.link_bytes([item.id for item in items], since)
            for item in items:
                item.period_bytes = round(spent.get(item.id, 0))
        return SiteList(total=total, since=since, items=items)


def _summary(link: LinkShadow, mute: Mute | None, now: float) -> SiteSummary:
    mute = mute if mute and now < mute.end else None
    states = (device.shown.state for device in link.devices.values() if device.shown)
    return SiteSummary(
        id=link.id,
        connected=link.connected,
        problem="; ".join(link.problems.values()) or None,
        muted_until=mute.end if mute else None,
        mute_reason=mute.reason if mute else None,
        devices=len(link.devices),
        states=Counter(filter(None, states)),
        data_bytes=round(link.data_bytes),
        upkeep_bytes=round(link.upkeep_bytes),
    )
