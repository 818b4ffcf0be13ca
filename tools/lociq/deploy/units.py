"""The files that make a role a systemd service, with a user of its own."""

import re
from pathlib import Path, PurePosixPath

SENSOR_GROUPS = ("audio", "dialout", "gpio", "i2c", "spi")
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
ReadWritePaths={sysfs}
"""
_SERVER = """\
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
PrivateDevices=yes
ProtectClock=yes
StateDirectoryMode=0750
Environment=PGPASSFILE={passwords}
"""
_IIO_RULE = """\
# `lociq install agent` writes this file for an iio-buffer: input, which sets its sensor up.
SUBSYSTEM=="iio", GROUP="{name}", MODE="0660", \\
  RUN+="/bin/chgrp -R {name} /sys%p", RUN+="/bin/chmod -R g=u /sys%p"
"""


def sensor_groups(root: Path) -> dict[str, int]:
    """Those that the system has, with their ids. A unit that names any other does not start."""
    table = root / "etc/group"
    rows = [line.split(":") for line in table.read_text().splitlines()] if table.exists() else []
    return {row[0]: int(row[2]) for row in rows if row[0] in SENSOR_GROUPS}


def settings_folder(role: str) -> PurePosixPath:
    return PurePosixPath("/etc/lociq", role)


def user_files(role: str, sets_up_iio: bool) -> dict[str, str]:
    """The service's user and its rights: the text of each file, by its path under the root."""
    name = f"lociq-{role}"
    return {
        f"etc/sysusers.d/{name}.conf": f'u {name} - "lociq {role}" /var/lib/{name}\n',
        f"etc/tmpfiles.d/{name}.conf": f"Z {settings_folder(role)} - {name} {name}\n",
        f"etc/udev/rules.d/90-{name}.rules": _IIO_RULE.format(name=name) if sets_up_iio else "",
    }


def unit(role: str, python: str, root: Path, sets_up_iio: bool) -> str:
    folder, is_agent = settings_folder(role), role == "agent"
    # -P keeps the working folder, which the service can write, off the import path.
    words = [python, "-P", "-m", "lociq.cli", role, "--settings", f"{folder}/settings.toml"]
    return _UNIT.format(
        role=role,
        name=f"lociq-{role}",
        command=" ".join(map(_quoted, words)),
        restart_s=60 if is_agent else 5,  # each start of an agent costs a handshake
        particular=(_AGENT if is_agent else _SERVER).format(
            groups=" ".join(sensor_groups(root)),
            sysfs="/sys/devices" if sets_up_iio else "",
            passwords=folder / POSTGRES_PASSWORDS,
        ),
    )


def _quoted(word: str) -> str:
    if re.fullmatch(r"[\w./-]+", word):
        return word
    return '"' + re.sub(r'(["\\])', r"\\\1", word).replace("%", "%%") + '"'
