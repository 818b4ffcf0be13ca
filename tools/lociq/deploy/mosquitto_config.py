"""A mosquitto's own configuration: reading it, and making room in it for a fleet's listener.

Passwords, ACLs and `allow_anonymous` hold for the whole broker, unless `per_listener_settings` is
on. Then each holds for the listener that stands before it. So the broker's present clients keep
their rights only if every listener is given a copy of each. From mosquitto 2.1 on, a listener can
have plug-ins of its own instead, and then nothing has to move.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from lociq.common.errors import LociqError

PER_LISTENER = "per_listener_settings true"
_SECURITY = {
    *("password_file", "acl_file", "psk_file", "allow_anonymous", "auto_id_prefix"),
    "allow_zero_length_clientid",
}
_PLUGINS = ("plugin", "auth_plugin", "auth_opt_")
_DEFAULT_LISTENER = ("port", "bind_address")
DEFAULT_PORT = 1883


class ConfigLine(NamedTuple):
    file: Path
    text: str

    @property
    def key(self) -> str:
        return next(iter(self.text.split()), "")

    @property
    def value(self) -> str:
        return self.text.strip().removeprefix(self.key).strip()

    @property
    def is_security(self) -> bool:
        return self.key in _SECURITY or self.key.startswith(_PLUGINS)


@dataclass(frozen=True)
class MosquittoConfig:
    main: Path
    lines: list[ConfigLine]
    """Of the main file and all that it includes, in the order in which mosquitto reads them."""

    @classmethod
    def read(cls, main: Path) -> Self:
        lines = []
        for line in _lines_of(main):
            lines.append(line)
            if line.key == "include_dir":
                files = sorted((main.parent / line.value).glob("*.conf"), key=_load_order)
                lines += [included for file in files for included in _lines_of(file)]
        return cls(main, lines)

    def without(self, files: set[Path]) -> Self:
        return type(self)(self.main, [line for line in self.lines if line.file not in files])

    def value(self, key: str) -> str | None:
        return next(reversed(self._values(key)), None)

    @property
    def fleets_folder(self) -> Path:
        """Ubuntu's AppArmor profile lets mosquitto read no new folder but those below conf.d."""
        return self.main.parent / "conf.d/lociq"

    @property
    def security(self) -> list[str]:
        return [line.text.strip() for line in self.lines if line.is_security]

    @property
    def ports(self) -> list[str]:
        """Of its listeners. With none, mosquitto serves anyone on this machine at port 1883."""
        ports = [value.split()[0] for value in self._values("listener")]
        if any(line.key in _DEFAULT_LISTENER for line in self.lines):
            ports.append(self.value("port") or str(DEFAULT_PORT))
        return ports

    @property
    def has_acl(self) -> bool:
        return bool(self.value("acl_file") or self.value("plugin_opt_acl_file"))

    @property
    def has_old_security(self) -> bool:
        """Whether it has settings that need `per_listener_settings`, or has that already."""
        keys = {line.key for line in self.lines if line.is_security} - {"allow_anonymous"}
        return bool(keys) or self.value("per_listener_settings") == "true"

    def rewritten(self, per_listener: bool) -> dict[Path, bytes]:
        """The files that have to change, with their new contents."""
        texts: dict[Path, list[str]] = {line.file: [] for line in self.lines}
        is_global = per_listener and self.value("per_listener_settings") != "true"
        copies = [f"{setting}\n" for setting in self.security] if is_global else []
        if len(self.ports) > 1 and any(setting.startswith(_PLUGINS) for setting in copies):
            raise LociqError(
                f"{self.main} has one plugin for several listeners, which cannot be shared out"
                f" safely; set `{PER_LISTENER}` there yourself, and run this again"
            )
        if is_global:
            # The default listener's settings must stand before any other, and after its port.
            default = [line.text for line in self.lines if line.key in _DEFAULT_LISTENER]
            texts[self.main] += [f"{PER_LISTENER}\n", *default, *(copies if default else [])]
        for line in self.lines:
            if is_global and (line.is_security or line.key == "per_listener_settings"):
                texts[line.file].append(f"# Now set for each listener: {line.text}")
            elif is_global and line.key in _DEFAULT_LISTENER:
                texts[line.file].append(f"# Now at the top of {self.main.name}: {line.text}")
            else:
                texts[line.file] += [line.text, *(copies if line.key == "listener" else [])]
        if str(self.fleets_folder) not in self._values("include_dir"):
            texts[self.main].append(f"include_dir {self.fleets_folder}\n")
        return {
            file: "".join(text).encode(errors="surrogateescape")
            for file, text in texts.items()
            if text != [line.text for line in self.lines if line.file == file]
        }

    def _values(self, key: str) -> list[str]:
        return [line.value for line in self.lines if line.key == key and line.value]


def _lines_of(file: Path) -> list[ConfigLine]:
    text = file.read_bytes().decode(errors="surrogateescape")
    return [ConfigLine(file, f"{line}\n") for line in text.removesuffix("\n").split("\n")]


def _load_order(file: Path) -> tuple[str, str]:
    return file.name.upper(), file.name
