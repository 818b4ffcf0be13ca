"""Any value that a field of a frame can have."""

from typing import get_args, get_origin, get_type_hints

from hypothesis import strategies as st


def values_of(kind):
    if kind is int:
        return st.integers(0, 2**49 - 1)
    if kind is float:
        return st.floats(width=32, allow_nan=False).map(lambda number: number + 0.0)
    if kind is str:
        return st.text(max_size=16)
    if get_origin(kind) is tuple:
        return st.lists(values_of(get_args(kind)[0]), max_size=3).map(tuple)
    if issubclass(kind, tuple):
        return st.builds(kind, *map(values_of, get_type_hints(kind).values()))
    return st.from_type(kind)
