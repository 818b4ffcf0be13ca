"""`lociq install agent|central FLAGS`: run that command, with those flags, as a systemd service."""

import argparse
import logging
import os
import subprocess
import sys
from contextlib import chdir
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from lociq.agent.inputs.spec import open_input
from lociq.agent.settings import AgentSettings
from lociq.cli import settings
from lociq.cli.broker_options import broker_from
from lociq.common.errors import LociqError
from lociq.common.files import write_atomically
from lociq.deploy import units
from lociq.deploy.access import closed_folder_above

log = logging.getLogger(__name__)

_WRITTEN = ("state-dir", "decision-file", "db")
_SECRETS = {"password-file": "LOCIQ_PASSWORD", "http-token-file": "LOCIQ_HTTP_TOKEN"}
_AGENT_DEFAULTS: dict[str, settings.Value] = {
    "state-dir": "/var/lib/lociq-agent",
    "decision-file": "/run/lociq-agent/decision.json",  # in memory, so it wears no SD card
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise LociqError(f"{message}; see `{self.prog} --help`")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("role", choices=("agent", "central"))
    parser.add_argument(
        "flags",
        nargs=argparse.REMAINDER,
        help="the flags of `lociq agent` or `lociq central`; see `lociq install agent --help`",
    )


def run(args: argparse.Namespace) -> None:
    role: str = args.role
    parser = _parser(role)
    actions = settings.actions_by_key(parser)
    settings.apply(parser, args.flags)
    _add_root(parser)
    options = parser.parse_args(args.flags)
    values = dict(_AGENT_DEFAULTS) if role == "agent" else {}
    values |= settings.load(options.settings, actions) if options.settings else {}
    values |= _as_typed(role, args.flags)
    root: Path = options.root.resolve()
    live = root == Path("/")
    _check(role, options)
    _check_written(role, values)
    _check_machine(live)

    folder = root / units.settings_folder(role).relative_to("/")
    files = _gather_files(values, actions)
    for path in (root / "etc", folder.parent):
        path.mkdir(parents=True, exist_ok=True)
    folder.parent.chmod(0o755)
    folder.mkdir(0o700, exist_ok=True)
    for name, content in (files | {"settings.toml": settings.dump(values)}).items():
        (folder / name).parent.mkdir(0o700, exist_ok=True)
        write_atomically(folder / name, content, 0o600)
    for name, text in units.system_files(role, sys.executable, _sensor_groups(root)).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(root / name, text.encode())

    name = f"lociq-{role}"
    _call("systemctl", f"--root={root}", "enable", f"{name}.service")
    if live:
        _call("systemd-sysusers", f"{name}.conf")
        _call("systemd-tmpfiles", "--create", f"{name}.conf")
        _call("systemctl", "daemon-reload")
        _call("systemctl", "restart", name)
    print(f"{name} {'is running' if live else 'will start when this system boots'}")
    print(f"settings: {folder}/settings.toml\nlog: journalctl -u {name}")


def _parser(role: str) -> argparse.ArgumentParser:
    parser = _Parser(prog=f"lociq install {role}", allow_abbrev=False)
    import_module(f"lociq.cli.{role}").add_arguments(parser)
    return parser


def _add_root(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--root",
        type=Path,
        default=Path("/"),
        metavar="DIR",
        help="write into a mounted SD card or image, and start nothing",
    )


def _as_typed(role: str, flags: list[str]) -> dict[str, settings.Value]:
    """Only the flags that were given, unconverted, so that a later lociq's defaults apply."""
    parser = _parser(role)
    actions = settings.actions_by_key(parser)
    for action in actions.values():
        action.type, action.choices, action.default, action.required = None, None, None, False
        if not action.option_strings:
            action.nargs = "?"
    parser.add_argument("--settings")
    _add_root(parser)
    typed = vars(parser.parse_args(flags))
    return {
        key: True if action.nargs == 0 else typed[action.dest]
        for key, action in actions.items()
        if typed[action.dest] is not None
    }


def _check(role: str, options: argparse.Namespace) -> None:
    """Find now what would otherwise keep the service restarting."""
    broker_from(options).client("")
    if role == "agent":
        AgentSettings(options.id, options.group, options.role, options.heartbeat, options.keepalive)
        if options.input == "-":
            raise LociqError("a service has no standard input; use --input 'cmd:YOUR PROGRAM'")
        with chdir("/"):  # the service does not start in this folder
            open_input(options.input).close()
    else:
        _check_central(options)


def _check_central(options: argparse.Namespace) -> None:
    # A device's install cannot import these.
    from lociq.budget.costs import LinkProfile, refuse_hopeless_budgets
    from lociq.cli.central_options import models_from, plugins_from, settings_from
    from lociq.cli.http_options import token_from

    model = next(iter(models_from(options).values()))
    wanted = replace(settings_from(options), devices=options.devices)
    refuse_hopeless_budgets(LinkProfile(tls=broker_from(options).tls), model, wanted)
    plugins_from(options, model, live=True)
    if options.http and not (token_from(options) or options.http.is_loopback):
        raise LociqError(f"other machines can reach {options.http.host}; add --http-token-file")
    if options.http and 0 < options.http.port < 1024:
        raise LociqError("the service may not listen below port 1024; choose another --http")


def _check_written(role: str, values: dict[str, settings.Value]) -> None:
    writable = (f"/var/lib/lociq-{role}", f"/run/lociq-{role}")
    for key in _WRITTEN:
        text = str(values.get(key, writable[0]))
        if "://" not in text and not any(map(Path(text).is_relative_to, writable)):
            raise LociqError(
                f"the service cannot write {text}; leave --{key} out, or put it in {writable[0]}"
            )


def _check_machine(live: bool) -> None:
    if live and not Path("/run/systemd/system").is_dir():
        raise LociqError("systemd is not running here; on Termux, see docs/deploy.md")
    if live and os.geteuid():
        raise LociqError("installing a service needs root; run the same command with sudo")
    for path in (Path(sys.executable), Path(sys.prefix, "lib"), Path(__file__)):
        if closed := closed_folder_above(path):
            problem = f"the service's user cannot enter {closed}; install lociq under /opt/lociq"
            if live:
                raise LociqError(problem)
            log.warning("%s", problem)
            return


def _gather_files(
    values: dict[str, settings.Value], actions: dict[str, argparse.Action]
) -> dict[str, bytes]:
    """Read the files that `values` name, and point those at copies that the service can read."""
    files: dict[str, bytes] = {}

    def copied(key: str, text: str) -> str:
        lead, path = settings.path_in(actions[key], text)
        if path is None or key in _WRITTEN:
            return text
        name = key.removesuffix("-file") + path.suffix
        if key == "expert":
            name = f"experts/{path.name}"  # an expert goes by its file's name
        files[name] = path.read_bytes()
        return lead + name

    for key, value in values.items():
        if isinstance(value, list):
            values[key] = [copied(key, text) for text in value]
        elif isinstance(value, str):
            values[key] = copied(key, value)
    for key, variable in _SECRETS.items():
        if key in actions and key not in values and (secret := os.environ.get(variable)):
            values[key] = name = key.removesuffix("-file")
            files[name] = f"{secret}\n".encode()
    return files


def _sensor_groups(root: Path) -> list[str]:
    """A unit that names a group which the system lacks does not start."""
    table = root / "etc/group"
    lines = table.read_text().splitlines() if table.exists() else []
    return [name for line in lines if (name := line.partition(":")[0]) in units.SENSOR_GROUPS]


def _call(*words: str) -> None:
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    if result.returncode:
        raise LociqError(f"`{' '.join(words)}` failed: {result.stderr.strip()}")
