"""A serial port, which may be joined in the middle of a line, unplugged, and plugged in again."""

import errno
import termios
from collections.abc import Iterator, Sequence
from dataclasses import replace

import serial

from lociq.agent.inputs.base import Reopening
from lociq.agent.inputs.block import Block
from lociq.agent.inputs.stream import CHUNK_BYTES, text_blocks

_REMEDIES: dict[int | None, str] = {
    errno.ENOENT: "no such port (is it plugged in? /dev/serial/by-id/ lists the ports)",
    errno.EACCES: "permission denied (add this user to the group dialout)",
    errno.EAGAIN: "another program is reading it (is the agent's service running?)",
}


class SerialInput(Reopening):
    def __init__(self, path: str, baud: int, names: Sequence[str]) -> None:
        super().__init__(path)
        self._baud, self._names = baud, names

    def _attempt(self) -> Iterator[Block]:
        try:
            # Two readers of one port would each get some of the bytes of every line.
            port = serial.Serial(self.name, self._baud, timeout=0, exclusive=True)
        except (OSError, ValueError, termios.error) as error:
            raise OSError(_REMEDIES.get(getattr(error, "errno", None), str(error))) from None
        with port:
            chunks = self._chunks(port)
            for block in text_blocks(
                chunks, self.reject, self.options, self._names, joined_late=True
            ):
                yield replace(block, times=())  # a microcontroller counts from its last reset

    def _chunks(self, port: serial.Serial) -> Iterator[bytes]:
        while self._wait(port.fileno()):
            try:
                if chunk := port.read(CHUNK_BYTES):
                    yield chunk
            except serial.SerialException:
                raise OSError("unplugged") from None
