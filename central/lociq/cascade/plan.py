"""The plan file: all that is needed to run a cascade, but for the models themselves."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import StrictFloat, TypeAdapter

from lociq.cascade.layout import Layout, NodeCosts, Step
from lociq.cascade.query import DEVICE, Query, read_small_text, validated
from lociq.common.arrays import Floats
from lociq.common.errors import LociqError
from lociq.common.files import write_atomically
from lociq.traces.trace import Columns

VERSION = 1
_DAMAGE = (LociqError, KeyError, TypeError, ValueError, AttributeError, OverflowError)
COSTS = ("cost", "misses", "false_alarms", "delay_ms", "throughput", "goodput")


@dataclass(frozen=True, eq=False)
class Plan:
    """Stages are numbered, and their figures listed, in the order of the query."""

    query: Query
    layout: Layout
    thresholds: Floats
    digests: tuple[str, ...]
    features: tuple[str, ...]
    period_s: float
    columns: Columns = field(default_factory=Columns)
    figures: dict[str, Any] = field(default_factory=dict)
    """What planning found. Running needs none of it."""

    def __post_init__(self) -> None:
        if sorted(step.stage for step in self.layout) != list(range(len(self.query.stages))):
            raise ValueError("the order must name each stage once")
        if not np.isfinite(NodeCosts(self.query).reach_ms(self.layout)).all():
            raise ValueError("readings cannot travel in that order through those nodes")
        if not ((self.thresholds >= 0) & (self.thresholds <= 1)).all():
            raise ValueError("a threshold lies outside 0 to 1")
        if not (self.features and 0 < self.period_s < np.inf):
            raise ValueError("it describes no readings")

    @cached_property
    def id(self) -> str:
        """Eight hex digits, which change with anything that bears on a verdict."""
        content = json.dumps([self.features, self.digests, self.thresholds.tolist()])
        return digest(content.encode())[:8]

    def stages_on(self, node: str) -> list[int]:
        return [step.stage for step in self.layout if self.query.nodes[step.node].name == node]

    @property
    def chains(self) -> list[list[int]]:
        """The stages past the device. Every chain is fed by the device's last stage."""
        chains: list[list[int]] = []
        for step in self.layout[len(self.stages_on(DEVICE)) :]:
            if step.forks or not chains:
                chains.append([])
            chains[-1].append(step.stage)
        return chains

    def model(self, stage: int, folder: Path) -> bytes:
        """Planning has vetted the file, so it is enough that it is still the same."""
        path = folder / self.query.stages[stage].model
        if not path.is_file():
            raise LociqError(f"{path} is missing; keep the models where the plan looks for them")
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != self.digests[stage]:
                raise LociqError(
                    f"{path} has changed since the plan was made; run `lociq cascade plan` again"
                )
            file.seek(0)
            return file.read()

    def moved(self, old_folder: Path, new_folder: Path) -> Self:
        """The same plan, with its models' paths relative to another folder."""
        stages = tuple(
            replace(
                s, model=os.path.relpath((old_folder / s.model).resolve(), new_folder.resolve())
            )
            for s in self.query.stages
        )
        return replace(self, query=replace(self.query, stages=stages))

    def to_json(self) -> dict[str, Any]:
        names, nodes = self.query.names, self.query.nodes
        return {
            "version": VERSION,
            "order": [names[step.stage] for step in self.layout],
            "thresholds": dict(zip(names, self.thresholds.tolist(), strict=True)),
            "placement": {names[step.stage]: nodes[step.node].name for step in self.layout},
            "forks": [names[chain[0]] for chain in self.chains[1:]],
            "figures": self.figures,
            "query": TypeAdapter(Query).dump_python(
                self.query, mode="json", by_alias=True, exclude_none=True
            ),
            "sha256": dict(zip(names, self.digests, strict=True)),
            "period_s": self.period_s,
            "columns": asdict(self.columns),
            "features": self.features,
        }

    @classmethod
    def from_json(cls, content: Any) -> Self:
        if isinstance(content, dict) and content.get("version", VERSION) != VERSION:
            raise LociqError(f"this lociq reads plans of format {VERSION}; upgrade lociq")
        try:
            query = validated(Query, content["query"])
            stages = {name: index for index, name in enumerate(query.names)}
            nodes = {node.name: index for index, node in enumerate(query.nodes)}
            return cls(
                query,
                tuple(
                    Step(stages[name], nodes[content["placement"][name]], name in content["forks"])
                    for name in content["order"]
                ),
                np.array([float(content["thresholds"][name]) for name in stages]),
                tuple(str(content["sha256"][name]) for name in stages),
                validated(tuple[str, ...], content["features"]),
                float(content["period_s"]),
                validated(Columns, content["columns"]),
                _figures(content["figures"]),
            )
        except _DAMAGE as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise _not_a_plan(cause) from error

    def save(self, path: Path) -> None:
        write_atomically(path, json.dumps(self.to_json(), indent=2).encode() + b"\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.from_json(json.loads(read_small_text(path)))
        except (ValueError, RecursionError) as error:
            raise LociqError(f"{path}: {_not_a_plan(error)}") from error
        except LociqError as error:
            raise LociqError(f"{path}: {error}") from error


def digest(blob: bytes) -> str:
    return hashlib.sha256(blob).hexdigest()


def _figures(content: dict[str, Any]) -> dict[str, Any]:
    """Of these, a run shows the predictions."""
    predictions = [stage["predicted_reach"] for stage in content.get("stages", {}).values()]
    if "predicted" in content:
        predictions += [content["predicted"][name] for name in COSTS]
    validated(list[StrictFloat], predictions)
    return content


def _not_a_plan(cause: object) -> LociqError:
    return LociqError(f"not a sound plan ({cause}); `lociq cascade plan` writes one")
