"""The text of a fleet's configuration, ACL and password file, for mosquitto 2 and 3."""

import hashlib
import os
import re
import secrets
import shutil
import subprocess
from base64 import b64encode
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from lociq.common.errors import LociqError
from lociq.deploy.roster import AccountKind, AccountRoster
from lociq.protocol.topics import SHARES, Topics

NOTIFIER = "lociq secure"
"""Tells the central of revocations. No account can have a name with a space."""

# mosquitto's own count. It hashes on its one thread, and a random 192-bit password needs no more.
_ROUNDS = 101
_OPERATORS_READ = ("state/#", "status/#", "verdict/#", "ask/#", "receipt/#", "alerts/#")
_OPERATORS_WRITE = ("label/#", "context/#")


def hashed(password: str) -> str:
    salt = secrets.token_bytes(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _ROUNDS)
    return f"$7${_ROUNDS}${b64encode(salt).decode()}${b64encode(digest).decode()}"


class Plugins(NamedTuple):
    """From mosquitto 2.1 on, plug-ins read passwords and ACLs. 3.0 has no other way."""

    folder: Path
    is_only_way: bool


def installed_plugins() -> Plugins | None:
    """None where this machine has no mosquitto, or an older one."""
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/usr/local/sbin"])
    if not (program := shutil.which("mosquitto", path=path)):
        return None
    usage = subprocess.run([program, "-h"], capture_output=True, text=True).stdout
    found = re.search(r"version (\d+)\.(\d+)", usage)
    if not found or (version := (int(found[1]), int(found[2]))) < (2, 1):
        return None
    prefix = Path(program).resolve().parents[1]
    for place in ("lib*", "lib*/mosquitto", "lib/*", "lib/*/mosquitto"):
        for plugin in prefix.glob(f"{place}/mosquitto_acl_file.so"):
            return Plugins(plugin.parent, version >= (3, 0))
    if version >= (3, 0):
        raise LociqError(f"{program} has no mosquitto_acl_file.so under {prefix}; install it")
    return None


def listener(
    address: str, files: Mapping[str, Path], anonymous: str, plugins: Plugins | None
) -> list[str]:
    """`files` are its own `password_file` and `acl_file`. `anonymous` is true, false or empty."""
    lines = [f"listener {address}".strip()]
    for option, path in files.items():
        if plugins:
            name = f"lociq-{address.split()[0]}-{option}"
            library = plugins.folder / f"mosquitto_{option}.so"
            lines[:0] = [f"plugin_load {name} {library}", f"plugin_opt_{option} {path}"]
            lines.append(f"plugin_use {name}")
        else:
            lines.append(f"{option} {path}")
    if anonymous:
        lines.append(f"{'listener_' if plugins else ''}allow_anonymous {anonymous}")
    return lines


def configuration(roster: AccountRoster, folder: Path, plugins: Plugins | None) -> str:
    by_certificate = [
        f"cafile {folder}/ca.crt",
        f"crlfile {folder}/revoked.crl",
        "require_certificate true",
        "use_identity_as_username true",
    ]
    files = {} if roster.certificates else {"password_file": folder / "passwords"}
    files["acl_file"] = folder / "acl"
    return _text(
        *listener(f"{roster.port} {roster.bind}", files, "false", plugins),
        f"certfile {folder}/server.crt",
        f"keyfile {folder}/server.key",
        *(by_certificate if roster.certificates else []),
        "# Otherwise any account could throw any other off, by taking its client id.",
        "use_username_as_clientid true",
        "set_tcp_nodelay true",
    )


def differs(conf: Path, text: str) -> bool:
    """Whether mosquitto must be restarted to go from that file to this text."""
    return not conf.exists() or set(conf.read_text().splitlines()) != set(text.splitlines())


def acl(roster: AccountRoster) -> str:
    topics = Topics(roster.prefix)
    # Each share is spelt out: PREFIX/+/%u would let a device write its own price, state and label.
    uplinks = [topics.uplinks(share) for share in range(SHARES)]
    own = [f"write {uplink}" for uplink in uplinks] + [f"read {topics.downlink('+')}"]
    # A pattern serves any number of devices, but only where a device's login is its id.
    patterns = [] if roster.login_suffix else own
    rights = {
        AccountKind.DEVICE: [f"read {topics.side('all/+')}"],
        AccountKind.CENTRAL: [f"readwrite {topics.side('#')}", "readwrite homeassistant/#"],
        AccountKind.GATEWAY: [*own, f"write {revoked_topic(topics, '+')}"],
        AccountKind.OPERATOR: [
            *(f"read {topics.side(path)}" for path in _OPERATORS_READ),
            "read homeassistant/#",
            *(f"write {topics.side(path)}" for path in _OPERATORS_WRITE),
            *(f"deny {uplink}" for uplink in uplinks),  # the patterns apply to every account
        ],
    }
    lines = [f"pattern {rule.replace('+', '%u')}" for rule in patterns]
    for kind, rules in rights.items():
        for name in roster.named(kind):
            spelt_out = own if kind.is_device and not patterns else []
            lines += ["", f"user {roster.login(name)}"]
            lines += [f"topic {rule}" for rule in rules]
            lines += [f"topic {rule.replace('+', name)}" for rule in spelt_out]
    return _text(*lines, "", f"user {NOTIFIER}", f"topic write {revoked_topic(topics, '+')}")


def acl_for_others(prefixes: Iterable[str]) -> str:
    """Everything, but for the topics by which devices are heard and steered."""
    levels = [*(f"{share:x}" for share in range(SHARES)), "to", "all", "revoked"]
    rules = [f"deny {prefix}/{level}/#" for prefix in prefixes for level in levels]
    rules += ["readwrite #", "read $SYS/#"]
    # `topic` is for clients that give no name, and `pattern` for the rest.
    return _text(*(f"{kind} {rule}" for kind in ("topic", "pattern") for rule in rules))


def revoked_topic(topics: Topics, device: str) -> str:
    return topics.side(f"revoked/{device}")


def _text(*lines: str) -> str:
    return "\n".join(["# `lociq secure` writes this file anew each time it runs.", *lines, ""])
