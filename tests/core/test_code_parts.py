"""Quantised projections and the sensor check, against the formulas of docs/blob.md."""

from dataclasses import replace

import numpy as np
import pytest
from models import random_model, random_samples
from version_2 import random_check, random_projections, version_2_model

from bitfleet._edge import blob
from bitfleet._edge.errors import BlobError, FrameError
from bitfleet._edge.inference.blocks import FeatureConfig, Statistics
from bitfleet._edge.inference.sensor_check import Cause, SensorCheck, causes
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import Frame, FrameKind

PLAIN = random_model(bits=13, config=FeatureConfig.of(Statistics(1)))
BOUNDS = np.array([8, 8, 0]), np.array([14, 14, 14])


def with_parts(model=PLAIN, **parts):
    return replace(model, encoder=replace(model.encoder, **parts))


def checked(lows=BOUNDS[0], highs=BOUNDS[1], *, names_causes=True):
    return with_parts(sensor_check=SensorCheck.without_detectors(lows, highs, names_causes=names_causes))


def codes_of(model, samples):
    return model.encoder.codes(model.encoder.features(np.asarray(samples, np.int16)))


def square_waves(*amplitudes, levels=0):
    """One window. Its 16 pairs of samples give a channel of amplitude 2 ** k an activity of k + 5 octaves."""
    return np.outer(np.arange(32) % 2 * 2 - 1, amplitudes) + levels


@pytest.mark.parametrize("seed", range(12))
def test_a_value_counts_the_edges_that_its_projection_reaches_and_is_sent_as_a_gray_code(seed):
    part = random_projections(np.random.default_rng(seed), PLAIN.encoder)
    model, samples = with_parts(projections=part), random_samples(PLAIN.encoder.signal, 16, 0)
    sums = PLAIN.encoder.features(samples)[:, : part.weights.shape[1]].clip(-part.limit, part.limit) @ part.weights.T
    sums = np.c_[sums[:, : len(part) - 1], abs(sums[:, len(part) - 1 :] - part.centres).sum(axis=1)]
    values, codes = (sums[..., None] >= part.edges).sum(axis=2), codes_of(model, samples)
    gray = ((values ^ values >> 1)[..., None] >> np.arange(part.width) & 1).reshape(16, -1)
    signs = np.unpackbits(codes_of(PLAIN, samples), axis=1, count=13, bitorder="little")
    assert (codes == np.packbits(np.c_[signs, gray], axis=1, bitorder="little")).all()
    assert (model.embedding(codes) == np.c_[signs / 2, values]).all()


@pytest.mark.parametrize(
    ("window", "words"),
    [
        (square_waves(8, 512, 64), None),
        (square_waves(64, 64, 0), None),
        (square_waves(64, 0, 64), "channel c1 is flat"),
        (square_waves(64, 7, 64), "channel c1 varies far less"),
        (square_waves(64, 64, 1024), "channel c2 varies far more"),
        (square_waves(64, 64, 0, levels=[0, 0, -32768]), "channel c2 is at the end of its range"),
        (square_waves(2000, 0, 64), "channel c1 is flat"),
    ],
)
def test_a_fault_names_its_cause_and_its_channel_in_every_kind_of_frame(window, words):
    model = blob.unpack(blob.pack(checked()))
    codec, (fault,) = PayloadCodec(model), model.faults(codes_of(model, [window]))
    assert fault == 0 if words is None else words in model.fault_text(fault)
    for kind in FrameKind.BITS, FrameKind.FEATURES, FrameKind.RAW, FrameKind.LABEL:
        frame = Frame(kind, codec.id(kind), 0, codec.write(kind, window[None].astype(np.int16))[1])
        faults = codec.label_faults(frame) if kind == FrameKind.LABEL else model.faults(codec.codes(frame))
        assert list(faults) == [fault]
    assert (codec.labels(frame) == ["unknown"]) == bool(fault)


def test_a_check_of_one_bit_reports_every_fault_without_its_cause():
    model = checked(names_causes=False)
    faults = model.faults(codes_of(model, [square_waves(64, 64, 64), square_waves(64, 0, 64)]))
    assert (model.bits, faults.tolist()) == (14, [0, 1])
    assert "unlike any in training" in model.fault_text(1)


def test_a_channel_that_is_not_checked_may_hold_anything():
    model = checked(highs=np.array([14, 0, 14]))
    assert not model.faults(codes_of(model, [square_waves(64, 0, 64, levels=[0, 32767, 0])])).any()
    assert any("does not check channel c1" in sentence for sentence in model.blind_spots())
    assert any("accepts a flat signal on channel c2" in sentence for sentence in model.blind_spots())


def test_a_class_excuses_only_its_own_causes():
    model = checked()
    codes = codes_of(model, [square_waves(64, 64, 1024), square_waves(64, 0, 64)])
    loud_class = np.arange(4) == model.classify(codes)[0]
    for excused, expected in (loud_class, [0, Cause.FLAT]), (~loud_class, [Cause.LOUD, Cause.FLAT]):
        restored = blob.unpack(blob.image(replace(model, excused=excused << Cause.LOUD)))
        assert causes(restored.faults(codes)).tolist() == expected
        assert PayloadCodec(restored).digests == PayloadCodec(model).digests


def test_the_generated_models_show_every_cause_so_the_parity_tests_cover_them():
    models = [model for model in map(version_2_model, range(60)) if model.encoder.sensor_check]
    windows = [
        np.r_[random_samples(model.encoder.signal, 8), random_samples(model.encoder.signal, 1) * 0 + 32767]
        for model in models
    ]
    found = np.concatenate(
        [causes(model.encoder.faults(codes_of(model, each))) for model, each in zip(models, windows, strict=True)]
    )
    assert set(found) == {0, *Cause}


def test_each_part_changes_the_frames_id():
    rng = np.random.default_rng(0)
    parts = [
        {"projections": random_projections(rng, PLAIN.encoder)},
        {"sensor_check": random_check(rng, PLAIN.encoder)},
    ]
    models = [
        PLAIN,
        checked(),
        checked(names_causes=False),
        checked(highs=BOUNDS[1] + 1),
        *(with_parts(**each) for each in parts),
    ]
    assert len({PayloadCodec(model).encoder_id for model in models}) == len(models)


def test_a_label_beyond_the_last_fault_is_refused():
    codec = PayloadCodec(checked())
    frame = Frame(FrameKind.LABEL, codec.id(FrameKind.LABEL), 0, bytes([3, 4, 18]))
    assert codec.label_faults(frame) == [0, 1, 15]
    with pytest.raises(FrameError, match="names class 19"):
        codec.labels(frame._replace(body=bytes([19])))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (checked(highs=BOUNDS[1] + 18), "most activity"),
        (replace(PLAIN, excused=np.ones(4, int)), "no sensor check"),
        (with_parts(random_model(classes=range(242)), sensor_check=checked().encoder.sensor_check), "241 classes"),
        (with_parts(random_model(window=1), sensor_check=checked().encoder.sensor_check), "several samples"),
    ],
)
def test_a_part_that_breaks_a_rule_is_refused_by_name(model, cause):
    with pytest.raises(BlobError, match=cause):
        blob.unpack(blob.pack(model))


def test_channels_with_no_names_are_counted_from_one():
    model = checked()
    unnamed = replace(model, encoder=replace(model.encoder, signal=replace(model.encoder.signal, channels=())))
    assert "channel 2 is flat" in unnamed.fault_text(*model.faults(codes_of(model, [square_waves(64, 0, 64)])))
