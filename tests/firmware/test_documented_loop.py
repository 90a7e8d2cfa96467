"""The manual's loop, and that of release 0.1.0, send what the emulator sends."""

import re

import numpy as np
import pytest
from c_scripts import CHECKED, HERE, python_frame, run
from models import random_model, random_samples

from benchmarks.c_runtime import runtime_objects
from bitfleet._edge.link.frames import FrameKind
from bitfleet._firmware_sim.device import Device
from bitfleet._firmware_sim.export import export
from bitfleet._firmware_sim.hardware import Hardware
from bitfleet._firmware_sim.policy import Policy

MODEL = random_model(window=50)
WINDOWS = random_samples(MODEL.encoder.signal, 10).repeat(30, axis=0)
MANUAL = (HERE.parent.parent / "docs" / "firmware.md").read_text(encoding="utf-8")
LOOPS = {
    "released": "#define RADIO_RETURNS_NOTHING\n" + (HERE / "loop_0_1_0.c").read_text(),
    "current": re.findall(r"```c\n(.*?)```", MANUAL, re.DOTALL)[0],
}


@pytest.fixture(scope="module")
def frames_from(need, tmp_path_factory):
    """Runs a loop on WINDOWS, which last a second each. Returns each frame with its time in milliseconds."""
    folder = tmp_path_factory.mktemp("loop")
    export(MODEL, folder, name="watch")
    compiler = need("gcc"), *CHECKED
    linked = *folder.glob("watch_*.c"), *runtime_objects(*compiler, folder=folder)
    for name, source in LOOPS.items():
        (folder / "loop.inc").write_text(source)
        run(*compiler, "-I.", HERE / "loop_main.c", *linked, "-o", name, cwd=folder)

    def frames(loop, heartbeat_s=0, busy_until_ms=0):
        output = run(folder / loop, heartbeat_s, busy_until_ms, input=WINDOWS.astype("<i4").tobytes()).stdout.decode()
        return [(int(time_ms), bytes.fromhex(frame)) for time_ms, frame in map(str.split, output.splitlines())]

    return frames


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("policy", [Policy("bits", per_frame=5), Policy("bits", heartbeat_s=20)])
def test_the_loop_sends_the_emulators_frames_at_the_same_times(frames_from, loop, policy):
    sent, signal = [], MODEL.encoder.signal
    device = Device(MODEL, sent.append, policy, hardware=Hardware(drift_ppm=0))
    device.feed((WINDOWS.reshape(-1, 3) + signal.offsets) * signal.scales)
    assert frames_from(loop, policy.heartbeat_s) == [(round(1000 * frame.time_s), frame.frame) for frame in sent]


@pytest.mark.parametrize("loop", LOOPS)
def test_with_a_heartbeat_the_loop_sends_each_change_of_label_at_once(frames_from, loop):
    changes = np.flatnonzero(np.diff(MODEL.classify(MODEL.encoder.codes(MODEL.encoder.features(WINDOWS))), prepend=-1))
    assert len(changes) > 3
    assert [time_ms for time_ms, _ in frames_from(loop, heartbeat_s=3600)] == (1000 * (changes + 1)).tolist()


def test_the_loop_loses_no_window_while_the_radio_refuses_its_frames(frames_from):
    assert frames_from("current", busy_until_ms=7500)[:2] == [
        (8000, python_frame(MODEL, FrameKind.BITS, WINDOWS[:8])),
        (13_000, python_frame(MODEL, FrameKind.BITS, WINDOWS[8:13], 1)),
    ]
