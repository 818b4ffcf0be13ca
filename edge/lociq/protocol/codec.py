"""Named tuples to bytes and back, by their type annotations.

An integer, flag or enum is an unsigned LEB128 varint, and a float is a little-endian float32. Text
is a varint length and UTF-8. A tuple of any length is a varint count and its items. A `bytes` field
stands last, and takes the rest.

A *body* is a named tuple whose length is known from outside. Trailing fields that have their
defaults are left out of it, and bytes after its last field are skipped. So a later release can add
a field without a new version of the protocol.
"""

import struct
from collections.abc import Callable
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

MAX_VARINT_BYTES = 7
MAX_ITEMS = 4096
MAX_TEXT_BYTES = 1024
_LARGEST = (1 << 7 * MAX_VARINT_BYTES) - 1
_FLOAT = struct.Struct("<f")

Reader = Callable[[bytes, int], tuple[Any, int]]
"""Takes a payload and an offset; returns a value and the next offset."""


def write(value: object, out: bytearray) -> None:
    if isinstance(value, int):
        value = min(int(value), _LARGEST)  # a vast budget must not make a frame unreadable
        while value > 0x7F:
            out.append(value & 0x7F | 0x80)
            value >>= 7
        out.append(value)
    elif isinstance(value, bytes):
        out += value
    elif isinstance(value, float):
        out += _FLOAT.pack(value)
    elif isinstance(value, str):
        text = value.encode()
        write(len(text), out)
        out += text
    elif isinstance(value, tuple):
        if not hasattr(value, "_fields"):
            write(len(value), out)
        for item in value:
            if type(item) is int and item < 0x80:  # most are, and a call takes several times longer
                out.append(item)
            else:
                write(item, out)
    else:
        raise TypeError(f"{type(value)} has no wire form")


def write_body(record: Any, out: bytearray) -> None:
    names, defaults, count = record._fields, record._field_defaults, len(record)
    while (
        count and names[count - 1] in defaults and record[count - 1] == defaults[names[count - 1]]
    ):
        count -= 1
    for value in record[:count]:
        write(value, out)


def body_reader(kind: Any) -> Callable[[bytes], Any]:
    """The reader raises ValueError or IndexError on bytes that do not fit `kind`."""
    fields = list(get_type_hints(kind).values())
    if fields == [bytes]:
        return kind  # type: ignore[no-any-return]
    readers = [reader(field) for field in fields]
    required = len(readers) - len(kind._field_defaults)

    def read(body: bytes) -> Any:
        values: list[Any] = []
        at = 0
        for read_field in readers:
            if at == len(body) and len(values) >= required:
                break
            value, at = read_field(body, at)
            values.append(value)
        return kind(*values)

    return read


@cache
def reader(kind: Any) -> Reader:
    """The reader raises ValueError or IndexError on bytes that do not fit `kind`."""
    if kind is int:
        return read_varint
    if kind is float:
        return _read_float
    if kind is bytes:
        return lambda payload, at: (payload[at:], len(payload))
    if kind is str:
        return _read_text
    if get_origin(kind) is tuple:
        return _sequence_reader(reader(get_args(kind)[0]))
    if issubclass(kind, tuple):
        return _record_reader(kind)

    def read_enum(payload: bytes, at: int) -> tuple[Any, int]:
        value, at = read_varint(payload, at)
        return kind(value), at

    return read_enum


def read_varint(payload: bytes, at: int) -> tuple[int, int]:
    if payload[at] < 0x80:
        return payload[at], at + 1
    value = 0
    for index in range(MAX_VARINT_BYTES):
        byte = payload[at + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise ValueError("a number is too long")


def _read_float(payload: bytes, at: int) -> tuple[float, int]:
    if at + _FLOAT.size > len(payload):
        raise ValueError("a number is cut short")
    return _FLOAT.unpack_from(payload, at)[0], at + _FLOAT.size


def _read_text(payload: bytes, at: int) -> tuple[str, int]:
    length, at = read_varint(payload, at)
    if length > min(MAX_TEXT_BYTES, len(payload) - at):
        raise ValueError("a text is too long")
    return payload[at : at + length].decode(), at + length


def _sequence_reader(read_item: Reader) -> Reader:
    def read(payload: bytes, at: int) -> tuple[tuple[Any, ...], int]:
        count, at = read_varint(payload, at)
        if count > MAX_ITEMS:
            raise ValueError("a list is too long")
        items = []
        for _ in range(count):
            item, at = read_item(payload, at)
            items.append(item)
        return tuple(items), at

    return read


def _record_reader(kind: Any) -> Reader:
    readers = [reader(field) for field in get_type_hints(kind).values()]
    count, is_all_integers = len(readers), set(readers) == {read_varint}

    def read(payload: bytes, at: int) -> tuple[Any, int]:
        # Most records are integers of one byte each, and the central reads several in each packet.
        if is_all_integers and len(small := payload[at : at + count]) == count and small.isascii():
            return tuple.__new__(kind, small), at + count
        values = []
        for read_field in readers:
            value, at = read_field(payload, at)
            values.append(value)
        return tuple.__new__(kind, values), at

    return read
