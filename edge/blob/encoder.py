"""The sections that make up an encoder: signal, front end and hyperplanes."""

from enum import IntFlag
from itertools import chain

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
from bitfleet._edge.inference.signal import MAX_CHANNELS, MAX_COLUMNS, MAX_EXPONENT, MAX_ORIGIN, MAX_SAMPLES, Signal

KEPT = Key("the kept measurements")
POOLS = Key("a measurement's feature")
GAINS = Key("a feature's gain")
SHIFTS = Key("a feature's shift")
CENTRES = Key("a feature's centre")
# Each of these has a key for the wide hyperplanes, and one for the narrow ones.
WEIGHTS_FORM = Key("the weights' form"), Key("the narrow hyperplanes' form")
MASK = Key("the weights' mask"), Key("the narrow hyperplanes' mask")
WEIGHTS = Key("a weight"), Key("a narrow hyperplane's weight")
THRESHOLDS_SHIFT = Key("the thresholds' shift")
THRESHOLDS = Key("a threshold")

MAX_HOP = 1 << 30

_LATER_BLOCKS: tuple[type[Block], ...] = (Segments, Envelopes, Pairs, Bands)
"""Their fields follow those of `Statistics` in this order, whether or not a front end has the block."""
_HAS_OCTAVES, _HAS_FILTERS = 4, 8  # flags beside the orders of statistics


class WeightsForm(IntFlag):
    """How weights are stored."""

    ODD = 1  # a stored value v is the weight 2v + 1
    MASKED = 2  # a bit for each weight says whether it is stored or is 0
    SEEDED = 4
    SPLIT = 8  # narrow hyperplanes follow
    CLIPPED = 16  # a limit follows


def needs_version_2(encoder: Encoder) -> bool:
    has_new_block = any(isinstance(block, Octaves | Filters) for block in encoder.front_end.config.blocks)
    return has_new_block or (encoder.hyperplanes is not None and bool(_form_fields(encoder.hyperplanes)))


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
    rate_hz = reader.f32("the sample rate", 0, 1e12)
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
    for packed in _packed_parts(planes):
        writer.data += packed
    writer.uint(shift := thresholds_shift(planes))
    writer.array(planes.thresholds >> shift)


def thresholds_shift(planes: Hyperplanes) -> int:
    """The trailing zero bits that all thresholds share, which are stored once."""
    set_bits = int(np.bitwise_or.reduce(planes.thresholds.astype(np.int64)))
    return min(max((set_bits & -set_bits).bit_length() - 1, 0), 30)


def stored_forms(planes: Hyperplanes) -> list[WeightsForm]:
    """The form in which a blob stores each of the `parts`."""
    return [WeightsForm.SEEDED] if planes.seed is not None else [WeightsForm(each[0]) for each in _packed_parts(planes)]


def _packed_parts(planes: Hyperplanes) -> list[bytearray]:
    return [
        min((_pack_weights(part, fields, masked) for masked in (False, True)), key=len)
        for part, fields in zip(planes.parts, (_form_fields(planes), {}), strict=False)
    ]


def _form_fields(planes: Hyperplanes) -> dict[WeightsForm, tuple[int, ...]]:
    """The flags that only version 2 has, each with the fields that follow the form."""
    split = {WeightsForm.SPLIT: planes.narrow} if any(planes.narrow) else {}
    return split | ({WeightsForm.CLIPPED: (planes.limit,)} if planes.limit < features.FEATURE_LIMIT else {})


def _pack_weights(weights: Ints, fields: dict[WeightsForm, tuple[int, ...]], masked: bool) -> bytearray:
    writer = Writer()
    stored = weights[weights != 0] if masked else weights
    odd = bool((stored & 1).all())
    writer.uint(WeightsForm.ODD * odd + WeightsForm.MASKED * masked + sum(fields))
    for value in chain(*fields.values()):
        writer.uint(value)
    if masked:
        writer.array(weights != 0)
    writer.array(stored >> int(odd))
    return writer.data


def read_hyperplanes(reader: Reader, n_features: int) -> Hyperplanes:
    bits = reader.uint("the number of bits", 1, min(hyperplanes.MAX_BITS, hyperplanes.MAX_WEIGHTS // n_features))
    form = WeightsForm(reader.uint(WEIGHTS_FORM[0], 0, ~WeightsForm.SEEDED))
    if WeightsForm.SEEDED in form:
        if form != WeightsForm.SEEDED:
            raise BlobError("seeded weights take no other flag")
        seed, dither = reader.uint("the seed"), reader.uint("the dither", 0, hyperplanes.MAX_DITHER)
        return Hyperplanes.seeded(bits, n_features, seed, dither)
    weights, narrow = np.zeros((bits, n_features), np.int32), (0, 0)
    if WeightsForm.SPLIT in form:
        narrow = reader.uint("the narrow hyperplanes", 1, bits - 1), reader.uint("their features", 1, n_features)
    limit = features.FEATURE_LIMIT
    if WeightsForm.CLIPPED in form:
        limit = reader.uint("the features' limit", 1, limit - 1)
    _read_weights(reader, 0, form, weights[: bits - narrow[0]])
    if WeightsForm.SPLIT in form:
        form = WeightsForm(reader.uint(WEIGHTS_FORM[1], 0, WeightsForm.MASKED | WeightsForm.ODD))
        _read_weights(reader, 1, form, weights[bits - narrow[0] :, : narrow[1]])
    shift = reader.uint(THRESHOLDS_SHIFT, 0, 30)
    thresholds = reader.array(THRESHOLDS, bits, -(1 << 31) >> shift, (1 << 31) - 1 >> shift) << shift
    return Hyperplanes(weights, thresholds, narrow=narrow, limit=limit)


def _read_weights(reader: Reader, part: int, form: WeightsForm, weights: Ints) -> None:
    """Fill in the weights of the wide or of the narrow hyperplanes."""
    odd, mask = int(WeightsForm.ODD in form), np.ones(weights.shape, np.bool_)
    if WeightsForm.MASKED in form:
        mask = reader.array(MASK[part], weights.size, 0, 1, np.bool_).reshape(weights.shape)
    stored = reader.array(WEIGHTS[part], mask.sum(), -hyperplanes.MAX_WEIGHT >> odd, hyperplanes.MAX_WEIGHT >> odd)
    weights[mask] = (stored << odd) + odd
