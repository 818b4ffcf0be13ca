"""What the user says about an input, whatever its kind."""

from dataclasses import dataclass, field

from lociq.inference.backend import Backend, load_backend
from lociq.parsing.times import TimeHints


@dataclass(frozen=True)
class InputOptions:
    where: tuple[tuple[str, str], ...] = ()
    """Keep only the readings that have these values in these columns."""
    mapping: tuple[tuple[str, str], ...] = ()
    """Old and new names of columns."""
    missing: tuple[str, ...] = ()
    """Marks for a failed value, which replace the usual codes."""
    decimal: str | None = None
    encoding: str = "utf-8"
    times: TimeHints = field(default_factory=TimeHints)
    paced: bool = True
    """Play a file at its recorded pace, and not as fast as it can be read."""
    backend: Backend = field(default_factory=lambda: load_backend("numpy"))
    """Its kernel reads long batches of plain numbers."""
    source_columns: tuple[str, ...] = ()
    """The first of these that a reading has names its machine."""
    source_name: str = ""
    """The machine of any other reading."""
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    """Patterns for the machines' names."""
