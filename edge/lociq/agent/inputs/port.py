"""A serial port, which may be joined in the middle of a line, unplugged, and plugged in again."""

import errno
import termios
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

import serial

from lociq.agent.inputs.base import Input
from lociq.agent.inputs.block import Block
from lociq.agent.inputs.stream import text_blocks

_REMEDIES: dict[int | None, str] = {
    errno.ENOENT: "no such port (is it plugged in? /dev/serial/by-id/ lists the ports)",
    errno.EACCES: "permission denied (add this user to the group dialout)",
    errno.EAGAIN: "another program is reading it (is the agent's service running?)",
}


class SerialInput(Input):
    def __init__(self, path: str, baud: int, names: Sequence[str]) -> None:
        super().__init__(path)
        self._baud, self._names = baud, names

    def _read(self) -> Iterator[Block]:
        try:
            # Two readers of one port would each get some of the bytes of every line.
            port = serial.Serial(self.name, self._baud, timeout=0, exclusive=True)
        except (OSError, ValueError, termios.error) as error:
            raise OSError(_REMEDIES.get(getattr(error, "errno", None), str(error))) from None
        with port:
            chunks = takewhile(bool, self._chunks(port.fileno()))
            blocks = text_blocks(chunks, self.reject, self.options, self._names, joined_late=True)
            with suppress(OSError):
                for block in blocks:
                    yield replace(block, times=())  # a microcontroller counts from its last reset
        raise OSError("unplugged")
