"""The text of `--input`, and the input that it names: `KIND:TARGET?OPTION=VALUE&OPTION=VALUE`."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from lociq.agent.inputs.base import Decoder, Input
from lociq.agent.inputs.command import CommandInput
from lociq.agent.inputs.files import FileInput, PipeInput
from lociq.agent.inputs.iio import IioInput
from lociq.agent.inputs.iio_buffer import IioBufferInput
from lociq.agent.inputs.merged import MergedInput
from lociq.agent.inputs.options import InputOptions
from lociq.agent.inputs.pcm import PcmDecoder, SampleFormat, WavDecoder, channel_names
from lociq.agent.inputs.stream import text_blocks
from lociq.agent.inputs.topic import TopicInput
from lociq.common.durations import parse_duration
from lociq.common.errors import LociqError
from lociq.transport.mqtt.broker import Broker, read_password

INPUT_HELP = (
    "- (standard input), cmd:COMMAND, serial:PORT, mqtt://HOST/TOPIC, modbus://HOST, "
    "modbus-rtu:PORT, iio:DEVICE, iio-buffer:DEVICE, pcm:-, wav:FILE or trace:FILE"
)
_MODBUS_OPTIONS = ("map", "unit", "every", "timeout")


def open_inputs(specs: Sequence[str], options: InputOptions) -> Input:
    """`NAME=SPEC` makes an input the machine NAME of a site."""
    inputs = []
    for spec in specs:
        named = None if Path(spec[:255]).is_file() else re.fullmatch(r"([^=:/?]+)=(.+)", spec)
        own = replace(options, source_name=named[1].strip()) if named else options
        inputs.append(open_input(named[2] if named else spec, own))
    if any(one.is_site for one in inputs) and (plain := [one for one in inputs if not one.is_site]):
        raise LociqError(f"{plain[0].name} names no machine, unlike the others; write it NAME=SPEC")
    if (options.include or options.exclude) and not inputs[0].is_site:
        raise LociqError("--include and --exclude choose among a site's machines; add --source")
    return inputs[0] if len(inputs) == 1 else MergedInput(inputs)


def open_input(spec: str, options: InputOptions | None = None) -> Input:
    """Check `spec`. A sensor is not touched until the input is read, and need not be there."""
    kind, _, target = spec.partition(":")
    path = Path(spec.partition("?")[0])
    if spec == "-":
        source: Input = PipeInput(text_blocks)
    elif target and kind in _KINDS:
        source = _KINDS[kind](target)
    elif path.is_file():
        source = _wav(spec) if path.suffix.lower() == ".wav" else _trace(spec)
    else:
        shown = "the input" if "@" in spec else repr(spec)
        raise LociqError(f"{shown} is no file and no kind of input; give {INPUT_HELP}")
    source.options = options or source.options
    return source


def _serial(target: str) -> Input:
    from lociq.agent.inputs.port import SerialInput  # needs termios, which Windows lacks

    path, options = _split(target, "baud", "names")
    return SerialInput(path, int(_positive(options, "baud", 115200)), _list(options, "names"))


def _topic(scheme: str, target: str) -> Input:
    url, options = _split(f"{scheme}:{target}", "password-file", "ca-file")
    # urlsplit would take the wildcard # for a fragment.
    parts = re.fullmatch(r"(\w+://[^/]+)/(.+)", url)
    if not parts:
        raise LociqError(
            "an MQTT input needs a host and a topic, like mqtt://localhost/tele/+/SENSOR"
        )
    files = {name: Path(text) for name, text in options.items()}
    password = read_password(files["password-file"]) if "password-file" in files else None
    broker = replace(Broker.parse(parts[1]), password=password, ca_file=files.get("ca-file"))
    source = TopicInput(broker, parts[2])
    source.files = tuple(files.values())
    return source


def _modbus_tcp(target: str) -> Input:
    address, options = _split(target, *_MODBUS_OPTIONS)
    parts = re.fullmatch(r"//(?:\[([\w:.%]+)\]|([\w.-]+))(?::(\d{1,5}))?/?", address)
    if not parts or not 0 < int(parts[3] or 502) < 1 << 16:
        raise LociqError("write a Modbus input like modbus://192.168.1.20:502?map=pump.toml")
    return _modbus(
        f"modbus:{address}", options, host=parts[1] or parts[2], port=int(parts[3] or 502)
    )


def _modbus_rtu(target: str) -> Input:
    port, options = _split(target, *_MODBUS_OPTIONS, "baud", "parity", "stop-bits")
    parity, stop_bits = options.get("parity", "none").lower(), options.get("stop-bits", "1")
    if parity not in ("none", "even", "odd", "n", "e", "o") or stop_bits not in ("1", "2"):
        raise LociqError("the input's parity is none, even or odd, and its stop-bits 1 or 2")
    baud = int(_positive(options, "baud", 9600))
    return _modbus(
        port, options, port=port, baudrate=baud, parity=parity[0].upper(), stopbits=int(stop_bits)
    )


def _modbus(name: str, options: dict[str, str], **connection: str | int) -> Input:
    from lociq.agent.inputs.registers import read_register_map

    try:
        from lociq.agent.inputs.modbus import ModbusInput, modbus_client
    except ModuleNotFoundError:
        raise LociqError(
            "a Modbus input needs pymodbus; install lociq with the extra [modbus]"
        ) from None
    if "map" not in options:
        raise LociqError("a Modbus input needs its register map; add ?map=FILE.toml")
    units = _list(options, "unit") or ("1",)
    if not all(unit.isdecimal() and len(unit) < 4 and int(unit) < 256 for unit in units):
        raise LociqError(
            f"the input's unit is {options['unit']!r}; give the device's address, from 0 to 255, "
            "or several, like unit=1,2,3"
        )
    client = partial(modbus_client, parse_duration(options.get("timeout", "1s")), **connection)
    mapped = read_register_map(Path(options["map"]), list(map(int, units)))
    source = ModbusInput(name, client, mapped, _period_s(options))
    source.files = (Path(options["map"]),)
    return source


def _iio(target: str) -> Input:
    device, options = _split(target, "every")
    return IioInput(device, _period_s(options))


def _iio_buffer(target: str) -> Input:
    device, options = _split(target, "channels", "rate", "trigger")
    return IioBufferInput(
        device, _list(options, "channels"), _rate_hz(options), options.get("trigger")
    )


def _pcm(target: str) -> Input:
    origin, options = _split(target, "format", "channels", "names", "rate", "scale", "speed")
    if "format" not in options:
        raise LociqError("bare samples do not show their format; add it, like pcm:-?format=s16le")
    names = _list(options, "names")
    names = channel_names(int(_positive(options, "channels", len(names) or 1)), names)
    format, scale = SampleFormat.parse(options["format"]), _positive(options, "scale", 1)
    return _binary(PcmDecoder(format, names, _rate_hz(options), scale), origin, options)


def _wav(target: str) -> Input:
    origin, options = _split(target, "names", "scale", "speed")
    decoder = WavDecoder(_list(options, "names"), _positive(options, "scale", 1))
    return _binary(decoder, origin, options)


def _binary(decode: Decoder, origin: str, options: dict[str, str]) -> Input:
    if origin == "-":
        return PipeInput(decode)
    if origin.startswith("cmd:"):
        return CommandInput(origin.removeprefix("cmd:"), decode)
    if Path(origin).is_fifo():
        return PipeInput(decode, Path(origin))
    return FileInput(decode, Path(origin), _positive(options, "speed", 1))


def _trace(target: str) -> Input:
    path, options = _split(target, "speed", "source")
    return FileInput(text_blocks, Path(path), _positive(options, "speed", 1), options.get("source"))


_KINDS: dict[str, Callable[[str], Input]] = {
    "cmd": partial(CommandInput, decode=text_blocks),
    "serial": _serial,
    "mqtt": partial(_topic, "mqtt"),
    "mqtts": partial(_topic, "mqtts"),
    "modbus": _modbus_tcp,
    "modbus-rtu": _modbus_rtu,
    "iio": _iio,
    "iio-buffer": _iio_buffer,
    "pcm": _pcm,
    "wav": _wav,
    "trace": _trace,
}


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


def _list(options: dict[str, str], name: str) -> tuple[str, ...]:
    return tuple(item.strip() for item in options[name].split(",")) if name in options else ()


def _period_s(options: dict[str, str]) -> float:
    return parse_duration(options.get("every", "1s"))


def _rate_hz(options: dict[str, str]) -> float | None:
    return _positive(options, "rate", 1) if "rate" in options else None


def _positive(options: dict[str, str], name: str, default: float) -> float:
    try:
        value = float(options.get(name, default))
    except ValueError:
        value = math.nan
    if not 0 < value <= 1e9:
        raise LociqError(f"the input's {name} is {options[name]!r}; give a number above zero")
    return value
