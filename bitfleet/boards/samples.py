"""Reading a board's recording. Unlike other data for a model, it may be at any rate and in any units."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bitfleet._edge.arrays import Floats
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link.description import ChannelCounts, parse_description
from bitfleet.boards.conversion import Conversion
from bitfleet.data import DataOptions, ReadLog, clock, files
from bitfleet.data.assemble import DatasetBuilder
from bitfleet.data.notes import summary
from bitfleet.data.reading import read_sources
from bitfleet.data.source import Source
from bitfleet.text.phrases import listed


@dataclass(frozen=True, eq=False)
class BoardSamples:
    windows: Floats
    """As the board gave them, except that a continuous recording is resampled to the model's rate."""
    rate_hz: float = 0.0
    """The rate that the recording states, or the model's if it is near enough to that. 0 if it states none."""
    is_whole: bool = False
    """Whether the values were whole numbers, as a sensor's counts are."""
    overlap: float = 1.0
    """How many windows each sample lies in."""
    stated: Conversion | None = None
    """What the counts mean, if the recording names a firmware or a model."""
    notes: tuple[str, ...] = ()


def read_board(model: Model, paths: Iterable[str | Path], options: DataOptions, device: str | None) -> BoardSamples:
    if options.scale or options.resample:
        raise BitfleetError(
            "--scale and --resample would hide what the board does; to try a scale, give --sensor-scale"
        )
    signal, log = model.encoder.signal, ReadLog()
    sources = _one_board(read_sources(paths, options, model, log, labelled=False, split="test"), device, log)
    sources, stated = _as_measured(sources, log)
    is_whole = not any(np.any(source.values % 1 > 0) for source in sources)
    rate_hz = clock.common_rate(sources, options, 0, log) if signal.window > 1 else 0.0
    if rate_hz and all(clock.has_rate(source, signal.rate_hz) for source in sources if source.rate_hz):
        rate_hz = signal.rate_hz
    ratio = rate_hz / signal.rate_hz if rate_hz and signal.rate_hz else 1

    overlap, options = 1.0, replace(options, rate=None)
    if sources[0].values.ndim == 3:
        overlap = max(signal.window / (sources[0].hop or signal.window), 1)
        for source in sources:
            source.rate_hz = source.rate_hz and signal.rate_hz
    elif max(len(source.values) for source in sources) < signal.window * ratio and not sources[0].audio:
        return BoardSamples(np.empty((0, signal.window, signal.n_channels)), rate_hz, notes=tuple(log.notes))
    elif signal.window > 1:
        options = replace(options, hop=signal.window, resample=None if ratio == 1 else signal.rate_hz)
    data = DatasetBuilder(sources, options, model, log).dataset()
    notes = tuple(summary(data, sources, log, new_model=False))
    return BoardSamples(data.windows, rate_hz, is_whole, overlap, stated, notes)


def _as_measured(sources: list[Source], log: ReadLog) -> tuple[list[Source], Conversion | None]:
    """Undo what a device did to its samples before it sent them. That conversion is returned too."""
    parts = [(source, *part) for source in sources if source.boards for part in source.boards.parts() if part[0]]
    if not parts:
        for source in sources:
            if source.counts_of is not None:
                source.values = source.values / source.counts_of.scales - source.counts_of.offsets
        return sources, Conversion.of_counts(sources[0].counts_of) if sources[0].counts_of else None
    latest = _counts_in(*max((part for part in parts if part[0] is parts[-1][0]), key=lambda part: part[2][-1])[:2])
    kept = [source.take(rows) for source, board, rows in parts if _counts_in(source, board) == latest]
    if sum(len(source.values) for source in kept) < sum(len(source.values) for source in sources):
        log.notes.append("Only the windows that were fetched with the last one's scale and axes are checked")
    if not latest:
        log.notes.append("The device takes physical values, so its program must apply any mend to those that it feeds")
        return kept, None
    firmware = Conversion.of_firmware(latest)
    return [replace(source, values=firmware.undo(source.values).astype(np.float32)) for source in kept], firmware


def _counts_in(source: Source, board: str) -> tuple[ChannelCounts, ...]:
    try:
        description = parse_description(bytes.fromhex(board))
    except ValueError as error:
        raise BitfleetError(f"{source.path}: its description of the board cannot be read: {error}") from None
    if description.n_channels != source.values.shape[-1]:
        raise BitfleetError(f"{source.path}: its windows do not have the board's {description.n_channels} channels")
    return description.counts


def _one_board(sources: list[Source], device: str | None, log: ReadLog) -> list[Source]:
    """The rows of the named device. Frames from several devices are never pooled, since one may be faulty."""
    parts = [(name, source, rows) for source in sources if source.groups for name, rows in source.groups.parts()]
    names, path = list(dict.fromkeys(name for name, _, _ in parts)), sources[0].path
    if device is not None:
        if str(device) not in names:
            raise BitfleetError(f'{path}: no device "{device}"; it names {listed(names) or "none"}')
        return [source.take(rows) for name, source, rows in parts if name == str(device)]
    if len(names) > 1 and files.suffix(path) == ".bfr":
        raise BitfleetError(f"{path}: it holds the devices {listed(names)}; choose one with --device")
    if len(names) > 1:
        log.notes.append(f"{listed(names, 4)} are checked together, as one board; to check one, give --device")
    return sources
