"""A Modbus register map: which registers hold which values, and how they are encoded."""

import math
import struct
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

from lociq.common.errors import LociqError
from lociq.parsing.failures import is_code
from lociq.parsing.selection import UNAVAILABLE
from lociq.protocol.codebook import MAX_FEATURES

TABLES = ("holding", "input", "coil", "discrete")
_TYPES = ("int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64")
_CODES = dict(zip(_TYPES, "hHiIqQfd", strict=True))
_ORDERS = ("big", "little")
_SHARED = ("table", "type", "word_order", "byte_order")
"""Keys that may stand at the top of the file, for every register."""
_MAX_FILE_BYTES = 1 << 20
_MOST_WORDS = 125
"""What the protocol allows in one request."""


@dataclass(frozen=True)
class Register:
    name: str
    address: int
    """As it travels, from 0. A manual's 40001 is holding register 0."""
    table: str = "holding"
    type: str = "uint16"
    word_order: str = "big"
    byte_order: str = "big"
    bit: int | None = None
    scale: float = 1.0
    offset: float = 0.0
    missing: float | None = None
    """The raw number by which the device says that it has no value."""

    @property
    def end(self) -> int:
        is_bit = self.table in ("coil", "discrete")
        return self.address + (1 if is_bit else struct.calcsize(f">{_CODES[self.type]}") // 2)

    def value(self, words: Sequence[int]) -> float:
        raw = words[0]
        if self.table in ("holding", "input"):
            ordered = words if self.word_order == "big" else words[::-1]
            data = struct.pack(f"{'>' if self.byte_order == 'big' else '<'}{len(words)}H", *ordered)
            (raw,) = struct.unpack(f">{_CODES[self.type]}", data)
        if not math.isfinite(raw) or self._is_missing(raw):
            return UNAVAILABLE
        return float(raw if self.bit is None else raw >> self.bit & 1) * self.scale + self.offset

    def _is_missing(self, raw: float) -> bool:
        if self.missing is None or self.type != "float32":
            return raw == self.missing
        return is_code(raw, self.missing)


class Unit(NamedTuple):
    """One device on a bus."""

    name: str
    """Empty where it is the only one."""
    address: int
    registers: list[Register]


def read_register_map(path: Path, addresses: Sequence[int]) -> list[Unit]:
    """The units that the map lists, or else those at `addresses`."""
    with path.open("rb") as file:
        text = file.read(_MAX_FILE_BYTES + 1)
    try:
        if len(text) > _MAX_FILE_BYTES:
            raise ValueError("it is over 1 MiB")
        # A map that was pasted from a web page has no-break spaces.
        content = tomllib.loads(
            "\n".join(text.decode("utf-8-sig").splitlines()).replace("\xa0", " ")
        )
        if str(content.pop("version", 1)) != "1":
            raise ValueError("its version is not 1, so it needs a newer lociq")
        units = content.pop("units", list(addresses))
        if isinstance(units, list):
            units = {str(unit) if len(units) > 1 else "": unit for unit in units}
        if not isinstance(units, dict) or not units:
            raise ValueError("its [units] need lines like press = 1")
        return [_unit(name, entry, content) for name, entry in units.items()]
    except (ValueError, RecursionError) as error:
        raise LociqError(f"{path} is no register map: {error}") from None


def _unit(name: str, entry: Any, shared: dict[str, Any]) -> Unit:
    """A unit's own table may hold all that the top of the file may."""
    content = shared | (entry if isinstance(entry, dict) else {"unit": entry})
    address, entries = content.pop("unit", None), content.pop("registers", None)
    if type(address) is not int or not 0 <= address < 256:
        raise ValueError(f"the unit of {name} must be its address, from 0 to 255")
    if not isinstance(entries, dict) or not 0 < len(entries) <= MAX_FEATURES:
        raise ValueError("it needs [registers], with lines like flow = { address = 0 }")
    if unknown := content.keys() - _SHARED:
        raise ValueError(f"{min(unknown)!r} is not one of {', '.join(_SHARED)}")
    return Unit(name, address, [_register(*item, content) for item in entries.items()])


def _register(name: str, entry: Any, shared: dict[str, Any]) -> Register:
    keys = [field.name for field in fields(Register)][1:]
    if not isinstance(entry, dict) or "address" not in entry or not entry.keys() <= set(keys):
        raise ValueError(f"{name} needs an address, and may have {', '.join(keys[1:])}")
    entry = shared | entry
    choices = {"table": TABLES, "type": _TYPES, "word_order": _ORDERS, "byte_order": _ORDERS}
    for key, value in entry.items():
        if key in choices:
            if value not in choices[key]:
                raise ValueError(f"the {key} of {name} must be one of {', '.join(choices[key])}")
        elif type(value) is not int and (key in ("address", "bit") or type(value) is not float):
            raise ValueError(f"the {key} of {name} must be a plain number")
    register = Register(name, **entry)
    if register.address < 0 or register.end > 1 << 16:
        raise ValueError(f"the address of {name} must be from 0 to 65535; 400001 is holding 0")
    bits = 0 if "float" in register.type else 16 * (register.end - register.address)
    if register.bit is not None and not 0 <= register.bit < bits:
        raise ValueError(f"{name}, of type {register.type}, has no bit {register.bit}")
    return register


def requests_for(registers: Sequence[Register]) -> list[list[Register]]:
    """Neighbours share a request. None spans a gap, as devices refuse addresses that they lack."""
    requests: list[list[Register]] = []
    for register in sorted(registers, key=lambda r: (r.table, r.address, r.end)):
        last = requests[-1] if requests else []
        if (
            last
            and last[0].table == register.table
            and register.address <= max(other.end for other in last)
            and register.end - last[0].address <= _MOST_WORDS
        ):
            last.append(register)
        else:
            requests.append([register])
    return requests
