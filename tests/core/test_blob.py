from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import random_model, random_tables, random_windows

from bitfleet._edge import blob
from bitfleet._edge.blob.container import Section, join, split
from bitfleet._edge.blob.tables import TablesForm, read_tables, write_tables
from bitfleet._edge.errors import BitfleetError, BlobError
from bitfleet._edge.fields import Reader, Writer
from bitfleet._edge.inference.blocks import FeatureConfig
from bitfleet._edge.inference.features import FrontEnd
from bitfleet._edge.inference.hyperplanes import Hyperplanes
from bitfleet._edge.inference.signal import Signal
from bitfleet._edge.inference.tables import Tables
from bitfleet._edge.inference.tree import Tree


def any_model(seed):
    sensing = ["learned", "random"][seed % 2]
    model = random_model(seed, sensing=sensing, window=[1, 7, 64][seed % 3], pooled=seed % 5 == 0, bits=20)
    return replace(model, tree=Tree.from_tables(random_tables(seed, bits=20, sparse=seed % 4 == 1)))


@given(st.lists(st.integers(-(1 << 30), (1 << 30) - 1), max_size=40), st.integers(0, 31))
def test_a_bit_packed_array_of_any_width_round_trips(values, shift):
    values, writer = np.array(values, np.int64) >> shift, Writer()
    writer.array(values)
    assert Reader(bytes(writer.data)).array("it", len(values), -(1 << 30), 1 << 30).tolist() == values.tolist()


@pytest.mark.parametrize("seed", range(20))
def test_a_model_round_trips_with_the_same_bytes_and_predictions(seed):
    model = any_model(seed)
    restored, windows = blob.unpack(blob.pack(model)), random_windows(model, 20)
    assert blob.pack(restored) == blob.pack(model)
    assert (restored.predict_proba(windows) == model.predict_proba(windows)).all()


@pytest.mark.parametrize(
    "classes",
    [(3, 7, 42), ("10", "2", "1"), ("歩く", "бег", "a/b #"), (0.5, 1.0, -2e-9), (False, True), (-(1 << 63), 0)],
)
def test_labels_keep_their_values_and_types(classes):
    restored = blob.unpack(blob.pack(random_model(classes=classes))).classes
    assert [(label, type(label)) for label in restored] == [(label, type(label)) for label in classes]


def test_the_device_image_is_a_blob_that_starts_the_file():
    model = replace(random_model(), amplitude_quantiles=np.ones((3, 3), np.float32), earlier_classes=(("a", "b"),))
    image, whole = blob.image(model), blob.pack(model)
    assert whole.startswith(image)
    assert blob.unpack(image).amplitude_quantiles is None
    assert blob.unpack(whole).earlier_classes == (("a", "b"),)


def test_every_truncation_and_every_flipped_bit_is_refused():
    model = replace(random_model(bits=8), amplitude_quantiles=np.ones((1, 3), np.float32))
    data = blob.pack(model)
    for length in set(range(len(data))) - {len(blob.image(model))}:
        with pytest.raises(BlobError, match="cut short"):
            blob.unpack(data[:length])
    for bit in range(8 * len(data)):
        with pytest.raises(BlobError):
            blob.unpack(data[: bit // 8] + bytes([data[bit // 8] ^ 1 << bit % 8]) + data[bit // 8 + 1 :])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"PK\x03\x04 a zip file", "not a bitfleet model"),
        (b"BFM\x03" + bytes(40), "version 3.*upgrade"),
        (blob.pack(random_model()) + b"\n", "follows"),
        (blob.image(random_model(), classifier=False), "only an encoder"),
        (join({Section.SIGNAL: b"", 99: b""}), "type 99"),
    ],
    ids=["foreign", "newer", "trailing", "encoder", "unknown"],
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, data, cause):
    (tmp_path / "m.bfm").write_bytes(data)
    with pytest.raises(BlobError, match=rf"m\.bfm: .*{cause}"):
        blob.load(tmp_path / "m.bfm")


@settings(max_examples=400)
@given(
    st.integers(0, 11),
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 60), st.integers(0, 255)), min_size=1, max_size=3),
)
def test_a_damaged_blob_with_a_valid_crc_is_refused_or_runs(seed, edits):
    sections = [(key, bytearray(data)) for key, data in split(memoryview(blob.pack(any_model(seed))))[0].items()]
    for which, at, value in edits:
        data = sections[which][1]
        data[at % len(data)] = value
    try:
        model = blob.unpack(join(dict(sections)))
    except BlobError:
        return
    assert model.classify(model.encoder.encode(random_windows(model, 3))[0]).max() < len(model.classes)


def minimal_model(*, window=1, channels=1, bits=1, classes=2, tables=1, name=1, weight=1, cell=0, tap=0, pool=1):
    """The smallest possible model, except for the sizes that are given."""
    channels, ones = max(channels, pool), np.ones(tables, int)
    signal = Signal(window, 1, 0.0, np.zeros(channels, int), np.zeros(channels, int))
    front_end = FrontEnd(FeatureConfig.of(), np.arange(channels) < pool, np.zeros(pool, int), *np.ones((3, 1), int))
    planes = Hyperplanes(np.full((bits, 1), weight), np.zeros(bits, int))
    tree = Tree.from_tables(Tables(ones, tap * ones, np.full((2 * tables, classes), cell), np.zeros(classes, int), 1.0))
    model = random_model()
    encoder = replace(model.encoder, signal=signal, front_end=front_end, hyperplanes=planes)
    return replace(model, encoder=encoder, classes=("x" * name, *map(str, range(classes - 1))), tree=tree)


@pytest.mark.parametrize(
    ("size", "limit"),
    {
        "window": 4096,
        "channels": 4096,
        "bits": 4096,
        "classes": 256,
        "tables": 65536,
        "name": 255,
        "weight": 127,
        "cell": 16384,
        "tap": 0,
        "pool": 32,
    }.items(),
)
def test_each_limit_is_accepted_and_one_over_is_refused(size, limit):
    model = blob.unpack(blob.pack(minimal_model(**{size: limit})))
    assert model.classify(model.encoder.encode(random_windows(model, 2))[0]).tolist() == [0, 0]
    with pytest.raises(BlobError, match=str(limit)):
        blob.unpack(blob.pack(minimal_model(**{size: limit + 1})))


def test_a_few_bytes_cannot_ask_for_a_gigabyte_of_tables():
    writer = Writer()
    write_tables(writer, Tables(np.array([28]), np.zeros(28, int), np.zeros((0, 1), int), np.zeros(1, int), 1.0))
    with pytest.raises(BlobError, match="no cells"):
        read_tables(Reader(bytes([TablesForm.RELATIVE]) + writer.data[1:]), 8, 1)


def test_an_integer_label_beyond_64_bits_is_refused():
    assert blob.unpack(blob.pack(random_model(classes=(-(2**63), 2**64 - 1)))).classes == (-(2**63), 2**64 - 1)
    with pytest.raises(BlobError, match="64 bits"):
        blob.unpack(blob.pack(random_model(classes=(0, 2**64))))


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path):
    blob.save(random_model(), tmp_path / "m.bfm")
    with suppress(BlobError):
        blob.save(minimal_model(bits=4097), tmp_path / "m.bfm")
    assert [path.name for path in tmp_path.iterdir()] == ["m.bfm"]
    assert blob.load(tmp_path / "m.bfm").bits == 32
    with pytest.raises(BitfleetError, match="no folder"):
        blob.save(random_model(), tmp_path / "absent" / "m.bfm")
