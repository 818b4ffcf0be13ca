"""A sensor with a Linux Industrial I/O driver, read through sysfs at a fixed period."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from lociq.agent.inputs.base import Input
from lociq.agent.inputs.block import Block

DEVICES = Path("/sys/bus/iio/devices")


def scaling(folder: Path, channel: str) -> Callable[[], tuple[float, float]]:
    """A reader of what turns a channel's raw number into its value: (raw + offset) × scale."""
    offset, scale = attribute(folder, channel, "offset"), attribute(folder, channel, "scale")
    return lambda: (_number(offset, 0.0), _number(scale, 1.0))


def _number(file: Path | None, default: float) -> float:
    return float(file.read_text()) if file else default


class IioInput(Input):
    def __init__(self, device: str, period_s: float) -> None:
        super().__init__(f"iio:{device}")
        self._device, self._period_s = device, period_s

    def _read(self) -> Iterator[Block]:
        folder = device_folder(self._device)
        # An `input` is scaled by the driver, and goes before a `raw` of the same name.
        files = (*sorted(folder.glob("in_*_raw")), *sorted(folder.glob("in_*_input")))
        channels = {file.name.removeprefix("in_").rpartition("_")[0]: file for file in files}
        raw = {name: scaling(folder, name) for name, f in channels.items() if f.match("*_raw")}
        if not channels:
            raise OSError(f"{folder} has no in_*_raw or in_*_input file")
        for _ in self._ticks(self._period_s):
            values = dict.fromkeys(channels, float("nan"))
            for name, file in channels.items():
                try:
                    # The scale is read every time, as a light sensor changes its own range.
                    offset, scale = raw[name]() if name in raw else (0, 1)
                    values[name] = (float(file.read_text()) + offset) * scale
                except FileNotFoundError:
                    raise OSError("the device has gone") from None
                except (OSError, ValueError) as error:  # a DHT11 fails one read in a few
                    self.reject(name, str(error))
            yield Block.of(values)


def device_folder(device: str) -> Path:
    """`device` is a driver's name such as bme280, a folder's such as device0, or a path."""
    if "/" in device:
        return Path(device)
    names = {file.parent: file.read_text().strip() for file in DEVICES.glob("iio:device*/name")}
    found = [
        folder
        for folder, name in names.items()
        if device in (name, folder.name, folder.name.removeprefix("iio:"))
    ]
    if len(found) != 1:
        present = ", ".join(sorted(f"{f.name[4:]} ({name})" for f, name in names.items()))
        problem = "several devices have this name" if found else "no such device"
        raise OSError(f"{problem}; this machine has {present or 'none'}")
    return found[0]


def attribute(folder: Path, channel: str, kind: str) -> Path | None:
    """The file that is most nearly the channel's own. For voltage2_mean that is voltage2_mean's,
    then voltage2's, then that of all voltages, and last the device's."""
    parts = channel.split("_")
    owners = ["_".join(parts[:count]) for count in range(len(parts), 0, -1)]
    owners += [re.sub(r"\d+", "", owner) for owner in owners]
    files = (*(f"in_{owner}_{kind}" for owner in owners), f"in_{kind}", kind)
    return next((folder / file for file in files if (folder / file).exists()), None)
