"""The text of mosquitto 2's configuration, ACL and password file."""

import hashlib
import secrets
from base64 import b64encode
from pathlib import Path

from lociq.deploy.roster import Roster
from lociq.protocol.topics import SHARES, Topics

# mosquitto's own count. It hashes on its one thread, and a random 192-bit password needs no more.
_ROUNDS = 101
_OPERATORS_READ = ("state/#", "status/#", "verdict/#", "ask/#", "receipt/#")
_OPERATORS_WRITE = ("label/#", "context/#")


def hashed(password: str) -> str:
    salt = secrets.token_bytes(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _ROUNDS)
    return f"$7${_ROUNDS}${b64encode(salt).decode()}${b64encode(digest).decode()}"


def passwords(roster: Roster) -> str:
    return "".join(f"{name}:{account.proof}\n" for name, account in roster.accounts.items())


def configuration(roster: Roster, folder: Path) -> str:
    by_certificate = [
        f"cafile {folder}/ca.crt",
        f"crlfile {folder}/revoked.crl",
        "require_certificate true",
        "use_identity_as_username true",
    ]
    return _text(
        f"listener {roster.port}",
        f"certfile {folder}/server.crt",
        f"keyfile {folder}/server.key",
        *(by_certificate if roster.certificates else [f"password_file {folder}/passwords"]),
        "allow_anonymous false",
        f"acl_file {folder}/acl",
        "# Otherwise any account could throw any other off, by taking its client id.",
        "use_username_as_clientid true",
        "set_tcp_nodelay true",
    )


def acl(roster: Roster) -> str:
    topics = Topics(roster.prefix)
    # Each share is spelt out: PREFIX/+/%u would let a device write its own price, state and label.
    uplinks = [topics.uplinks(share) for share in range(SHARES)]
    lines = [f"pattern write {uplink.replace('+', '%u')}" for uplink in uplinks]
    lines.append(f"pattern read {topics.downlink('%u')}")
    for name in roster.named("device"):
        lines += ["", f"user {name}", f"topic read {topics.side('all/+')}"]
    for name in roster.named("central"):
        lines += ["", f"user {name}"]
        lines += [f"topic readwrite {topic}" for topic in (topics.side("#"), "homeassistant/#")]
    for name in roster.named("operator"):
        readable = (*map(topics.side, _OPERATORS_READ), "homeassistant/#")
        lines += ["", f"user {name}", *(f"topic read {topic}" for topic in readable)]
        lines += [f"topic write {topics.side(path)}" for path in _OPERATORS_WRITE]
        # The patterns apply to every account, but an operator is no device.
        lines += [f"topic deny {uplink}" for uplink in uplinks]
    return _text(*lines)


def _text(*lines: str) -> str:
    return "\n".join(["# `lociq secure` writes this file anew each time it runs.", *lines, ""])
