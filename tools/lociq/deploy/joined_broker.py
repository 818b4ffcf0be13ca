"""A mosquitto that a fleet has joined: the fleet's files among its own, and making it read them."""

import logging
import os
import shutil
import signal
import time
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path

from lociq.common.errors import LociqError
from lociq.deploy import mosquitto, systemd
from lociq.deploy.access import closed_folder_above, write_private, write_public
from lociq.deploy.mosquitto_config import DEFAULT_PORT, MosquittoConfig
from lociq.deploy.roster import AccountRoster
from lociq.protocol.topics import Topics
from lociq.transport.mqtt.broker import Broker
from lociq.transport.mqtt.link import Link

log = logging.getLogger(__name__)

SYSTEM_CONF = Path("/etc/mosquitto/mosquitto.conf")
"""The one that the unit `mosquitto` reads."""
NOTIFY_S = 20.0
_BACKUP_SUFFIX = ".before-lociq"


class JoinedBroker:
    """Making one only reads and checks."""

    def __init__(
        self, roster: AccountRoster, fleet: Path, plugins: mosquitto.Plugins | None
    ) -> None:
        whole = MosquittoConfig.read(Path(roster.mosquitto_conf))
        self._roster, self._fleets_folder = roster, whole.fleets_folder
        self._folder = whole.fleets_folder / f"{roster.prefix}.d"
        self._conf = whole.fleets_folder / f"{roster.prefix}.conf"
        self._others_acl = whole.fleets_folder / "_others.acl"
        self._local_conf = whole.fleets_folder / "_local.conf"
        self._heading = f"# The fleet in {fleet}\n"
        linked = fleet / "broker/lociq.conf"
        self._links = {line.file for line in whole.lines if line.file.resolve() == linked}
        self._had_listener = bool(whole.ports)
        self._others = whole.without({self._conf, *self._links})
        if self._conf.exists() and not self._conf.read_text().startswith(self._heading):
            raise LociqError(
                f"{self._conf} belongs to another fleet with this prefix; choose another --prefix,"
                " or delete that file"
            )
        if str(roster.port) in (self._others.ports or [str(DEFAULT_PORT)]):
            raise LociqError(f"mosquitto already uses port {roster.port}; choose another --port")
        fleets = set(self._fleets_folder.glob("*.conf"))
        self._users_own = self._others.without(fleets)
        keeps_old_way = plugins and not plugins.is_only_way and self._users_own.has_old_security
        self._plugins = None if keeps_old_way else plugins
        self._rewritten = self._users_own.rewritten(per_listener=not self._plugins)

    def make_room(self) -> list[Path]:
        """Change the broker's own files, and return them. Each has a backup beside it."""
        for folder in (self._fleets_folder.parent, self._fleets_folder):
            if not folder.exists():
                folder.mkdir()
                folder.chmod(0o755)
        for file, content in self._rewritten.items():
            backup = file.with_name(file.name + _BACKUP_SUFFIX)
            if not backup.exists():
                shutil.copy2(file, backup)
            file.write_bytes(content)  # in place, which keeps its owner, its mode and any link
        for link in self._links:
            link.unlink()
        if not self._had_listener or self._local_conf_is_outdated():
            self._keep_local_listener()
        if not self._conf.exists() and self._users_own.ports and not self._users_own.has_acl:
            log.warning(
                "clients of port %s can use the fleet's topics too; see docs/security.md",
                ", ".join(self._users_own.ports),
            )
        return list(self._rewritten)

    def write(self, files: Mapping[str, bytes]) -> bool:
        """Return whether the listener has changed, which a reload would not bring about."""
        write_for_mosquitto(self._folder, files, self._others.value("user") or "mosquitto")
        text = self._heading + mosquitto.configuration(self._roster, self._folder, self._plugins)
        has_changed = mosquitto.differs(self._conf, text)
        write_public(self._conf, text.encode())
        prefixes = sorted(folder.stem for folder in self._fleets_folder.glob("*.d"))
        write_public(self._others_acl, mosquitto.acl_for_others(prefixes).encode())
        return has_changed

    def restart(self) -> bool:
        """Return False if there is no way to."""
        if managed := self._is_managed():
            systemd.call("systemctl", "restart", "mosquitto")
        return managed

    def reload(self) -> bool:
        """Return False if there is no way to."""
        if self._is_managed():
            systemd.call("systemctl", "reload-or-restart", "mosquitto")
            return True
        with suppress(OSError, ValueError):
            pid = int(Path(self._others.value("pid_file") or "").read_text())
            if Path(f"/proc/{pid}/comm").read_text().strip() == "mosquitto":  # pids are reused
                os.kill(pid, signal.SIGHUP)
                return True
        return False

    def _is_managed(self) -> bool:
        return self._others.main == SYSTEM_CONF and systemd.is_running()

    def _local_conf_is_outdated(self) -> bool:
        """It was written for an older mosquitto, whose settings the user has now taken out."""
        path = self._local_conf
        return bool(self._plugins) and path.exists() and "\nacl_file " in path.read_text()

    def _keep_local_listener(self) -> None:
        own = self._users_own
        files = {} if own.has_acl else {"acl_file": self._others_acl}
        anonymous = "" if own.value("allow_anonymous") else "true"
        lines = [
            "# mosquitto has this listener only while no other is set, so it is spelt out here.",
            "# Delete this file if nothing on this machine needs it, or to set up your own.",
            *mosquitto.listener(f"{DEFAULT_PORT} localhost", files, anonymous, self._plugins),
            *([] if self._plugins else own.security),
        ]
        write_public(self._local_conf, "\n".join([*lines, ""]).encode())


def write_for_mosquitto(folder: Path, files: Mapping[str, bytes], user: str) -> None:
    """Started by root, mosquitto turns into `user` before it reads these."""
    write_private(folder, files)
    if os.geteuid() == 0:
        with suppress(LookupError):
            for path in (folder, *folder.iterdir()):
                shutil.chown(path, user)
        if user != "root" and (closed := closed_folder_above(folder)):
            log.warning("the user %s cannot enter %s, so mosquitto cannot start", user, closed)


def tell_central_of(revoked: Iterable[str], broker: Broker, topics: Topics) -> None:
    """mosquitto sends no will for a client that a reload throws off, and a sleeper has none."""
    deadline = time.monotonic() + NOTIFY_S
    with closing(Link(broker, mosquitto.NOTIFIER, [])) as link:
        link.quiet = True  # until it has reloaded, mosquitto refuses this run's password
        while not link.connected and (left_s := deadline - time.monotonic()) > 0:
            link.poll(left_s)
        if not all(link.publish(mosquitto.revoked_topic(topics, name), b"") for name in revoked):
            raise LociqError(
                f"the files are written, but {broker} could not be used to tell the central"
                f" ({link.fault or 'timed out'}); restart mosquitto, and see its log"
            )
