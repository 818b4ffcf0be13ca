"""The one container for everything stored or downloaded: JSON and plain arrays, compressed.

A bundle is four bytes of magic, a version byte and one zlib stream. The stream holds a 32-bit
length, that many bytes of JSON, and the arrays' bytes end to end. Nothing in it is ever executed.
"""

import json
import math
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lociq.common.errors import MalformedError

Arrays = dict[str, NDArray[Any]]

_DTYPES = frozenset({"|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8"})
_MAX_JSON_BYTES = 4 << 20
_DAMAGE = (zlib.error, ValueError, TypeError, LookupError, OverflowError, RecursionError)


@dataclass(frozen=True)
class Format:
    """One kind of bundle. `name` is what error messages call it."""

    name: str
    magic: bytes
    version: int
    max_bytes: int
    earlier: tuple[int, ...] = ()
    """The other versions that it reads."""

    def pack(self, meta: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> bytes:
        if unfit := {array.dtype.str for array in arrays.values()} - _DTYPES:
            raise TypeError(f"a bundle cannot hold arrays of {min(unfit)}")
        index = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
        head = json.dumps({"meta": meta, "arrays": index}, separators=(",", ":")).encode()
        body = b"".join([len(head).to_bytes(4), head, *(a.tobytes() for a in arrays.values())])
        if len(body) > self.max_bytes or len(head) > _MAX_JSON_BYTES:
            raise MalformedError(self._too_large())
        return self.magic + bytes([self.version]) + zlib.compress(body)

    def unpack(self, blob: bytes) -> tuple[dict[str, Any], Arrays]:
        """Return the JSON object and the arrays, which are aligned and writable."""
        if len(blob) < 5 or blob[:4] != self.magic:
            raise MalformedError(f"not a lociq {self.name}")
        if blob[4] not in (self.version, *self.earlier):
            raise MalformedError(
                f"a {self.name} of format {blob[4]}, but this lociq reads format {self.version}; "
                "upgrade lociq"
            )
        with self.reading():
            return self._read(_Inflater(blob[5:]))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around code that takes a bundle's contents apart."""
        try:
            yield
        except _DAMAGE as error:
            raise MalformedError(f"a damaged {self.name} ({error})") from error

    def _read(self, stream: "_Inflater") -> tuple[dict[str, Any], Arrays]:
        """Only what the header declares is inflated, and only once that is within the limit."""
        head_bytes = int.from_bytes(stream.take(4))
        if head_bytes > _MAX_JSON_BYTES:
            raise ValueError("its header is too long")
        head = json.loads(stream.take(head_bytes))
        sizes = [_size_in_bytes(dtype, shape) for _, dtype, shape in head["arrays"]]
        if 4 + head_bytes + sum(sizes) > self.max_bytes:
            raise MalformedError(self._too_large())
        body, offset = stream.take(sum(sizes)), 0
        stream.finish()
        arrays: Arrays = {}
        for (name, dtype, shape), size in zip(head["arrays"], sizes, strict=True):
            if not isinstance(name, str) or name in arrays:
                raise ValueError("an array without a name of its own")
            arrays[name] = np.ndarray(shape, dtype, body, offset).copy()
            offset += size
        return dict(head["meta"]), arrays

    def _too_large(self) -> str:
        return f"the {self.name} is over the limit of {self.max_bytes >> 20} MiB"


def prefixed(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    """So that the arrays of several parts can share a bundle."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    """The arrays that were `prefixed` so."""
    names = ((*name.rpartition("/")[::2], array) for name, array in arrays.items())
    return {name: array for start, name, array in names if start == prefix}


class _Inflater:
    def __init__(self, stream: bytes) -> None:
        self._zlib, self._rest = zlib.decompressobj(), stream

    def take(self, count: int) -> bytes:
        if not count:
            return b""  # to zlib, 0 means no limit
        taken = self._zlib.decompress(self._rest, count)
        self._rest = self._zlib.unconsumed_tail
        if len(taken) < count:
            raise ValueError("cut short")
        return taken

    def finish(self) -> None:
        if self._zlib.decompress(self._rest, 1) or self._zlib.unused_data:
            raise ValueError("followed by other bytes")
        if not self._zlib.eof:
            raise ValueError("cut short")


def _size_in_bytes(dtype: str, shape: list[int]) -> int:
    if dtype not in _DTYPES or len(shape) > 8 or any(type(n) is not int or n < 0 for n in shape):
        raise ValueError("an array of an unknown type or shape")
    return np.dtype(dtype).itemsize * math.prod(shape)
