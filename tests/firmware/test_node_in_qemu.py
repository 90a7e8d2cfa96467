"""The manual's node, on an emulated Cortex-M0, is commanded through the real gateway and broker."""

import json
import os
import pty
import re
import tty
from itertools import groupby, pairwise

import numpy as np
import pytest
from brokers import wait_until
from c_scripts import HERE, STRICT, run, started
from models import random_model, random_samples
from nodes import Firmware

from benchmarks.cortex import M0, RAM, m0_objects
from bitfleet._edge.blob import pack, save
from bitfleet._edge.blob.versions import version_of
from bitfleet._edge.inference.blocks import FeatureConfig, Octaves, Statistics
from bitfleet._edge.link.fetched import read_sample
from bitfleet._edge.link.frames import parse_frame, read_raw
from bitfleet._edge.link.topics import Topics
from bitfleet._firmware_sim.export import export
from bitfleet.launch import running_gateway

MANUAL = (HERE.parent.parent / "docs" / "node.md").read_text(encoding="utf-8")
OLD = random_model(1, rate_hz=250)
NEW = random_model(2, rate_hz=250, window=24, bits=48, config=FeatureConfig.of(Octaves(1, (True,) * 3), Statistics(2)))
BOARD = Firmware(0, "watch", OLD, (2**-10, 0.00122, 0.00053263), (2, -3, 1))
COUNTS = random_samples(OLD.encoder.signal, 7).reshape(-1, 3)[:211]


def build(need, folder):
    export(OLD, folder, name="watch", sensor_scale=BOARD.scales, axes=BOARD.axes)
    (folder / "node.inc").write_text(re.findall(r"```c\n(.*?)```", MANUAL, re.DOTALL)[0])
    np.savetxt(folder / "counts.inc", COUNTS, "{%d,%d,%d},")
    layout = f"--section-start=.vectors=0,-Ttext=0x100,-Tdata={RAM:#x},--defsym=flash_area=0x30000"
    flags = *M0, *STRICT, f"-I{folder}", "-nostartfiles", f"-Wl,--gc-sections,-e,reset,-u,vectors,{layout}"
    sources = HERE / "microbit_node.c", folder / "watch_model.c", *m0_objects()
    run(need("arm-none-eabi-gcc"), *flags, *sources, "-o", folder / "node.elf")
    return folder / "node.elf"


def every_window(model):
    """The board's counts for the window that starts at each of its samples."""
    return COUNTS[(np.arange(len(COUNTS))[:, None] + np.arange(model.encoder.signal.window)) % len(COUNTS)]


def check_results(results, model):
    """Each window must be Python's code and label for a stretch of the samples, and follow the one before."""
    codes, size = BOARD.codes(model, every_window(model)), 2 * model.code_bytes
    labels, starts = model.classify(codes), []
    for result in results:
        assert result["version"] == version_of(pack(model))
        for index, label in enumerate(result.get("labels", [result["label"]])):
            code = np.frombuffer(bytes.fromhex(result["codes"][index * size :][:size]), np.uint8)
            starts.append(np.flatnonzero((codes == code).all(axis=1)))
            assert {model.classes[each] for each in labels[starts[-1]]} == {label}
    follows = [np.isin((last + model.encoder.signal.hop) % len(COUNTS), this).any() for last, this in pairwise(starts)]
    assert follows.count(False) <= 1  # at the reboot, or at the change of settings
    assert len(np.unique(codes, axis=0)) > len(COUNTS) / 2


@pytest.mark.slow
def test_firmware_in_qemu_takes_a_new_encoder_settings_and_a_request_for_samples(need, cli, broker, tmp_path):
    (models := tmp_path / "models").mkdir()
    save(OLD, models / "watch.bfm")
    save(NEW, tmp_path / "new.bfm")
    qemu = [need("qemu-system-arm"), "-M", "microbit", "-display", "none", "-monitor", "none", "-serial", "stdio"]
    qemu += ["-kernel", build(need, tmp_path / "firmware")]
    master, slave = pty.openpty()
    tty.setraw(slave)
    arguments = ["--model", models, "--broker", broker.url, "--serial", os.ttyname(slave), "--metrics", "off"]

    def order(*words):
        result = cli(*words, "--broker", broker.url, "--wait", 60, "--json")
        assert result.exit_code == 0, result.output
        assert [json.loads(result.stdout)[key] for key in ("updated", "failed", "pending")] == [1, 0, 0]

    with (
        open(master, "wb") as uart,  # noqa: PTH123
        open(slave),  # noqa: PTH123
        running_gateway(arguments, tmp_path),
        broker.listen("bitfleet/cow-7/class/#") as messages,
        broker.listen(Topics().all_samples()) as uploads,
        started(*qemu, stdin=uart, stdout=uart),
    ):
        wait_until(lambda: len(messages) > 3, "results of the old model")
        order("rollout", tmp_path / "new.bfm", "--name", "watch", "--models", models)
        order("sample", "cow-*", "--windows", 2)
        order("set", "cow-*", "--per-frame", 3)
        wait_until(lambda: sum(b'"labels"' in message.payload for message in list(messages)) > 2, "longer frames")
        wait_until(lambda: len(uploads) >= 2, "two windows of samples")

    results = [json.loads(message.payload) for message in messages]
    for model, (_, made) in zip((OLD, NEW), groupby(results, lambda result: result["version"]), strict=True):
        check_results(made, model)
    boots = [[result["seq"] for result in each] for _, each in groupby(results, lambda result: result["boot"])]
    assert [seqs == list(range(len(seqs))) for seqs in boots] == [True, True]
    windows = BOARD.quantise(NEW, every_window(NEW))[0]
    for message in uploads:
        samples = read_raw(parse_frame(read_sample(Topics(), message.topic, message.payload).frame).body)[0]
        assert (windows == samples).all(axis=(1, 2)).any()
