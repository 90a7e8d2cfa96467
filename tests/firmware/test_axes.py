"""`pack --axes`: a board whose channels come in another order, or inverted."""

import shlex
import subprocess
import zlib
from dataclasses import replace

import numpy as np
import pytest
from c_scripts import BAD_BLOB, Script, first_sensor_table
from models import random_model, random_samples
from test_export import build_example, outputs
from version_2 import version_2_model, with_hop

from benchmarks.cortex import link_model, profile
from bitfleet._edge.blob import image, load, save
from bitfleet._edge.board.axes import format_axes, parse_axes
from bitfleet._edge.board.sensors import sensors_for
from bitfleet._edge.board.tables import sensor_table
from bitfleet._edge.cost.instructions import MARGIN, instructions
from bitfleet._edge.inference.blocks import FeatureConfig, Octaves
from bitfleet._firmware_sim.export import appended_bytes

BANK = FeatureConfig.of(Octaves(3, (True, False, True)))
COLLECTORS = {
    "window": random_model(window=16, config=FeatureConfig.of(), bits=4),
    "octaves": with_hop(random_model(window=32, config=BANK, bits=4), 32),
    "overlapping": with_hop(random_model(window=32, config=BANK, bits=4), 16),
}


def mapped(values, axes):
    return values[..., np.abs(axes) - 1] * np.sign(axes)


def test_the_option_that_check_sensor_prints_gives_the_labels_of_a_sound_board_in_c(
    need, pack, cli, demo_blob, logged, tmp_path
):
    # The accelerometer is turned on the board, and set to four times the range that the firmware's author believes.
    board = logged.counts[..., [2, 0, 1, 3, 4, 5]] * [-1, 1, -1, 1, 1, 1]
    believed = np.array(logged.scale.split(","), float) / [4, 4, 4, 1, 1, 1]
    np.savetxt(path := tmp_path / "board.csv", board[::4].reshape(-1, 6), "%d", ",")
    given = "--sensor-scale", ",".join(map(repr, believed.tolist()))
    result = cli("check-sensor", demo_blob, path, "--rate", 50, *given)
    assert result.exit_code == 1
    mend = shlex.split(result.stdout.partition("pack with: ")[2])
    before, after = (
        outputs(build_example(need, pack(demo_blob, name, "--format", "c", *options)), board)[1]
        for name, options in (("before", given), ("after", mend))
    )
    assert after == logged.labels
    assert np.mean(np.equal(before, logged.labels)) < 0.6


@pytest.mark.parametrize("seed", range(12))
def test_a_flashed_map_converts_as_python_does(host, seed):
    rng, model = np.random.default_rng(seed), version_2_model(seed)
    model = with_hop(model, (window := model.encoder.signal.window) // (1 + seed % 3) or 1)
    signal = model.encoder.signal
    axes = (rng.permutation(signal.n_channels) + 1) * rng.choice([-1, 1], signal.n_channels)
    units = signal.scales[np.argsort(np.abs(axes))]
    scales = units * rng.choice([1, 0.5, 0.1, 3.7], signal.n_channels)
    offsets = (signal.offsets * signal.scales * np.sign(axes))[np.argsort(np.abs(axes))] + 16 * units
    counts = rng.integers(-8000, 8000, (window + 2 * signal.hop, signal.n_channels))
    starts = np.arange(3)[:, None] * signal.hop + np.arange(window)
    windows, saturated = model.encoder.quantise(mapped(counts * scales + offsets, axes)[starts])
    sensors = sensors_for(signal, scales.tolist(), offsets.tolist(), axes.tolist())
    Script().open(model, sensors=sensors).push(counts, windows, saturated).check(host)


@pytest.mark.parametrize("name", COLLECTORS)
def test_a_linked_map_passes_its_self_test_which_fails_if_the_map_is_ignored(need, pack, name):
    model = COLLECTORS[name]
    signal, counts = model.encoder.signal, random_samples(model.encoder.signal, 1).astype(int)
    folder = pack(model, "out", "--format", "c", "--axes", "3,-1,2")
    values = mapped((counts + signal.offsets) * signal.scales, np.array([3, -1, 2]))
    frames = outputs(build_example(need, folder), counts)[0]
    assert frames[0].endswith(model.encoder.encode(values)[0].tobytes().hex())
    source = folder / "m_model.c"
    source.write_text(source.read_text().replace(f"bf_collect_{name}_mapped", f"bf_collect_{name}"))
    assert (
        b"self-test failed"
        in subprocess.run(build_example(need, folder), input=b"", capture_output=True, check=False).stderr
    )


@pytest.mark.parametrize("name", COLLECTORS)
def test_a_map_costs_no_instructions_and_its_code_is_linked_only_if_it_is_used(need, tmp_path, name):
    need("arm-none-eabi-gcc")
    model = COLLECTORS[name]
    signal = replace(model.encoder.signal, exponents=np.zeros(3, int), origins=np.zeros(3, int))
    model = replace(model, encoder=replace(model.encoder, signal=signal))
    counts = np.random.default_rng(0).integers(-1, 2, (3, signal.window, 3)) * np.array([9, 9000, 90000])[:, None, None]
    plain, turned = (profile(model, counts, sensor_scale=[512 / 720], axes=axes)[0] for axes in ((), (3, -1, 2)))
    assert np.all(turned["samples"] <= plain["samples"])
    assert sum(turned.values()).max() <= MARGIN * instructions(model)
    assert b"_mapped" not in link_model(model, tmp_path, sensor_scale=[0.7], axes=(1, -2, 3)).read_bytes()


def test_every_format_for_a_device_takes_the_map(pack, cli, demo_blob):
    model, axes = load(demo_blob), "ay,-ax,az,wy,-wx,wz"
    header = (
        pack(
            demo_blob,
            "sketch",
            "--format",
            "arduino",
            "--name",
            "m",
            "--axes",
            axes,
            "--sensor-scale",
            "1e-3,2e-3,3e-3,1e-3,1e-3,1e-3",
        )
        / "src"
        / "m_model.h"
    ).read_text()
    assert f"--axes '{axes}'" in header
    assert "'ax' = count * 0.001 + 0.0" in header
    assert "'ay' = count * 0.002 + 0.0" in header
    records = pack(demo_blob, "m.hex", "--format", "hex", "--axes", axes).read_text().split()
    flashed, numbers = (
        b"".join(bytes.fromhex(line[9:-2]) for line in records if line[7:9] == "00"),
        (2, -1, 3, 5, -4, 6),
    )
    assert flashed == image(model) + sensor_table(image(model), sensors_for(model.encoder.signal, (), (), numbers))
    assert len(flashed) == len(image(model)) + appended_bytes(model, "hex", (), (), numbers)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--format", "c", "--axes", "c1,c0"), "lists all 3 channels, as in c0,c1,c2"),
        (("--format", "c", "--axes", "c1,c0,c9"), 'no channel "c9"'),
        (("--format", "hex", "--axes", "c1,-c1,c2"), "leaves out c0"),
        (("--format", "image", "--axes", "c1,c0,c2"), "are for --format c, library, arduino or hex"),
    ],
)
def test_a_mistaken_map_is_refused_before_anything_is_written(cli, tmp_path, options, message):
    save(COLLECTORS["window"], tmp_path / "m.bfm")
    result = cli("pack", tmp_path / "m.bfm", "-o", tmp_path / "out", *options)
    assert (result.exit_code, message in result.stderr, (tmp_path / "out").exists()) == (2, True, False)


@pytest.mark.parametrize("names", [(), ("2", "3", "1"), ("a,b", "c", "d"), ("-x", "x", "y"), ("acc x", "é", "z")])
def test_a_map_is_spelt_so_that_it_reads_back(names):
    signal = replace(COLLECTORS["window"].encoder.signal, channels=names)
    assert parse_axes(signal, format_axes(signal, (3, -1, 2)).split(",")) == (3, -1, 2)


def test_a_flashed_map_that_points_outside_the_sample_is_refused(host):
    model, script = COLLECTORS["window"], Script()
    blob = image(model)
    table = first_sensor_table(blob, sensors_for(model.encoder.signal, [0.001], ()))[:-5] + bytes([2 * (3 ^ 2)])
    script.load(blob + table + zlib.crc32(blob[-4:] + table).to_bytes(4, "little"), channels=3, status=BAD_BLOB)
    script.check(host)
