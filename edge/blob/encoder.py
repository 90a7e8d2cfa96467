"""The sections that make up an encoder: signal, front end and hyperplanes."""

from enum import IntFlag

import numpy as np

from bitfleet._edge.arrays import Ints
from bitfleet._edge.errors import BlobError
from bitfleet._edge.fields import Key, Reader, Writer
from bitfleet._edge.inference import features, hyperplanes
from bitfleet._edge.inference.blocks import (
    Bands,
    Block,
    BlockInput,
    Envelopes,
    FeatureConfig,
    Filters,
    Octaves,
    Pairs,
    Segments,
    Statistics,
)
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.features import FrontEnd
from bitfleet._edge.inference.hyperplanes import Hyperplanes
from bitfleet._edge.inference.signal import (
    MAX_CHANNELS,
    MAX_COLUMNS,
    MAX_EXPONENT,
    MAX_HOP,
    MAX_ORIGIN,
    MAX_RATE_HZ,
    MAX_SAMPLES,
    Signal,
)

KEPT = Key("the kept measurements")
POOLS = Key("a measurement's feature")
GAINS = Key("a feature's gain")
SHIFTS = Key("a feature's shift")
CENTRES = Key("a feature's centre")
MASK = Key("the weights' mask")
WEIGHTS = Key("a weight")
THRESHOLDS_SHIFT = Key("the thresholds' shift")
THRESHOLDS = Key("a threshold")


_LATER_BLOCKS: tuple[type[Block], ...] = (Segments, Envelopes, Pairs, Bands)
"""Their fields follow those of `Statistics` in this order, whether or not a front end has the block."""
_HAS_OCTAVES, _HAS_FILTERS = 4, 8  # flags beside the orders of statistics


class WeightsForm(IntFlag):
    """How weights are stored."""

    ODD = 1  # a stored value v is the weight 2v + 1
    MASKED = 2  # a bit for each weight says whether it is stored or is 0
    SEEDED = 4
    CLIPPED = 8  # a limit follows


def needs_version_2(encoder: Encoder) -> bool:
    has_new_block = any(isinstance(block, Octaves | Filters) for block in encoder.front_end.config.blocks)
    is_clipped = encoder.hyperplanes is not None and encoder.hyperplanes.limit < features.FEATURE_LIMIT
    return has_new_block or is_clipped or encoder.projections is not None or encoder.sensor_check is not None


def write_signal(writer: Writer, signal: Signal) -> None:
    for count in signal.window, signal.hop, signal.n_channels:
        writer.uint(count)
    writer.f32(signal.rate_hz)
    writer.array(signal.exponents)
    writer.array(signal.origins)


def read_signal(reader: Reader) -> Signal:
    window = reader.uint("the window's length", 1, MAX_SAMPLES)
    hop = reader.uint("the hop", 1, MAX_HOP)
    count = reader.uint("the number of channels", 1, MAX_COLUMNS if window == 1 else MAX_CHANNELS)
    rate_hz = reader.f32("the sample rate", 0, MAX_RATE_HZ)
    exponents = reader.array("a channel's exponent", count, -MAX_EXPONENT, MAX_EXPONENT)
    origins = reader.array("a channel's origin", count, -MAX_ORIGIN, MAX_ORIGIN)
    return Signal(window, hop, rate_hz, exponents, origins)


def write_front_end(writer: Writer, front_end: FrontEnd) -> None:
    config = front_end.config
    octaves, filters = config.block(Octaves), config.block(Filters)
    writer.uint(
        config.block(Statistics).orders + _HAS_OCTAVES * bool(octaves.levels) + _HAS_FILTERS * bool(filters.filters)
    )
    for block in octaves, *map(config.block, _LATER_BLOCKS), filters:
        if type(block) in _LATER_BLOCKS or block in config.blocks:
            block.write(writer)
    writer.array(front_end.kept)
    writer.uint(len(front_end))
    writer.uint(front_end.is_pooled)
    if front_end.is_pooled:
        writer.array(front_end.pools)
    for values in front_end.gains, front_end.shifts, front_end.centres:
        writer.array(values)


def read_front_end(reader: Reader, signal: Signal) -> FrontEnd:
    form = reader.uint("the front end's form", 0, 2 + _HAS_OCTAVES + _HAS_FILTERS)
    if (orders := form % _HAS_OCTAVES) > 2:
        raise BlobError(f"the orders of statistics must be from 0 to 2, not {orders}")
    given = BlockInput(signal.window, signal.n_channels, scaled=orders > 0)
    octaves = Octaves.read(reader, given) if form & _HAS_OCTAVES else Octaves()
    given = given._replace(window=octaves.remaining(signal.window))
    later = [block_type.read(reader, given) for block_type in _LATER_BLOCKS]
    filters = Filters.read(reader, given) if form & _HAS_FILTERS else Filters()
    config = FeatureConfig.of(octaves, Statistics(orders), *later, filters)
    if (n_measurements := config.count(signal.n_channels)) > features.MAX_MEASUREMENTS:
        raise BlobError(f"a window gives at most {features.MAX_MEASUREMENTS} measurements, not {n_measurements}")
    kept = reader.array(KEPT, n_measurements, 0, 1, np.bool_)
    count = reader.uint("the number of features", 1, int(kept.sum()))
    pooled = reader.uint("the pooling flag", int(count != kept.sum()), 1)
    pools = reader.array(POOLS, kept.sum(), 0, count - 1) if pooled else np.arange(count)
    if (largest := np.bincount(pools).max()) > features.MAX_POOLED:
        raise BlobError(f"a feature pools at most {features.MAX_POOLED} measurements, not {largest}")
    gains = reader.array(GAINS, count, 1, features.MAX_GAIN)
    shifts = reader.array(SHIFTS, count, 0, features.MAX_SHIFT)
    centres = reader.array(CENTRES, count, -features.MAX_CENTRE, features.MAX_CENTRE)
    return FrontEnd(config, kept, pools, gains, shifts, centres)


def write_hyperplanes(writer: Writer, planes: Hyperplanes) -> None:
    writer.uint(len(planes))
    if planes.seed is not None:
        for value in WeightsForm.SEEDED, planes.seed, planes.dither:
            writer.uint(value)
        return
    writer.data += _shortest_weights(planes)
    writer.uint(shift := thresholds_shift(planes))
    writer.array(planes.thresholds >> shift)


def thresholds_shift(planes: Hyperplanes) -> int:
    """The trailing zero bits that all thresholds share, which are stored once."""
    set_bits = int(np.bitwise_or.reduce(planes.thresholds.astype(np.int64)))
    return min(max((set_bits & -set_bits).bit_length() - 1, 0), 30)


def stored_form(planes: Hyperplanes) -> WeightsForm:
    """The form in which a blob stores the weights."""
    return WeightsForm.SEEDED if planes.seed is not None else WeightsForm(_shortest_weights(planes)[0])


def _shortest_weights(planes: Hyperplanes) -> bytearray:
    return min((_pack_weights(planes.weights, planes.limit, masked) for masked in (False, True)), key=len)


def _pack_weights(weights: Ints, limit: int, masked: bool) -> bytearray:
    writer = Writer()
    stored = weights[weights != 0] if masked else weights
    odd, clipped = bool((stored & 1).all()), limit < features.FEATURE_LIMIT
    writer.uint(WeightsForm.ODD * odd + WeightsForm.MASKED * masked + WeightsForm.CLIPPED * clipped)
    if clipped:
        writer.uint(limit)
    if masked:
        writer.array(weights != 0)
    writer.array(stored >> int(odd))
    return writer.data


def read_hyperplanes(reader: Reader, n_features: int) -> Hyperplanes:
    bits = reader.uint("the number of bits", 1, min(hyperplanes.MAX_BITS, hyperplanes.MAX_WEIGHTS // n_features))
    form = WeightsForm(reader.uint("the weights' form", 0, ~WeightsForm.SEEDED))
    if WeightsForm.SEEDED in form:
        if form != WeightsForm.SEEDED:
            raise BlobError("seeded weights take no other flag")
        seed, dither = reader.uint("the seed"), reader.uint("the dither", 0, hyperplanes.MAX_DITHER)
        return Hyperplanes.seeded(bits, n_features, seed, dither)
    weights, limit = np.zeros((bits, n_features), np.int32), features.FEATURE_LIMIT
    if WeightsForm.CLIPPED in form:
        limit = reader.uint("the features' limit", 1, limit - 1)
    odd, mask = int(WeightsForm.ODD in form), np.ones(weights.shape, np.bool_)
    if WeightsForm.MASKED in form:
        mask = reader.array(MASK, weights.size, 0, 1, np.bool_).reshape(weights.shape)
    stored = reader.array(WEIGHTS, mask.sum(), -hyperplanes.MAX_WEIGHT >> odd, hyperplanes.MAX_WEIGHT >> odd)
    weights[mask] = (stored << odd) + odd
    shift = reader.uint(THRESHOLDS_SHIFT, 0, 30)
    thresholds = reader.array(THRESHOLDS, bits, -(1 << 31) >> shift, (1 << 31) - 1 >> shift) << shift
    return Hyperplanes(weights, thresholds, limit=limit)
