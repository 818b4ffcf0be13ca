"""Installing a role as a systemd service, on this system or in a mounted image of another."""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from lociq.common.errors import LociqError
from lociq.deploy import systemd, units
from lociq.deploy.access import closed_folder_above, write_private, write_public
from lociq.inference import compiled

_IMAGE_PYTHON = Path("/opt/lociq/bin/python")


@dataclass(frozen=True)
class ServiceTarget:
    role: str
    root: Path
    named_python: Path | None = None
    sets_up_iio: bool = False

    @property
    def unit(self) -> str:
        return f"lociq-{self.role}"

    @property
    def is_live(self) -> bool:
        return self.root == Path("/")

    @property
    def settings_folder(self) -> Path:
        return self._under_root(Path(units.settings_folder(self.role)))

    @property
    def python(self) -> Path:
        """As the service will see it."""
        in_image = not self.is_live and os.path.lexists(self._under_root(_IMAGE_PYTHON))
        return self.named_python or (_IMAGE_PYTHON if in_image else Path(sys.executable))

    def check(self) -> None:
        """Refuse a system on which the service could not start."""
        if self.is_live and not systemd.is_running():
            raise LociqError("systemd is not running here; on Termux, see docs/deploy.md")
        if self.is_live and os.geteuid():
            raise LociqError("installing a service needs root; run the same command with sudo")
        python = self._under_root(self.python)
        # A bare folder is to be laid over a system, which we cannot see.
        if (self.root / "etc/os-release").exists() and not os.path.lexists(python):
            raise LociqError(f"there is no {python}; install lociq there, or name another --python")
        ours = (Path(sys.executable), Path(sys.prefix, "lib"), Path(__file__))
        closed = [closed_folder_above(path) for path in ours if self.python == ours[0]]
        if python.parent.exists():
            closed.append(closed_folder_above(python.parent / "any", self.root))
        if folder := next(filter(None, closed), None):
            raise LociqError(
                f"the service's user cannot enter {folder}; install lociq under /opt/lociq"
                + ("" if self.is_live else " in the image, or name its Python with --python")
            )

    def add_user(self) -> None:
        for name, text in units.user_files(self.role, self.sets_up_iio).items():
            self._write(name, text.encode())
        if self.is_live:
            systemd.call("systemd-sysusers", f"{self.unit}.conf")
        if self.is_live and self.sets_up_iio:
            systemd.call("udevadm", "control", "--reload")
            systemd.call("udevadm", "trigger", "--settle", "--subsystem-match=iio")

    def add_kernels(self) -> None:
        """They are built in root's own cache: root must run nothing that the service can write."""
        if self.python == Path(sys.executable) and compiled.can_build():
            compiled.agent_backend("compiled")
            built = compiled.module_path()
            self._write(f"var/cache/{self.unit}/{built.name}", built.read_bytes())

    def install(self, files: Mapping[str, bytes]) -> None:
        """Call after `add_user`. `files` are the settings, and all that they name."""
        self.settings_folder.parent.mkdir(parents=True, exist_ok=True)
        self.settings_folder.parent.chmod(0o755)
        write_private(self.settings_folder, files)
        unit = units.unit(self.role, str(self.python), self.root, self.sets_up_iio)
        self._write(f"etc/systemd/system/{self.unit}.service", unit.encode())
        systemd.call("systemctl", f"--root={self.root}", "enable", f"{self.unit}.service")
        if self.is_live:
            systemd.call("systemd-tmpfiles", "--create", f"{self.unit}.conf")
            systemd.call("systemctl", "daemon-reload")
            systemd.call("systemctl", "restart", self.unit)

    def _under_root(self, path: Path) -> Path:
        return self.root / path.relative_to("/")

    def _write(self, name: str, content: bytes) -> None:
        """A file with no content is removed."""
        if content:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            write_public(self.root / name, content)
        else:
            (self.root / name).unlink(missing_ok=True)


def postgres_passwords(url: str) -> bytes:
    """The lines of a .pgpass with the password that libpq would find for this user, if any."""
    if password := os.environ.get("PGPASSWORD"):
        return b"*:*:*:*:" + re.sub(rb"([:\\])", rb"\\\1", os.fsencode(password)) + b"\n"
    homes = dict.fromkeys(["~", f"~{os.environ.get('SUDO_USER', '')}"])
    named = os.environ.get("PGPASSFILE")
    paths = [Path(named)] if named else [Path(home, ".pgpass").expanduser() for home in homes]
    lines = [line for path in paths if path.exists() for line in path.read_bytes().splitlines()]
    parts = urlsplit(url)
    # The service gets no password of another database's or user's.
    wanted = {2: parts.path.lstrip("/"), 3: parts.username}
    return b"".join(
        line + b"\n"
        for line in lines
        if len(fields := re.findall(r"((?:\\.|[^:\\])*):", os.fsdecode(line))) >= 4
        and all(not name or fields[at] in ("*", name) for at, name in wanted.items())
    )
