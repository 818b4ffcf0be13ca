"""Trying something with only the rights that the agent's service has. This takes root."""

import ctypes
import multiprocessing
import os
import pwd
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from lociq.common.errors import LociqError
from lociq.deploy import units

_NEW_MOUNTS, _ALL_PRIVATE = 0x20000, 0x44000  # Linux's CLONE_NEWNS, and MS_REC | MS_PRIVATE
_NOBODY = 65534
_SERVICE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def as_service(attempt: Callable[[], object]) -> None:
    """In a fork, which keeps the files that were read before, as `lociq install` copies them."""
    context = multiprocessing.get_context("fork")
    faults = context.SimpleQueue()

    def run() -> None:
        try:
            _become_service()
            attempt()
        except Exception as error:
            faults.put(str(error)[:1000])

    child = context.Process(target=run)
    child.start()
    child.join()
    if child.exitcode or not faults.empty():
        raise LociqError(
            f"it works for root, but not for the service ({child.exitcode or faults.get()}). That"
            f" has a user of its own, in the groups {', '.join(units.SENSOR_GROUPS)}, and no /tmp"
            " or environment of yours"
        )


def _become_service() -> None:
    libc = ctypes.CDLL(None)
    # A container may refuse a namespace, and then /tmp stays as it is.
    if not (libc.unshare(_NEW_MOUNTS) or libc.mount(b"", b"/", None, _ALL_PRIVATE, None)):
        for folder in (b"/tmp", b"/var/tmp"):
            libc.mount(b"tmpfs", folder, b"tmpfs", 0, None)
    user = group = _NOBODY  # stands for the service's user, until there is one
    with suppress(KeyError):
        user, group = pwd.getpwnam("lociq-agent")[2:4]
    os.setgroups(list(units.sensor_groups(Path("/")).values()))
    os.setgid(group)
    os.setuid(user)
    os.chdir("/")
    os.environ.clear()
    os.environ["PATH"] = _SERVICE_PATH
