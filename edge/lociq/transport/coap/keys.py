"""The long-term keys of the CoAP link, and their files.

Each end has a P-256 key, and knows the other's public half. These only authenticate the exchange
that makes a session's keys, so nothing here ever changes, and a copy of it repeats no nonce.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import cbor2
from cryptography.hazmat.primitives.asymmetric import ec

from lociq.common.errors import LociqError
from lociq.protocol.topics import is_name

VERSION = 1
MAX_DEVICES = 50_000
"""A session is named by two bytes, and some names must be left for key exchanges."""
_MAX_FILE_BYTES = 1 << 24
_KEY_ID_BYTES = 8


@dataclass(frozen=True)
class PublicKey:
    point: bytes
    """x and y, 32 bytes each."""

    @classmethod
    def from_hex(cls, text: str) -> Self:
        point = bytes.fromhex(text)
        ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), b"\x04" + point)
        return cls(point)

    @property
    def id(self) -> bytes:
        return self.point[:_KEY_ID_BYTES]

    @property
    def credential(self) -> bytes:
        """As EDHOC wants it: a CWT claims set with an empty subject and a COSE key (RFC 9528)."""
        cose_key = {1: 2, 2: self.id, -1: 1, -2: self.point[:32], -3: self.point[32:]}
        return cbor2.dumps({2: "", 8: {1: cose_key}}, canonical=True)


@dataclass(frozen=True)
class KeyPair:
    secret: bytes = field(repr=False)
    public: PublicKey

    @classmethod
    def generate(cls) -> Self:
        return cls._of(ec.generate_private_key(ec.SECP256R1()))

    @classmethod
    def load(cls, path: Path) -> Self:
        with _fields(path, "the gateway's key") as fields:
            return cls.from_hex(fields["gateway_secret"])

    @classmethod
    def from_hex(cls, text: str) -> Self:
        return cls._of(ec.derive_private_key(int(text, 16), ec.SECP256R1()))

    def dump(self) -> bytes:
        return _dump({"gateway_secret": self.secret.hex()})

    @classmethod
    def _of(cls, key: ec.EllipticCurvePrivateKey) -> Self:
        public = key.public_key().public_numbers()
        point = public.x.to_bytes(32) + public.y.to_bytes(32)
        return cls(key.private_numbers().private_value.to_bytes(32), PublicKey(point))


@dataclass(frozen=True)
class DeviceKeys:
    device: str
    own: KeyPair
    gateway: PublicKey

    @classmethod
    def load(cls, path: Path) -> Self:
        with _fields(path, "a CoAP device's key") as fields:
            own, gateway = KeyPair.from_hex(fields["secret"]), PublicKey.from_hex(fields["gateway"])
            return cls(fields["device"], own, gateway)

    def dump(self) -> bytes:
        secret, gateway = self.own.secret.hex(), self.gateway.point.hex()
        return _dump({"device": self.device, "secret": secret, "gateway": gateway})


def load_device_list(path: Path) -> dict[str, PublicKey]:
    with _fields(path, "a list of CoAP devices") as fields:
        devices = fields["devices"]
        if len(devices) > MAX_DEVICES:
            raise LociqError(f"{path} lists over {MAX_DEVICES} devices; use several gateways")
        if not all(map(is_name, devices)):
            raise ValueError("an id is no name")
        return {device: PublicKey.from_hex(text) for device, text in devices.items()}


def load_revoked(path: Path) -> list[str]:
    """The devices that were once in a list, and have no account now."""
    with _fields(path, "a list of CoAP devices") as fields:
        return list(filter(is_name, fields.get("revoked", ())))


def dump_device_list(devices: Mapping[str, PublicKey], revoked: Iterable[str] = ()) -> bytes:
    points = {device: key.point.hex() for device, key in devices.items()}
    return _dump({"devices": points, "revoked": list(revoked)})


def _dump(fields: dict[str, object]) -> bytes:
    return json.dumps({"version": VERSION} | fields, indent=1).encode() + b"\n"


@contextmanager
def _fields(path: Path, what: str) -> Iterator[Any]:
    with path.open("rb") as file:
        content = file.read(_MAX_FILE_BYTES)
    try:
        fields = json.loads(content)
        if fields["version"] != VERSION:
            raise LociqError(f"{path} was written by a later lociq; upgrade this one")
        yield fields
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise LociqError(f"{path} is not {what}, or is damaged; `lociq secure` makes one") from None
