"""Where a central's database is, for the central and for the commands that work on it."""

import argparse
import re
import socket
from contextlib import suppress
from pathlib import Path

from lociq.cli.flags import AddFlag
from lociq.common.errors import LociqError
from lociq.common.files import default_state_folder
from lociq.store.history import Store
from lociq.transport.mqtt.broker import Broker

SERVICE_FOLDER = Path("/var/lib/lociq-central/lociq")
"""The state folder of the service that `lociq install central` sets up."""


def add_db_argument(add: AddFlag, default: str = "the only one on this machine") -> None:
    kinds = "an SQLite file, or postgresql://USER@HOST/DATABASE"
    add("--db PATH_OR_URL", f"{kinds} (default: {default})")


def default_path(broker: Broker, prefix: str) -> Path:
    """One for each fleet, however its broker is spelt, and never one for two fleets."""
    folder, ending = default_state_folder(), f"-{broker.port}-{prefix}.db"
    own = folder / ("central-" + re.sub(r"[^\w.-]", "_", broker.host) + ending)
    for other in () if own.exists() else sorted(folder.glob(f"central-*{ending}")):
        host = other.name.removeprefix("central-").removesuffix(ending)
        # The file's name has underscores for the colons of an IPv6 address.
        if (_addresses(host) or _addresses(host.replace("_", ":"))) & _addresses(broker.host):
            return other
    return own


def _addresses(host: str) -> set[str]:
    """All of this machine's own count as one."""
    found = set()
    with suppress(OSError, UnicodeError):
        for family, *_, address in socket.getaddrinfo(host, 0, type=socket.SOCK_DGRAM):
            found.add(str(address[0]))
            with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
                probe.bind(address)
                found.add("this machine")
    return found


def existing_store(args: argparse.Namespace) -> Store:
    if args.db is not None:
        return Store.open(args.db, create=False)
    found: set[Path] = set()
    for folder in (default_state_folder(), SERVICE_FOLDER):
        with suppress(PermissionError):
            found.update(folder.glob("central-*.db"))
    if len(found) != 1:
        names = ", ".join(map(str, sorted(found)))
        cause = f"there are several databases ({names})" if found else "found no central's database"
        raise LociqError(f"{cause}; name one with --db, or use sudo for an installed central's")
    return Store.open(str(found.pop()), create=False)
