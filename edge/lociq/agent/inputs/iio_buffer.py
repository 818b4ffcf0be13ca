"""A fast IIO sensor, read through the kernel's buffer. The names and values are those of sysfs."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lociq.agent.inputs import iio
from lociq.agent.inputs.base import Input
from lociq.agent.inputs.block import Block
from lociq.agent.inputs.iio import attribute, device_folder, scaling
from lociq.agent.inputs.pcm import whole_frames
from lociq.common.arrays import Floats

NODES = Path("/dev")
_BUFFER_SCANS = 16384
_TYPE = re.compile(r"([bl])e:([su])(\d+)/(8|16|32|64)(?:X1)?>>(\d+)")


class _ScanElement(NamedTuple):
    """Where one channel's bits stand in a scan, which is one sample of every enabled channel."""

    start: int
    storage: np.dtype[np.unsignedinteger]
    shift: int
    bits: int
    signed: bool
    offset: float
    scale: float

    def read(self, scans: bytes, scan_bytes: int) -> Floats:
        stored = np.ndarray(len(scans) // scan_bytes, self.storage, scans, self.start, scan_bytes)
        # Shifting the bits to the top drops those above them, and shifting back extends the sign.
        top = stored.astype(np.uint64) << np.uint64(64 - self.bits - self.shift)
        spare = 64 - self.bits
        raw = top.view(np.int64) >> spare if self.signed else top >> np.uint64(spare)
        return np.asarray((raw + self.offset) * self.scale, np.float64)


class IioBufferInput(Input):
    def __init__(
        self, device: str, channels: Sequence[str], rate_hz: float | None, trigger: str | None
    ) -> None:
        """Without `channels`, all but the timestamp. Without the others, the device's own."""
        super().__init__(f"iio-buffer:{device}")
        self._device, self._channels = device, channels
        self._rate_hz, self._trigger = rate_hz, trigger

    def _read(self) -> Iterator[Block]:
        folder = device_folder(self._device)
        # The node has one reader, so opening it first keeps us from stopping another's buffer.
        node = os.open(NODES / folder.resolve().name, os.O_RDONLY | os.O_NONBLOCK)
        try:
            names = self._configure(folder)
            elements, scan_bytes = _scan(folder, names)
            rate = self._rate_file(folder, names[0])
            rate_hz = float(rate.read_text()) if rate else self._rate_hz
            (folder / "buffer/enable").write_text("1")
            for scans in whole_frames(self._chunks(node), scan_bytes):
                values = np.stack([element.read(scans, scan_bytes) for element in elements], axis=1)
                yield Block(names, values, period_s=1 / rate_hz if rate_hz else 0.0)
            raise OSError("the device has gone")
        except ValueError as error:
            raise OSError(f"its sysfs files cannot be read ({error})") from error
        finally:
            with suppress(OSError):
                (folder / "buffer/enable").write_text("0")
            os.close(node)

    def _configure(self, folder: Path) -> tuple[str, ...]:
        """Return the enabled channels, in the order of a scan."""
        switches = {file.name[3:-3]: file for file in folder.glob("scan_elements/in_*_en")}
        names = self._channels or [name for name in switches if name != "timestamp"]
        if not names or not switches.keys() >= set(names):
            raise OSError(f"its buffer has the channels {', '.join(sorted(switches)) or 'none'}")
        (folder / "buffer/enable").write_text("0")
        for name, switch in switches.items():
            switch.write_text(str(int(name in names)))
        if self._trigger:
            (folder / "trigger/current_trigger").write_text(self._trigger)
        if self._rate_hz and (rate := self._rate_file(folder, names[0])):
            rate.write_text(f"{self._rate_hz:.10g}")
        (folder / "buffer/length").write_text(str(_BUFFER_SCANS))
        return tuple(sorted(names, key=lambda name: int(_setting(folder, name, "index"))))

    def _rate_file(self, folder: Path, channel: str) -> Path | None:
        """A trigger that has a rate sets the pace, whatever the device's own rate is."""
        current = folder / "trigger/current_trigger"
        name = current.read_text().strip() if current.exists() else None
        for file in iio.DEVICES.glob("trigger*/sampling_frequency"):
            if (file.parent / "name").read_text().strip() == name:
                return file
        return attribute(folder, channel, "sampling_frequency")


def _scan(folder: Path, names: Sequence[str]) -> tuple[list[_ScanElement], int]:
    """The kernel aligns each element to its own size, and the whole scan to the largest."""
    elements, end = [], 0
    for name in names:
        kind = _TYPE.fullmatch(_setting(folder, name, "type"))
        if not kind or not 0 < int(kind[3]) <= int(kind[4]) - int(kind[5]):
            raise OSError(f"{name} is no single number; leave it out with ?channels=")
        storage = np.dtype(f"{'>' if kind[1] == 'b' else '<'}u{int(kind[4]) // 8}")
        start = end + -end % storage.itemsize
        end = start + storage.itemsize
        place = start, storage, int(kind[5]), int(kind[3]), kind[2] == "s"
        elements.append(_ScanElement(*place, *scaling(folder, name)()))
    return elements, end + -end % max(element.storage.itemsize for element in elements)


def _setting(folder: Path, channel: str, kind: str) -> str:
    return (folder / f"scan_elements/in_{channel}_{kind}").read_text().strip()
