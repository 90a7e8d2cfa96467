"""What `--sensor-scale`, `--sensor-offset` and `--axes` do to a board's samples, and the options that a mend needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.board.axes import format_axes, identity, parse_axes
from bitfleet._edge.board.sensors import scaling
from bitfleet._edge.inference.signal import Signal
from bitfleet._edge.link.description import ChannelCounts
from bitfleet.data.options import items_in, numbers_in
from bitfleet.options.commands import BoardKeywords


@dataclass(frozen=True, eq=False)
class Conversion:
    """Each of the board's channels is scaled and offset, and `axes` then maps them to the model's."""

    scales: Floats
    offsets: Floats
    axes: Ints
    is_given: bool
    """Whether the scales come from the user, a firmware or a mend, and are not just assumed."""

    @classmethod
    def of(cls, signal: Signal, given: BoardKeywords, stated: "Conversion | None") -> "Conversion":
        """What is not given is as the recording states. If it states nothing, its values are taken as they are."""
        ones = np.ones(signal.n_channels)
        conversion = stated or cls(ones, 0 * ones, np.array(identity(signal.n_channels)), is_given=False)
        scale = numbers_in(given.get("sensor_scale"), "--sensor-scale")
        scales, offsets = scaling(signal, scale, numbers_in(given.get("sensor_offset"), "--sensor-offset"))
        if scale:
            conversion = replace(conversion, scales=scales, offsets=offsets, is_given=True)
        axes = items_in(given.get("axes"))
        return replace(conversion, axes=np.array(parse_axes(signal, axes))) if axes else conversion

    @classmethod
    def of_counts(cls, signal: Signal) -> "Conversion":
        """That of a model's own counts."""
        return cls(*scaling(signal, (), ()), np.array(identity(signal.n_channels)), is_given=False)

    @classmethod
    def of_firmware(cls, counts: Sequence[ChannelCounts]) -> "Conversion":
        """The one that a firmware was packed with. A negative scale is taken for an inverted axis."""
        scales, offsets, exponents, _, sources = map(np.array, zip(*counts, strict=True))
        signs, targets = np.sign(scales), np.argsort(sources)
        has_scale = bool(np.any(np.abs(scales) != np.ldexp(1.0, exponents)))
        axes = signs.astype(int) * (sources + 1)
        return cls((signs * scales)[targets], (signs * offsets)[targets], axes, has_scale)

    @property
    def sources(self) -> Ints:
        """For each of the model's channels, the index of the board's."""
        return np.asarray(np.abs(self.axes) - 1)

    def apply(self, windows: Floats) -> Floats:
        return np.asarray((windows * self.scales + self.offsets)[..., self.sources] * np.sign(self.axes))

    def undo(self, windows: Floats) -> Floats:
        """The whole counts from which `apply` would give these values."""
        values = (windows * np.sign(self.axes))[..., np.argsort(self.sources)]
        return np.asarray(np.rint((values - self.offsets) / self.scales))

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
