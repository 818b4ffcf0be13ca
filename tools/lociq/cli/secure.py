"""`lociq secure`: a mosquitto configuration with TLS, an ACL, and credentials for each account."""

import argparse
import ipaddress
import logging
import os
import re
import secrets
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from lociq.cli import settings
from lociq.common.errors import LociqError
from lociq.common.files import write_atomically
from lociq.deploy import mosquitto
from lociq.deploy.access import closed_folder_above
from lociq.deploy.authority import Authority
from lociq.deploy.roster import Account, Roster
from lociq.protocol.topics import DEFAULT_PREFIX, Topics, checked_name
from lociq.transport.mqtt.broker import Broker

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="where the files go; run again to add accounts")
    for flag, metavar, meaning in (
        ("--host", "HOST", "the broker's name or address, as devices reach it; then any others"),
        ("--device", "ID", "devices to add"),
        ("--operator", "NAME", "further accounts that read states and send labels"),
        ("--central", "NAME", "further accounts with all of the central's rights"),
        ("--revoke", "NAME", "accounts to shut out; add one again to give it new credentials"),
    ):
        parser.add_argument(
            flag, action="extend", nargs="+", default=[], metavar=metavar, help=meaning
        )
    parser.add_argument("--port", type=int, help="the broker's port (default: 8883)")
    parser.add_argument("--prefix", help=f"the first level of topics (default: {DEFAULT_PREFIX})")
    parser.add_argument(
        "--certificates", action="store_true", help="use client certificates, not passwords"
    )


def run(args: argparse.Namespace) -> None:
    folder: Path = args.folder.resolve()
    if not str(folder).isprintable() or " " in str(folder):
        raise LociqError(f"mosquitto cannot read a path with a space, as {str(folder)!r} has")
    fresh = not (folder / "fleet.json").exists()
    roster = _new_roster(args, folder) if fresh else _same_roster(args, folder)
    hosts = [host for host in dict.fromkeys(map(_host, args.host)) if host not in roster.hosts]
    roster.hosts += hosts
    for name in dict.fromkeys(args.revoke):
        _revoke(roster, name)
    wanted = _wanted(args, roster, fresh)

    authority = _create_authority(folder) if fresh else _load_authority(folder)
    if hosts or not (folder / "broker/server.key").exists():
        issued = authority.for_broker(roster.hosts)
        _write(folder / "broker", {"server.crt": issued.certificate, "server.key": issued.key})
    for name in args.revoke:
        shutil.rmtree(folder / "clients" / name, ignore_errors=True)
    for name, kind in wanted.items():
        roster.accounts[name] = _enrol(name, kind, roster, authority, folder)
    roster.save(folder / "fleet.json")
    _write_broker(roster, authority, folder)

    print(f"{len(wanted)} accounts added, {len(roster.accounts)} in all, in {folder}/clients/")
    if fresh:
        link = shlex.quote(f"{folder}/broker/lociq.conf")
        print(f"next: ln -s {link} /etc/mosquitto/conf.d/ && systemctl restart mosquitto")
    else:
        verb = "restart" if hosts or (args.revoke and roster.certificates) else "reload"
        print(f"next: systemctl {verb} mosquitto")


def _new_roster(args: argparse.Namespace, folder: Path) -> Roster:
    if folder.exists() and any(folder.iterdir()):
        raise LociqError(f"{folder} holds files but no fleet.json; choose a new folder")
    if not args.host:
        raise LociqError("a new fleet needs --host: the broker's name or address, for its devices")
    port = 8883 if args.port is None else args.port
    if not 0 < port < 1 << 16:
        raise LociqError(f"{port} is no port; give 1 to 65535")
    return Roster([], port, Topics(args.prefix or DEFAULT_PREFIX).prefix, args.certificates)


def _same_roster(args: argparse.Namespace, folder: Path) -> Roster:
    roster = Roster.load(folder / "fleet.json")
    for flag in ("port", "prefix", "certificates"):
        if getattr(args, flag) and getattr(args, flag) != getattr(roster, flag):
            raise LociqError(
                f"this fleet was made with another --{flag}, and changing that would cut off its"
                " devices; leave the flag out, or choose a new folder"
            )
    return roster


def _host(text: str) -> str:
    with suppress(ValueError):
        return str(ipaddress.ip_address(text))
    if not re.fullmatch(r"(?=.{1,253}$)([\w-]{1,63}\.)*[\w-]{1,63}", text, re.ASCII):
        raise LociqError(f"{text!r} is no host; give a bare name or address, without a port")
    return text.lower()


def _revoke(roster: Roster, name: str) -> None:
    if name not in roster.accounts:
        raise LociqError(f"this fleet has no account {name!r}; fleet.json lists them")
    account = roster.accounts.pop(name)
    if roster.certificates:
        roster.revoked_serials.append(account.proof)


def _wanted(args: argparse.Namespace, roster: Roster, fresh: bool) -> dict[str, str]:
    """The accounts to add, each with its kind."""
    wanted = {"central": "central", "operator": "operator"} if fresh else {}
    for kind in ("central", "operator", "device"):
        for name in getattr(args, kind):
            known = roster.accounts.get(checked_name(name, "an account's name"))
            if (other := known.kind if known else wanted.setdefault(name, kind)) != kind:
                raise LociqError(f"{name} is a {other}'s account; give the {kind} another name")
    return wanted


def _create_authority(folder: Path) -> Authority:
    issued = Authority.create()
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o755)  # mosquitto's user must pass through, whatever the umask
    write_atomically(folder / "ca.key", issued.key, 0o600)
    write_atomically(folder / "ca.crt", issued.certificate)
    return Authority.load(issued.key)


def _load_authority(folder: Path) -> Authority:
    try:
        return Authority.load((folder / "ca.key").read_bytes())
    except (ValueError, TypeError):
        raise LociqError(f"{folder}/ca.key is damaged; restore it from a backup") from None


def _enrol(name: str, kind: str, roster: Roster, authority: Authority, folder: Path) -> Account:
    files = {"ca.crt": (folder / "ca.crt").read_bytes()}
    flags = {"id": name} if kind == "device" else {}
    broker = Broker(roster.hosts[0], roster.port, tls=True)
    flags |= {"broker": str(broker), "prefix": roster.prefix, "ca-file": "ca.crt"}
    if roster.certificates:
        issued = authority.for_client(name)
        files |= {"client.crt": issued.certificate, "client.key": issued.key}
        flags |= {"cert-file": "client.crt", "key-file": "client.key"}
        proof = f"{issued.serial:x}"
    else:
        password = secrets.token_urlsafe(24)
        files["password"] = f"{password}\n".encode()
        flags |= {"username": name, "password-file": "password"}
        proof = mosquitto.hashed(password)
    _write(folder / "clients" / name, files | {"settings.toml": settings.dump(flags)})
    return Account(kind, proof)


def _write_broker(roster: Roster, authority: Authority, folder: Path) -> None:
    broker = folder / "broker"
    files = {"acl": mosquitto.acl(roster).encode()}
    if roster.certificates:
        serials = (int(serial, 16) for serial in roster.revoked_serials)
        files["revoked.crl"] = authority.revocation_list(serials)
        files["ca.crt"] = (folder / "ca.crt").read_bytes()
    else:
        files["passwords"] = mosquitto.passwords(roster).encode()
    _write(broker, files | {"lociq.conf": mosquitto.configuration(roster, broker).encode()})
    if os.geteuid() == 0:
        # Started by root, mosquitto turns into its own user before it reads any of these.
        with suppress(LookupError):
            for path in (broker, *broker.iterdir()):
                shutil.chown(path, "mosquitto")
        if closed := closed_folder_above(broker):
            log.warning("the user mosquitto cannot enter %s; use /etc/mosquitto/fleet", closed)


def _write(folder: Path, files: dict[str, bytes]) -> None:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        write_atomically(folder / name, content, 0o600)
