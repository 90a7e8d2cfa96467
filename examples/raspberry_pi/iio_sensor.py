"""Reads a sensor through the buffer of Linux's Industrial I/O subsystem, which times the samples in the kernel."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

BUFFER_SAMPLES = 4096


class Channel:
    """A channel such as `accel_x` of the device in `folder`, and how it lies in a sample."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name
        self.index = int((folder / f"scan_elements/in_{name}_index").read_text())
        layout = (folder / f"scan_elements/in_{name}_type").read_text().strip()
        if not (match := re.fullmatch(r"([bl])e:([su])(\d+)/(8|16|32)(?:>>(\d+))?", layout)):
            raise ValueError(f"{name} has the type {layout}, and only single values of up to 32 bits can be read")
        self.is_signed, self.bits, self.shift = match[2] == "s", int(match[3]), int(match[5] or 0)
        self.dtype = np.dtype(f"{'>' if match[1] == 'b' else '<'}u{int(match[4]) // 8}")
        scale, offset = self.attribute("scale"), self.attribute("offset")
        self.scale = float(scale.read_text()) if scale else 1.0
        self.offset = float(offset.read_text()) if offset else 0.0

    def attribute(self, attribute: str) -> Path | None:
        """An attribute is the channel's own, or is shared by its type, or by the whole device."""
        channel_type = re.split(r"[_\d]", self.name)[0]
        paths = (self.folder / f"{prefix}{attribute}" for prefix in (f"in_{self.name}_", f"in_{channel_type}_", ""))
        return next((path for path in paths if path.exists()), None)

    def values(self, stored: NDArray[np.integer]) -> NDArray[np.float64]:
        counts = stored.astype(np.int64) >> self.shift & (1 << self.bits) - 1
        if self.is_signed:
            counts -= counts >> self.bits - 1 << self.bits
        return (counts + self.offset) * self.scale


def read_iio(folder: Path, node: Path, names: Sequence[str], rate_hz: float) -> Iterator[NDArray[np.float64] | None]:
    """Yield blocks of samples in IIO's units, such as m/s² and rad/s, and None where samples were missed."""
    channels = [Channel(folder, name) for name in names]
    (folder / "buffer/enable").write_text("0")
    for switch in folder.glob("scan_elements/in_*_en"):
        switch.write_text("1" if switch.name[3:-3] in names else "0")
    # A sensor with no rate of its own runs at that of its trigger.
    for setting in filter(None, {channel.attribute("sampling_frequency") for channel in channels}):
        setting.write_text(f"{rate_hz:g}")
        if not math.isclose(actual_hz := float(setting.read_text()), rate_hz, rel_tol=0.05):
            raise ValueError(f"the sensor runs at {actual_hz:g} Hz, and the model needs {rate_hz:g} Hz")
    in_order = sorted(channels, key=lambda channel: channel.index)
    sample = np.dtype([(channel.name, channel.dtype) for channel in in_order], align=True)
    (folder / "buffer/length").write_text(str(BUFFER_SAMPLES))
    (folder / "buffer/enable").write_text("1")
    try:
        with node.open("rb", buffering=0) as buffer:
            while data := buffer.read(BUFFER_SAMPLES * sample.itemsize):
                block = np.frombuffer(data, sample)
                yield np.column_stack([channel.values(block[channel.name]) for channel in channels])
                if len(block) == BUFFER_SAMPLES:  # the kernel drops what comes while its buffer is full
                    yield None
    finally:
        (folder / "buffer/enable").write_text("0")
