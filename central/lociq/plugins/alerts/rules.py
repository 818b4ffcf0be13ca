"""The rules of `--alerts FILE.toml`. No message about the file repeats a receiver's URL."""

import hashlib
import math
import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from lociq.common.durations import parse_duration
from lociq.common.errors import LociqError
from lociq.fleet.events import Status
from lociq.plugins.alerts.conditions import (
    AlertCondition,
    BudgetIs,
    HasProblem,
    HasStatus,
    InState,
    PastLimit,
)

VERSION = 1
MAX_RULES = 100
MAX_NAME_CHARACTERS = 200
GATHER_S = 30.0
STATUS_GATHER_S = 300.0
"""Longer, since a broker notices an outage device by device, as each keepalive runs out."""

_CONDITIONS = ("state", "alarm", "status", "problem", "value", "budget")
_LIMIT_KEYS = ("above", "below", "hysteresis")
_KEYS = (*_CONDITIONS, *_LIMIT_KEYS, "name", "devices", "tags", "for", "repeat", "gather", "notify")
_STATUSES = {status.value: (status,) for status in Status} | {
    "silent": (Status.STALE, Status.OFFLINE)
}

_Table = dict[str, Any]


class SubjectIdentity(NamedTuple):
    """What decides which rules cover a subject, and what messages call it."""

    name: str = ""
    tags: Collection[str] = ()
    is_member: bool = False
    """Of a group, which decides the state for it."""


@dataclass(frozen=True, eq=False)
class AlertRule:
    name: str
    """Unique in its file. Open alerts are saved under it."""
    condition: AlertCondition
    hold_s: float = 0.0
    devices: tuple[str, ...] = ()
    """Patterns of ids."""
    tags: tuple[str, ...] = ()
    repeat_s: float = math.inf
    gather_s: float = GATHER_S
    """The longest that a message waits for further alerts of the rule."""
    notify: tuple[str, ...] = field(default=(), repr=False)
    """Apprise URLs, which hold secrets."""

    @property
    def receiver_keys(self) -> set[str]:
        return set(map(receiver_key, self.notify))

    def covers(self, subject: str, identity: SubjectIdentity) -> bool:
        if isinstance(self.condition, BudgetIs):
            return False
        # A group has the state, and its members have the links and the sensors.
        if isinstance(self.condition, InState):
            if identity.is_member:
                return False
        elif subject.startswith("group/") and subject not in self.devices:
            return False
        return (
            not (self.devices or self.tags)
            or any(fnmatchcase(subject, pattern) for pattern in self.devices)
            or any(tag in identity.tags for tag in self.tags)
        )


def receiver_key(url: str) -> str:
    """Stands for the URL in the database."""
    return hashlib.sha256(url.encode()).hexdigest()[:12]


def parse_rules(text: str) -> list[AlertRule]:
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise LociqError(f"it is no TOML: {error}") from None
    _refuse_other_keys(document, ("version", "notify", "alert"))
    if document.get("version", VERSION) != VERSION:
        raise LociqError(f"this lociq reads alerts of version = {VERSION}")
    tables = document.get("alert")
    if not (tables and isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
        raise LociqError("it has no rule; start each with the line [[alert]]")
    if len(tables) > MAX_RULES:
        raise LociqError(f"it has more than {MAX_RULES} rules; select devices by their tags")
    notify = _texts(document, "notify")
    rules: dict[str, AlertRule] = {}
    for number, table in enumerate(tables, 1):
        try:
            rule = _rule(table, notify)
            if rule.name in rules and "name" in table:
                raise LociqError("an earlier rule has that name; give it another")
        except LociqError as error:
            raise LociqError(f"rule {number}: {error}") from None
        if rule.name in rules:
            rule = replace(rule, name=f"{rule.name} (rule {number})")
        rules[rule.name] = rule
    return list(rules.values())


def _rule(table: _Table, default_notify: tuple[str, ...]) -> AlertRule:
    _refuse_other_keys(table, _KEYS)
    condition = _condition(table)
    devices, tags = _texts(table, "devices"), _texts(table, "tags")
    if isinstance(condition, BudgetIs) and (devices or tags):
        raise LociqError("the budget is the whole fleet's; leave out `devices` and `tags`")
    hold_s = _seconds(table, "for", 0.0)
    name = table.get("name", f"{condition} for {table['for']}" if hold_s else str(condition))
    if not (isinstance(name, str) and name.strip()):
        raise LociqError("`name` takes a text in quotes")
    gather_s = STATUS_GATHER_S if isinstance(condition, HasStatus) else GATHER_S
    return AlertRule(
        name=name.strip()[:MAX_NAME_CHARACTERS],
        condition=condition,
        hold_s=hold_s,
        devices=devices,
        tags=tags,
        repeat_s=_seconds(table, "repeat", 0.0) or math.inf,
        gather_s=_seconds(table, "gather", gather_s),
        notify=_texts(table, "notify") if "notify" in table else default_notify,
    )


def _condition(table: _Table) -> AlertCondition:
    given = [key for key in _CONDITIONS if key in table]
    if len(given) != 1:
        raise LociqError(f"give it exactly one of {', '.join(_CONDITIONS)}")
    (key,) = given
    if key == "value":
        return _limit(table)
    if stray := [each for each in _LIMIT_KEYS if each in table]:
        raise LociqError(f'`{stray[0]}` goes with `value`, as in value = "level"')
    if key in ("alarm", "problem"):
        if table[key] is not True:
            raise LociqError(f"write {key} = true, or remove the rule")
        return InState() if key == "alarm" else HasProblem()
    words = _texts(table, key)
    if key == "state":
        return InState(words)
    choices = _STATUSES if key == "status" else ("tight", "over")
    if not all(word in choices for word in words):
        raise LociqError(f"`{key}` takes one of {', '.join(choices)}")
    if key == "budget":
        return BudgetIs("tight" if "tight" in words else "over")
    return HasStatus(tuple(dict.fromkeys(each for word in words for each in _STATUSES[word])))


def _limit(table: _Table) -> PastLimit:
    column = table["value"]
    above, below, hysteresis = (_number(table, key) for key in _LIMIT_KEYS)
    if not isinstance(column, str) or (above is None and below is None):
        raise LociqError('a limit is written value = "level", with `above` or `below` or both')
    room = math.inf if above is None or below is None else above - below
    if room <= 0:
        raise LociqError("every value is `above` or `below` these limits; swap them")
    if not 0 <= (hysteresis or 0) < room / 2:
        raise LociqError("`hysteresis` must be from 0 to half of the way between the limits")
    return PastLimit(column, above, below, hysteresis or 0.0)


def _refuse_other_keys(table: _Table, keys: tuple[str, ...]) -> None:
    for key in table:
        if key not in keys:
            near = get_close_matches(key.lower(), keys, 1)
            remedy = f"write `{near[0]}`" if near else f"there are {', '.join(keys)}"
            raise LociqError(f"there is no key {key[:20]!r}; {remedy}")


def _texts(table: _Table, key: str) -> tuple[str, ...]:
    """One text or a list of them. A class or a tag may look like a number."""
    given = table.get(key, [])
    items = given if isinstance(given, list) else [given]
    if not all(type(item) in (str, int) and str(item).strip() for item in items):
        raise LociqError(f'`{key}` takes a text in quotes, or a list like ["a", "b"]')
    if key in table and not items and key != "notify":
        raise LociqError(f"`{key}` is an empty list; name something, or leave it out")
    return tuple(dict.fromkeys(str(item).strip() for item in items))


def _number(table: _Table, key: str) -> float | None:
    if key not in table:
        return None
    if type(table[key]) not in (int, float) or not abs(table[key]) < 1e300:
        raise LociqError(f"`{key}` takes a number, without quotes")
    return float(table[key])


def _seconds(table: _Table, key: str, default: float) -> float:
    if key not in table:
        return default
    text = str(table[key]).strip()
    try:
        return 0.0 if text in ("0", "0s", "0min") else parse_duration(text)
    except LociqError:
        raise LociqError(f'`{key}` takes a length of time, like "30s", "2min" or "6h"') from None
