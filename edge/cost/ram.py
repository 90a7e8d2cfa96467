"""The RAM that the C runtime needs for a model."""

from bitfleet._edge.blob.encoder import WeightsForm, stored_form
from bitfleet._edge.inference.blocks import Octaves, Pairs
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.model import Model
from bitfleet._edge.inference.tables import Tables

STACK_BYTES = 448
"""No call into the runtime takes more stack than this on a Cortex-M0+, with GCC at -Os."""

_STATE_BYTES = 56
_NORM_WORDS, _STEP_WORDS, _BANK_STATE_WORDS = 3, 32, 2


def window_bytes(encoder: Encoder) -> int:
    """The memory that holds the samples. A filter bank needs its own for each of the windows that overlap."""
    signal, octaves = encoder.signal, encoder.front_end.config.block(Octaves)
    values, banks = signal.n_channels * octaves.remaining(signal.window), octaves.banks(signal.window, signal.hop)
    if not octaves.levels:
        return 2 * values
    return (
        4 * banks * (signal.n_channels * (2 * octaves.levels + 1) + (values + 1) // 2 + _BANK_STATE_WORDS * (banks > 1))
    )


def norm_count(encoder: Encoder) -> int:
    """How many channels' norms are kept at once. Pairs need them all, and the other blocks only the latest."""
    return encoder.signal.n_channels if encoder.front_end.config.block(Pairs).lag else 1


def ram_bytes(model: Model, *, classifier: bool = True) -> int:
    """All the memory that `bf_open` needs, the window included and the stack not. It is the same on every target."""
    encoder = model.encoder
    return _total_bytes(encoder, max_features(encoder), encoder.bits, scratch_words(model, classifier))


def planned_ram_bytes(
    encoder: Encoder, n_features: int, bits: int, n_classes: int, *, compact: bool, checked: bool = False
) -> int:
    """At least `ram_bytes` of any model of this size whose front end is this encoder's, or a part of it.

    It has no projections. `checked` says whether it has a sensor check.
    """
    n_inputs = n_features if encoder.landmarks is None else max_features(encoder)
    projecting = bits + max(_STEP_WORDS, (n_inputs + 1) // 2)
    words = max(_front_end_words(encoder), _check_words(encoder) * checked, projecting, n_classes + (bits + 1) // 2)
    return _total_bytes(encoder, n_inputs + checked, bits, words + (bits + 1) // 2 * compact)


def max_features(encoder: Encoder) -> int:
    """The length of the feature buffer, which holds the front end's features and then any landmark distances."""
    return max(len(encoder.front_end), encoder.n_features)


def scratch_words(model: Model, classifier: bool) -> int:
    """The size of the scratch memory: the largest need of the stages, which use it in turn, plus the range coder's."""
    encoder = model.encoder
    needs, int16_per_bit = [_front_end_words(encoder)], (encoder.bits + 1) // 2
    if (planes := encoder.hyperplanes) is not None and planes.seed is None:
        form = stored_form(planes)
        clipped_words = (planes.weights.shape[1] + 1) // 2 * (WeightsForm.CLIPPED in form)
        needs.append(len(planes) + (clipped_words if WeightsForm.MASKED in form else _STEP_WORDS))
    if encoder.projections is not None:
        needs.append(len(encoder.projections.weights) + _STEP_WORDS)
    if encoder.sensor_check is not None:
        needs.append(_check_words(encoder))
    if classifier:
        has_borders = not all(isinstance(node.split, Tables) for node in model.tree.nodes)
        needs.append(len(model.classes) + int16_per_bit * (has_borders and encoder.hyperplanes is not None))
    return max(needs) + int16_per_bit * (model.codebook is not None)


def _front_end_words(encoder: Encoder) -> int:
    front_end, signal = encoder.front_end, encoder.signal
    window = front_end.config.block(Octaves).remaining(signal.window)
    blocks = _NORM_WORDS * norm_count(encoder) + max(block.scratch_words(window) for block in front_end.config.blocks)
    return max(len(front_end) * front_end.is_pooled + blocks, 0 if encoder.landmarks is None else encoder.n_features)


def _check_words(encoder: Encoder) -> int:
    """A sensor check keeps two int16 for each channel, after the norms."""
    return _NORM_WORDS * norm_count(encoder) + encoder.signal.n_channels


def _total_bytes(encoder: Encoder, n_features: int, bits: int, words: int) -> int:
    return _STATE_BYTES + window_bytes(encoder) + 4 * words + 2 * n_features + (bits + 7) // 8
