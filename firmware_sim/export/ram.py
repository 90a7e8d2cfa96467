"""The RAM that the C runtime needs for a model."""

from bitfleet._edge.inference.model import Model
from bitfleet._edge.inference.tables import Tables

STACK_BYTES = 448
"""No call into the runtime takes more stack than this on a Cortex-M0+, with GCC at -Os."""

_STATE_BYTES = 56
_WORD_BITS = 32


def window_bytes(model: Model) -> int:
    signal = model.encoder.signal
    return 2 * signal.window * signal.n_channels


def ram_bytes(model: Model, *, classifier: bool = True) -> int:
    """All the memory that `bf_open` needs, the window included. It is the same on every target."""
    working_bytes = 4 * scratch_words(model, classifier) + 2 * max_features(model) + model.code_bytes
    return _STATE_BYTES + window_bytes(model) + working_bytes


def max_features(model: Model) -> int:
    """The length of the feature buffer, which holds the front end's features and then any landmark distances."""
    return max(len(model.encoder.front_end), model.encoder.n_features)


def scratch_words(model: Model, classifier: bool) -> int:
    """The size of the scratch memory: the largest need of the stages, which use it in turn, plus the range coder's."""
    encoder, front_end = model.encoder, model.encoder.front_end
    blocks = sum(block.scratch_words(encoder.signal.n_channels) for block in front_end.config.blocks)
    needs = [len(front_end) * front_end.is_pooled + blocks]
    int16_per_bit = (encoder.bits + 1) // 2
    if encoder.landmarks is not None:
        needs.append(encoder.n_features)
    if encoder.hyperplanes is not None and encoder.hyperplanes.seed is None:
        needs.append(_WORD_BITS + encoder.bits)
    if classifier:
        has_borders = not all(isinstance(node.split, Tables) for node in model.tree.nodes)
        needs.append(len(model.classes) + int16_per_bit * (has_borders and encoder.hyperplanes is not None))
    return max(needs) + int16_per_bit * (model.codebook is not None)
