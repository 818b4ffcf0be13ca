"""What an operator is shown of each kind's states. `dataclasses.asdict` makes JSON of them."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class SampleView:
    readings: int
    wanted: int
    devices: int
    hours_covered: int
    """Of the 24 hours of the day."""
    bytes: int
    """Of the packed readings, without the messages around them."""


@dataclass(frozen=True)
class StateView:
    name: str
    """An offer has none yet."""
    id: str = ""
    """Of an offer only."""
    alarm: bool = False
    share: float = 0.0
    """Of the readings that the states were found in; for an offer, of the unknown ones."""
    readings: int = 0
    devices: list[str] = field(default_factory=list)
    """Some of those on which it was seen."""
    duration_s: float | None = None
    """None, like `by_hour`, where the readings come from a model's file, which keeps no times."""
    by_hour: list[float] | None = None
    """24 shares, by the hour in UTC. None until the readings span a day."""
    typical: dict[str, tuple[float, float, float]] = field(default_factory=dict)
    """By column: low, median and high."""
    distinctive: list[str] = field(default_factory=list)
    """The columns that set it apart, the best first."""
    sentence: str = ""
    rows: list[list[float | None]] = field(default_factory=list)
    """Some of its readings, in the order of the kind's `columns`."""
    stretch: dict[str, list[float | None]] = field(default_factory=dict)
    """A typical stretch of it, by distinctive column."""
    stretch_s: float = 0.0
    merged: bool = False
    """Whether it is several states of the model, into which a split divides it."""


@dataclass(frozen=True)
class StageView:
    model: str
    to: str
    """The part of the kind that gets it."""
    devices: int
    """Those that run it by now."""
    is_of_these_states: bool


@dataclass(frozen=True)
class KindView:
    kind: str
    columns: list[str]
    devices: int
    has_model: bool
    sample: SampleView | None
    """None for a kind that started with a trained model."""
    busy: str
    """What is being worked out. While it is not empty the rest may be out of date."""
    problem: str
    """Why the last piece of work failed."""
    rolled_out: bool
    """False while `states` differ from what the devices run."""
    states: list[StateView]
    offers: list[StateView]
    stage: StageView | None
    """The model that only a part of the kind gets so far."""
    undo: str
    """The edit that an undo would take back, if there is one."""
    rules: str
    """The text of the rules that the devices run, if they do."""
    note: str
    """What to know of the states that were found, before they are rolled out."""


@dataclass(frozen=True)
class LatestReading:
    at: float
    columns: list[str]
    values: list[float | None]
