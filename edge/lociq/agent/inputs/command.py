"""The output of a command, which is started again whenever it ends."""

import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import suppress

from lociq.agent.inputs.base import Decoder, Input
from lociq.agent.inputs.block import Block
from lociq.common.errors import LociqError

_GRACE_S = 2.0
_NOT_INHERITED = ("LOCIQ_PASSWORD", "NOTIFY_SOCKET", "WATCHDOG_USEC")


class CommandInput(Input):
    def __init__(self, command: str, decode: Decoder) -> None:
        try:
            self._words = shlex.split(command)
        except ValueError as error:
            raise LociqError(f"cmd: {str(error).lower()}; quote it as in a shell") from None
        if not self._words or not shutil.which(self._words[0]):
            program = "".join(self._words[:1])
            raise LociqError(f"cmd: {program!r} is no program that can be run; give its full path")
        if {"|", "&&", ">"} & set(self._words):
            raise LociqError("cmd: runs no shell; write a pipeline as cmd:sh -c 'A | B'")
        # The arguments stay out of the name, and so out of logs: they may hold a token.
        super().__init__(self._words[0])
        self._decode = decode
        self._process: subprocess.Popen[bytes] | None = None

    def close(self) -> None:
        super().close()
        self._signal(signal.SIGTERM)  # the reader's thread may not run again before the exit

    def _read(self) -> Iterator[Block]:
        environment = {k: v for k, v in os.environ.items() if k not in _NOT_INHERITED}
        # Into a pipe, a Python driver would hold its readings back until it had 8 KiB of them.
        environment["PYTHONUNBUFFERED"] = "1"
        with subprocess.Popen(
            self._words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        ) as self._process:
            try:
                yield from self._decode(self._output(self._process), self.reject, self.options)
            finally:
                self._signal(signal.SIGTERM)
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_GRACE_S)
                self._signal(signal.SIGKILL)
                self._process = None

    def _output(self, process: subprocess.Popen[bytes]) -> Iterator[bytes]:
        assert process.stdout
        for chunk in self._chunks(process.stdout.fileno()):
            try:
                if not chunk and (status := process.wait(_GRACE_S)):
                    raise OSError(f"ended with status {status}")
            except subprocess.TimeoutExpired:
                raise OSError("closed its output") from None
            yield chunk

    def _signal(self, number: int) -> None:
        if process := self._process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, number)
