"""The query file: which yes/no classifiers must all agree, and what errors and time cost."""

import re
import tomllib
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any, Self, TypeVar

from lociq.common.errors import LociqError

DEVICE, CENTRAL = "device", "central"
"""The nodes that are lociq's own processes. A node of any other name runs workers."""

MAX_STAGES = 32
MAX_NODES = 8
MAX_FILE_BYTES = 1 << 20
_MAX_NUMBER = 1e12
_Record = TypeVar("_Record", "Stage", "Node", "Query")


@dataclass(frozen=True)
class Stage:
    name: str
    model: str
    label: str
    cost_ms: float | None = None
    node: str | None = None
    """Where the stage must run. None leaves that to the plan."""


@dataclass(frozen=True)
class Node:
    name: str
    slowdown: float = 1.0
    """The factor on a stage's `cost_ms` here."""
    limit_ms: float | None = None
    """Classifier time to spare, per reading that enters the cascade."""
    link_ms: float = 0.0
    """What it costs to send a reading on from here."""


@dataclass(frozen=True)
class Query:
    miss_cost: float
    false_alarm_cost: float
    delay_cost: float
    stages: tuple[Stage, ...]
    nodes: tuple[Node, ...] = (Node(CENTRAL),)

    def __post_init__(self) -> None:
        for kind, named, most in (
            ("stage", self.stages, MAX_STAGES),
            ("node", self.nodes, MAX_NODES),
        ):
            names = [record.name for record in named]
            if not 1 <= len(names) <= most:
                raise LociqError(f"there are {len(names)} [[{kind}]] tables; give 1 to {most}")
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

    @classmethod
    def from_table(cls, table: dict[str, Any]) -> Self:
        costs = {key: value for key, value in table.items() if key not in ("stage", "node")}
        stages = _records(Stage, table.get("stage", []))
        nodes = _records(Node, table.get("node", [{"name": CENTRAL}]))
        return cls(**_checked(Query, costs, "the query"), stages=stages, nodes=nodes)

    def to_table(self) -> dict[str, Any]:
        def given(record: object) -> dict[str, Any]:
            return {k: v for k, v in vars(record).items() if isinstance(v, str | int | float)}

        return given(self) | {
            "stage": [given(stage) for stage in self.stages],
            "node": [given(node) for node in self.nodes],
        }


def read_query(path: Path) -> Query:
    try:
        return Query.from_table(tomllib.loads(read_small_text(path)))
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


def _records(kind: type[_Record], tables: Any) -> tuple[_Record, ...]:
    word = kind.__name__.lower()
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise LociqError(f"start each {word} with [[{word}]], in double brackets")
    return tuple(kind(**_checked(kind, t, f"{word} {n}")) for n, t in enumerate(tables, 1))


def _checked(kind: type[_Record], table: dict[str, Any], where: str) -> dict[str, Any]:
    known = {field.name: field for field in fields(kind) if field.name not in ("stages", "nodes")}
    for key, value in table.items():
        if key not in known:
            raise LociqError(f"{where} has the unknown key {key!r}; it takes {', '.join(known)}")
        if known[key].type in (str, str | None):
            if not isinstance(value, str) or not re.fullmatch(r"[^\x00-\x1f]{1,1024}", value):
                raise LociqError(f"{where} has {key} = {value!r}; give one line of text, in quotes")
        elif type(value) not in (int, float) or not 0 <= value <= _MAX_NUMBER:
            raise LociqError(f"{where} has {key} = {value!r}; give a number from 0 to 1e12")
    for key, field in known.items():
        if field.default is MISSING and key not in table:
            raise LociqError(f"{where} lacks {key}; add it")
    return table
