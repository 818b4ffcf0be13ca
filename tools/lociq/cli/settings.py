"""A command's flags in a TOML file: `password-file = "password"` stands for `--password-file`.

A flag on the command line wins over the file. A relative path starts at the file's folder.
"""

import argparse
import re
import tomllib
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from lociq.common.errors import LociqError
from lociq.deploy.settings_file import VERSION, SettingValue

MAX_BYTES = 1 << 20


def apply(parser: argparse.ArgumentParser, words: Sequence[str]) -> None:
    """Add `--settings`. If `words` name such a file, make its values the parser's defaults."""
    actions = actions_by_key(parser)
    parser.add_argument(
        "--settings", type=Path, metavar="FILE", help="a TOML file that holds any of these flags"
    )
    path = _named_in(words)
    if path is None:
        return
    typed = {word.partition("=")[0] for word in words}
    for key, value in load(path, actions).items():
        action = actions[key]
        if typed.intersection(action.option_strings):
            continue  # a flag that repeats would add to the file's list
        try:
            action.default = _converted(key, action, value)
        except (ValueError, LociqError) as error:
            raise LociqError(f"{path}: {key}: {error}") from None
        action.required = False
        if not action.option_strings and action.nargs is None:
            action.nargs = "?"


def actions_by_key(parser: argparse.ArgumentParser) -> dict[str, argparse.Action]:
    return {
        name.lstrip("-"): action
        for action in parser._actions
        for name in action.option_strings or [action.dest]
        if action.dest not in ("help", "help_all", "settings")
    }


def load(path: Path, actions: Mapping[str, argparse.Action]) -> dict[str, SettingValue]:
    """The file's values as they would be typed on the command line, with whole paths."""
    table = _table(path)
    values: dict[str, SettingValue] = {}
    for written, value in table.items():
        key = written.replace("_", "-")
        if key not in actions:
            near = get_close_matches(key, actions, n=1)
            remedy = f"did you mean {near[0]}?" if near else f"there are {', '.join(actions)}"
            raise LociqError(f"{path}: there is no setting {written!r}; {remedy}")
        action = actions[key]
        items = value if isinstance(value, list) and _repeats(action) else [value]
        kinds = (bool,) if action.nargs == 0 else (str, int, float)
        if any(type(item) not in kinds for item in items):
            wanted = "true or false" if action.nargs == 0 else "text in quotes"
            raise LociqError(f"{path}: {written} has the wrong kind of value; give {wanted}")
        texts = [_anchored(action, str(item), path.absolute().parent) for item in items]
        values[key] = value if action.nargs == 0 else texts if _repeats(action) else texts[0]
    return values


def path_in(action: argparse.Action, text: str) -> tuple[str, Path | None]:
    """The file that a flag's value names, if any, and what stands before it."""
    if action.dest in ("expert", "model"):
        role = re.match(r"([\w.-]+=(?=.))?", text)
        assert role
        return role[0], Path(text[role.end() :])
    if action.type is Path or (action.dest == "db" and "://" not in text):
        return "", Path(text)
    return text, None


def _anchored(action: argparse.Action, text: str, folder: Path) -> str:
    lead, path = path_in(action, text)
    return f"{lead}{folder / path}" if path else text


def _named_in(words: Sequence[str]) -> Path | None:
    scout = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    scout.add_argument("--settings", type=Path, nargs="?")
    path: Path | None = scout.parse_known_args(words)[0].settings
    return path


def _table(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        if len(content) > MAX_BYTES:
            raise ValueError(f"over {MAX_BYTES >> 20} MiB")
        table = tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise LociqError(f'{path} is not TOML ({error}); write lines like id = "pi-1"') from None
    if (version := table.pop("version", VERSION)) != VERSION:
        raise LociqError(
            f"{path} has version {version!r}, but this lociq reads {VERSION}; upgrade lociq"
        )
    return table


def _repeats(action: argparse.Action) -> bool:
    return isinstance(action, argparse._AppendAction) or action.nargs in ("*", "+")


def _converted(key: str, action: argparse.Action, value: SettingValue) -> object:
    if isinstance(action, argparse.BooleanOptionalAction):
        return value != key.startswith("no-")
    if isinstance(value, bool):
        return action.const if value else action.default
    if isinstance(value, list):
        return [_checked(action, text) for text in value]
    _checked(action, value)
    return value  # argparse converts a default that is text


def _checked(action: argparse.Action, text: str) -> object:
    value = action.type(text) if callable(action.type) else text
    if action.choices is not None and value not in action.choices:
        raise ValueError(f"{text!r} is not one of {', '.join(map(str, action.choices))}")
    return value
