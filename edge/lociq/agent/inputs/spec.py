"""The text of `--input`, and the input that it names: `KIND:TARGET?OPTION=VALUE&OPTION=VALUE`."""

import math
import re
from dataclasses import replace
from pathlib import Path

from lociq.agent.inputs.command import Command
from lociq.agent.inputs.files import PacedTrace, StandardInput
from lociq.agent.inputs.iio import Iio
from lociq.agent.inputs.sample import Input
from lociq.agent.inputs.topic import Topic
from lociq.common.durations import parse_duration
from lociq.common.errors import LociqError
from lociq.transport.mqtt.broker import Broker, read_password

INPUT_HELP = (
    "- (standard input), cmd:COMMAND, serial:PORT, mqtt://HOST/TOPIC, iio:DEVICE or trace:FILE"
)


def open_input(spec: str) -> Input:
    """Check `spec`. A sensor is not touched until the input is iterated, and need not be there."""
    if spec == "-":
        return StandardInput()
    kind, _, target = spec.partition(":")
    match kind if target else None:
        case "cmd":
            return Command(target)
        case "serial":
            return _port(target)
        case "mqtt" | "mqtts":
            return _topic(spec)
        case "iio":
            device, options = _split(target, "every")
            return Iio(device, parse_duration(options.get("every", "1s")))
        case "trace":
            return _trace(target)
    if Path(spec.partition("?")[0]).is_file():
        return _trace(spec)
    shown = "the input" if "@" in spec else repr(spec)
    raise LociqError(f"{shown} is no file and no kind of input; give {INPUT_HELP}")


def _port(target: str) -> Input:
    from lociq.agent.inputs.port import Port  # needs termios, which Windows lacks

    path, options = _split(target, "baud", "names")
    names = [name.strip() for name in options["names"].split(",")] if "names" in options else []
    return Port(path, int(_positive(options, "baud", 115200)), names)


def _topic(spec: str) -> Input:
    url, options = _split(spec, "password-file", "ca-file")
    # urlsplit would take the wildcard # for a fragment.
    parts = re.fullmatch(r"(\w+://[^/]+)/(.+)", url)
    if not parts:
        raise LociqError(
            "an MQTT input needs a host and a topic, like mqtt://localhost/tele/+/SENSOR"
        )
    files = {name: Path(text) for name, text in options.items()}
    password = read_password(files["password-file"]) if "password-file" in files else None
    broker = replace(Broker.parse(parts[1]), password=password, ca_file=files.get("ca-file"))
    return Topic(broker, parts[2])


def _trace(target: str) -> Input:
    path, options = _split(target, "speed", "source")
    return PacedTrace(Path(path), _positive(options, "speed", 1), options.get("source"))


def _split(text: str, *known: str) -> tuple[str, dict[str, str]]:
    target, _, query = text.partition("?")
    options = {}
    for option in filter(None, query.split("&")):
        name, _, value = option.partition("=")
        if name not in known or not value:
            usage = "&".join(f"{name}=…" for name in known)
            raise LociqError(f"the input's option {name!r} is unknown or empty; it takes ?{usage}")
        options[name] = value
    return target, options


def _positive(options: dict[str, str], name: str, default: float) -> float:
    try:
        value = float(options.get(name, default))
    except ValueError:
        value = math.nan
    if not 0 < value <= 1e9:
        raise LociqError(f"the input's {name} is {options[name]!r}; give a number above zero")
    return value
