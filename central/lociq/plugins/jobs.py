"""A plug-in's slow work, one job at a time."""

from collections.abc import Callable
from typing import TypeVar

from lociq.fleet.host import PluginHost

_Result = TypeVar("_Result")


class JobSlot:
    """A live central runs the work on another thread. A replay runs it before `submit` returns."""

    def __init__(self, host: PluginHost) -> None:
        self.busy = False
        self._host = host

    def submit(
        self,
        work: Callable[[], _Result],
        done: Callable[[_Result, float], None],
        now: float,
        failed: Callable[[Exception, float], None] | None = None,
    ) -> None:
        """Without `failed`, the work's exception is raised as the plug-in's own."""

        def finish(result: _Result | Exception, now: float) -> None:
            self.busy = False
            if not isinstance(result, Exception):
                done(result, now)
            elif failed:
                failed(result, now)
            else:
                raise result

        self.busy = True
        self._host.submit(work, finish, now)
