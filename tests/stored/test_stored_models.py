"""Blobs, frames and a recording from release 0.2.0, with the results that they gave when written."""

import json
from pathlib import Path

import numpy as np
import pytest

import bitfleet
from bitfleet._edge import blob
from bitfleet._edge.blob.container import Section
from bitfleet._edge.blob.sections import device_sections, gateway_sections
from bitfleet._edge.inference.blocks import Filters, Octaves
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.description import parse_description
from bitfleet._edge.link.frames import parse_frame
from bitfleet.recording.file import read_recording

FOLDER = Path(__file__).parents[1] / "fixtures" / "v2"
MODELS, FRAMES = (json.loads((FOLDER / f"{name}.json").read_bytes()) for name in ("models", "frames"))
WINDOWS = np.load(FOLDER / "windows.npy")


@pytest.mark.parametrize("name", MODELS)
def test_a_blob_opens_whole_and_gives_the_same_answers(name):
    model, expected = bitfleet.load(path := FOLDER / f"{name}.bfm"), MODELS[name]
    codes = model.encode(WINDOWS)
    assert blob.pack(model) == path.read_bytes()
    assert (PayloadCodec(model).encoder_id, codes.tobytes().hex()) == (expected["encoder_id"], expected["codes"])
    assert (model.predict(WINDOWS).tolist(), model.faults(codes).tolist()) == (expected["labels"], expected["faults"])
    assert model.decide(codes)[1] == pytest.approx(expected["confidences"], abs=1e-4)
    assert model.novelty(codes) == pytest.approx(expected["novelty"], abs=1e-3)
    assert model.profile.units == pytest.approx(expected["profile_units"], abs=1e-4)
    assert model.durations == {label: pytest.approx(each, abs=1e-4) for label, each in expected["durations"].items()}


def test_the_blobs_cover_all_that_version_2_added():
    taught, streaming = (bitfleet.load(FOLDER / f"{name}.bfm") for name in ("taught", "streaming"))
    assert set(device_sections(taught) | gateway_sections(taught)) == set(Section) - {Section.LANDMARKS}
    assert None not in (taught.encoder.projections, taught.encoder.sensor_check, taught.exemplars.swapped)
    assert taught.encoder.hyperplanes.limit < 1023
    assert taught.encoder.front_end.config.block(Filters).filters
    assert streaming.encoder.front_end.config.block(Octaves).levels


@pytest.mark.parametrize("kind", ["bits", "compact", "features"])
def test_frames_give_the_same_codes(kind):
    codec = PayloadCodec(bitfleet.load(FOLDER / "default.bfm"))
    codes = [codec.codes(parse_frame(bytes.fromhex(frame))) for frame in FRAMES[kind]]
    assert np.concatenate(codes).tobytes().hex() == MODELS["default"]["codes"]


def test_label_frames_give_the_same_labels_and_faults():
    classes, expected = bitfleet.load(FOLDER / "default.bfm").classes, MODELS["default"]
    body = b"".join(parse_frame(bytes.fromhex(frame)).body for frame in FRAMES["label"])
    pairs = zip(expected["labels"], expected["faults"], strict=True)
    assert list(body) == [len(classes) - 1 + fault if fault else classes.index(label) for label, fault in pairs]


def test_a_recording_of_fetched_samples_has_the_values_that_the_console_showed():
    samples = json.loads((FOLDER / "console.json").read_bytes())["answers"]["samples"][::-1]
    data = bitfleet.read_data(FOLDER / "fetched.bfr")
    assert (data.labels.tolist(), data.channels, data.rate_hz) == (["limp"] * 2, ("ax", "ay", "az"), 200)
    assert data.windows.tolist() == [sample["values"] for sample in samples]
    boards = [parse_description(each.board) for each in read_recording(FOLDER / "fetched.bfr").received]
    assert [(board.runtime, board.limits.firmware) for board in boards] == [("0.2.0", "1.4")] * 2
