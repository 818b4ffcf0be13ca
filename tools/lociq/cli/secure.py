"""`lociq secure`: a mosquitto configuration with TLS, an ACL, and credentials for each account."""

import argparse
import ipaddress
import re
import shlex
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from lociq.cli.flags import flags_of
from lociq.cli.values import whole_number
from lociq.common.errors import LociqError
from lociq.deploy import installer, mosquitto
from lociq.deploy.fleet_folder import FleetFolder
from lociq.deploy.joined_broker import (
    SYSTEM_CONF,
    JoinedBroker,
    tell_central_of,
    write_for_mosquitto,
)
from lociq.deploy.roster import AccountKind, AccountRoster
from lociq.protocol.topics import DEFAULT_PREFIX, Topics
from lociq.transport.coap.address import DEFAULT_PORT as DEFAULT_COAP_PORT

DEFAULT_PORT = 8883
_port = whole_number(1, 65535)
_MAX_LIST_BYTES = 1 << 23
_KIND_BY_LINK = {"mqtt": AccountKind.DEVICE, "coap": AccountKind.COAP_DEVICE}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flags_of(parser)
    add("folder", "where the files go; run again to add accounts", type=Path)
    several = partial(add, action="extend", nargs="+", default=[])
    several("--host HOST", "the broker's name or address, as devices reach it; then any others")
    several("--device ID", "devices to add; a site needs only its own id")
    several("--operator NAME", "further accounts that read states and send labels")
    several("--central NAME", "further accounts with all of the central's rights")
    several("--gateway NAME", "the gateway's account (default: gateway, once a device needs one)")
    several("--revoke NAME", "accounts to shut out; add one again to give it new credentials")
    add("--devices-from FILE", "devices to add, one id on each line")
    add("--link", "the link of these devices (default: mqtt)", choices=_KIND_BY_LINK)
    add(
        "--installers FOLDER",
        "write ID.pyz there for each of these devices: the one file that it needs",
    )
    add(
        "--join CONF",
        f"add the fleet to this mosquitto, beside its clients (default: {SYSTEM_CONF})",
        type=Path,
        nargs="?",
        const=SYSTEM_CONF,
    )
    add("--bind ADDRESS", "listen on this address alone (default: all)")
    add("--port PORT", f"the broker's port (default: {DEFAULT_PORT})", type=_port)
    add("--coap-port PORT", f"the gateway's port (default: {DEFAULT_COAP_PORT})", type=_port)
    add("--prefix PREFIX", f"the first level of topics (default: {DEFAULT_PREFIX})")
    add("--certificates", "use client certificates, not passwords")


def run(args: argparse.Namespace) -> None:
    path: Path = args.folder.resolve()
    for named in filter(None, (path, args.join and args.join.absolute())):
        if not str(named).isprintable() or " " in str(named):
            raise LociqError(f"mosquitto cannot read a path with a space, as {str(named)!r} has")
    roster = _same_roster(args, path) if FleetFolder.exists(path) else _new_roster(args, path)
    hosts_before = [*roster.hosts]
    _set_listener(args, roster)
    fleet = FleetFolder(path, roster)
    devices = _request_accounts(args, fleet)
    plugins = mosquitto.installed_plugins()
    joined = JoinedBroker(roster, path, plugins) if roster.mosquitto_conf else None

    fleet.save(new_hosts := roster.hosts != hosts_before)
    print(f"{len(fleet.added)} accounts added, {len(roster.accounts)} in all, in {path}/clients/")
    if args.installers:
        _write_installers(args.installers, fleet, devices)
    if joined:
        _update_joined(joined, fleet, new_hosts)
    else:
        _update_unjoined(fleet, new_hosts, plugins)


def _new_roster(args: argparse.Namespace, folder: Path) -> AccountRoster:
    if folder.exists() and any(folder.iterdir()):
        raise LociqError(f"{folder} holds files but no fleet.json; choose a new folder")
    if not args.host:
        raise LociqError("a new fleet needs --host: the broker's name or address, for its devices")
    prefix = Topics(args.prefix or DEFAULT_PREFIX).prefix
    roster = AccountRoster([], args.port or DEFAULT_PORT, prefix, args.certificates)
    roster.coap_port = args.coap_port or DEFAULT_COAP_PORT
    roster.login_suffix = "" if prefix == DEFAULT_PREFIX else f"@{prefix}"
    return roster


def _same_roster(args: argparse.Namespace, folder: Path) -> AccountRoster:
    roster = AccountRoster.load(folder / "fleet.json")
    if not roster.named(AccountKind.GATEWAY):
        roster.coap_port = args.coap_port or roster.coap_port
    for name in ("port", "coap_port", "prefix", "certificates"):
        if getattr(args, name) and getattr(args, name) != getattr(roster, name):
            raise LociqError(
                f"this fleet was made with another --{name.replace('_', '-')}, and changing that"
                " would cut off its devices; leave the flag out, or choose a new folder"
            )
    return roster


def _set_listener(args: argparse.Namespace, roster: AccountRoster) -> None:
    roster.hosts = list(dict.fromkeys([*roster.hosts, *map(_host, args.host)]))
    if args.bind is not None:
        roster.bind = args.bind and _host(args.bind)
    if args.join:
        roster.mosquitto_conf = str(args.join.absolute())


def _host(text: str) -> str:
    with suppress(ValueError):
        return str(ipaddress.ip_address(text))
    if not re.fullmatch(r"(?=.{1,253}$)([\w-]{1,63}\.)*[\w-]{1,63}", text, re.ASCII):
        raise LociqError(f"{text!r} is no host; give a bare name or address, without a port")
    return text.lower()


def _request_accounts(args: argparse.Namespace, fleet: FleetFolder) -> list[str]:
    """Return the devices that were named."""
    for name in dict.fromkeys(args.revoke):
        fleet.revoke(name)
    for kind in (AccountKind.CENTRAL, AccountKind.OPERATOR, AccountKind.GATEWAY):
        for name in getattr(args, kind):
            fleet.request(name, kind)
    devices = list(dict.fromkeys([*args.device, *_listed(args.devices_from)]))
    for name in devices:
        had_coap = (fleet.kind_of(name) or fleet.revoked.get(name)) is AccountKind.COAP_DEVICE
        fleet.request(name, _KIND_BY_LINK[args.link or ("coap" if had_coap else "mqtt")])
        if args.installers and name not in fleet.added and not fleet.client_folder(name).exists():
            raise LociqError(f"the credentials of {name} were deleted; add --revoke {name}")
    fleet.complete()
    if args.installers and not devices:
        raise LociqError("--installers needs devices; add --device or --devices-from")
    return devices


def _listed(path: Path | None) -> list[str]:
    if path is None:
        return []
    with path.open("rb") as file:
        content = file.read(_MAX_LIST_BYTES + 1)
    if len(content) > _MAX_LIST_BYTES:
        raise LociqError(f"{path} is over {_MAX_LIST_BYTES >> 20} MiB; is it a list of ids?")
    lines = (line.strip() for line in content.decode("utf-8-sig", "replace").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _write_installers(folder: Path, fleet: FleetFolder, devices: list[str]) -> None:
    created = [] if folder.exists() else [folder]
    for name in devices:
        created.append(folder / f"{name}.pyz")
        coap = fleet.kind_of(name) is AccountKind.COAP_DEVICE
        installer.write_installer(created[-1], fleet.client_folder(name), coap)
    installer.give_to_sudo_user(created)
    print(f"copy {folder}/ID.pyz to each device, and there: sudo python3 ID.pyz --input SPEC")


def _update_joined(joined: JoinedBroker, fleet: FleetFolder, new_hosts: bool) -> None:
    changed = joined.make_room()
    for file in changed:
        print(f"changed {file}, and kept a copy beside it")
    new_listener = joined.write(fleet.broker_files()) or new_hosts
    # A reload leaves a revoked certificate its connection, and its TLS session to resume.
    needs_restart = new_listener or bool(changed) or (fleet.revoked and fleet.roster.certificates)
    reloaded = not (new_listener or changed) and joined.reload()
    if reloaded and (devices := [name for name, kind in fleet.revoked.items() if kind.is_device]):
        with TemporaryDirectory() as scratch:
            tell_central_of(devices, fleet.notifier(Path(scratch)), Topics(fleet.roster.prefix))
    if needs_restart or not reloaded:
        print("mosquitto was restarted" if joined.restart() else "next: restart mosquitto")
    else:
        print("mosquitto was reloaded")


def _update_unjoined(
    fleet: FleetFolder, new_hosts: bool, plugins: mosquitto.Plugins | None
) -> None:
    folder = fleet.path / "broker"
    conf = mosquitto.configuration(fleet.roster, folder, plugins)
    new_listener = new_hosts or mosquitto.differs(folder / "lociq.conf", conf)
    write_for_mosquitto(folder, fleet.broker_files() | {"lociq.conf": conf.encode()}, "mosquitto")
    if fleet.is_new:
        print(f"next: lociq secure {shlex.quote(str(fleet.path))} --join")
        print(f"or, for a mosquitto of its own: mosquitto -c {shlex.quote(f'{folder}/lociq.conf')}")
    else:
        # After a reload, the central would go on showing a revoked device's last state.
        print(
            f"next: systemctl {'restart' if new_listener or fleet.revoked else 'reload'} mosquitto"
        )
