"""Every MQTT topic, built and parsed in one place. Those that devices use are short on purpose."""

import re
import zlib
from dataclasses import dataclass
from itertools import accumulate

from lociq.common.errors import LociqError

DEFAULT_PREFIX = "lq"
SHARES = 16
"""A device's id puts it in one of this many shares, which centrals may divide among them."""

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


def is_name(text: str) -> bool:
    """Whether `text` can be an id, a group or a role: one topic level, and no wildcard."""
    return _NAME.fullmatch(text) is not None


def checked_name(text: str, what: str) -> str:
    if not is_name(text):
        raise LociqError(
            f"{text!r} cannot be {what}; use up to 64 letters, digits, '_', '.' and '-', "
            "starting with a letter or a digit"
        )
    return text


def possible_links(device: str) -> list[str]:
    """The id itself, and each part before one of its dots, which may be the id of its site."""
    return list(accumulate(device.split("."), lambda site, rest: f"{site}.{rest}"))


def share_of(device: str, group: str = "") -> int:
    """A group's members go by the group's name, so that one central hears them all."""
    return zlib.crc32((group or device).encode()) % SHARES


@dataclass(frozen=True)
class Topics:
    prefix: str = DEFAULT_PREFIX

    def __post_init__(self) -> None:
        checked_name(self.prefix, "a topic prefix")

    def client_id(self, name: str) -> str:
        return f"{self.prefix}-{name}"

    def uplink(self, device: str, group: str = "") -> str:
        return f"{self.prefix}/{share_of(device, group):x}/{device}"

    def uplinks(self, share: int) -> str:
        return f"{self.prefix}/{share:x}/+"

    def downlink(self, device: str) -> str:
        return f"{self.prefix}/to/{device}"

    def roll_call(self, share: int) -> str:
        return f"{self.prefix}/all/{share:x}"

    def heard_by(self, device: str, group: str = "") -> tuple[str, str]:
        """What a device subscribes to."""
        return self.downlink(device), self.roll_call(share_of(device, group))

    def state(self, subject: str) -> str:
        """`subject` is a device's id, or `group/NAME`."""
        return f"{self.prefix}/state/{subject}"

    def side(self, path: str) -> str:
        """A topic that no device uses: labels, requests for them, workers and peers."""
        return f"{self.prefix}/{path}"

    def parse(self, topic: str) -> tuple[str | None, str]:
        """Return the sending device if this is an uplink, and the topic without its prefix."""
        path = topic[len(self.prefix) + 1 :]
        return (path[2:] if path[1:2] == "/" else None), path
