"""Asking systemd for things."""

import shutil
import subprocess
from pathlib import Path

from lociq.common.errors import LociqError


def is_running() -> bool:
    return Path("/run/systemd/system").is_dir()


def is_active(unit: str) -> bool:
    command = ["systemctl", "is-active", unit]
    found = shutil.which(command[0]) is not None
    return found and subprocess.run(command, capture_output=True).returncode == 0


def call(*words: str) -> None:
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    if result.returncode:
        raise LociqError(f"`{' '.join(words)}` failed: {result.stderr.strip()}")
