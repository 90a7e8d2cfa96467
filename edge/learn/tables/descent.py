"""Quantisation-aware training of hyperplanes and table cells together: minibatch Adam on the cross-entropy.

The forward pass is that of the packed model. It uses quantised weights, takes the hard sign of each projection, and
sums the one row of each table that those bits select (an n-tuple network).

In the backward pass, gradients cross the quantisation of weights and cells unchanged (the straight-through estimator).
The sign has no useful gradient, so it gets a surrogate: the first-order change in the loss if that bit alone flipped,
times a triangular window around the hyperplane. Only samples inside the window move the hyperplane, and the caller
narrows the window as training goes on.

Each trainable array has a leading axis of 3: the values, then Adam's first and second moments.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.kernels.jit import training_kernel
from bitfleet._edge.kernels.simd import LANES, load, store, total

# LLVM runs a loop without SIMD if two of its arrays lie within a few vectors of each other, and its sums then round
# differently. This many values around a small array keep the result from depending on where the allocator put it.
_MARGIN = 256
_PRIME = 104729  # scatters the starts of the runs of noise


class HyperplaneState(NamedTuple):
    """The hyperplanes during training. The first are learnt, and any after them are fixed.

    If there are no features, the encoder is fixed and the inputs are already its bits.
    """

    weights: Floats
    """(3, learnt, features): the full-precision weights."""
    offsets: Floats
    """(3, bits): what is added to each projection before its sign is taken."""
    mask: Floats
    """(learnt, features): 0 where a weight has been pruned, and 1 elsewhere."""
    quantised: Floats
    """(bits, features): the weights of the latest forward pass, each a multiple of its hyperplane's step size."""
    step_sizes: Floats
    """(learnt,): the quantisation step of each hyperplane."""


class TableState(NamedTuple):
    """The tables during training.

    The rows of all tables are stacked, and the last row is the bias. A row has a cell for each class, and is padded to
    a whole number of SIMD vectors.
    """

    cells: Floats
    """(3, rows, padded classes): the full-precision cells, in the units of the stored integers."""
    log_scale: Floats
    """(3, 1): the log of the factor that turns scores into logits."""
    taps: Ints
    """(tables, width): the bits that select each table's row."""
    quantised: Floats
    """(rows, padded classes): the cells of the latest forward pass."""
    gradients: Floats
    """(rows, padded classes): working space for the cells' gradients."""


class TrainingSet(NamedTuple):
    inputs: Floats
    labels: Ints
    noise_std: float
    """Of the Gaussian noise that is added to each sampled input."""
    within_class_noise: Floats
    """Precomputed rows of further noise, of which one is added too."""
    standard_normals: Floats
    """Precomputed standard normal numbers. Noise on inputs and projections is a run of them, from a varying start."""
    n_classes: int


class Schedule(NamedTuple):
    """The learning rates and other settings for one round of steps. All are floats, so that numba compiles one type."""

    weight_rate: float
    offset_rate: float
    cell_rate: float
    scale_rate: float
    surrogate_width: float
    """The half-width of the surrogate gradient's window, in standard deviations of a projection."""
    projection_noise: float
    """The standard deviation of the noise on the projections, as a fraction of `surrogate_width`."""
    max_weight: float
    """Weights are quantised to odd integers of at most this magnitude. 0 leaves them at full precision."""
    weight_range: float
    """The largest quantised weight, as a multiple of the RMS of its hyperplane's weights."""
    min_cell: float
    max_cell: float
    quantise_cells: float
    """1 rounds the cells to integers, and 0 only clips them."""
    zero_first_class: float
    """1 holds the first class's cells at 0, so that they need not be stored."""


@training_kernel
def _adam(state: Floats, gradients: Floats, rate: float, step: int) -> None:
    """Take one step of Adam, with beta1 = 0.9 and beta2 = 0.99."""
    values, means, squares = state[0], state[1], state[2]
    corrected_rate = float32(rate * np.sqrt(1 - 0.99**step) / (1 - 0.9**step))
    for i in range(len(values)):
        gradient = gradients[i] + float32(1e-12)  # keeps the moments out of the slow, subnormal range
        means[i] += float32(0.1) * (gradient - means[i])
        squares[i] += float32(0.01) * (gradient * gradient - squares[i])
        values[i] -= corrected_rate * means[i] / (np.sqrt(squares[i]) + float32(1e-4))


@training_kernel
def _quantise_weights(planes: HyperplaneState, max_weight: float, weight_range: float) -> None:
    """Update `quantised` and `step_sizes`, and clip the full-precision weights to just beyond the quantised range."""
    weights, mask, quantised = planes.weights[0], planes.mask, planes.quantised
    for j in range(len(weights)):
        sum_of_squares, count = float32(1e-12), float32(1e-6)
        for i in range(weights.shape[1]):
            sum_of_squares += mask[j, i] * weights[j, i] * weights[j, i]
            count += mask[j, i]
        step = float32(weight_range * np.sqrt(sum_of_squares / count) / max(max_weight, 1.0))
        planes.step_sizes[j] = step
        limit, half_inverse_step = float32(max_weight), float32(0.5) / step
        for i in range(weights.shape[1]):
            if max_weight:
                weights[j, i] = min(max(weights[j, i], -(limit + float32(1)) * step), (limit + float32(1)) * step)
                nearest_odd = float32(2) * np.floor(weights[j, i] * half_inverse_step) + float32(1)
                quantised[j, i] = mask[j, i] * step * min(max(nearest_odd, -limit), limit)
            else:
                quantised[j, i] = mask[j, i] * weights[j, i]


@training_kernel
def quantise_cells(tables: TableState, schedule: Schedule) -> None:
    """Update `quantised`, and clip the full-precision cells. The bias is rounded but not clipped."""
    cells, quantised = tables.cells[0].ravel(), tables.quantised.ravel()
    low, high = float32(schedule.min_cell), float32(schedule.max_cell)
    bias_start = len(cells) - tables.quantised.shape[1]
    slack = float32(0.5 * schedule.quantise_cells)
    for i in range(bias_start):
        cells[i] = min(max(cells[i], low - slack), high + slack)
        quantised[i] = min(max(np.rint(cells[i]), low), high) if schedule.quantise_cells else cells[i]
    for i in range(bias_start, len(cells)):
        quantised[i] = np.rint(cells[i]) if schedule.quantise_cells else cells[i]
    if schedule.zero_first_class:
        for i in range(0, bias_start, tables.quantised.shape[1]):
            quantised[i] = 0


@training_kernel
def _look_up(projections: Floats, tables: TableState, row_starts: Ints, scores: Floats) -> None:
    """Run the tables on a batch.

    It fills `row_starts` (tables, batch) with the flat index of each selected row, and `scores` (batch, padded classes)
    with the bias plus those rows.
    """
    (n_tables, width), (batch, row_size), cells = tables.taps.shape, scores.shape, tables.quantised
    for at in range(0, batch * row_size, LANES):
        store(scores, at, load(cells, cells.size - row_size + at % row_size))
    for t in range(n_tables):
        for i in range(batch):
            row_starts[t, i] = (t << width) * row_size
        for k in range(width):
            tap, stride = tables.taps[t, k], np.int32(row_size << k)
            for i in range(batch):
                row_starts[t, i] += stride if projections[tap, i] >= 0 else np.int32(0)
        for lane in range(0, row_size, LANES):
            for i in range(batch):
                at = i * row_size + lane
                store(scores, at, load(scores, at) + load(cells, row_starts[t, i] + lane))


@training_kernel
def _logit_gradients(
    scores: Floats, training_set: TrainingSet, rows: Ints, scale: float, active: Ints, workspace: Floats
) -> tuple[int, float]:
    """Overwrite `scores` with the cross-entropy's gradients: the softmax minus the one-hot label.

    The samples whose gradient is not negligible are listed in `active`, and the backward pass visits only those.
    Returns their number, and the gradient of the log of the scale. `workspace` holds a value for each class, with
    a margin on both sides.
    """
    n_active, scale_gradient = 0, 0.0
    exps = workspace[_MARGIN:-_MARGIN]
    for i in range(len(rows)):
        label, top, exp_sum, logit_sum = training_set.labels[rows[i]], float32(-1e30), float32(0), float32(0)
        for c in range(len(exps)):
            top = max(top, scores[i, c])
        for c in range(len(exps)):
            logit = (scores[i, c] - top) * float32(scale)
            power = float32(1) + max(logit, float32(-20)) * float32(1 / 128)  # exp(x) is nearly (1 + x / 128) ** 128
            power = (power * power) * (power * power)
            power = (power * power) * (power * power)
            power = (power * power) * (power * power)
            exps[c] = power * power
            exp_sum, logit_sum = exp_sum + exps[c], logit_sum + exps[c] * logit
        scale_gradient += logit_sum / exp_sum - (scores[i, label] - top) * scale
        for c in range(len(exps)):
            scores[i, c] = exps[c] / exp_sum
        scores[i, label] -= 1
        active[n_active] = i
        n_active += scores[i, label] < -0.001
    return n_active, scale_gradient


@training_kernel
def _projection_gradients(
    projections: Floats, tables: TableState, row_starts: Ints, logit_gradients: Floats, active: Ints, width: float
) -> Floats:
    """The surrogate gradient of each projection, shaped (learnt, batch). `width` is the window's half-width."""
    gradients, row_size, cells = np.zeros_like(projections), logit_gradients.shape[1], tables.quantised
    in_window, counts = np.empty(projections.shape, np.uint32), np.zeros(len(projections), np.int64)
    for bit in range(len(projections)):
        count = 0
        for i in active:
            in_window[bit, count] = i
            count += abs(projections[bit, i]) < width
        counts[bit] = count
    for t in range(len(row_starts)):
        for k in range(tables.taps.shape[1]):
            bit, stride = tables.taps[t, k], row_size << k
            for n in range(counts[bit] if bit < len(counts) else 0):
                i = in_window[bit, n]
                # The rows that this table would select if the bit were 0, and if it were 1.
                row_0, sample = row_starts[t, i] - (stride if projections[bit, i] >= 0 else 0), i * row_size
                row_1 = row_0 + stride
                loss_change = (load(cells, row_1) - load(cells, row_0)) * load(logit_gradients, sample)
                for at in range(LANES, row_size, LANES):
                    difference = load(cells, row_1 + at) - load(cells, row_0 + at)
                    loss_change = loss_change + difference * load(logit_gradients, sample + at)
                gradients[bit, i] += total(loss_change)
    for bit in range(len(gradients)):
        for i in range(gradients.shape[1]):
            gradients[bit, i] *= float32(1) - abs(projections[bit, i]) * float32(1 / width)
    return gradients


@training_kernel
def descend(
    planes: HyperplaneState,
    tables: TableState,
    schedule: Schedule,
    training_set: TrainingSet,
    batches: Ints,
    steps_done: int,
) -> None:
    """Take a step for each minibatch. `batches` (steps, batch) holds indices into the training set."""
    inputs, residuals, normals = training_set.inputs, training_set.within_class_noise, training_set.standard_normals
    (bits, n_features), batch, row_size = planes.quantised.shape, batches.shape[1], tables.quantised.shape[1]
    x, scores = np.empty((batch, inputs.shape[1]), float32), np.empty((batch, row_size), float32)
    row_starts, active = np.empty((len(tables.taps), batch), np.int32), np.empty(batch, np.uint32)
    projections, offset_gradients = np.empty((bits, batch), float32), np.zeros(bits, float32)
    workspace = np.empty(training_set.n_classes + 2 * _MARGIN, float32)
    for step in range(steps_done + 1, steps_done + len(batches) + 1):
        # Gather the minibatch, with noise.
        rows, noise_std = batches[step - steps_done - 1], float32(training_set.noise_std)
        for i in range(batch):
            source, residual = inputs[rows[i]], residuals[(step * batch + i) % len(residuals)]
            noise = normals[(step * batch + i) * _PRIME % (len(normals) - x.shape[1]) :]
            for f in range(x.shape[1]):
                x[i, f] = source[f] + residual[f] + noise_std * noise[f]

        # The forward pass. After it, `scores` holds the gradients of the logits.
        if n_features:
            _quantise_weights(planes, schedule.max_weight, schedule.weight_range)
            np.dot(planes.quantised, x.T, projections)
        else:
            for bit in range(bits):
                for i in range(batch):
                    projections[bit, i] = x[i, bit]
        for bit in range(bits):
            noise = normals[(step * bits + bit) * _PRIME % (len(normals) - batch) :]
            offset, noise_std = planes.offsets[0, bit], float32(schedule.projection_noise * schedule.surrogate_width)
            for i in range(batch):
                projections[bit, i] += offset + noise_std * noise[i]
        quantise_cells(tables, schedule)
        _look_up(projections, tables, row_starts, scores)
        scale = np.exp(tables.log_scale[0, 0])
        n_active, scale_gradient = _logit_gradients(scores, training_set, rows, scale, active, workspace)

        # Update the learnt hyperplanes, unless they are frozen.
        if schedule.offset_rate:
            gradients = _projection_gradients(
                projections[: len(planes.mask)], tables, row_starts, scores, active[:n_active], schedule.surrogate_width
            )
            for bit in range(len(gradients)):
                offset_gradients[bit] = gradients[bit].sum()
            _adam(planes.offsets, offset_gradients, schedule.offset_rate, step)
            if schedule.weight_rate:
                _adam(planes.weights.reshape(3, -1), np.dot(gradients, x).ravel(), schedule.weight_rate, step)

        # Update the cells and the scale. The extra turn of the loop is for the bias.
        cell_gradients = tables.gradients
        cell_gradients[:] = 0
        for t in range(len(row_starts) + 1):
            for lane in range(0, row_size, LANES):
                for i in active[:n_active]:
                    at = (row_starts[t, i] if t < len(row_starts) else cell_gradients.size - row_size) + lane
                    store(cell_gradients, at, load(cell_gradients, at) + load(scores, i * row_size + lane))
        _adam(tables.cells.reshape(3, -1), cell_gradients.ravel(), schedule.cell_rate, step)
        _adam(tables.log_scale, np.full(1, scale_gradient, float32), schedule.scale_rate, step)
