"""The flags that say how a central behaves, whether it is live or in a replay."""

import argparse
import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from lociq.budget.limit import Budget, parse_cycle_start
from lociq.cli import plugins
from lociq.cli.flags import flags_of
from lociq.cli.plugins.policies import POLICIES
from lociq.cli.values import positive_number, whole_number
from lociq.common.errors import LociqError
from lociq.fleet.plugin import Plugin
from lociq.fleet.settings import CentralSettings
from lociq.model.model import Model
from lociq.protocol.terms import Policy
from lociq.protocol.topics import Topics, is_name
from lociq.transport.costs import DEFAULT_OVERHEAD_BYTES

MAX_VALUES = 32
MAX_COLUMN_NAME = 200


def add_central_arguments(
    parser: argparse.ArgumentParser, live: bool, rivals: Iterable[str] = ()
) -> None:
    add = flags_of(parser)
    if live:
        add(
            "model [KIND=]MODEL",
            "a model or a rules file for each kind of device; with none, it starts empty",
            type=Path,
            nargs="*",
        )
    else:
        add("model MODEL", "a model, or a rules file")
    add = flags_of(parser, "policy and budget")
    add(
        "--policy NAME",
        "when devices speak: %(choices)s (default: push)",
        choices=[*POLICIES, *rivals],
        default="push",
    )
    add("--budget B", "for the fleet, like 3B/reading or 500MB/month", type=Budget.parse)
    add("--device-cap B", "the same, for each SIM", type=Budget.parse)
    add(
        "--cycle-start DAY",
        "when the SIM's billing period starts: a day of the month, or a date like 2026-03-14",
        type=parse_cycle_start,
    )
    add(
        "--price PRICE",
        "the wrong readings that a change of state is worth (default: the model's)",
        type=positive_number,
    )
    add(
        "--overhead BYTES",
        "what the link adds to each MQTT packet, without TLS (default: %(default)s)",
        type=whole_number(0, 10_000),
        default=DEFAULT_OVERHEAD_BYTES,
    )
    add(
        "--value COL[:STEP]...",
        "have this column's value ride on messages, and send one when it has moved by STEP",
        type=_watched_column,
    )
    plugins.add_arguments(parser, live)


def settings_from(args: argparse.Namespace) -> CentralSettings:
    budget, device_cap = (
        limit and replace(limit, cycle_start=args.cycle_start)
        for limit in (args.budget, args.device_cap)
    )
    return CentralSettings(
        policy=POLICIES.get(args.policy, Policy.PUSH),
        budget=budget,
        device_cap=device_cap,
        price=args.price,
        overhead_bytes=args.overhead,
        topics=Topics(args.prefix),
        values=_watched_columns(args.value),
    )


def models_from(args: argparse.Namespace) -> dict[str, Model]:
    """By the name of their kind: what stands before `=`, or else the file's own name."""
    models: dict[str, Model] = {}
    for path in args.model:
        kind, named, file = str(path).partition("=")
        if not (named and is_name(kind)) or path.exists():
            kind, file = path.stem, str(path)
        if kind in models:
            raise LociqError(f"two models are of the kind {kind!r}; name one, as in KIND={file}")
        models[kind] = Model.load(Path(file))
    return models


def _watched_column(text: str) -> tuple[str, float]:
    """A column's own name may hold a colon, so what follows one is a step unless it is a word."""
    name, colon, tail = (part.strip() for part in text.rpartition(":"))
    step: float | None = None
    if not colon or (tail[:1].isalpha() and tail.lower() not in ("nan", "inf")):
        name = text.strip()
    else:
        try:
            step = float(tail.replace(",", "."))
        except ValueError:
            step = 0.0
    if not 0 < len(name) <= MAX_COLUMN_NAME or not (step is None or 0 < step < math.inf):
        raise LociqError(f"{text!r} is no column with a step above zero; write it like level:0.05")
    return name, step or 0.0


def _watched_columns(given: list[tuple[str, float]]) -> tuple[tuple[str, float], ...]:
    if len(steps := dict(given)) > MAX_VALUES:
        raise LociqError(
            f"{len(steps)} values are too many; give --value at most {MAX_VALUES} times"
        )
    return tuple(steps.items())


def plugins_from(args: argparse.Namespace, model: Model, live: bool) -> list[Plugin]:
    return plugins.build(args, {"": model}, live)
