"""An estimate of the instructions that the C runtime takes for one window on a Cortex-M0+.

The number of operations follows from the model's shape. The cost of each was measured under an emulator, with GCC at
-Os and a sensor scale. `python -m benchmarks.fleet` compares the estimate with the emulator's count.
"""

import numpy as np

from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.model import Model
from bitfleet._edge.inference.tables import Tables
from bitfleet._edge.inference.tree import Node, Tree

MARGIN = 1.05
"""The true count is at most this many times the estimate, which is what a budget allows for."""

# Instructions for each operation.
PER_FEATURE = 200
_PER_SAMPLE, _PER_VALUE = 25, 12
_PER_MEASUREMENT = 10
_PER_HYPERPLANE, _PER_WEIGHT, _PER_MASK_BIT, _PER_SEEDED_WEIGHT = 60, 10, 4, 50
_PER_TAP_OR_CELL = 20
_PER_PRIOR = 33
_PER_FRAME = 450


def instructions(model: Model, send: str = "label", *, labelling: bool = False) -> float:
    """Estimate one window's cost for this kind of frame. With `labelling`, the device also classifies every window."""
    encoder, labelling = model.encoder, labelling or send == "label"
    count = sampling_instructions(encoder)
    if labelling or send != "raw":
        count += feature_instructions(encoder)
    if labelling or send in ("bits", "compact"):
        count += code_instructions(encoder)
    if model.codebook is not None and send == "compact":
        count += _PER_PRIOR * (model.codebook.priors.size + 2 * model.bits)
    return count + (classifier_instructions(model.tree) if labelling else 0)


def sampling_instructions(encoder: Encoder) -> float:
    """The cost of taking a window's samples, and of its frame."""
    signal = encoder.signal
    return _PER_FRAME + signal.window * (_PER_SAMPLE + _PER_VALUE * signal.n_channels)


def feature_instructions(encoder: Encoder) -> float:
    signal, front_end = encoder.signal, encoder.front_end
    work = front_end.config.work(signal.window, signal.n_channels)
    count = sum(each.instructions for each in work if front_end.kept[each.measurements].any())
    landmarks = 0 if encoder.landmarks is None else _PER_WEIGHT * encoder.landmarks.points.size
    return float(count + _PER_MEASUREMENT * len(front_end.kept) + PER_FEATURE * front_end.kept.sum() + landmarks)


def code_instructions(encoder: Encoder) -> float:
    if (planes := encoder.hyperplanes) is None:
        return 0
    if planes.seed is not None:
        return _PER_SEEDED_WEIGHT * planes.weights.size
    return sum(hyperplanes_instructions(len(part), part.shape[1], float(np.mean(part != 0))) for part in planes.parts)


def hyperplanes_instructions(bits: int, n_features: int, density: float) -> float:
    """`density` is the share of the weights that are not 0."""
    per_weight = min(_PER_WEIGHT, _PER_MASK_BIT + _PER_WEIGHT * density)
    return bits * (_PER_HYPERPLANE + per_weight * n_features)


def tables_instructions(n_tables: int, n_taps: int, n_classes: int) -> float:
    """`n_taps` counts those of all the tables."""
    return _PER_TAP_OR_CELL * (n_taps + (n_tables + 1) * n_classes)


def max_classifier_instructions(size_bytes: int, n_inputs: int) -> float:
    """A bound for the smallest classifiers of any method. Each value that one reads takes at least two bits."""
    return 4 * _PER_TAP_OR_CELL * size_bytes + _PER_WEIGHT * n_inputs


def classifier_instructions(tree: Tree, node: Node | None = None) -> float:
    """The cost of the longest path from a node, by default the root."""
    node = node or tree.nodes[0]
    split = node.split
    children = [tree.nodes[target - tree.n_classes] for target in node.branches if target >= tree.n_classes]
    if isinstance(split, Tables):
        node_cost = tables_instructions(len(split), len(split.taps), split.n_classes)
    else:
        node_cost = _PER_WEIGHT * (split.n_points + len(split.borders)) * split.n_inputs
    return node_cost + max((classifier_instructions(tree, child) for child in children), default=0)
