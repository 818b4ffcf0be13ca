"""Packets, bits and the model's container, from docs/protocol.md alone. No lociq code is used."""

import hashlib
import io
import json
import math
import re
import struct
import zlib
from functools import partial
from pathlib import Path

_CODES = {
    f"{kind}{struct.calcsize(code)}": code
    for kind, codes in [("i", "bhiq"), ("u", "BHIQ"), ("f", "fd"), ("b", "?")]
    for code in codes
}
DOCS = Path(__file__).parents[3] / "docs"
PAGE = (DOCS / "protocol.md").read_text()
TABLES = "stand inside frames", "From the device,", "To the device,"
ROLL_CALL = bytes.fromhex(re.search(r"`(1\d(?: \w\w){4,})`", PAGE)[1])


def table(page, after):
    """The table below those words: name -> its kind, its fields' types, and how many it needs."""
    rows = page.split(after)[1].split("\n\n")[1].splitlines()[2:]
    cells = [[cell.strip() for cell in row.split("|")[1:4]] for row in rows]
    return {
        name.strip("`"): (
            kind,
            dict(re.findall(r"`(\w+)(?:: ([\w\[\]]+))?`", fields)),
            fields.split("[`")[0].count("`") // 2,
        )
        for kind, name, fields in cells
    }


RECORDS, UP, DOWN = (table(PAGE, after) for after in TABLES)


def uplink(seq, frames, readings=0, throttled=False, upkeep=False):
    """`frames` are pairs of a name and the fields that are not at their defaults."""
    header = bytes([0x20 + 8 * throttled + 4 * upkeep + min(readings, 3)]) + seq.to_bytes(2)
    header += write("", readings) * (readings >= 3)
    return header + b"".join(encode_frame(name, fields) for name, fields in frames)


def encode_frame(name, fields):
    number, kinds, needed = (UP | DOWN)[name]
    parts = [write(kind, fields.get(field, default(kind))) for field, kind in kinds.items()]
    defaults = [write(kind, default(kind)) for kind in kinds.values()]
    while len(parts) > needed and parts[-1] == defaults[len(parts) - 1]:
        parts.pop()
    length = sum(map(len, parts))
    opening = bytes([8 * int(number) + min(length, 7)]) + write("", length) * (length >= 7)
    return opening + b"".join(parts)


def decode_frames(payload, frames):
    stream, found = io.BytesIO(payload), []
    while first := stream.read(1):
        number, length = divmod(first[0], 8)
        content = stream.read(read("", stream) if length == 7 else length)
        body = io.BytesIO(content)
        for name, (_, kinds, _) in frames.items():
            if frames[name][0] == str(number):
                fields = {
                    field: read(kind, body) if body.tell() < len(content) else default(kind)
                    for field, kind in kinds.items()
                }
                found.append((name, fields))
    return found


def default(kind):
    return read(kind, io.BytesIO(b"" if kind == "rest" else bytes(8)))


def write(kind, value, records=RECORDS):
    if kind == "rest":
        return value
    if kind == "float":
        return struct.pack("<f", value)
    if kind == "text":
        return write("uint", len(value.encode())) + value.encode()
    if kind.endswith("[]"):
        return write("uint", len(value)) + b"".join(
            write(kind[:-2], item, records) for item in value
        )
    if kind in records:
        return b"".join(map(partial(write, records=records), records[kind][1].values(), value))
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + write("", value // 128)


def read(kind, stream, records=RECORDS):
    if kind == "rest":
        return stream.read()
    if kind == "float":
        return struct.unpack("<f", stream.read(4))[0]
    if kind == "text":
        return stream.read(read("uint", stream)).decode()
    if kind.endswith("[]"):
        return tuple(read(kind[:-2], stream, records) for _ in range(read("uint", stream)))
    if kind in records:
        return tuple(read(each, stream, records) for each in records[kind][1].values())
    byte = stream.read(1)[0]
    return byte if byte < 128 else byte - 128 + 128 * read("", stream)


def packed(fields):
    """From (value, width in bits) pairs."""
    bits = "".join(format(value, f"0{width}b") for value, width in fields)
    return bytes(int(bits[at : at + 8].ljust(8, "0"), 2) for at in range(0, len(bits), 8))


def delta_fields(vector, reference, width, vectors, components):
    """The bits after the count of vectors. The reference takes the values that are sent."""
    covered = range(min(vectors * width, len(vector)))
    changed = [j for j in covered if vector[j] != reference[j]]
    fields = [(j in changed, 1) for j in covered] + [(j in components, 1) for j in changed]
    for j in changed:
        if j in components:
            reference[j] = vector[j]
            fields.append((vector[j], width))
    return fields


def floats(row):
    return struct.pack(f"<{len(row)}f", *row)


def nearest(readings, now, ages_ms, within_s):
    """The fields that answer a `Fetch`, from pairs of a time and a reading."""
    found = {}
    for wanted in (now - age_ms / 1000 for age_ms in ages_ms if readings):
        at, row = min(readings, key=lambda reading: abs(reading[0] - wanted))
        if abs(at - wanted) <= within_s:
            found[at] = row
    ages_ms = [round(1000 * (now - at)) for at in sorted(found)]
    return {"ages_ms": ages_ms, "values": b"".join(floats(found[at]) for at in sorted(found))}


def uplink_topic(device, group=""):
    return f"lq/{zlib.crc32((group or device).encode()) & 15:x}/{device}"


def model_id(blob):
    return int(hashlib.sha256(blob).hexdigest()[:8], 16) or 1


def unpack_model(blob):
    """The keys of `meta`, and each array as nested lists."""
    assert blob[:5] == b"LQDP\x01"
    stream = io.BytesIO(zlib.decompress(blob[5:]))
    head = json.loads(stream.read(*struct.unpack(">I", stream.read(4))))
    model = head["meta"]
    for name, kind, shape in head["arrays"]:
        code = _CODES[kind[1:]]
        layout = struct.Struct(f"<{math.prod(shape)}{code}")
        items = list(layout.unpack(stream.read(layout.size)))
        for length in reversed(shape[1:]):
            items = [items[at : at + length] for at in range(0, len(items), length)]
        model[name] = items
    return model
