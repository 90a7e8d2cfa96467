"""Giving every source the same channels, in the same order and units."""

from collections.abc import Sequence

import numpy as np

from bitfleet._edge.arrays import Flags, Floats
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.signal import Signal
from bitfleet.data.options import DataOptions
from bitfleet.data.source import Source
from bitfleet.data.vocabulary import locate, matching
from bitfleet.text.phrases import counted, listed


def select(sources: Sequence[Source], options: DataOptions) -> None:
    """Apply `--channels` and `--ignore`, except to tables, whose readers have done so."""
    for source in (source for source in sources if not source.is_table and (options.channels or options.ignore)):
        names = source.channel_names
        if unknown := [name for name in options.channels if not matching(name, names)]:
            raise BitfleetError(f'{source.path}: no channel "{unknown[0]}" for --channels; they are {listed(names)}')
        _keep(source, chosen(names, options))


def chosen(names: Sequence[str], options: DataOptions) -> list[int]:
    """The positions of the channels that `--channels` and `--ignore` leave, in the order asked for."""
    ignored = {position for name in options.ignore for position in matching(name, names)}
    wanted = (position for name in options.channels or ("*",) for position in matching(name, names))
    return [position for position in dict.fromkeys(wanted) if position not in ignored]


def align(sources: Sequence[Source], options: DataOptions, signal: Signal | None) -> None:
    """Match each source's channels to the model's, or else to the first file's: by name if both have names."""
    names = signal.channels if signal else sources[0].channels
    count = signal.n_channels if signal else sources[0].values.shape[-1]
    reference = "the model" if signal else str(sources[0].path)
    for source in sources:
        if names and source.channels and source.channels != names:
            positions = [locate(name, source.channels) for name in names]
            if missing := [name for name, position in zip(names, positions, strict=True) if position is None]:
                if not options.channels:
                    raise BitfleetError(
                        f"{source.path}: no channel {listed(missing)}, which {reference} has; its channels are "
                        f"{listed(source.channels)}. If they have other names, list them in order with --channels"
                    )
            else:
                _keep(source, [position for position in positions if position is not None])
        if (n_channels := source.values.shape[-1]) != count:
            description = f" ({listed(source.channels)})" if source.channels else f" in shape {source.values.shape}"
            raise BitfleetError(
                f"{source.path}: {counted(n_channels, 'channel')}{description}, and {reference} has {count}; "
                "choose with --channels"
            )
        if len(options.scale) not in (0, 1, count):
            raise BitfleetError(f"--scale takes one factor, or one for each of {count} channels")
        if options.scale:
            source.values = source.values * np.array(options.scale, np.float32)


def _keep(source: Source, positions: Sequence[int]) -> None:
    names = tuple(source.channel_names[position] for position in positions)
    source.values = source.values[..., positions]
    source.channels, source.numbers = (names, ()) if source.channels else ((), names)


def constant_integers(segments: Sequence[Floats]) -> Flags:
    """Flag the channels that hold one integer throughout each segment, as ids do. If all channels do, flag none."""
    constant = np.ones(segments[0].shape[1], bool)
    for samples in segments:
        constant &= samples[0] == np.round(samples[0])
        for channel in np.flatnonzero(constant):
            constant[channel] = np.all(samples[:, channel] == samples[0, channel])
        if not constant.any():
            break
    return constant & ~constant.all()
