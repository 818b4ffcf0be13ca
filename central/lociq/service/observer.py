"""How something that does its own I/O, such as the alerts, follows a live central."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from lociq.fleet.events import Publish


class Registered(NamedTuple):
    """A subject's entry in the registry, or its hour meter, has been edited."""

    subject: str


class FleetObserver(Protocol):
    """Each method is called on the central's thread, and none while the central stands by."""

    handlers: dict[type, Callable[[Any, float], None]]
    """By the type of each event that it wants, be it the central's or `Registered`."""

    def resume(self, saved: Mapping[str, str], now: float) -> None:
        """Called first, with the rows that `take_unsaved` has given before."""

    def next_wake(self) -> float: ...

    def tick(self, now: float) -> list[Publish]:
        """Called in each turn. What it returns is published."""

    @property
    def has_unsaved(self) -> bool: ...

    def take_unsaved(self) -> dict[str, str | None]:
        """Rows by key, to be committed with the events noted so far. None deletes a row."""

    def on_saved(self, now: float) -> None:
        """The rows of the last `take_unsaved` have been committed."""

    def close(self) -> None:
        """Called before the last `take_unsaved`."""
