"""What `--sensor-scale`, `--sensor-offset` and `--axes` do to a board's samples, and the options that a mend needs."""

from dataclasses import dataclass

import numpy as np

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.board.axes import format_axes, identity, parse_axes
from bitfleet._edge.board.sensors import scaling
from bitfleet._edge.inference.signal import Signal
from bitfleet.data.options import items_in, numbers_in
from bitfleet.options.commands import BoardKeywords


@dataclass(frozen=True, eq=False)
class Conversion:
    """Each of the board's channels is scaled and offset, and `axes` then maps them to the model's."""

    scales: Floats
    offsets: Floats
    axes: Ints
    is_given: bool
    """Whether the scales come from the user or from a mend, and are not just assumed."""

    @classmethod
    def of(cls, signal: Signal, given: BoardKeywords, counts_of: Signal | None) -> "Conversion":
        """With no scale given, values are taken as they are, or as the counts of the model that the frames name."""
        scale = numbers_in(given.get("sensor_scale"), "--sensor-scale")
        scales, offsets = scaling(signal, scale, numbers_in(given.get("sensor_offset"), "--sensor-offset"))
        if not scale:
            ones = np.ones(signal.n_channels)
            scales, offsets = scaling(counts_of, (), ()) if counts_of else (ones, 0 * ones)
        return cls(scales, offsets, np.array(parse_axes(signal, items_in(given.get("axes")))), bool(scale))

    @property
    def sources(self) -> Ints:
        """For each of the model's channels, the index of the board's."""
        return np.asarray(np.abs(self.axes) - 1)

    def apply(self, windows: Floats) -> Floats:
        return np.asarray((windows * self.scales + self.offsets)[..., self.sources] * np.sign(self.axes))

    def axes_after(self, axes: Ints) -> Ints:
        """The one map that does what this conversion's does, and then what `axes` does."""
        return np.asarray(np.sign(axes) * self.axes[np.abs(axes) - 1])

    def followed_by(self, axes: Ints, gains: Floats, offsets: Floats) -> "Conversion":
        """This conversion, then another map, and then a gain and an offset for each of the model's channels."""
        combined = self.axes_after(axes)
        targets = np.argsort(np.abs(combined))
        gains, offsets = gains[targets], (np.sign(combined) * offsets)[targets]
        is_given = self.is_given or bool(np.any(gains != 1) or offsets.any())
        return Conversion(self.scales * gains, self.offsets * gains + offsets, combined, is_given)

    def keywords(self, signal: Signal, *, with_scale: bool) -> BoardKeywords:
        keywords: BoardKeywords = {}
        if (axes := tuple(self.axes.tolist())) != identity(signal.n_channels):
            keywords["axes"] = format_axes(signal, axes)
        if self.is_given or with_scale:
            keywords["sensor_scale"] = _spelt(self.scales)
            if self.offsets.any():
                keywords["sensor_offset"] = _spelt(self.offsets)
        return keywords


def _spelt(values: Floats) -> str:
    texts = [f"{value + 0.0:.12g}" for value in values.tolist()]
    return ",".join(texts if len(set(texts)) > 1 else texts[:1])
