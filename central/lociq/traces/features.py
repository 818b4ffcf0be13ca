"""A trace's features, from the columns of all its files."""

import logging
import re
from collections.abc import Sequence

import numpy as np

from lociq.common.arrays import Floats
from lociq.common.errors import LociqError
from lociq.parsing.counters import counter_of
from lociq.parsing.failures import likely_code
from lociq.parsing.names import fold, position, tidy, words
from lociq.parsing.numbers import MISSING
from lociq.parsing.selection import UNAVAILABLE, word_column
from lociq.traces.contents import FileContents, ReadRequest
from lociq.traces.limits import check_size
from lociq.traces.measurements import FEWEST_ROWS, measurements_among, rate_of, why_no_feature
from lociq.traces.names import listed
from lociq.traces.table import coded
from lociq.traces.trace import Trace

log = logging.getLogger(__name__)

_DESCRIBES_THE_RECORDING = re.compile(
    r"(.+ )?(label|class|activity|category|target|truth|subject|user|session|run|trial|batch|file"
    r"|split|notes?|comments?)( .+)?"
)


def with_features(trace: Trace, files: list[FileContents], request: ReadRequest) -> Trace:
    """`trace` has all else."""
    first, reader = files[0].table, _FeatureReader(trace, files)
    if request.features is not None:
        check_size(first.path, len(trace), len(request.features))
        return trace.with_features({name: reader.named(name) for name in request.features}, {})
    numbers, left_out = reader.choose(request.include, bool(trace.columns.missing))
    check_size(first.path, len(trace), len(numbers))
    features, others = measurements_among(numbers, trace, request.include)
    if not (trace := trace.with_features(features, left_out | others)).features:
        reasons = [f"{name[:60]!r} is {why}" for name, why in list(trace.left_out.items())[:5]]
        shown = f" ({'; '.join(reasons)})" if reasons else ""
        raise LociqError(
            f"{first.path} has no column of measurements{shown}; give numbers in columns separated "
            "by commas, semicolons or tabs, or name one with --feature"
        )
    return trace


class _FeatureReader:
    """A column runs through all the files, and is empty in those that lack it."""

    def __init__(self, trace: Trace, files: list[FileContents]) -> None:
        self._trace, self._files, self._first = trace, files, files[0].table

    def named(self, name: str, purpose: str = ", which the model needs") -> Floats:
        """A column, or one that is made from it, such as `pulses/s` or `mode=eco`."""
        trace, first, (text, _, word) = self._trace, self._first, name.partition("=")
        if (values := self._numbers(name, needed=True)) is not None:
            return values
        if (counter := counter_of(name)) and (values := self._numbers(counter, True)) is not None:
            return rate_of(values, trace.times_s, trace.rows_by_source())
        if word and any(file.table.find(text) is not None for file in self._files):
            return _word_feature(self._cells(text), word)
        raise LociqError(
            f"{first.path} has no column {name!r}{purpose}; it has {listed(first.names)}"
        )

    def choose(
        self, include: Sequence[str], has_codes: bool
    ) -> tuple[dict[str, Floats], dict[str, str]]:
        """The columns that may be features, and why each other one is none."""
        candidates: dict[str, str | None] = {}
        for file in self._files:
            known = tuple(candidates)
            candidates |= {
                n: why for n, why in file.candidates().items() if position(n, known) is None
            }
        made = [name for name in include if position(name, tuple(candidates)) is None]
        features, left_out = {name: self.named(name, " for --feature") for name in made}, {}
        used = [counter_of(name) or name.partition("=")[0] for name in made]
        for name, reason in candidates.items():
            is_asked = position(name, include) is not None
            if reason and (reason == "ignored" or not is_asked):
                left_out[name] = reason
            elif position(name, used) is not None:
                continue
            elif (values := self._numbers(name, needed=False)) is None:
                features |= (switch := self._switch(name, is_asked))
                example = next(filter(None, self._cells(name)))[:30]
                left_out |= {} if switch else {name: f"text, such as {example!r}"}
            elif not is_asked and (reason := why_no_feature(values, self._trace)):
                left_out[name] = reason
            else:
                features[name] = values
                if not has_codes and (code := likely_code(values)):
                    log.warning(
                        "%r holds %g in %d rows, far from its other values; if that marks a failed "
                        "value, add --missing=%.10g",
                        *(name, code, np.count_nonzero(values == code), code),
                    )
        return features, left_out

    def _switch(self, name: str, is_asked: bool) -> dict[str, Floats]:
        """A text column is a feature if it holds two words in all, and changes within a source."""
        cells, source = self._cells(name), self._trace.source
        spellings = {fold(cell): tidy(cell) for cell in list(dict.fromkeys(cells))[:100]}
        if len(found := spellings.keys() - MISSING) == 2:
            word = spellings[max(found)]
            values = _word_feature(cells, word)
            changes = np.intersect1d(source[values == 0], source[values == 1]).size
            is_plain = len(cells) >= FEWEST_ROWS and not _DESCRIBES_THE_RECORDING.fullmatch(
                words(name)
            )
            if is_asked or (changes and is_plain):
                return {word_column(name, word): values}
        if is_asked:
            raise LociqError(
                f"{self._first.path}: {name!r} is text; name the word that counts as 1, "
                f"like --feature {word_column(name, next(filter(None, cells))[:30])!r}"
            )
        return {}

    def _numbers(self, name: str, needed: bool) -> Floats | None:
        """None if no file has numbers there, or if it is text wherever it is not empty."""
        parts = [
            None if (column := file.table.find(name)) is None else file.measured(column, needed)
            for file in self._files
        ]
        if all(part is None for part in parts):
            return None
        empty = (np.full(file.table.rows, np.nan) for file in self._files)
        values = np.concatenate(
            [a if a is not None else b for a, b in zip(parts, empty, strict=True)]
        )
        return None if np.isnan(values).all() and any(self._cells(name)) else values

    def _cells(self, name: str) -> list[str]:
        cells = []
        for table in (file.table for file in self._files):
            cells += [""] * table.rows if (at := table.find(name)) is None else table.cells(at)
        return cells


def _word_feature(cells: list[str], word: str) -> Floats:
    """1 where the cell is `word`, and 0 where it is another."""
    distinct, codes = coded(cells)
    values = [UNAVAILABLE if fold(one) in MISSING else fold(one) == fold(word) for one in distinct]
    return np.where(np.array(distinct) == "", np.nan, values)[codes]
