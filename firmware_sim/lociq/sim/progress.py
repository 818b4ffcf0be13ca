"""A progress bar, where standard error is a terminal. Elsewhere tqdm is not even imported."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

_Step = TypeVar("_Step")


@contextmanager
def progress_bar(total: int, unit: str) -> Iterator[Callable[[int], object]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(total=total, unit=unit, leave=False) as bar:
        yield bar.update


def counting(steps: Sequence[_Step], unit: str) -> Iterator[_Step]:
    with progress_bar(len(steps), unit) as advance:
        for step in steps:
            yield step
            advance(1)
