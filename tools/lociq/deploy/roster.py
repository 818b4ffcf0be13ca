"""Who may use a fleet's broker. Every file of the broker's is derived from this one."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from lociq.common.errors import LociqError
from lociq.common.files import write_atomically

VERSION = 1


@dataclass(frozen=True)
class Account:
    kind: str
    """device, central or operator."""
    proof: str
    """The password's hash, or the certificate's serial number in hex."""


@dataclass
class Roster:
    hosts: list[str]
    """The broker's names and addresses. Clients are told the first."""
    port: int
    prefix: str
    certificates: bool
    accounts: dict[str, Account] = field(default_factory=dict)
    revoked_serials: list[str] = field(default_factory=list)

    def named(self, kind: str) -> list[str]:
        return [name for name, account in self.accounts.items() if account.kind == kind]

    def save(self, path: Path) -> None:
        text = json.dumps({"version": VERSION} | asdict(self), indent=1)
        write_atomically(path, text.encode(), mode=0o600)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            fields = json.loads(path.read_bytes())
            if fields.pop("version") != VERSION:
                raise LociqError(f"{path} was written by a later lociq; upgrade this one")
            accounts = {name: Account(**entry) for name, entry in fields["accounts"].items()}
            return cls(**fields | {"accounts": accounts})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise LociqError(f"{path} is damaged ({error!r}); restore it from a backup") from None
