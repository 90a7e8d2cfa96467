"""The kernel that runs a front end's blocks. It takes them as a program of integers, so one kernel serves any model."""

import numpy as np

from bitfleet._edge.arrays import Ints, Samples
from bitfleet._edge.inference.blocks.bands import Bands, measure_bands
from bitfleet._edge.inference.blocks.block import NORM_ROWS, Batch, Block, lane_rows
from bitfleet._edge.inference.blocks.envelopes import Envelopes, measure_envelopes
from bitfleet._edge.inference.blocks.filters import Filters
from bitfleet._edge.inference.blocks.octaves import Octaves
from bitfleet._edge.inference.blocks.pairs import Pairs, measure_pairs
from bitfleet._edge.inference.blocks.segments import Segments, measure_segments
from bitfleet._edge.inference.blocks.statistics import Statistics, measure_statistics
from bitfleet._edge.kernels.jit import kernel
from bitfleet._edge.kernels.simd import LANES

BLOCK_TYPES: tuple[type[Block], ...] = (Octaves, Statistics, Segments, Envelopes, Bands, Pairs, Filters)
"""In the order in which they run. `Statistics` scales the samples for the blocks that follow it."""
_, _STATISTICS, _SEGMENTS, _ENVELOPES, _BANDS, _PAIRS, _ = range(len(BLOCK_TYPES))


@kernel
def _run_block(block_type: int, parameters: Ints, batch: Batch, out: Ints) -> None:
    if block_type == _STATISTICS:
        measure_statistics(parameters, batch, out)
    elif block_type == _SEGMENTS:
        measure_segments(parameters, batch, out)
    elif block_type == _ENVELOPES:
        measure_envelopes(parameters, batch, out)
    elif block_type == _BANDS:
        measure_bands(parameters, batch, out)
    elif block_type == _PAIRS:
        measure_pairs(parameters, batch, out)


@kernel
def _transpose(windows: Samples, destinations: Ints, rows: Ints) -> None:
    """Give each window a lane. Copying 64 values at a time keeps both sides in the processor's cache."""
    for start in range(0, len(destinations), 64):
        for lane in range(len(windows)):
            for i in range(np.uint64(start), np.uint64(min(start + 64, len(destinations)))):
                rows[destinations[i], lane] = windows[lane, i]


@kernel
def _lanes_to_channels(rows: Ints) -> None:
    """Copy each lane of the first channel's rows into the first lane of that channel's own."""
    for channel in range(1, len(rows)):
        for row in range(rows.shape[1]):
            rows[channel, row, 0] = rows[0, row, channel]


@kernel
def _run_program(program: Ints, batch: Batch, channels_in_lanes: bool, out: Ints) -> None:
    """With `channels_in_lanes`, the batch's first channel holds all those of one window. Its results are in lane 0."""
    n_channels, first_channel = len(batch.samples), Batch(batch.samples[:1], batch.scaled[:1], batch.norms[:1])
    at = row = 0
    while at < len(program):
        block_type, n_rows, n_parameters = program[at], program[at + 1], program[at + 2]
        parameters, rows = program[at + 3 : at + 3 + n_parameters], out[row : row + n_rows]
        at, row, given, wanted = at + 3 + n_parameters, row + n_rows, batch, rows
        if channels_in_lanes and block_type == _PAIRS:
            _lanes_to_channels(batch.scaled)
            _lanes_to_channels(batch.norms)
        elif channels_in_lanes:
            given, wanted = first_channel, rows[: n_rows // n_channels]
        _run_block(block_type, parameters, given, wanted)
        if len(wanted) < n_rows:
            _lanes_to_channels(rows.reshape(n_channels, len(wanted), LANES))


@kernel
def run_blocks(samples: Samples, program: Ints, order: Ints, measured: Ints) -> None:
    """Fill `measured`. A single window would leave most lanes idle, so its channels take a lane each."""
    n_windows, length, n_channels = samples.shape
    size, count, channels_in_lanes = length * n_channels, len(order), n_windows == 1 and n_channels <= LANES
    rows = lane_rows(2 * size + NORM_ROWS * n_channels + count)
    batch = Batch(
        rows[:size].reshape(n_channels, length, LANES),
        rows[size : 2 * size].reshape(n_channels, length, LANES),
        rows[2 * size : len(rows) - count].reshape(n_channels, NORM_ROWS, LANES),
    )
    out, destinations = rows[len(rows) - count :], np.empty(size, np.uint32)
    rows[: length if channels_in_lanes else size], batch.norms[:] = 0, 0  # idle lanes are computed too
    for t in range(length):
        for channel in range(n_channels):
            if channels_in_lanes:
                rows[t, channel] = samples[0, t, channel]
            else:
                destinations[t * n_channels + channel] = channel * length + t
    for first in range(0, n_windows, LANES):
        lanes = min(LANES, n_windows - first)
        if not channels_in_lanes:
            _transpose(samples[first : first + lanes].reshape(lanes, size), destinations, rows)
        _run_program(program, batch, channels_in_lanes, out)
        for row in range(count):
            number = order[row]
            for lane in range(lanes):
                measured[number, np.uint64(first + lane)] = out[row, lane]
