"""The query file: which yes/no classifiers must all agree, and what errors and time cost."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

from lociq.common.errors import LociqError

DEVICE, CENTRAL = "device", "central"
"""The nodes that are lociq's own processes. A node of any other name runs workers."""

MAX_STAGES = 32
MAX_NODES = 8
MAX_FILE_BYTES = 1 << 20

_Number = Annotated[float, Field(strict=True, ge=0, le=1e12)]
_Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$", max_length=1024)]
_Record = TypeVar("_Record")
_CAUSES = {
    "unexpected_keyword_argument": "there is no such key",
    "missing": "it is missing; add it",
    "tuple_type": "give a list; start each stage or node in double brackets",
    "string_pattern_mismatch": "give one line of text",
}


@dataclass(frozen=True)
class Stage:
    name: _Line
    model: _Line
    label: _Line
    cost_ms: _Number | None = None
    node: _Line | None = None
    """Where the stage must run. None leaves that to the plan."""


@dataclass(frozen=True)
class Node:
    name: _Line
    slowdown: _Number = 1.0
    """The factor on a stage's `cost_ms` here."""
    limit_ms: _Number | None = None
    """Classifier time to spare, per reading that enters the cascade."""
    link_ms: _Number = 0.0
    """What it costs to send a reading on from here."""


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Query:
    miss_cost: _Number
    false_alarm_cost: _Number
    delay_cost: _Number
    stages: Annotated[tuple[Stage, ...], Field(alias="stage", min_length=1, max_length=MAX_STAGES)]
    nodes: Annotated[tuple[Node, ...], Field(alias="node", min_length=1, max_length=MAX_NODES)] = (
        Node(CENTRAL),
    )

    def __post_init__(self) -> None:
        for kind, names in (("stage", self.names), ("node", tuple(n.name for n in self.nodes))):
            if twice := [name for name in names if names.count(name) > 1]:
                raise LociqError(f"two {kind}s are named {twice[0]!r}; rename one")
        for node in self.nodes:
            if node.name != (own := node.name.strip().lower()) and own in (DEVICE, CENTRAL):
                raise LociqError(f"node {node.name!r} would run workers; name it {own!r}")
        for stage in self.stages:
            if stage.node not in (None, *(node.name for node in self.nodes)):
                raise LociqError(
                    f"stage {stage.name!r} is to run on {stage.node!r}; add a [[node]] of that name"
                )
        if not (self.miss_cost and self.false_alarm_cost + self.delay_cost):
            raise LociqError(
                "at these costs it is free to pass every reading, or to pass none; "
                "set miss_cost and false_alarm_cost above 0"
            )

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(stage.name for stage in self.stages)


def read_query(path: Path) -> Query:
    try:
        return validated(Query, tomllib.loads(read_small_text(path)))
    except (ValueError, RecursionError) as error:
        raise LociqError(f"{path} is not a TOML file in UTF-8 ({error}); mend it") from error
    except LociqError as error:
        raise LociqError(f"{path}: {error}") from error


def read_small_text(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise LociqError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB; name another file")
    return content.decode("utf-8-sig")


def validated(kind: type[_Record], content: object) -> _Record:
    """An unknown key is named first, since it is often why another is missing."""
    try:
        return TypeAdapter(kind).validate_python(content)
    except ValidationError as error:
        first = min(error.errors(), key=lambda each: "unexpected" not in each["type"])
    place = " ".join(str(at + 1 if isinstance(at, int) else at) for at in first["loc"])
    cause = _CAUSES.get(first["type"], first["msg"].lower())
    raise LociqError(f"{place!r:.80}: {cause}" if place else cause)
