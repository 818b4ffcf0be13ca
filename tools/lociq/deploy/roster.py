"""Who may use a fleet's broker and gateway. Every file of theirs is derived from this one."""

import json
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Self

from lociq.common.errors import LociqError
from lociq.common.files import write_atomically
from lociq.transport.coap.address import DEFAULT_PORT

VERSION = 2
"""Version 1 lacks the fields from `bind` on. Their defaults describe it."""


class AccountKind(StrEnum):
    DEVICE = "device"
    COAP_DEVICE = "CoAP device"
    CENTRAL = "central"
    OPERATOR = "operator"
    GATEWAY = "gateway"

    @property
    def is_device(self) -> bool:
        return self in (AccountKind.DEVICE, AccountKind.COAP_DEVICE)


@dataclass(frozen=True)
class RosterEntry:
    kind: AccountKind
    proof: str
    """The password's hash; or in hex, the certificate's serial number or a CoAP device's key."""


@dataclass
class AccountRoster:
    hosts: list[str]
    """The broker's names and addresses. Clients are told the first."""
    port: int
    prefix: str
    certificates: bool
    accounts: dict[str, RosterEntry] = field(default_factory=dict)
    revoked_serials: list[str] = field(default_factory=list)
    bind: str = ""
    """The address to listen on. Empty for all."""
    coap_port: int = DEFAULT_PORT
    login_suffix: str = ""
    """A login is also a client id, which must differ between fleets that share a broker."""
    mosquitto_conf: str = ""
    """The main file of the mosquitto that the fleet has joined, if any."""

    def named(self, kind: AccountKind) -> list[str]:
        return [name for name, account in self.accounts.items() if account.kind == kind]

    def login(self, name: str) -> str:
        return name + self.login_suffix

    def save(self, path: Path) -> None:
        text = json.dumps({"version": VERSION} | asdict(self), indent=1)
        write_atomically(path, text.encode(), mode=0o600)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            fields = json.loads(path.read_bytes())
            if fields.pop("version") not in (1, VERSION):
                raise LociqError(f"{path} was written by a later lociq; upgrade this one")
            accounts = {
                name: RosterEntry(AccountKind(entry["kind"]), entry["proof"])
                for name, entry in fields["accounts"].items()
            }
            return cls(**fields | {"accounts": accounts})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise LociqError(f"{path} is damaged ({error!r}); restore it from a backup") from None
