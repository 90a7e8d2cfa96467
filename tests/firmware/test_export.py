"""`bitfleet pack` for a device, and what a compiler makes of its output."""

import json
import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from c_scripts import (
    CHECKED,
    HERE,
    SANITISED,
    SOURCES,
    STRICT,
    Script,
    any_model,
    check_model,
    length_prefixed,
    python_frame,
    run,
)
from models import random_model, random_samples, random_windows
from trees import random_tree_model
from version_2 import version_2_model, with_hop

import bitfleet
from benchmarks.c_runtime import runtime_objects
from bitfleet._edge.blob import encoder as encoder_section
from bitfleet._edge.blob import image, load, save
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.fields import Key
from bitfleet._edge.inference.blocks import Bands, FeatureConfig, Octaves, Statistics
from bitfleet._edge.inference.borders import NodeKind
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.hyperplanes import Hyperplanes
from bitfleet._edge.learn.encoder.scaling import fit_front_end, fit_signal
from bitfleet._edge.link.frames import FrameKind
from bitfleet._firmware_sim.export import appended_bytes, export

MODEL = random_model(window=8)


def build_example(need, folder):
    compiler = need("gcc"), "-std=c99", "-pedantic", *STRICT
    sources = [path for path in folder.glob("*.c") if not path.name.startswith("bf_")]
    run(*compiler, *sources, *runtime_objects(*compiler, folder=folder), "-o", folder / "example")
    return folder / "example"


def outputs(program, counts):
    """The frames and the labels that the example prints."""
    text = "".join(",".join(map(str, row)) + "\r\n" for row in counts.reshape(-1, counts.shape[-1]).tolist())
    frames, _, labels = zip(
        *(line.partition(" ") for line in run(program, input=text.encode()).stdout.decode().splitlines()), strict=True
    )
    return list(frames), list(labels)


def test_a_sensors_counts_in_c_give_the_labels_that_its_csv_gives_in_python(need, pack, cli, demo_blob, logged):
    folder = pack(demo_blob, "out", "--format", "c", "--name", "watch", "--sensor-scale", logged.scale)
    assert outputs(build_example(need, folder), logged.counts)[1] == logged.labels
    assert outputs(folder / "example", 0 * logged.counts[:1])[1] == ["(sensor fault 5)"]
    header, inspection = (folder / "watch_model.h").read_text(), json.loads(cli("inspect", demo_blob, "--json").stdout)
    channels = re.findall(r"WATCH_CHANNEL_\w+ = \d, /\* '(\w+)' = count \* (\S+)", header)
    assert channels == list(zip(inspection["channels"], logged.scale.split(","), strict=True))
    assert "Sample at 50 Hz" in header
    assert f"WATCH_RAM_BYTES {inspection['ram_bytes']}UL" in header


def test_a_model_of_data_in_counts_takes_those_counts_with_no_option(need, pack):
    signal = replace(MODEL.encoder.signal, exponents=np.array([-3, 0, 2]))
    model = replace(MODEL, encoder=replace(MODEL.encoder, signal=signal))
    counts = np.rint(random_windows(model, 40)).astype(int)
    assert outputs(build_example(need, pack(model, "out", "--format", "c")), counts)[1] == list(model.predict(counts))


@pytest.mark.parametrize(
    ("peaks", "at_rest", "refused"),
    [((49, 56, 155), 0.05, True), ((400, 400, 400), 0.2, True), ((150, 150, 150), 8, False), ((4000,) * 3, 0.5, False)],
)
def test_whole_units_are_not_assumed_where_rounding_would_drown_the_quiet_windows(
    need, pack, cli, tmp_path, peaks, at_rest, refused
):
    rng, moving = np.random.default_rng(0), np.arange(60) % 2 == 1
    windows = rng.uniform(-1, 1, (60, 32, 3)) * np.where(moving[:, None, None], peaks, 2 * at_rest)
    if not refused:
        windows = np.rint(windows)
    signal, config = fit_signal(Dataset(windows, moving)), FeatureConfig.of(Statistics(2))
    rows = config.measure(signal.quantise(windows)[0]).T.astype(float)
    front_end = fit_front_end(config, rows, np.ones(rows.shape[1], bool))
    model = replace(MODEL, encoder=Encoder(signal, front_end, Hyperplanes.seeded(32, len(front_end), 0, 100)))
    save(model, tmp_path / "m.bfm")
    result = cli("pack", tmp_path / "m.bfm", "-o", tmp_path / "out", "--format", "c")
    assert (result.exit_code == 2, "--sensor-scale 1" in " ".join(result.stderr.split())) == (refused, refused)
    if refused:
        assert (model.predict(np.rint(windows)) != model.predict(windows)).any()
        assert not (tmp_path / "out").exists()
        pack(model, "out", "--format", "c", "--sensor-scale", 2**-10)
    counts = np.rint(windows * (1024 if refused else 1)).astype(int)
    labels = model.predict(counts / (1024 if refused else 1))
    assert outputs(build_example(need, tmp_path / "out"), counts)[1] == list(labels)


@pytest.mark.parametrize(("noise", "refused"), [(0.3, True), (30, False)])
def test_whole_units_are_not_assumed_where_a_filter_bank_would_measure_their_rounding(cli, tmp_path, noise, refused):
    windows = np.random.default_rng(0).normal(0, noise, (60, 32, 1)) + np.linspace(-150, 150, 60)[:, None, None]
    signal, config = fit_signal(Dataset(windows, np.zeros(60))), FeatureConfig.of(Octaves(1, (True,)))
    rows = config.measure(signal.quantise(windows)[0]).T.astype(float)
    encoder = Encoder(signal, fit_front_end(config, rows, np.ones(2, bool)), Hyperplanes.seeded(32, 2, 0, 100))
    save(replace(MODEL, encoder=encoder), tmp_path / "m.bfm")
    result = cli("pack", tmp_path / "m.bfm", "-o", tmp_path / "out", "--format", "c")
    assert (result.exit_code == 2, "--sensor-scale 1" in " ".join(result.stderr.split())) == (refused, refused)


@pytest.mark.parametrize(("scale", "is_slow"), [(0.001, False), (1e-7, True)])
def test_a_scale_whose_counts_cost_more_than_the_estimate_gets_a_note(tmp_path, scale, is_slow):
    assert any("64-bit" in note for note in export(MODEL, tmp_path, sensor_scale=[scale]).notes) == is_slow


def test_the_note_on_a_decimal_scale_with_ties_gives_a_scale_that_is_quick(tmp_path):
    scale = 0.3 * float(MODEL.encoder.signal.scales.max())
    (note,) = [note for note in export(MODEL, tmp_path, sensor_scale=[scale]).notes if "64-bit" in note]
    suggested = float(note.rpartition(" as ")[2])
    assert suggested == pytest.approx(scale, rel=2e-6)
    assert not any("64-bit" in note for note in export(MODEL, tmp_path, sensor_scale=[suggested]).notes)


@pytest.mark.usefixtures("few_filters")
def test_a_model_of_small_whole_counts_takes_them_without_a_scale(need, pack):
    moving = np.arange(24) % 2 == 1
    windows = np.rint(np.random.default_rng(0).uniform(-1, 1, (24, 16, 2)) * np.where(moving, 200, 1)[:, None, None])
    model = bitfleet.train(windows, labels=np.where(moving, "moving", "still"), bits=8)
    program = build_example(need, pack(model, "out", "--format", "c"))
    assert outputs(program, windows.astype(int))[1] == list(model.predict(windows))


def test_exported_layouts_run_as_python_does_and_pass_their_self_tests(need, pack):
    models, script = {seed: (any_model if seed < 16 else version_2_model)(seed) for seed in range(28)}, Script()
    models[28] = with_hop(models[18], 1)
    for seed, model in models.items():
        folder = pack(model, "out", "--format", "c", "--name", f"m{seed}")
        if seed < 28:
            check_model(script, model, seed, exported=seed)
        else:
            script.open(model, exported=seed)
        script.call("T", seed, failures=0)
        script.call("N", 1, 99, name=model.classes[1].encode())
    (folder / "all.h").write_text(
        "".join(f'#include "m{seed}_model.h"\n' for seed in models)
        + f"static const bf_model *const exported[] = {{{''.join(f'&m{seed}_model,' for seed in models)}}};\n"
        + f"static int (*const selftests[])(bf_device *) = {{{''.join(f'm{seed}_selftest,' for seed in models)}}};\n"
    )
    sources = [*folder.glob("m*.c"), HERE / "driver.c", *runtime_objects(need("gcc"), *CHECKED, folder=folder)]
    run(need("gcc"), *STRICT, *SANITISED, f"-I{folder}", '-DEXPORTED="all.h"', *sources, "-o", folder / "driver")
    script.check(lambda data: run(folder / "driver", input=length_prefixed(data)).stdout)


@pytest.mark.parametrize("compiler", [("gcc", "-std=c99"), ("g++", "-std=c++11", "-xc++")])
def test_two_models_link_into_one_program_despite_awkward_names(need, pack, compiler):
    awkward = ("a */ b", "a /* b", "??/", "1\n#error", "går", "a\\", "", "-1", "1")
    pack(random_model(1, classes=awkward), "out", "--format", "c", "--name", "7 x", "--sensor-scale", "0.001")
    folder = pack(
        any_model(1), "out", "--format", "c", "--name", "bf", "--sensor-scale", "-0.5", "--sensor-offset", "1"
    )
    (folder / "example.c").write_text(
        """
        #include "model_7_x_model.h"
        #include "model_bf_model.h"
        static bf_word one[BF_WORDS(MODEL_7_X_RAM_BYTES)], other[BF_WORDS(MODEL_BF_RAM_BYTES)];
        int main(void) {
            bf_device *a, *b;
            if (bf_open(&a, &model_7_x_model, one, sizeof one)) return 1;
            if (bf_open(&b, &model_bf_model, other, sizeof other)) return 2;
            return model_7_x_selftest(a) || model_bf_selftest(b) || !model_bf_selftest(a) || MODEL_7_X_CLASS_1 == 7;
        }
        """
    )
    run(need(compiler[0]), *compiler[1:], "-pedantic", *STRICT, *folder.glob("*.c"), "-o", folder / "both")
    run(folder / "both")


def test_every_constant_of_the_runtime_has_its_prefix_so_that_none_clashes_with_a_builds_own(need):
    for path in SOURCES:
        source = path.read_text()
        names = re.findall(r"#define (\w+)", source)
        names += re.findall(r"\b[A-Z]\w+", " ".join(re.findall(r"enum \{(.*?)\}", source, re.DOTALL)))
        assert all(name.startswith("BF_") for name in names), path.name
    run(need("gcc"), "-fsyntax-only", *STRICT, '-DVERSION="1.2"', "-DMAGIC=", "-DCHANNELS=6", "-DRAW=", *SOURCES)


def test_the_example_has_room_for_a_frame_with_a_heartbeat(need, pack):
    folder, windows = pack(MODEL, "out", "--format", "c"), random_samples(MODEL.encoder.signal, 1)
    example = folder / "example.c"
    example.write_text(example.read_text().replace("bf_encode(", "sender.heartbeat_s = 65535; bf_encode("))
    frame = python_frame(MODEL, FrameKind.BITS, windows, heartbeat_s=65535)
    assert outputs(build_example(need, folder), windows)[0] == [frame.hex()]


def test_a_damaged_image_does_not_open_and_a_wrong_build_fails_its_self_test(need, pack):
    folder = pack(MODEL, "out", "--format", "c")
    source = (folder / "m_model.c").read_text()
    for right, wrong, message in ("0x42, 0x46", "0x42, 0x47", b"status 1"), ("/* shift */ 5", "4", b"self-test failed"):
        (folder / "m_model.c").write_text(source.replace(right, wrong))
        process = subprocess.run(build_example(need, folder), input=b"", capture_output=True, check=False)
        assert (process.returncode, message in process.stderr) == (1, True)


def test_a_node_that_needs_the_solver_is_refused_and_its_encoder_alone_sends_the_same_frames(need, pack, cli, tmp_path):
    save(model := random_tree_model(kinds=[NodeKind.SOLVED]), path := tmp_path / "m.bfm")
    for form in "c", "arduino", "hex":
        result = cli("pack", path, "-o", tmp_path / "out", "--format", form)
        assert result.exit_code == 2
        assert all(word in result.stderr for word in ("floating", "one-vs-rest", "--encoder-only"))
        assert not (tmp_path / "out").exists()
    folder, windows = pack(path, "out", "--format", "c", "--encoder-only"), random_samples(model.encoder.signal, 5)
    frames = [python_frame(model, FrameKind.BITS, windows[seq : seq + 1], seq).hex() for seq in range(5)]
    assert outputs(build_example(need, folder), windows) == (frames, [""] * 5)
    stored = re.findall(r"0x(\w\w),", (folder / "m_model.c").read_text().partition("};")[0])
    assert bytes.fromhex("".join(stored)) == image(model, classifier=False)


@pytest.mark.parametrize("address", [0, 0x0800FFF3, 0xFFFF0000])
def test_a_hex_file_holds_the_image_at_its_address(need, pack, demo_blob, tmp_path, address):
    path = pack(demo_blob, "m.hex", "--format", "hex", "--address", hex(address))
    run(need("arm-none-eabi-objcopy"), "-I", "ihex", "-O", "binary", path, tmp_path / "m.bin")
    assert (tmp_path / "m.bin").read_bytes() == image(load(demo_blob))
    assert f" {address:08x} " in run(need("arm-none-eabi-objdump"), "-h", path).stdout.decode()


def test_a_hex_files_size_counts_its_sensor_table(cli, demo_blob, tmp_path):
    result = cli("pack", demo_blob, "-o", tmp_path / "m.hex", "--format", "hex", "--sensor-scale", "0.001", "--json")
    stored = sum(int(line[1:3], 16) for line in (tmp_path / "m.hex").read_text().split() if line[7:9] == "00")
    model = load(demo_blob)
    assert json.loads(result.stdout)["bytes"] == stored == len(image(model)) + appended_bytes(model, "hex", [0.001], ())


def test_exporting_again_keeps_the_users_example_and_never_replaces_a_file_of_theirs(pack, cli, tmp_path):
    folder = pack(MODEL, "out", "--format", "c")
    (folder / "example.c").write_text("mine")
    before = (folder / "m_model.c").read_text()
    pack(random_model(1), "out", "--format", "c")
    assert (folder / "example.c").read_text() == "mine"
    assert (folder / "m_model.c").read_text() != before
    (folder / "m_model.h").write_text("mine too")
    (folder / "bf_load.c").unlink()
    result = cli("pack", tmp_path / "m.bfm", "-o", folder, "--format", "c")
    assert (result.exit_code, "m_model.h" in result.stderr) == (2, True)
    assert (folder / "m_model.h").read_text() == "mine too"
    assert not (folder / "bf_load.c").exists()


@pytest.mark.parametrize(
    ("output", "options", "cause"),
    [
        ("out", "c --sensor-scale 1,2", "3 channels"),
        ("out", "c --sensor-scale 0", "cannot be 0"),
        ("out", "c --sensor-scale nan", "finite"),
        ("out", "c --sensor-scale 1/4096", "numbers"),
        ("out", "c --sensor-scale 1e-9 --sensor-offset 1e6", "units of the training data"),
        ("out", "c --sensor-offset 1", "needs --sensor-scale"),
        ("out", "c --address 4", "--format hex"),
        ("out", "hex --address 0xFFFFFFF0", "32-bit"),
        ("my sketch", "arduino", "ASCII letters"),
        ("m.bfm", "c", "name a folder"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(cli, tmp_path, output, options, cause):
    save(MODEL, tmp_path / "m.bfm")
    result = cli("pack", tmp_path / "m.bfm", "-o", tmp_path / output, "--format", *options.split())
    assert result.exit_code == 2
    assert cause in " ".join(result.stderr.split())
    assert [path.name for path in tmp_path.iterdir()] == ["m.bfm"]


def test_rewording_a_fields_error_text_changes_nothing_in_the_export(tmp_path, monkeypatch):
    model = random_model()
    export(model, tmp_path / "before")
    monkeypatch.setitem(vars(encoder_section.GAINS), "description", "the multiplier of a feature")
    export(model, tmp_path / "after")
    assert (tmp_path / "before/model_model.c").read_text() == (tmp_path / "after/model_model.c").read_text()


def test_a_field_that_was_never_read_stops_the_export(tmp_path, monkeypatch):
    monkeypatch.setattr(Bands, "c_fields", {"edges": Key("a band's edge")})
    with pytest.raises(KeyError):
        export(random_model(config=FeatureConfig.of(Statistics(1), Bands((1, 2, 5), 8))), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_model_that_was_exported_for_other_structs_does_not_compile(need, tmp_path):
    export(random_model(), tmp_path)
    header = tmp_path / "bf_layout.h"
    header.write_text(re.sub(r"(BF_LAYOUT_VERSION \d+)", r"\g<1>0", header.read_text()))
    with pytest.raises(AssertionError, match="run bitfleet pack on it again"):
        run(need("gcc"), "-fsyntax-only", tmp_path / "model_model.c")
