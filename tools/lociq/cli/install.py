"""`lociq install ROLE FLAGS`: run that command, with those flags, as a systemd service."""

import argparse
import os
import re
from contextlib import chdir, closing
from importlib import import_module
from pathlib import Path

from lociq.cli import doctor, settings
from lociq.cli.broker_options import broker_from, link_address_from
from lociq.cli.flags import flags_of
from lociq.cli.help import CommandParser
from lociq.cli.input_options import input_from
from lociq.common.errors import LociqError
from lociq.deploy import systemd, units
from lociq.deploy.access import closed_folder_above
from lociq.deploy.service import ServiceTarget, postgres_passwords
from lociq.deploy.settings_file import SettingValue, dump_settings
from lociq.protocol.topics import Topics
from lociq.transport.connect import open_link

_WRITTEN = ("state-dir", "decision-file", "db")
_FOLLOWED = ("device-list",)
"""Files that change while the service runs, so that a copy would not do."""
_SECRETS = {"password-file": "LOCIQ_PASSWORD", "http-token-file": "LOCIQ_HTTP_TOKEN"}
_AGENT_DEFAULTS: dict[str, SettingValue] = {
    "state-dir": "/var/lib/lociq-agent",
    "decision-file": "/run/lociq-agent/decision.json",  # in memory, so it wears no SD card
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flags_of(parser)
    add("role", choices=_CHECKS)
    add(
        "flags",
        "the flags of `lociq ROLE`; see `lociq install agent --help`",
        nargs=argparse.REMAINDER,
    )


def run(args: argparse.Namespace) -> None:
    role: str = args.role
    parser = _parser(role)
    actions = settings.actions_by_key(parser)
    settings.apply(parser, args.flags)
    _add_own_arguments(parser, role)
    options = parser.parse_args(args.flags)
    values = dict(_AGENT_DEFAULTS) if role == "agent" else {}
    values |= settings.load(options.settings, actions) if options.settings else {}
    values |= _as_typed(role, args.flags)
    python, sets_up_iio = options.python, "iio-buffer:" in str(values.get("input"))
    target = ServiceTarget(role, options.root.resolve(), python and python.absolute(), sets_up_iio)
    _CHECKS[role](options)
    _check_written(role, values)
    target.check()
    files = _gather_files(values, actions)
    if role == "agent":
        files |= _gather_input_files(values, _input_files(options))
        _add_kernels(options.backend, target)
        if options.doctor:
            _consult_doctor(options, target)

    target.add_user()
    target.install(files | {"settings.toml": dump_settings(values)})
    print(
        f"{target.unit} {'is running' if target.is_live else 'will start when this system boots'}"
    )
    print(f"settings: {target.settings_folder}/settings.toml\nlog: journalctl -u {target.unit}")


def _parser(role: str) -> argparse.ArgumentParser:
    parser = CommandParser(prog=f"lociq install {role}")
    import_module(f"lociq.cli.{role}").add_arguments(parser)
    return parser


def _add_own_arguments(parser: argparse.ArgumentParser, role: str) -> None:
    add = flags_of(parser)
    add("--root FOLDER", "write into a mounted SD card or image; start nothing", default=Path("/"))
    add(
        "--python FILE",
        "the service's Python (default: an image's /opt/lociq/bin/python, or else this one)",
    )
    if role == "agent":
        add("--doctor", "install only if `lociq doctor` finds no fault")
        doctor.add_wait_argument(add)


def _as_typed(role: str, flags: list[str]) -> dict[str, SettingValue]:
    """Only the flags that were given, unconverted, so that a later lociq's defaults apply."""
    parser = _parser(role)
    actions = settings.actions_by_key(parser)
    for action in actions.values():
        action.type, action.choices, action.default, action.required = None, None, None, False
        if not action.option_strings:
            action.nargs = "*" if action.nargs in ("*", "+") else "?"
    parser.add_argument("--settings")
    _add_own_arguments(parser, role)
    typed = vars(parser.parse_args(flags))
    return {
        key: True if action.nargs == 0 else typed[action.dest]
        for key, action in actions.items()
        if typed[action.dest] not in (None, []) and (action.nargs != 0 or f"--{key}" in flags)
    }


def _check_agent(options: argparse.Namespace) -> None:
    doctor.agent_settings(options)
    address, topics = link_address_from(options), Topics(options.prefix)
    open_link(address, topics, options.id, keepalive_s=options.keepalive).close()
    if any(map(doctor.is_standard_input, options.input)):
        raise LociqError("a service has no standard input; use --input 'cmd:YOUR PROGRAM'")
    if not _input_files(options):
        with chdir("/"):  # the service does not start in this folder
            _input_files(options)


def _input_files(options: argparse.Namespace) -> tuple[Path, ...]:
    with closing(input_from(options)) as source:
        return source.files


def _check_central(options: argparse.Namespace) -> None:
    from lociq.cli import central  # which a device's install cannot import

    central.check(options)
    if options.http:
        _check_port(options.http.port, "--http")


def _check_gateway(options: argparse.Namespace) -> None:
    from lociq.cli.gateway import key_from
    from lociq.transport.coap.keys import load_device_list

    broker_from(options).tls_context()
    key_from(options)
    _check_port(options.listen.port, "--listen")
    load_device_list(path := options.device_list)
    closed = closed_folder_above(path) if options.root == Path("/") else None
    if closed or not path.stat().st_mode & 0o004:
        raise LociqError(f"the service's user cannot read {closed or path}; use /etc/lociq/fleet")


_CHECKS = {"agent": _check_agent, "central": _check_central, "gateway": _check_gateway}
"""Each finds now what would otherwise keep the service restarting."""


def _check_port(port: int, flag: str) -> None:
    if 0 < port < 1024:
        raise LociqError(f"the service may not listen below port 1024; choose another {flag}")


def _check_written(role: str, values: dict[str, SettingValue]) -> None:
    writable = (f"/var/lib/lociq-{role}", f"/run/lociq-{role}")
    for key in _WRITTEN:
        text = str(values.get(key, writable[0]))
        if "://" not in text and not any(map(Path(text).is_relative_to, writable)):
            raise LociqError(
                f"the service cannot write {text}; leave --{key} out, or put it in {writable[0]}"
            )


def _add_kernels(backend: str, target: ServiceTarget) -> None:
    try:
        if backend in ("auto", "compiled"):
            target.add_kernels()
    except LociqError as error:
        if backend == "compiled":
            raise
        print(f"the agent will run on NumPy: {error}")


def _consult_doctor(options: argparse.Namespace, target: ServiceTarget) -> None:
    """A service that runs holds the sensor and the device's id, so it pauses meanwhile."""
    if target.is_live:
        target.add_user()
    if was_active := target.is_live and systemd.is_active(target.unit):
        systemd.call("systemctl", "stop", target.unit)
    try:
        if doctor.run(options, for_service=target.is_live):
            raise LociqError("the service was not installed; mend that, or go without the doctor")
    finally:
        if was_active:
            systemd.call("systemctl", "start", target.unit)


def _gather_files(
    values: dict[str, SettingValue], actions: dict[str, argparse.Action]
) -> dict[str, bytes]:
    """Read the files that `values` name, and point those at copies that the service can read."""
    files: dict[str, bytes] = {}

    def copied(key: str, text: str) -> str:
        lead, path = settings.path_in(actions[key], text)
        if path is None or key in _WRITTEN:
            return text
        if key in _FOLLOWED:
            return str(path.absolute())
        name = key.removesuffix("-file") + path.suffix
        if key in ("expert", "model"):  # these go by their file's name
            name = f"{key}s/{path.name}"
        content = path.read_bytes()
        if files.setdefault(name, content) != content:
            raise LociqError(f"two different files are named {path.name}; rename one")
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
    if (url := str(values.get("db", ""))).startswith("postgres") and (
        lines := postgres_passwords(url)
    ):
        files[units.POSTGRES_PASSWORDS] = lines
    return files


def _gather_input_files(
    values: dict[str, SettingValue], named: tuple[Path, ...]
) -> dict[str, bytes]:
    """The same for the options of each input, where a path must be whole."""
    files: dict[str, bytes] = {}

    def copied(option: re.Match[str]) -> str:
        if (path := Path(option["value"])) not in named:
            return option[0]
        name = f"input/{option['name'].removesuffix('-file')}-{named.index(path) + 1}{path.suffix}"
        files[name] = path.read_bytes()
        return f"{option['name']}={units.settings_folder('agent') / name}"

    specs, option = values["input"], re.compile(r"(?<=[?&])(?P<name>[\w-]+)=(?P<value>[^&]*)")
    assert isinstance(specs, list)
    values["input"] = [option.sub(copied, spec) for spec in specs]
    return files
