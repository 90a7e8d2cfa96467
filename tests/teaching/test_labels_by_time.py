import csv
import time

import numpy as np
import pytest
from models import random_model
from recordings import NOON, frames_of, received_from, save

import bitfleet
from bitfleet._edge.link.frames import Frame, FrameKind, write_raw
from bitfleet.recording.file import Recording, RecordingStart, Span, read_recording
from bitfleet.recording.spans import read_spans
from bitfleet.recording.windows import device_windows

MODEL = random_model(window=101)  # 2 s from a window's first sample to its last
CODES = np.zeros((6, MODEL.code_bytes), np.uint8)
HEADER = "device,start,end,label\n"


@pytest.fixture(autouse=True)
def _local_time_is_utc_plus_one():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1")
        time.tzset()
        yield
    time.tzset()


def labels(received, *spans, label="", started=NOON):
    """The windows' one-letter labels as a string, with "." for a window that has none."""
    spans = [Span(device, NOON + start, NOON + end, name) for device, start, end, name in spans]
    return "".join(
        text or "."
        for text in device_windows(Recording("r", RecordingStart(started, label), received, spans), MODEL, [])[0].labels
    )


def test_a_span_labels_the_windows_wholly_within_it():
    received = received_from("d", frames_of(MODEL, CODES))
    assert labels(received, ("d", 9, 39, "a"), ("*", 48, 50, "b"), ("other", 0, 99, "c")) == ".aa.b."
    assert labels(received, ("d", 9, 39, "a"), label="x") == ".aa.xx"


def test_a_window_of_uncertain_time_is_never_labelled_by_time():
    received = received_from("d", frames_of(MODEL, CODES), uncertain={1, 4})
    assert labels(received, ("d", 0, 99, "a")) == "a.aa.a"
    assert labels(received, ("d", 0, 35, "a"), label="x") == "a.ax.x"


def test_a_frames_age_and_spacing_give_the_times_of_its_windows():
    received = received_from("d", frames_of(MODEL, CODES, 3, age_ms=40_000, spacing_ms=20_000), every_s=100)
    assert labels(received, ("d", 15, 45, "a"), ("d", 130, 165, "b")) == "aa..bb"
    assert labels(received, label="x", started=NOON + 70) == "...xxx"


def test_two_labels_for_one_window_are_refused():
    with pytest.raises(bitfleet.BitfleetError, match='both "a" and "b" at 2027-01-15T12:00:20'):
        labels(received_from("d", frames_of(MODEL, CODES)), ("d", 0, 25, "a"), ("*", 15, 45, "b"))


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "d,2027-01-15T12:00:00Z,2027-01-15T14:30:00+02:00,café",
        HEADER + "d,1800014400,1800016200.0,café\nd,1,2,\n" + HEADER,
        "\ufeffBarn 3;;;\r\n;;;\r\nLabel;Device;START;End\r\n café ;d;15.01.2027 13:00;15.01.2027 13:30\r\n;;;\r\n",
        "device\tstart\tend\tlabel\tnote\nd\t1/15/2027 1:00 PM\t1/15/27 13:30:00\tcafé\ta, b\n",
        'device, start, end, label\r"d", "2027/01/15 13:00", "15 Jan 2027 13:30", "café"\r',
    ],
)
def test_a_file_of_labels_is_read_however_it_was_saved(text, tmp_path):
    (path := tmp_path / "labels.csv").write_bytes(text.encode())
    assert read_spans(path, []) == [Span("d", NOON, NOON + 1800, "café")]


@pytest.mark.parametrize(
    "start",
    [
        "01/02/2027 13:00",
        "13:00",
        "2027-01-15",
        "1.80001E+09",
        "46402.5",
        "",
        "2027-01-15 13:00 UTC+2",
        "2027-01-15 9:00 PST",
    ],
)
def test_an_ambiguous_time_is_refused(start, tmp_path):
    (path := tmp_path / "labels.csv").write_text(f"{HEADER}d,{start},2028-01-01 10:00,a\n")
    with pytest.raises(bitfleet.BitfleetError, match=r"labels.csv, line 2: .* not an unambiguous date and time"):
        read_spans(path, [])


def test_options_give_the_date_format_and_encoding_and_the_time_zone_is_reported(cli, tmp_path):
    (path := tmp_path / "labels.csv").write_text(f"{HEADER}d,15/01/2027 13:00,01/02/2027 13:00,café\n", "cp1252")
    source, copy = save(tmp_path / "r.bfr", received_from("d", frames_of(MODEL, CODES))), tmp_path / "copy.bfr"
    options = "--encoding", "cp1252", "--time-format", "%d/%m/%Y %H:%M"
    assert "13:00:00+01:00" in cli("record", "--from", source, "--labels", path, "-o", copy, *options).stderr
    assert read_recording(copy).spans == [Span("d", NOON, NOON + 17 * 86400, "café")]


def test_labels_that_cover_no_window_are_refused_with_the_recordings_times(cli, demo_blob, model, tmp_path):
    (path := tmp_path / "labels.csv").write_text(f"{HEADER}D,2027-01-15 12:00,2027-01-15 12:30,a\n")
    source = save(tmp_path / "r.bfr", received_from("d", frames_of(model, model.exemplars.codes[:6])))
    result = cli("teach", demo_blob, source, "--labels", path, "-o", tmp_path / "m.bfm")
    assert result.exit_code == 2
    assert "to 2027-01-15T12:01:00.000Z" in result.stderr
    assert "no windows from D" in result.stderr


def test_unfamiliar_episodes_are_listed_and_can_be_taught_once_labelled(one_class_model, seen, shaking, tmp_path):
    familiar = one_class_model.encode(seen.windows[seen.labels == "abduction"])
    unfamiliar = one_class_model.encode(shaking)
    familiar, unfamiliar = (
        familiar[one_class_model.novelty(familiar) <= 1],
        unfamiliar[one_class_model.novelty(unfamiliar) > 1],
    )
    codes = np.vstack([familiar[:10], unfamiliar[:1], familiar[:10], unfamiliar[:20], familiar[:10], unfamiliar[20:26]])
    source = save(tmp_path / "r.bfr", received_from("=cow", frames_of(one_class_model, codes), uncertain={56}))
    bitfleet.record(source=source, model=one_class_model, episodes=(episodes := tmp_path / "episodes.csv"))
    rows = list(csv.DictReader(episodes.read_text().splitlines()))
    assert [(row["device"], row["windows"], row["label"]) for row in rows] == [("'=cow", "20", ""), ("'=cow", "5", "")]
    episodes.write_text(episodes.read_text().replace(",,", ",shaking,"))
    assert bitfleet.teach(one_class_model, source, labels=episodes).recorded.after.windows == 25
    with pytest.raises(bitfleet.BitfleetError, match="exists already"):
        bitfleet.record(source=source, model=one_class_model, episodes=episodes)


def test_spans_label_a_recordings_raw_samples_for_training(tmp_path):
    frames = [Frame(FrameKind.RAW, 0, seq, write_raw(np.arange(100)[:, None] + 100 * seq, 50)) for seq in range(6)]
    received = received_from("d", frames, every_s=2)
    first = received[0].time - 1.99
    (path := tmp_path / "spans.csv").write_text(f"{HEADER}d,{first + 2},{first + 4},a\nd,{first + 8},{first + 10},b\n")
    data = bitfleet.read_data(save(tmp_path / "r.bfr", received), labels=path, window=100)
    assert (data.labels.tolist(), data.windows[:, 0, 0].tolist()) == (["a", "b"], [100, 400])
