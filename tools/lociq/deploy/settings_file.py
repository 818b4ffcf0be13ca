"""Writing the TOML files that `--settings` reads."""

import json
from collections.abc import Mapping

VERSION = 1

SettingValue = str | bool | list[str]


def dump_settings(values: Mapping[str, SettingValue]) -> bytes:
    # JSON's strings, booleans and arrays are TOML's too, but for one control character.
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in values.items()]
    return "".join([f"version = {VERSION}\n", *lines]).replace("\x7f", "\\u007f").encode()
