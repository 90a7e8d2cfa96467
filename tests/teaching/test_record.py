import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from brokers import free_port, wait_until
from recordings import frames_of, raw_frames, received_from, recorder, save

import bitfleet
from bitfleet._edge import blob
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame, write_raw
from bitfleet.data import read_training
from bitfleet.recording.file import read_recording


def test_a_running_gateway_predicts_the_class_that_was_recorded_and_taught(broker, model, shaking, tmp_path):
    blob.save(model, served := tmp_path / "m.bfm")
    (config := tmp_path / "gateway.toml").write_text('spool = "spool"')
    frames = iter(map(pack_frame, frames_of(model, np.tile(model.encode(shaking), (400, 1)), 10)))
    gateway = bitfleet.gateway(served, config=config, broker=broker.url, metrics="off")
    with gateway.running(), broker.listen("bitfleet/d/state/m") as states:
        assert gateway.online.wait(90)
        with recorder(broker, tmp_path / "r.bfr", label="shaking", frames=5) as recorded:
            broker.publish("bitfleet/d/up", *(next(frames) for _ in range(5)))
        assert recorded.result().devices == ("d",)
        assert json.loads(wait_until(lambda: states)[-1].payload)["label"] != "shaking"
        bitfleet.teach(model, tmp_path / "r.bfr", served)
        wait_until(lambda: broker.publish("bitfleet/d/up", next(frames)) or b'"label":"shaking"' in states[-1].payload)


def test_each_frame_is_saved_once_and_skipped_messages_are_reported(broker, model, tmp_path):
    frames = frames_of(model, model.exemplars.codes[:6])
    sent = [pack_frame(frames[at]) for at in (0, 0, 2, 1)]
    with recorder(broker, tmp_path / "r.bfr", devices="barn/*", frames=4) as recorded:
        broker.publish("bitfleet/shed/up", *sent)
        broker.publish("bitfleet/barn%2F1/up", *sent, b"hello there", pack_frame(Frame(FrameKind.LABEL, 1, 3, b"\0")))
        broker.publish("bitfleet/barn%2F1/frame", pack_frame(frames[5]))
    received = read_recording(tmp_path / "r.bfr").received
    assert [(item.device, item.frame) for item in received] == [("barn/1", frames[at]) for at in (0, 2, 1, 5)]
    assert received[2].time_uncertain
    assert [note.split(" (1)")[0] for note in recorded.result().notes[:4]] == [
        "Duplicate",
        "Bad frame",
        "Label frame",
        "Lost on the way",
    ]


@pytest.mark.usefixtures("few_filters")
def test_raw_samples_train_a_first_model(broker, cli, tmp_path):
    rng = np.random.default_rng(0)
    for label, amplitude in ("calm", 20), ("rough", 2000):
        blocks = rng.normal(0, amplitude, (12, 200, 2)).astype(np.int16)
        frames = [pack_frame(Frame(FrameKind.RAW, 0, seq, write_raw(block, 50))) for seq, block in enumerate(blocks)]
        with recorder(broker, tmp_path / f"{label}.bfr", label=label, frames=12):
            broker.publish("bitfleet/d/up", *frames)
    result = cli("train", tmp_path, "-o", tmp_path / "m.bfm", "--window", 32, "--bits", 8, "--json")
    summary, model = json.loads(result.stdout), bitfleet.load(tmp_path / "m.bfm")
    assert (summary["classes"], summary["validation_accuracy"], model.encoder.signal.rate_hz) == (
        ["calm", "rough"],
        1,
        50,
    )
    assert set(model.predict(blocks[:, :32])) == {"rough"}


def test_no_window_spans_a_lost_frame_or_a_pause(tmp_path):
    frames = [
        Frame(FrameKind.RAW, 0, seq, write_raw(np.arange(100)[:, None] + 100 * seq, 50)) for seq in (0, 1, 3, 4, 5)
    ]
    received = received_from("d", frames, every_s=2)
    received[-1] = received[-1]._replace(arrival=received[-1].arrival + 60)
    data = read_training([save(tmp_path / "r.bfr", received, "a")], bitfleet.data.DataOptions(window=80, hop=80))
    assert data.windows[:, 0, 0].tolist() == [0, 80, 300, 380, 500]


def test_a_models_raw_frames_come_back_in_its_units(model, seen, tmp_path):
    path = save(tmp_path / "r.bfr", received_from("d", raw_frames(model, seen.windows[:9])), "a")
    with pytest.raises(bitfleet.BitfleetError, match="in a model's counts"):
        read_training([path])
    bitfleet.record(tmp_path / "copy.bfr", source=path, model=model)
    data = read_training([tmp_path / "copy.bfr"])
    assert data.windows == pytest.approx(seen.windows[:9], abs=0.01)
    assert data.channels == seen.channels


@pytest.mark.parametrize("step", [1, -1])
def test_raw_windows_are_read_beside_a_continuous_log_and_none_spans_two_of_them(model, seen, tmp_path, step):
    raw = save(tmp_path / "r.bfr", [model, *received_from("d", raw_frames(model, seen.windows[:3]))], "new")
    rows = "".join(f"{','.join(map(str, sample))},old\n" for sample in np.concatenate(seen.windows[3:7]))
    (log := tmp_path / "log.csv").write_text(f"{','.join(seen.channels)},label\n{rows}")
    data = read_training([log, raw][::step])
    assert data.windows[data.labels == "new"] == pytest.approx(seen.windows[:3], abs=0.01)
    assert data.windows[data.labels == "old"][::2] == pytest.approx(seen.windows[3:7])


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -9)])
def test_a_recorder_that_is_stopped_keeps_its_frames(broker, model, tmp_path, signal_number, status):
    path, frames = tmp_path / "r.bfr", frames_of(model, model.exemplars.codes[:3])
    command = [sys.executable, "-m", "bitfleet", "record", "-o", path, "--broker", broker.url, "--seconds", "120"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert "Recording to" in process.stderr.readline()
        broker.publish("bitfleet/d/up", *map(pack_frame, frames))
        wait_until(lambda: len(read_recording(path).received) == 3)
        process.send_signal(signal_number)
        assert process.wait(90) == status
    assert [item.frame for item in read_recording(path).received] == frames


def test_a_mistake_names_its_cause_and_leaves_no_file(broker, cli, tmp_path):
    (existing := tmp_path / "existing.bfr").write_text("precious")
    new, listening = tmp_path / "new.bfr", ("--broker", broker.url, "--seconds", 0.1)
    for arguments, message in [
        (("-o", existing, *listening), "exists already"),
        (("-o", tmp_path / "r.csv", *listening), "ends in .bfr"),
        (("-o", new, *listening), "no frames came on bitfleet/*/up"),
        (("-o", new, *listening, "--label", " "), "a label is"),
        (("-o", new, *listening, "--episodes", tmp_path / "e.csv"), "needs --model"),
        (("-o", new, "--broker", f"mqtt://127.0.0.1:{free_port()}"), "cannot reach"),
        (("-o", new, "--from", existing), "not a recording"),
        (("-o", new, *listening, "--frames", 0), "--frames must be 1 or more"),
        (("-o", new, "--broker", broker.url, "--seconds", -1), "--seconds must be 0 or more"),
    ]:
        result = cli("record", *arguments)
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("existing.bfr", "precious")]
