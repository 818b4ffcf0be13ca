"""Frames of version 1, from docs/protocol-v1.md alone. Nothing of lociq is used."""

import io

from tests.protocol.plain import wire

PAGE = (wire.DOCS / "protocol-v1.md").read_text()
RECORDS, UP, DOWN = (wire.table(PAGE, after) for after in wire.TABLES)


def encode(name, /, **fields):
    first, kinds, _ = (UP | DOWN)[name]
    written = (wire.write(kind, fields[field], RECORDS) for field, kind in kinds.items())
    return bytes.fromhex(first) + b"".join(written)


def decode(payload, table):
    name = next(name for name, (first, *_) in table.items() if first == payload[:1].hex())
    stream = io.BytesIO(payload[1:])
    fields = {field: wire.read(kind, stream, RECORDS) for field, kind in table[name][1].items()}
    assert not stream.read()
    return name, fields


def check(reference, boot):
    crc = boot
    for byte in reference:
        crc ^= byte << 8
        for _ in range(8):
            crc = (crc << 1 ^ (0x1021 if crc & 0x8000 else 0)) & 0xFFFF
    return crc & 0x3FFF
