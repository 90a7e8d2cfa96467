import json
from dataclasses import replace

import numpy as np
import pytest
from recordings import frames_of, raw_frames, received_from, save

import bitfleet
from bitfleet._edge import blob
from bitfleet._edge.inference.novelty import Exemplars
from bitfleet._edge.inference.tables import Tables
from bitfleet._edge.inference.tree import Tree
from bitfleet._edge.learn.incremental.exemplars import max_exemplars
from bitfleet._edge.learn.incremental.teach import _favouring_new, teach_codes
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import Frame, FrameKind


def accuracy(model, data):
    return np.mean(model.predict(data.windows) == data.labels)


def upside_down(data):
    return replace(data, windows=data.windows * [1, -1, -1, 1, -1, -1])


def taught_from(model, windows, labels, **options):
    return bitfleet.teach(model, model.encode(windows), labels=np.broadcast_to(labels, len(windows)), **options)


@pytest.fixture
def shaken(model, shaking, tmp_path):
    """The path of a recording of 50 windows that are labelled "shaking"."""
    return save(tmp_path / "shaken.bfr", received_from("d", frames_of(model, model.encode(shaking[:50]))), "shaking")


def test_a_class_is_added_and_the_old_ones_and_their_frames_still_work(cli, demo_blob, model, shaken, shaking, unseen):
    result = cli("teach", demo_blob, shaken, "-o", path := shaken.with_name("new.bfm"), "--json")
    new, summary = bitfleet.load(path), json.loads(result.stdout)
    assert new.classes == (*model.classes, "shaking")
    assert np.mean(new.predict(shaking[50:]) == "shaking") > 0.95
    assert np.mean(new.novelty(new.encode(shaking[50:])) > 1) < 0.1
    assert accuracy(new, unseen) > accuracy(model, unseen) - 0.03
    assert blob.image(new, classifier=False) == blob.image(model, classifier=False)
    assert PayloadCodec(new).labels(Frame(FrameKind.LABEL, PayloadCodec(model).id(FrameKind.LABEL), 0, b"\2")) == [
        model.classes[2]
    ]
    assert summary["added"] == ["shaking"]
    assert (summary["recorded"]["before"]["accuracy"], summary["recorded"]["after"]["windows"]) == (0, 50)
    assert summary["recorded"]["after"]["accuracy"] > 0.9
    assert summary["remembered"]["after"]["windows"] == len(model.exemplars.codes)


@pytest.mark.parametrize(("lead", "raised"), [(50, 7), (4, 3), (-5, 0)])
def test_a_new_class_is_favoured_only_as_far_as_the_old_ones_leave_room(lead, raised):
    tables = Tables(np.array([1]), np.array([0]), np.array([[lead, 0], [0, 9]], np.int16), np.zeros(2, np.int32), 0.1)
    labels = np.arange(100) % 2
    examples = Exemplars(labels[:, None].astype(np.uint8), labels, 1.0)
    assert _favouring_new(tables, examples, 1).bias.tolist() == [0, raised]


def test_an_overconfident_model_learns_as_well(model, shaking):
    overconfident = replace(model, tree=Tree.from_tables(replace(model.tree.flat, scale=100 * model.tree.flat.scale)))
    assert np.mean(taught_from(overconfident, shaking[:50], "shaking").model.predict(shaking[50:]) == "shaking") > 0.95


def test_before_and_after_are_shown_and_a_second_run_gives_the_same_bytes(cli, demo_blob, shaken):
    paths = [shaken.with_name(name) for name in ("a.bfm", "b.bfm")]
    lines = [line.split() for path in paths for line in cli("teach", demo_blob, shaken, "-o", path).stdout.splitlines()]
    assert lines[1][-3:] == ["windows", "before", "after"]
    assert lines[2][:3] == ["shaking", "50", "0.0%"]
    assert paths[0].read_bytes() == paths[1].read_bytes()


def test_a_model_adapts_to_a_site_that_wears_the_watch_another_way(model, seen, unseen):
    site = upside_down(seen.take(np.arange(0, len(seen), 3)))
    taught = taught_from(model, site.windows, site.labels, groups=site.groups)
    assert (taught.added, taught.model.classes) == ((), model.classes)
    assert accuracy(taught.model, upside_down(unseen)) > accuracy(model, upside_down(unseen)) + 0.08
    assert accuracy(taught.model, unseen) > accuracy(model, unseen) - 0.06


def test_teaching_afresh_uses_the_same_encoder_for_different_classes(model, seen, unseen):
    seen_labels, unseen_labels = (
        np.where(np.char.endswith(data.labels, "rotation"), "turns", "lifts") for data in (seen, unseen)
    )
    taught = taught_from(model, seen.windows, seen_labels, groups=seen.groups, afresh=True)
    assert (set(taught.model.classes), taught.remembered) == ({"turns", "lifts"}, None)
    assert np.mean(taught.model.predict(unseen.windows) == unseen_labels) > 0.85


def test_teach_warns_of_a_known_class_under_a_new_name(cli, demo_blob, model, seen, tmp_path):
    codes = model.encode(seen.windows[seen.labels == "pendulum"])
    path = save(tmp_path / "r.bfr", received_from("d", frames_of(model, codes)), "swinging")
    assert "lowered the recall of pendulum" in cli("teach", demo_blob, path, "-o", tmp_path / "m.bfm").stderr


def test_a_label_in_another_letter_case_is_the_models_class(model, unseen, tmp_path):
    codes = model.encode(unseen.windows[unseen.labels == "pendulum"])
    path = save(tmp_path / "r.bfr", received_from("d", frames_of(model, codes)), "Pendulum")
    assert bitfleet.teach(model, path).model.classes == model.classes


def test_a_recording_is_relabelled_and_a_wildcard_leaves_its_unlabelled_windows_out(model, shaking, shaken, tmp_path):
    unlabelled = save(tmp_path / "r.bfr", received_from("e", frames_of(model, model.encode(shaking[50:70]))))
    taught = bitfleet.teach(model, [shaken, unlabelled], relabel="*=tremor")
    assert (list(taught.added), taught.recorded.after.windows) == (["tremor"], 50)


@pytest.mark.parametrize(("options", "message"), [({"rate": 5}, "--rate does not apply"), ({"groups": [1]}, "array")])
def test_an_option_that_a_recording_cannot_use_is_refused(model, shaken, options, message):
    with pytest.raises(bitfleet.BitfleetError, match=message):
        bitfleet.teach(model, shaken, **options)


def test_repeated_teaching_forgets_nothing_and_does_not_grow_the_model(model, seen, unseen, shaking):
    taught_model = taught_from(model, shaking[:50], "shaking").model
    tables = len(taught_model.tree.flat)
    for _ in range(3):
        taught_model = taught_from(taught_model, seen.windows, seen.labels).model
    assert (len(taught_model.tree.flat), len(taught_model.exemplars.codes)) == (tables, max_exemplars(model.encoder))
    assert np.mean(taught_model.predict(shaking[50:]) == "shaking") > 0.95
    assert accuracy(taught_model, unseen) > accuracy(model, unseen) - 0.04


def test_codes_raw_frames_and_data_files_teach_the_same_model(model, shaking, shaken, tmp_path):
    raw = save(tmp_path / "raw.bfr", received_from("d", raw_frames(model, shaking[:50])), "shaking")
    np.savez(tmp_path / "data.npz", X=shaking[:50], y=["shaking"] * 50)
    blobs = {blob.pack(bitfleet.teach(model, path).model) for path in (shaken, raw, tmp_path / "data.npz")}
    assert len(blobs) == 1


def test_a_model_of_one_class_learns_its_first_fault(one_class_model, shaking, unseen):
    new = taught_from(one_class_model, shaking[:50], "shaking").model
    assert np.mean(new.predict(shaking[50:]) == "shaking") > 0.95
    assert accuracy(new, unseen.take(unseen.labels == "abduction")) > 0.95


def test_a_model_of_one_class_still_detects_anomalies_after_its_oldest_rounds_are_merged(one_class_model, shaking):
    new = taught_from(one_class_model, shaking[:20], "shaking").model
    rounds = np.where(new.exemplars.labels == 1, np.resize([1, 511], len(new.exemplars.labels)), 0)
    again = taught_from(replace(new, exemplars=replace(new.exemplars, rounds=rounds)), shaking[20:40], "shaking").model
    assert again.exemplars.rounds.max() == 511
    assert again.detects_anomalies


def test_progress_is_reported_up_to_the_end(one_class_model, shaking):
    shares, codes = [], one_class_model.encode(shaking[:20])
    teach_codes(one_class_model, codes, np.full(20, "shaking"), progress=lambda _, done: shares.append(done))
    assert sorted(shares) == pytest.approx(np.linspace(0, 1, 6))


def test_a_model_of_one_class_learns_what_is_normal_at_another_site(one_class_model, shaking):
    new = taught_from(one_class_model, shaking[:50], "abduction").model
    assert np.mean(one_class_model.predict(shaking[50:]) == "unknown") > 0.9
    assert np.mean(new.predict(shaking[50:]) == "abduction") > 0.9


@pytest.mark.parametrize(
    "options", [{"method": "counted", "sensing": "random", "bits": 48}, {"sensing": "none"}, {"bits": 13, "flash": 400}]
)
def test_every_kind_of_model_can_be_taught(options):
    rng = np.random.default_rng(0)
    labels = np.tile(np.arange(4), 40)
    rows = np.array([[4, 0, 0], [0, 4, 0], [-4, 0, 0], [0, -4, 0]])[labels] + rng.normal(0, 0.4, (160, 3))
    old = bitfleet.train(rows[labels < 3], labels=labels[labels < 3], **options)
    new = taught_from(old, rows[labels == 3][:20], 3).model
    assert new.classes == (0, 1, 2, 3)
    assert np.mean(new.predict(rows) == labels) > 0.9


@pytest.mark.parametrize(
    ("label", "count", "message"),
    [("", 9, "no window has a label"), ("new", 4, "needs 5 windows"), ("unknown", 9, "state of an unfamiliar")],
)
def test_a_teaching_round_that_cannot_work_is_refused(cli, demo_blob, model, tmp_path, label, count, message):
    path = save(tmp_path / "r.bfr", received_from("d", frames_of(model, model.exemplars.codes[:count])), label)
    result = cli("teach", demo_blob, path, "-o", tmp_path / "m.bfm")
    assert (result.exit_code, message in result.stderr, (tmp_path / "m.bfm").exists()) == (2, True, False)


def test_a_wrong_model_or_output_is_refused(model, one_class_model, shaken, tmp_path):
    blob.save(model, saved := tmp_path / "m.bfm")
    for arguments, message in [
        ((one_class_model, shaken), "not from this model's encoder"),
        ((blob.unpack(blob.image(model)), shaken), "has no exemplars"),
        ((saved, shaken, shaken), "would be lost"),
    ]:
        with pytest.raises(bitfleet.BitfleetError, match=message):
            bitfleet.teach(*arguments)


def test_a_model_is_taught_in_place_and_a_teaching_that_would_drop_a_served_class_stops(cli, demo_blob, shaken):
    served = shaken.with_name("served.bfm")
    assert cli("teach", demo_blob, shaken, "-o", served).exit_code == 0
    first, stirred = served.read_bytes(), shaken.with_name("stirred.bfr")
    bitfleet.record(stirred, source=shaken, label="stirring")
    refusal = cli("teach", demo_blob, stirred, "-o", served)
    assert (refusal.exit_code, served.read_bytes()) == (2, first)
    assert "would lose 1 class: shaking" in refusal.stderr
    assert cli("teach", served, stirred, "-o", served).exit_code == 0
    assert cli("teach", demo_blob, stirred, "-o", served, "--drop-classes").exit_code == 0
    assert [version.classes[7:] for version in bitfleet.models(served)] == [
        ("stirring",),
        ("shaking", "stirring"),
        ("shaking",),
    ]


@pytest.mark.parametrize("spans", ["file,first_row,last_row,label\nlog,1281,5120,shaking\n", "25.6\t102.39\tshaking\n"])
def test_spans_label_the_rows_of_a_data_file(cli, demo_blob, model, seen, shaking, tmp_path, spans):
    samples = np.vstack([*seen.windows[:10], *shaking[:30]])
    rows = np.column_stack([np.arange(len(samples)) / 50, samples])
    np.savetxt(tmp_path / "log.csv", rows, "%.4f", ",", header=",".join(["t", *seen.channels]), comments="")
    (labels := tmp_path / "spans.csv").write_text(spans)
    result = cli("teach", demo_blob, tmp_path, "--labels", labels, "-o", tmp_path / "new.bfm")
    new = bitfleet.load(tmp_path / "new.bfm")
    assert "Left out 1,280 rows with no label" in result.stderr
    assert new.classes == (*model.classes, "shaking")
    assert np.mean(new.predict(shaking[50:]) == "shaking") > 0.9
