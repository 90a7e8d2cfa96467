"""Tables in which each line is a whole window, with one axis or several."""

import math
from collections.abc import Sequence

import numpy as np

from bitfleet._edge.arrays import Floats
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.signal import MAX_CHANNELS, Signal
from bitfleet.data.options import DataOptions, samples_in
from bitfleet.data.source import ReadLog, Source

_INSPECTED_LINES = 200
_MAX_AXES = 9
_MAX_SCALE_RATIO = 20  # between the spreads of one axis's samples; features each have a scale of their own


def lines_to_windows(sources: Sequence[Source], options: DataOptions, signal: Signal | None, log: ReadLog) -> None:
    """Reshape the lines, if an option or the model says that they are windows, or they are plainly one signal."""
    for source in sources:
        if source.values.ndim == 3 and source.values.shape[1] == 1:
            source.values = source.values[:, 0]
    columns = sources[0].values.shape[-1]
    tables = [source for source in sources if source.values.shape[1:] == (columns,) and not source.continuous]
    if columns == 1 or not tables or (columns <= MAX_CHANNELS and tables[0].seconds is not None):
        return
    sample = np.concatenate([table.values[: _INSPECTED_LINES // len(tables) + 1] for table in tables])
    sample = sample[~np.isnan(sample).any(axis=1)].astype(np.float64)
    window = _window(tables[0], sample, options, signal)
    if not (window or signal or options.window) and columns > MAX_CHANNELS:
        log.notes.append(f"If each line is a window of one signal, not a row of features, give --window {columns}")
    if window < 2 or columns % window:
        return
    axes = columns // window
    layouts = {"interleaved": (window, axes), "blocks": (axes, window)}
    if axes > 1 and not options.layout:
        interleaved, blocks = _roughness(sample, axes), _roughness(sample.reshape(-1, window), 1)
        if blocks < 0.9 * interleaved:
            raise BitfleetError(
                f"{tables[0].path}: each line seems to hold one axis after another; give --layout blocks if so, "
                "or --layout interleaved for x y z x y z"
            )
    layout = options.layout or "interleaved"
    log.notes.append(
        "Each line is one window" + f", with its {axes} axes {'in ' * (layout == 'blocks')}{layout}" * (axes > 1)
    )
    for table in tables:
        values = table.values.reshape(-1, *layouts[layout])
        table.values = values if layout == "interleaved" else np.ascontiguousarray(values.transpose(0, 2, 1))
        table.channels, table.numbers, table.seconds = (), (), None


def _window(table: Source, sample: Floats, options: DataOptions, signal: Signal | None) -> int:
    """The number of samples in a line, or 0 if a line is not a window."""
    columns = int(sample.shape[1])
    if signal:
        return signal.window if signal.window * signal.n_channels == columns else 0
    if options.window is not None:
        if table.seconds is not None and not str(options.window).isdecimal() and not options.rate:
            return 0
        window = samples_in(options.window, options.rate or table.rate_hz, "--window")
        return window if options.layout or columns > (MAX_CHANNELS // 2 if window == columns else MAX_CHANNELS) else 0
    if columns <= MAX_CHANNELS:
        return 0
    is_bare = bool(table.numbers) and not table.labels and len(sample) >= 10  # features have names or a label
    if (options.rate or is_bare) and (axes := _interleaved_axes(sample)) > 1:
        raise BitfleetError(
            f"{table.path}: each line seems to be a window of {axes} interleaved axes; give --window {columns // axes} "
            f"if so, --window {columns} for one axis, or --window 1 if the columns are features"
        )
    return columns if options.rate or (is_bare and _is_waveform(sample)) else 0


def _interleaved_axes(lines: Floats) -> int:
    """The least step at which a line's values share one scale, and are smoother than from one value to the next."""
    counts = (axes for axes in range(2, _MAX_AXES + 1) if lines.shape[1] % axes == 0)
    smoother = (axes for axes in counts if _roughness(lines, axes) < 0.8 * _roughness(lines, 1))
    return next((axes for axes in smoother if _have_one_scale(lines, axes)), 1)


def _is_waveform(lines: Floats) -> bool:
    """Whether each value depends on those just before it, and the line is not the rows of a square image."""
    if not _have_one_scale(lines, 1):
        return False
    centred = lines - lines.mean(axis=1, keepdims=True)
    side = math.isqrt(lines.shape[1])
    first, second, below = (np.mean(centred[:, lag:] * centred[:, :-lag]) for lag in (1, 2, side))
    is_image = side**2 == lines.shape[1] and below > 0.7 * first > 0
    return bool(max(abs(first), abs(second)) > 0.4 * centred.var() and not is_image)


def _have_one_scale(lines: Floats, axes: int) -> bool:
    spreads = lines.std(axis=0).reshape(-1, axes)
    return bool(np.all(spreads.max(axis=0) <= _MAX_SCALE_RATIO * spreads.min(axis=0)))


def _roughness(lines: Floats, step: int) -> float:
    """The mean difference between values that are `step` apart."""
    return float(np.abs(lines[:, step:] - lines[:, :-step]).mean()) if len(lines) else 0.0
