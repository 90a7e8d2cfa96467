"""Values that stand for no reading: leaving out those that `--missing` names, and noticing any others."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from bitfleet._edge.arrays import Floats
from bitfleet._edge.errors import BitfleetError
from bitfleet.data.channels import chosen
from bitfleet.data.options import NONE, DataOptions
from bitfleet.data.source import ReadLog, Source

_USUAL_CODE = re.compile(r"-99|-?9{3,}(?:\.9+)?|-127|-?3276[78]|65535|.*e\+\d+")
_CERTAIN_CODE = re.compile(r"-9{3,}(?:\.9+)?")
_SAMPLED_VALUES = 2**20
_BLOCK_ROWS = 256
# How far a value must lie from all others, as a multiple of their range.
_USUAL_CODE_GAP, _OTHER_GAP = 2, 10


def handle_error_codes(sources: Sequence[Source], options: DataOptions, log: ReadLog) -> None:
    for text in options.missing:
        with suppress(ValueError), np.errstate(over="ignore"):  # the table's reader has dealt with words
            _leave_out(sources, np.float32(text), text)
    if NONE in options.missing:
        return
    alike = defaultdict(list)
    for source in sources:
        if not source.audio and source.values.size:
            alike[source.sensor, source.channel_names].append(source)
    for (sensor, names), members in alike.items():
        qualified = [f"{sensor}.{name}" if sensor and names[1:] else sensor or name for name in names]
        used = range(len(names)) if members[0].is_table else chosen(qualified, options)
        suspects = _suspects([source.values.reshape(-1, len(names)) for source in members])
        for channel, code in [suspect for suspect in suspects if suspect[0] in used][:1]:
            counts = [int(np.sum(source.values[..., channel] == code)) for source in members]
            text = f"{code:.0f}" if code.is_integer() and abs(code) < 1e15 else str(np.float32(code))
            given = "".join(f"{other}," for other in options.missing)
            log.error_codes[sensor] = BitfleetError(
                f'{members[np.flatnonzero(counts)[0]].path}: channel "{qualified[channel]}" holds {text} in '
                f"{sum(counts):,} of its samples, far from all its other values; if that is an error code, give "
                f"--missing {given}{text}, and if it is a reading, --missing {given}{NONE}"
            )


def _leave_out(sources: Sequence[Source], code: np.float32, text: str) -> None:
    for source in sources:
        if (found := source.values == code).any():
            source.values = np.where(found, np.float32(np.nan), source.values)
            row = int(np.argwhere(found)[0, 0])
            row = row if source.order is None else source.order[row]
            source.first_missing = source.first_missing or f"{source.path}, row {row + 1}: it holds {text}"


def _suspects(arrays: Sequence[Floats]) -> list[tuple[int, float]]:
    """Each channel's highest and lowest value, if it is far from all the others and is a usual code or is repeated."""
    lows, highs = (pick.reduce([_extremes(pick, array) for array in arrays]) for pick in (np.fmin, np.fmax))
    step = sum(array.size for array in arrays) // _SAMPLED_VALUES + 1
    sample = np.concatenate([array[::step] for array in arrays])
    low, high = _range_between(sample, lows, highs)
    # A channel that takes only a few values has no range to compare with, but no reading is a long row of nines.
    suspects = [
        (channel, code)
        for channel, code in enumerate(lows.tolist())
        if _CERTAIN_CODE.fullmatch(f"{code:.7g}") and not high[channel] > low[channel] and code < highs[channel]
    ]
    with np.errstate(over="ignore", invalid="ignore"):
        outlying = np.fmax(low - lows, highs - high) > _USUAL_CODE_GAP * (high - low)
    for channel in np.flatnonzero(outlying & (high > low)).tolist():
        column = np.concatenate([array[:, channel] for array in arrays])
        least, most = map(float, _range_between(column, lows[channel], highs[channel]))
        for code, gap in (float(lows[channel]), least - lows[channel]), (float(highs[channel]), highs[channel] - most):
            is_usual = _USUAL_CODE.fullmatch(f"{code:.7g}")
            is_repeated = (
                code and 1 < np.sum(column == code) < len(column) / 5 and len(np.unique(sample[:, channel])) > 12
            )
            if gap > (most - least) * (_USUAL_CODE_GAP if is_usual else _OTHER_GAP if is_repeated else np.inf):
                suspects.append((channel, code))
    return suspects


def _range_between(values: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """The range of the values that are strictly between `low` and `high`, along the first axis."""
    inner = np.where((values > low) & (values < high), values, np.float32(np.nan))
    return _extremes(np.fmin, inner), _extremes(np.fmax, inner)


def _extremes(pick: np.ufunc, values: Floats) -> Floats:
    """`pick.reduce` along the first axis. NumPy is slow on short rows, so it first reduces blocks of them."""
    if whole := len(values) // _BLOCK_ROWS * _BLOCK_ROWS:
        blocks = values[:whole].reshape(-1, _BLOCK_ROWS, *values.shape[1:])
        values = np.concatenate([pick.reduce(blocks), values[whole:]])
    return np.asarray(pick.reduce(values))
