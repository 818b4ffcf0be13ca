"""What a column's name says about it, however it is spelt."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache

UNITS_S = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_UNIT_WORDS = {
    "ns": "ns|nanos|nanoseconds?",
    "us": "us|μs|micros|microseconds?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "s": "s|secs?|seconds?",
    "min": "mins?|minutes?",
    "h": "h|hrs?|hours?",
    "d": "d|days?",
}
_UNIT = "|".join(_UNIT_WORDS.values())

# Patterns for `words(name)`, the likeliest first.
TIME = (
    "time",
    rf"(unix |epoch |utc |local )?(time ?stamps?|date ?time|time)( (utc|iso|local|{_UNIT}))?",
    r"date time .+|time (gmt|utc)( \d+)+",
    "last changed|last updated|created at|date|ts|millis|micros",
    rf"(t|epoch|unix|zeit|temps|tiempo|tempo) ({_UNIT})"
    rf"|(({_UNIT}|time) )?elapsed( time)?( ({_UNIT}))?",
    "(time|elapsed|elapsed time) (hh? )?mm?( ss?)?",
)
SOURCE = ("source", "(source|device|node|sensor) id|device( name)?|node|host")
LABEL = ("label",)
DEVICE_ID = (
    "id|mac( address)?|addr(ess)?|serial( number)?|station( id)?"
    "|(.+ )?(device id|dev eui|friendly name)"
)
"""These tell devices apart in some files, and number the rows in others."""
PLACE = "sensor( name)?|name|topic|model|channel|feed id|location|room|site"
"""These tell devices apart where their values take turns from row to row."""
SWITCHED_BY = frozenset(
    {"init", "button", "switch", "input", "timer", "schedule", "loopback"}
    | {"mqtt", "http", "ws_in", "cloud", "shc", "ui"}
)
"""What a Shelly relay calls its `source`: not a device, but what switched it last."""

_SERIES = (
    "series|metric|measurement|field|variable|param(eter)?|quantity|name|key|signal|property"
    "|attribute|(tag|item|point|var)( name)?|feed|sensor|(sensor )?type|topic"
)
VALUE = "val(ue)?|reading|(var|tag) value"
_PAYLOAD = re.compile(r"(.+\.)?(decoded([._]payload)?|object)\.")
"""Where The Things Stack, Helium and ChirpStack put what a LoRaWAN device has measured."""
_ROLE = re.compile("|".join([*TIME, *SOURCE, *LABEL]))
_CLOCK = "|".join(
    [*TIME, r"(.+ )?(timestamp|uptime|last seen|unixtime)( .+)?", r"(.+ )?(minute ts|start time)"]
)
_IDENTIFIER = "|".join(
    [
        r"(.+ )?(id|uuid)|index|idx|row( ?(no|number|names?))?|record|seq|table|unnamed( \d+)?",
        *SOURCE,
        DEVICE_ID,
    ]
)
_HOUSEKEEPING = (
    r"(.+ )?(rssi|signal (dbm|strength))|wifi .+"
    r"|(.+ )?(link ?quality|lqi|version|firmware|fw|source|ip ?address|ieee addr)"
    r"|(.+ )?(boot|mqtt|power outage) count|update( state| progress| remaining| available)?"
    r"|(.+ )?(f cnt|f port|rx metadata .+)"  # LoRaWAN
)
_HOUSEKEEPING_BESIDE = {
    # Elsewhere these names may be what the user measures. The key is a column that shows the tool.
    "linkquality": "battery( low| state)?|device .+|power on behavior",  # Zigbee2MQTT
    "battery linkquality": "voltage",  # the battery's
    "heap": r"heap|sleep( mode)?|load avg|vcc|berry .+",  # Tasmota
    "rssi": r"snr|sf|dr|fcnt|port|channel|spreading( factor)?|data ?rate",
    "rssi snr": "freq(uency)?|bandwidth",
    "id model": r"model|channel|battery ok|protocol|freq\d?|snr|noise|sequence num",  # rtl_433
}
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\0-\x08\x0e-\x1b\x7f\ufeff\u200b]")


def tidy(text: str) -> str:
    """Text as it looks: without control characters, outer spaces or split accents.

    JSON can spell half of a surrogate pair, which no packet or file could hold. It becomes `?`.
    """
    visible = _INVISIBLE.sub("", text).encode(errors="replace").decode()
    return " ".join(unicodedata.normalize("NFC", visible).split())


@lru_cache(8192)
def fold(text: str) -> str:
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


@lru_cache(8192)
def words(name: str) -> str:
    """`Time (ms)`, `time_ms` and `timeMs` all give `time ms`."""
    return " ".join(re.findall(r"[^\W_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))))


def position(name: str, names: Sequence[str]) -> int | None:
    """Where `name` stands. Letter case counts only if it tells two names apart, and the values
    in a LoRaWAN uplink are also found without the path to them."""
    if name in names:
        return names.index(name)
    wanted = fold(name)
    alike = [index for index, other in enumerate(names) if fold(other) == wanted]
    alike = alike or [index for index, other in enumerate(names) if _in_payload(other) == wanted]
    return alike[0] if len(alike) == 1 else None


@lru_cache(8192)
def _in_payload(name: str) -> str | None:
    return fold(name[path.end() :]) if (path := _PAYLOAD.match(name)) else None


def named_like(
    names: Sequence[str], patterns: Sequence[str], but: Collection[int | None] = ()
) -> int | None:
    """The name that fits the earliest pattern; `time` goes before `Time` and `_time`."""
    for pattern in patterns:
        fits = re.compile(pattern).fullmatch
        if found := [at for at, name in enumerate(names) if fits(words(name)) and at not in but]:
            return min(found, key=lambda at: names[at] != pattern)
    return None


def has_role(name: str) -> bool:
    """Whether this is a usual name for the time, the source or the label."""
    return bool(_ROLE.fullmatch(words(name)))


def unit_in(name: str) -> float | None:
    """The seconds in the unit of time that a column's name gives."""
    for unit, pattern in _UNIT_WORDS.items():
        if re.search(rf"\b({pattern})\b", words(name)):
            return UNITS_S[unit]
    return None


def numbered(names: Sequence[str]) -> tuple[str, ...]:
    """Measurements that share a name get their place in the row after it: `temp.2`, `temp.3`."""
    uses = Counter(names)
    return tuple(
        f"{name}.{at + 1}" if name and uses[name] > 1 and not has_role(name) else name
        for at, name in enumerate(names)
    )


def by_position(width: int) -> tuple[str, ...]:
    """The names of columns that have no header."""
    return tuple(f"c{at + 1}" for at in range(width))


def renamed(name: str, mapping: Sequence[tuple[str, str]]) -> str:
    """Each pair is an old and a new name, or the start of a dotted one. `*` matches any text."""
    for old, new in mapping:
        pattern = ".*?".join(map(re.escape, fold(old).split("*")))
        parts = name.split(".")
        for kept in range(1, len(parts) + 1):
            if re.fullmatch(pattern, fold(".".join(parts[:kept]))):
                return ".".join([new, *parts[kept:]])
    return name


def is_series(name: str, beside: Sequence[str]) -> bool:
    """Whether this column names the series of a value that stands `beside` it."""
    return bool(re.fullmatch(_SERIES, words(name))) and named_like(beside, [VALUE]) is not None


def why_no_measurement(names: Sequence[str]) -> dict[str, str]:
    """Those of a table's columns whose names show that they measure nothing, with the reason."""
    present = {words(name) for name in names}
    of_the_tool = [
        pattern for signs, pattern in _HOUSEKEEPING_BESIDE.items() if present >= {*signs.split()}
    ]
    reasons = {
        _CLOCK: "a time",
        _IDENTIFIER: "an id or a row number",
        "|".join(LABEL): "another label",
        "|".join([_HOUSEKEEPING, *of_the_tool]): "the device's housekeeping",
    }
    found = {name: "unnamed" for name in names if name in ("", "#")}
    for pattern, reason in reasons.items():
        fits = re.compile(pattern).fullmatch
        found = {name: reason for name in names if fits(words(name))} | found
    return dict.fromkeys(radios_own(names), "the radio's own") | found


def radios_own(names: Sequence[str]) -> list[str]:
    """In an uplink, all but its payload. Elsewhere, a list of the receivers that heard it, or a
    group with several such figures."""
    signals = [name for name in names if re.search(r"\b(rssi|snr|f ?cnt)$", words(name))]
    if signals and any(map(_in_payload, names)):
        return [name for name in names if not _in_payload(name)]
    groups = [path[0] for name in signals if (path := re.match(r".+?\.(?=\d+\.)|.+\.", name))]
    lists = {name.partition(".0.")[0] + "." for name in names if ".0." in name}
    own = tuple(group for group in groups if groups.count(group) > 1 or group in lists)
    found = [name for name in names if name.startswith(own)]
    return found if len(names) - len(found) > 1 else []
