"""The rules of `--alerts FILE.toml`. No message about the file repeats a receiver's URL."""

import math
import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from lociq.common.durations import parse_duration
from lociq.common.errors import LociqError
from lociq.fleet.events import Status
from lociq.plugins.alerts.conditions import (
    AlertCondition,
    BudgetIs,
    HasProblem,
    HasStatus,
    InState,
    NoRun,
    OfStates,
    PastLimit,
    ServiceDue,
    TooManyStarts,
)

MAX_RULES = 100
MAX_STARTS = 1000
MAX_NAME_CHARACTERS = 200
GATHER_S = 30.0
STATUS_GATHER_S = 300.0
"""Longer, since a broker notices an outage device by device, as each keepalive runs out."""

_STATUSES = {status.value: (status,) for status in Status} | {
    "silent": (Status.STALE, Status.OFFLINE)
}
_CONDITIONS = "state", "alarm", "status", "problem", "value", "budget", "starts", "hours", "no_run"
_GOES_WITH = {
    "above": ("value", "starts", "hours"),
    "below": ("value",),
    "hysteresis": ("value",),
    "within": ("starts",),
}


class SubjectIdentity(NamedTuple):
    """What decides which rules cover a subject, and what messages call it."""

    name: str = ""
    tags: Collection[str] = ()
    is_member: bool = False
    """Of a group, which decides the state for it."""
    site: str = ""


@dataclass(frozen=True, eq=False)
class AlertRule:
    name: str
    """Unique in its file. Open alerts are saved under it."""
    condition: AlertCondition
    hold_s: float
    devices: tuple[str, ...]
    """Patterns of ids."""
    tags: tuple[str, ...]
    repeat_s: float
    gather_s: float
    """The longest that a message waits for further alerts of the rule."""
    notify: tuple[str, ...] = field(repr=False)
    """Apprise URLs, which hold secrets."""

    def covers(self, subject: str, identity: SubjectIdentity) -> bool:
        if isinstance(self.condition, BudgetIs):
            return False
        # A group has the state, and its members have the links and the sensors.
        if isinstance(self.condition, OfStates):
            if identity.is_member:
                return False
        elif subject.startswith("group/") and subject not in self.devices:
            return False
        return (
            not (self.devices or self.tags)
            or any(fnmatchcase(subject, pattern) for pattern in self.devices)
            or identity.site in self.devices
            or any(tag in identity.tags for tag in self.tags)
        )


def _as_texts(given: Any) -> tuple[Any, ...]:
    """One text or a list of them. A class or a tag may look like a number."""
    items = given if isinstance(given, list) else [given]
    return tuple(str(item).strip() if type(item) in (str, int) else item for item in items)


def _as_seconds(given: Any) -> float:
    try:
        text = str(given).strip()
        return 0.0 if text in ("0", "0s", "0min") else parse_duration(text)
    except LociqError:
        raise ValueError from None


# A field's description completes the message "`key` takes ...".
_TEXTS = 'a text in quotes, or a list like ["a", "b"]'
_Urls = Annotated[
    tuple[Annotated[str, Field(min_length=1)], ...],
    BeforeValidator(_as_texts),
    Field(description=_TEXTS),
]
_Texts = Annotated[_Urls, Field(min_length=1, description=f"{_TEXTS}, and no empty list")]
_Number = Annotated[
    float | None, Field(gt=-1e300, lt=1e300, description="a number, without quotes")
]
_Seconds = Annotated[
    float | None,
    BeforeValidator(_as_seconds),
    Field(description='a length of time, like "30s", "2min" or "6h"'),
]


class _RuleTable(BaseModel, extra="forbid", strict=True):
    state: _Texts = ()
    alarm: Literal[True] = Field(True, description="only one value, as in alarm = true")
    status: _Texts = ()
    problem: Literal[True] = Field(True, description="only one value, as in problem = true")
    value: str = Field("", description="a column's name in quotes")
    budget: _Texts = ()
    starts: _Texts = ()
    hours: _Texts = ()
    no_run: _Texts = ()
    above: _Number = None
    below: _Number = None
    hysteresis: _Number = None
    within: _Seconds = None
    name: str = Field("", pattern=r"\S", description="a text in quotes")
    devices: _Texts = ()
    tags: _Texts = ()
    hold: _Seconds = Field(None, alias="for")
    repeat: _Seconds = None
    gather: _Seconds = None
    notify: _Urls = ()


class _RulesFile(BaseModel, extra="forbid", strict=True):
    version: Literal[1] = Field(1, description="only 1: this lociq reads alerts of version = 1")
    notify: _Urls = ()
    alert: list[dict[str, Any]] = Field([], description="rules that each start with [[alert]]")


def parse_rules(text: str) -> list[AlertRule]:
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise LociqError(f"it is no TOML: {error}") from None
    file: _RulesFile = _validated(_RulesFile, document)
    if not file.alert:
        raise LociqError("it has no rule; start each with the line [[alert]]")
    if len(file.alert) > MAX_RULES:
        raise LociqError(f"it has more than {MAX_RULES} rules; select devices by their tags")
    rules: dict[str, AlertRule] = {}
    for number, table in enumerate(file.alert, 1):
        try:
            rule = _rule({"notify": list(file.notify)} | table)
            if rule.name in rules and "name" in table:
                raise LociqError("an earlier rule has that name; give it another")
        except LociqError as error:
            raise LociqError(f"rule {number}: {error}") from None
        if rule.name in rules:
            rule = replace(rule, name=f"{rule.name} (rule {number})")
        rules[rule.name] = rule
    return list(rules.values())


def _validated(model: type[BaseModel], table: dict[str, Any]) -> Any:
    """pydantic's own messages quote the input, which may be a secret."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
    takes = {each.alias or name: each.description for name, each in model.model_fields.items()}
    if key in takes:
        raise LociqError(f"`{key}` takes {takes[key]}")
    near = get_close_matches(key.lower(), takes, 1)
    remedy = f"write `{near[0]}`" if near else f"there are {', '.join(takes)}"
    raise LociqError(f"there is no key {key[:20]!r}; {remedy}")


def _rule(written: dict[str, Any]) -> AlertRule:
    table: _RuleTable = _validated(_RuleTable, written)
    given = [key for key in _CONDITIONS if key in written]
    if len(given) != 1:
        raise LociqError(f"give it exactly one of {', '.join(_CONDITIONS)}")
    for key, conditions in _GOES_WITH.items():
        if key in written and given[0] not in conditions:
            raise LociqError(f"`{key}` goes with `{'` or `'.join(conditions)}`")
    condition = _condition(given[0], table)
    name = table.name or (f"{condition} for {written['for']}" if table.hold else str(condition))
    gather_s = STATUS_GATHER_S if table.status else GATHER_S
    return AlertRule(
        name=name.strip()[:MAX_NAME_CHARACTERS],
        condition=condition,
        hold_s=table.hold or 0.0,
        devices=table.devices,
        tags=table.tags,
        repeat_s=table.repeat or math.inf,
        gather_s=gather_s if table.gather is None else table.gather,
        notify=tuple(dict.fromkeys(table.notify)),
    )


def _condition(key: str, table: _RuleTable) -> AlertCondition:
    above = table.above
    match key:
        case "state" | "alarm":
            return InState(tuple(dict.fromkeys(table.state)))
        case "problem":
            return HasProblem()
        case "value":
            return _limit(table.value, above, table.below, table.hysteresis or 0.0)
        case "status" if _STATUSES.keys() >= {*table.status}:
            statuses = (each for word in table.status for each in _STATUSES[word])
            return HasStatus(tuple(dict.fromkeys(statuses)))
        case "budget" if {"tight", "over"} >= {*table.budget} and not (table.devices or table.tags):
            return BudgetIs("tight" if "tight" in table.budget else "over")
        case "starts" if above is not None and 0 <= above <= MAX_STARTS and table.within:
            return TooManyStarts(table.starts, int(above), table.within)
        case "hours" if above is not None and above > 0:
            return ServiceDue(table.hours, above)
        case "no_run" if table.hold:
            return NoRun(table.no_run)
    wanted = {
        "status": f"one of {', '.join(_STATUSES)}",
        "budget": "one of tight, over. It is the whole fleet's, so it has no `devices` or `tags`",
        "starts": f'a state, with `above` up to {MAX_STARTS:,} and a time, as in within = "1h"',
        "hours": "a state, with the hours between services, as in above = 500",
        "no_run": 'a state, with a time, as in for = "2d"',
    }
    raise LociqError(f"`{key}` takes {wanted[key]}")


def _limit(column: str, above: float | None, below: float | None, hysteresis: float) -> PastLimit:
    if above is None and below is None:
        raise LociqError('a limit is written value = "level", with `above` or `below` or both')
    room = math.inf if above is None or below is None else above - below
    if room <= 0:
        raise LociqError("every value is `above` or `below` these limits; swap them")
    if not 0 <= hysteresis < room / 2:
        raise LociqError("`hysteresis` must be from 0 to half of the way between the limits")
    return PastLimit(column, above, below, hysteresis)
