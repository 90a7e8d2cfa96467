"""Blobs and frames of format version 1, with the results that they gave when written. Never regenerate them."""

import json
from pathlib import Path

import numpy as np
import pytest

import bitfleet
from bitfleet._edge.inference.model import FAULT_NOVELTY
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import FrameKind, parse_frame

FOLDER = Path(__file__).parent.parent / "fixtures" / "v1"
MODELS, FRAMES = (json.loads((FOLDER / f"{name}.json").read_bytes()) for name in ("models", "frames"))


@pytest.mark.parametrize("name", MODELS)
def test_a_blob_opens_and_gives_the_same_answers(name):
    model, expected = bitfleet.load(FOLDER / f"{name}.bfm"), MODELS[name]
    windows = np.load(FOLDER / "windows.npy")
    codes = model.encode(windows)
    assert (PayloadCodec(model).encoder_id, codes.tobytes().hex()) == (expected["encoder_id"], expected["codes"])
    assert model.predict(windows).tolist() == expected["labels"]
    assert model.decide(codes)[1] == pytest.approx(expected["confidences"], abs=1e-4)
    # The last window is far beyond the range, and with few bits it can get the code of a dead sensor.
    sound = (np.arange(len(codes)) < len(codes) - 1) | (model.faults(codes) == 0)
    novelty = expected["novelty"] and np.where(sound, expected["novelty"], FAULT_NOVELTY)
    assert model.novelty(codes) == pytest.approx(novelty, abs=1e-4)


@pytest.mark.parametrize(
    "expected", FRAMES, ids=lambda expected: f"{expected['model']}-{FrameKind(expected['header']['kind']).name}"
)
def test_a_frame_is_read_and_gives_the_same_labels(expected):
    model, frame = bitfleet.load(FOLDER / f"{expected['model']}.bfm"), parse_frame(bytes.fromhex(expected["hex"]))
    codec = PayloadCodec(model)
    assert {name: getattr(frame, name) for name in expected["header"]} == expected["header"]
    assert (frame.kind, frame.id) in codec.digests
    labels = codec.labels(frame) if frame.kind == FrameKind.LABEL else model.labels(model.classify(codec.codes(frame)))
    assert list(labels) == expected["labels"]


def test_the_fixtures_cover_every_kind_of_frame():
    assert {expected["header"]["kind"] for expected in FRAMES} == set(FrameKind)
