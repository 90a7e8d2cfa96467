import re

import numpy as np
import pytest
from jobs import accuracy, blobs, bumps, tones

import bitfleet
from bitfleet._edge import blob
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.codec import PayloadCodec


def trained(job, **options):
    return bitfleet.train(job[0], labels=job[1], **options)


@pytest.mark.parametrize("job", [blobs, tones, bumps])
def test_the_defaults_learn_tabular_data_spectra_and_waveforms(job):
    assert accuracy(trained(job()), job(seed=1)) >= 0.95


@pytest.mark.parametrize(
    ("method", "sensing"),
    [(method, sensing) for method in ("tuned", "counted", "borders") for sensing in ("learned", "random", "gaussian")]
    + [("borders", "none")],
)
def test_every_method_learns_with_every_sensing_and_obeys_its_budget(method, sensing):
    model = trained(blobs(), method=method, sensing=sensing, bits=None if sensing == "none" else 24, flash=700)
    assert len(blob.image(model)) <= 700
    assert accuracy(model, blobs(seed=1)) >= 0.9
    assert model.bits == {"none": 96, "learned": min(model.bits, 24)}.get(sensing, 24)


@pytest.mark.parametrize(
    ("job", "options"),
    [
        (blobs(), {}),
        (blobs(classes=20, columns=40), {"bits": 8}),
        (tones(), {"compact": True}),
        (blobs(), {"method": "counted"}),
        (blobs(), {"sensing": "none"}),
        (blobs(), {"sensing": "random", "bits": 40}),
        (blobs(classes=1), {}),
    ],
)
@pytest.mark.usefixtures("few_filters")
def test_an_impossible_budget_is_refused_with_the_smallest_that_works(job, options):
    with pytest.raises(BitfleetError, match="too small") as refusal:
        trained(job, flash=20, **options)
    min_flash = int(re.search(r"works is (\d+)", str(refusal.value))[1])
    assert len(blob.image(trained(job, flash=min_flash, **options))) <= min_flash
    with pytest.raises(BitfleetError, match=f"works is {min_flash} "):
        trained(job, flash=min_flash - 1, **options)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.usefixtures("few_filters")
def test_the_image_never_exceeds_the_flash(seed):
    rng = np.random.default_rng(seed)
    job = blobs(60, int(rng.integers(2, 12)), int(rng.integers(1, 60)), seed) if seed % 2 else tones(45, 50 + seed)
    flash, bits = int(rng.integers(300, 1500)), int(rng.integers(1, 70))
    model = trained(job, flash=flash, bits=bits, seed=seed)
    assert len(blob.image(model)) <= flash
    assert model.bits <= bits


@pytest.mark.usefixtures("few_filters")
def test_the_same_seed_gives_the_same_bytes_on_any_number_of_cores(monkeypatch):
    packed = []
    for seed, threads in (3, 1), (3, 2), (4, 2):
        monkeypatch.setattr("bitfleet._edge.kernels.parallel.THREADS", threads)
        packed.append(blob.pack(trained(tones(), bits=16, seed=seed)))
    assert packed[0] == packed[1] != packed[2]


def test_a_class_of_five_rows_is_still_learnt():
    rows, labels = blobs(1500, separation=2.0)
    kept = (labels != 2) | (np.arange(len(labels)) < 15)
    rows, model = blobs(300, seed=1, separation=2.0)[0], trained((rows[kept], labels[kept]), bits=16)
    assert (labels[kept] == 2).sum() == 5
    assert (model.predict(rows[2::3]) == 2).mean() >= 0.7


def test_sharp_rules_are_found_beside_a_very_rare_class():
    def job(seed):
        rows = np.random.default_rng(seed).integers(0, 200, (6000, 6)).astype(float)
        return rows, np.where(rows[:, 5] + rows[:, 4] < 8, 3, (rows[:, 0] > 77) * (1 + (rows[:, 1] > 130)))

    assert accuracy(trained(job(0), bits=8, flash=500), job(1)) >= 0.997


@pytest.mark.parametrize(
    "names", [["歩く", "бег", "a,b\n=1"], [3, 7, 42], ["10", "2", "1"], [-1.5, 0.25, 1e20], [2**40, -5, 0]]
)
def test_labels_keep_their_values_and_types(names, tmp_path):
    rows, labels = blobs(45)
    trained((rows, np.array(names)[labels]), bits=8, output=tmp_path / "m.bfm")
    predicted = bitfleet.load(tmp_path / "m.bfm").predict(rows[:3]).tolist()
    assert predicted == names
    assert list(map(type, predicted)) == list(map(type, names))


def test_confidence_is_calibrated_where_classes_overlap():
    model, (rows, labels) = trained(blobs(1200, separation=0.7), bits=16), blobs(4000, seed=1, separation=0.7)
    chosen, confidences = model.decide(model.encode(rows))
    assert 0.6 < (chosen == labels).mean() < 0.9
    assert confidences.mean() == pytest.approx((chosen == labels).mean(), abs=0.04)


def test_validation_by_group_exposes_a_model_that_only_memorises_its_subjects():
    rows, subjects = blobs(240, classes=24, columns=24)
    labels = subjects % 2
    assert bitfleet.train_and_validate(rows, labels=labels, bits=32).scores.accuracy > 0.95
    assert bitfleet.train_and_validate(rows, labels=labels, groups=subjects, bits=32).scores.accuracy < 0.75


def test_a_kept_encoder_keeps_its_id_and_learns_different_classes():
    rows, labels = blobs()
    first = trained((rows, labels))
    second = trained((rows, np.where(labels == 1, "yes", "no")), encoder=first)
    assert PayloadCodec(second).encoder_id == PayloadCodec(first).encoder_id
    assert second.predict(blobs(seed=1)[0][:3]).tolist() == ["no", "yes", "no"]


def test_an_option_that_only_one_method_has_selects_that_method():
    assert (
        trained(blobs(), levels=3, sensing="random", bits=16).tree.flat.widths.tolist()
        == np.repeat([1, 2, 3], 16).tolist()
    )
    assert trained(blobs(), sampling="plain", sensing="random", bits=16).tree.flat is None


def test_two_rows_train_without_validation():
    training = bitfleet.train_and_validate([[0.0, 1.0], [5.0, -1.0]], labels=["a", "b"])
    assert training.scores is None
    assert training.model.predict([[0.0, 1.0], [5.0, -1.0]]).tolist() == ["a", "b"]


def test_constant_tiny_and_offset_columns_do_no_harm():
    def distorted(rows):
        return np.column_stack([rows[:, :3] * 1e-6, rows[:, 3:] + 1e4, np.full(len(rows), 7.0)])

    model = trained((distorted(blobs()[0]), blobs()[1]), bits=16)
    assert accuracy(model, (distorted(blobs(seed=1)[0]), blobs(seed=1)[1])) >= 0.95


@pytest.mark.parametrize(
    ("job", "options", "cause"),
    [
        ((np.full((4, 2), np.nan), [0, 1, 0, 1]), {}, "NaN"),
        ((np.zeros((4, 2)), [0, 1]), {}, "4 windows need as many labels"),
        ((np.zeros((2, 2)), [0, None]), {}, "row 1 of the labels is missing"),
        ((np.zeros((0, 2)), []), {}, "no labelled windows"),
        ((np.zeros((257, 2)), np.arange(257)), {}, "at most 256 classes"),
        ((np.zeros((2, 4097, 1)), [0, 1]), {}, "1 to 4096 samples"),
        ((np.zeros((2, 8, 65)), [0, 1]), {}, "1 to 64 channels"),
        (blobs(), {"bits": 4097}, "from 1 to 4096"),
        (blobs(), {"flash": "lots"}, "a size such as"),
        (blobs(), {"bitz": 8}, "no option bitz"),
        (blobs(), {"sensing": "none", "method": "tuned"}, "use --method borders"),
        (blobs(), {"levels": 3, "method": "tuned"}, "--levels is for --method counted"),
    ],
)
def test_bad_input_is_refused_with_its_cause(job, options, cause):
    with pytest.raises(BitfleetError, match=cause):
        trained(job, **options)
