"""A recorded trace in memory."""

from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Floats, Ints, Mask, Readings
from lociq.traces.names import class_key

UNLABELLED = -1


@dataclass(frozen=True)
class Columns:
    """What the columns of a table mean. None leaves the choice to the column's name."""

    time: str | None = None
    source: str | None = None
    label: str | None = None
    ignore: tuple[str, ...] = ()
    time_unit_s: float | None = None
    """What 1 means in a column of times; without one, the time from row to row."""
    dates: str | None = None
    """`dmy`, `mdy` or `ymd`, for dates that do not show their order."""
    decimal: str | None = None
    """`.` or `,`, for numbers that could have either."""
    zone: str | None = None
    """For times that name no zone, or an unclear one."""
    missing: tuple[str, ...] | None = None
    """The user's marks for a failed value, which replace the usual codes."""

    def __post_init__(self) -> None:
        """JSON gives lists."""
        object.__setattr__(self, "ignore", tuple(self.ignore))
        object.__setattr__(self, "missing", tuple(map(str, self.missing or ())) or None)

    def over(self, other: Self) -> Self:
        """These choices, and `other`'s where there are none."""
        chosen: dict[str, Any] = {name: value for name, value in asdict(self).items() if value}
        chosen["ignore"] = tuple(dict.fromkeys((*other.ignore, *self.ignore)))
        return replace(other, **chosen)


@dataclass(frozen=True)
class Trace:
    """Rows in the order of their files. `source` and `label` index `sources` and `classes`.

    A value that was not sent is NaN. One that the file says has failed is infinite.
    """

    features: tuple[str, ...]
    values: Readings
    times_s: Floats
    sources: tuple[str, ...]
    source: Ints
    classes: tuple[str, ...]
    label: Ints
    columns: Columns = field(default_factory=Columns)
    left_out: dict[str, str] = field(default_factory=dict)
    """Each column that has no role and is no feature, with the reason."""
    time_texts: NDArray[Any] | None = None
    """Each row's time as the file wrote it, where the reader was asked to keep it."""
    extras: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Further columns that the reader was asked to keep."""
    pace_is_guessed: bool = False
    """The rows are 1 s apart only because nothing said how far apart they are."""
    on_change: frozenset[str] = frozenset()
    """Features that the file gave only when they changed, and that are repeated in between."""

    def __len__(self) -> int:
        return len(self.values)

    def describe(self) -> list[str]:
        """Lines for a command to print, so that a user can see a time that was misread."""
        if self.pace_is_guessed:
            return ["no column of times: rows count as 1 s apart; give --time or --time-unit"]
        return [f"times from {time_span(self.times_s)}"]

    def take(self, rows: Ints | Mask | slice) -> Self:
        return replace(
            self,
            values=self.values[rows],
            times_s=self.times_s[rows],
            source=self.source[rows],
            label=self.label[rows],
            time_texts=None if self.time_texts is None else self.time_texts[rows],
            extras={name: column[rows] for name, column in self.extras.items()},
        )

    def with_features(self, columns: dict[str, Floats], left_out: dict[str, str]) -> Self:
        values = np.empty((len(self), len(columns)), np.float32)
        with np.errstate(over="ignore"):
            for at, column in enumerate(columns.values()):
                values[:, at] = column
        left_out = self.left_out | left_out
        return replace(self, features=tuple(columns), values=values, left_out=left_out)

    def rows_by_source(self) -> list[Ints]:
        """For each of `sources`, its row numbers in time order."""
        source = self.source.astype(np.min_scalar_type(len(self.sources)))  # quicker to sort
        order = np.lexsort((self.times_s, source)).astype(np.int64, copy=False)
        ends = np.cumsum(np.bincount(self.source, minlength=len(self.sources)))
        return np.split(order, ends[:-1])

    def labels_among(self, classes: tuple[str, ...]) -> Ints:
        """The labels as indices into `classes`; a class that is not there gets `len(classes)`."""
        known = {class_key(name): index for index, name in enumerate(classes)}
        known |= {name: index for index, name in enumerate(classes)}
        codes = [known.get(name, known.get(class_key(name), len(classes))) for name in self.classes]
        return np.array([*codes, UNLABELLED], dtype=np.int64)[self.label]


def is_date(seconds: float) -> bool:
    """Before 1989, a time counts from the start of its recording."""
    return 6e8 < seconds < 1e11


def time_span(times_s: Floats) -> str:
    def show(seconds: float) -> str:
        if not is_date(seconds):
            return f"{seconds:.10g} s"
        moment = datetime.fromtimestamp(seconds, UTC)
        return f"{moment:%F %T}{f'.{moment:%f}'.rstrip('0').rstrip('.')} UTC"

    return f"{show(times_s.min())} to {show(times_s.max())}"
