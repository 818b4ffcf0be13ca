"""The text of a fleet's configuration, ACL and password file, for mosquitto 2."""

import hashlib
import secrets
from base64 import b64encode
from collections.abc import Iterable, Mapping
from pathlib import Path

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


def passwords(hash_by_login: Mapping[str, str]) -> str:
    return "".join(f"{login}:{digest}\n" for login, digest in hash_by_login.items())


def configuration(roster: AccountRoster, folder: Path) -> str:
    by_certificate = [
        f"cafile {folder}/ca.crt",
        f"crlfile {folder}/revoked.crl",
        "require_certificate true",
        "use_identity_as_username true",
    ]
    return _text(
        f"listener {roster.port} {roster.bind}".strip(),
        f"certfile {folder}/server.crt",
        f"keyfile {folder}/server.key",
        *(by_certificate if roster.certificates else [f"password_file {folder}/passwords"]),
        "allow_anonymous false",
        f"acl_file {folder}/acl",
        "# Otherwise any account could throw any other off, by taking its client id.",
        "use_username_as_clientid true",
        "set_tcp_nodelay true",
    )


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
        AccountKind.GATEWAY: own,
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
