"""The files that make a role a systemd service, with a user of its own."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

SENSOR_GROUPS = ("dialout", "gpio", "i2c", "spi")
POSTGRES_PASSWORDS = "pgpass"
"""A file in the settings' folder."""

# MemoryDenyWriteExecute is missing on purpose: Numba and ONNX Runtime generate code.
_UNIT = """\
# `lociq install {role}` writes this file anew. Change it with `systemctl edit {name}`.
[Unit]
Description=lociq {role}
# Not network-online.target: it must start, and read, with no network.
After=network.target
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={command}
TimeoutStartSec=300
WatchdogSec=300
Restart=always
RestartSec={restart_s}

User={name}
StateDirectory={name}
CacheDirectory={name}
RuntimeDirectory={name}
WorkingDirectory=%S/{name}
Environment=XDG_STATE_HOME=%S/{name} NUMBA_CACHE_DIR=%C/{name} OPENBLAS_NUM_THREADS=1

CapabilityBoundingSet=
LockPersonality=yes
NoNewPrivileges=yes
PrivateTmp=yes
ProtectControlGroups=yes
ProtectHome=read-only
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
ProtectSystem=strict
RemoveIPC=yes
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallErrorNumber=EPERM
SystemCallFilter=@system-service
{particular}
[Install]
WantedBy=multi-user.target
"""

# PrivateDevices would hide the sensors, and so would ProtectClock, which implies a device list.
_AGENT = """\
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK AF_BLUETOOTH AF_CAN
SupplementaryGroups={groups}
"""
_SERVER = """\
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
PrivateDevices=yes
ProtectClock=yes
StateDirectoryMode=0750
Environment=PGPASSFILE={passwords}
"""


def settings_folder(role: str) -> PurePosixPath:
    return PurePosixPath("/etc/lociq", role)


def system_files(role: str, python: str, groups: Sequence[str]) -> dict[str, str]:
    """The text of each file, by its path under the root."""
    name, folder = f"lociq-{role}", settings_folder(role)
    # -P keeps the working folder, which the service can write, off the import path.
    words = [python, "-P", "-m", "lociq.cli", role, "--settings", f"{folder}/settings.toml"]
    is_agent = role == "agent"
    unit = _UNIT.format(
        role=role,
        name=name,
        command=" ".join(map(_quoted, words)),
        restart_s=60 if is_agent else 5,  # each start of an agent costs a handshake
        particular=(_AGENT if is_agent else _SERVER).format(
            groups=" ".join(groups), passwords=folder / POSTGRES_PASSWORDS
        ),
    )
    return {
        f"etc/systemd/system/{name}.service": unit,
        f"etc/sysusers.d/{name}.conf": f'u {name} - "lociq {role}" /var/lib/{name}\n',
        f"etc/tmpfiles.d/{name}.conf": f"Z {folder} - {name} {name}\n",
    }


def _quoted(word: str) -> str:
    if re.fullmatch(r"[\w./-]+", word):
        return word
    return '"' + re.sub(r'(["\\])', r"\\\1", word).replace("%", "%%") + '"'
