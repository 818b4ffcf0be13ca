"""Declaring a flag as its usage spells it, so that the same word means the same in all."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from lociq.common.durations import parse_duration

AddFlag = Callable[..., None]
_TYPES = {"TIME": parse_duration} | dict.fromkeys(
    ("FILE", "FOLDER", "MODEL", "PLAN", "TRACE"), Path
)


def flags_of(parser: argparse._ActionsContainer, group: str = "") -> AddFlag:
    """Gives `add(usage, help, **options)`, whose options are those of `add_argument`.

    A usage is like `--sleep` for a switch, `--wait TIME`, `-o --output FILE`, `--tag TAG...` for
    a flag that repeats, or `ids ID` for a positional argument. Unless a `type` is given, TIME is a
    duration, and FILE, FOLDER, MODEL, PLAN and TRACE are paths.
    """
    return partial(_add, parser.add_argument_group(group) if group else parser)


def actions_of(parser: argparse.ArgumentParser) -> Callable[..., argparse.ArgumentParser]:
    """Gives `action(name, summary, run)`, which adds a subcommand. `args.act` will be its `run`."""
    commands = parser.add_subparsers(metavar="ACTION", dest="action", required=True)

    def action(name: str, summary: str, run: Callable[..., object]) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(act=run)
        return command

    return action


def _add(parser: argparse._ActionsContainer, usage: str, text: str = "", **options: Any) -> None:
    names = usage.removesuffix("...").split()
    if len(names) > 1:
        options["metavar"] = metavar = names.pop()
        options.setdefault("type", _TYPES.get(metavar.partition(".")[0]))
    elif usage.startswith("-") and "choices" not in options:
        options.setdefault("action", "store_true")
    if usage.endswith("..."):
        options |= {"action": "append", "default": []}
        text += "; repeatable"
    parser.add_argument(*names, help=text or None, **options)
