"""`bitfleet check-sensor`, on the demo's held-out people with simulated faults."""

import json
from dataclasses import replace

import numpy as np
import pytest
from models import random_model

import bitfleet
from bitfleet._edge import blob
from bitfleet._edge.blob.container import Section, join, split
from bitfleet._edge.board.axes import parse_axes
from bitfleet._edge.board.fit import describe
from bitfleet._edge.board.sensors import sensors_for
from bitfleet._edge.errors import BitfleetError, BlobError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.learn.profile import fit_profile
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import Frame, FrameKind, write_raw
from bitfleet.boards.findings import Finding, Wording
from bitfleet.recording.file import ReceivedFrame, RecordingStart, create

NAMES = "ax", "ay", "az", "wx", "wy", "wz"
G, DEGREES = 9.80665, 180 / np.pi
MPU = np.repeat([2.0**-12, 0.00106526], 3)
TURNED = "-ay,ax,az,-wy,wx,wz"


def turned(windows):
    """What a board reads if TURNED mends it."""
    return windows[..., [1, 0, 2, 4, 3, 5]] * [1, -1, 1, 1, -1, 1]


@pytest.fixture(scope="module")
def model(demo_blob):
    return bitfleet.load(demo_blob)


@pytest.fixture(scope="module")
def people(demo_data):
    """Each held-out person's windows and labels. Every third window is enough."""
    data = np.load(demo_data)
    windows, labels, groups = (data["X_test"] * data["scale"])[::3], data["y_test"][::3], data["groups_test"][::3]
    return [(windows[groups == group], labels[groups == group]) for group in np.unique(groups)]


@pytest.fixture
def worn(people):
    return people[0][0]


@pytest.fixture
def logged(tmp_path):
    def write(windows, rate_hz=50, names=NAMES):
        rows = windows.reshape(-1, len(names))
        rows, names = (np.c_[np.arange(len(rows)) / rate_hz, rows], ("t", *names)) if rate_hz else (rows, names)
        np.savetxt(tmp_path / "board.csv", rows, "%.8g", ",", header=",".join(names), comments="")
        return tmp_path / "board.csv"

    return write


@pytest.fixture
def recorded(tmp_path):
    def write(devices, frame_id=0, rate_hz=50, board=b""):
        received = [
            ReceivedFrame(
                name,
                1.8e9 + seq * 128 / rate_hz,
                False,
                Frame(FrameKind.RAW, frame_id, seq, write_raw(window, rate_hz)),
                board,
            )
            for name, counts in devices.items()
            for seq, window in enumerate(np.rint(counts).astype(np.int16))
        ]
        (path := tmp_path / "board.bfr").unlink(missing_ok=True)
        with create(path) as file:
            file.add([RecordingStart(1.8e9, ""), *received])
        return path

    return write


def said(result, verdict):
    return " | ".join(f"{finding.subject}: {finding.text}" for finding in result.findings if finding.verdict == verdict)


def numbers(text):
    return np.array(text.split(","), float)


def with_profile(windows):
    """A model of these windows, as far as the check is concerned."""
    model = random_model(window=windows.shape[1], channels=windows.shape[2], classes=("running",))
    signal = replace(model.encoder.signal, rate_hz=50, channels=NAMES[: windows.shape[2]])
    profile = fit_profile(Dataset(windows, np.full(len(windows), "running")))
    return blob.unpack(blob.pack(replace(model, encoder=replace(model.encoder, signal=signal), profile=profile)))


def test_a_sound_board_on_an_unseen_person_passes_and_no_one_exercise_gets_it_accused(model, people, logged):
    for windows, labels in people:
        result = bitfleet.check_sensor(model, logged(windows))
        assert (result.verdict, result.options, result.settled) == ("ok", {}, True)
        assert [
            said(bitfleet.check_sensor(model, logged(windows[labels == each])), "fault") for each in set(labels)
        ] == [""] * 7


@pytest.mark.parametrize(
    ("order", "signs", "axes", "words"),
    [
        ([0, 1, 2, 3, 4, 5], [1, -1, 1, 1, 1, 1], "ax,-ay,az,wx,wy,wz", "ay is inverted"),
        ([0, 2, 1, 3, 4, 5], 1, "ax,az,ay,wx,wy,wz", "ay and az are swapped"),
        ([0, 1, 2, 4, 5, 3], 1, "ax,ay,az,wz,wx,wy", "wx arrives in the place of wz"),
        ([1, 0, 2, 4, 3, 5], [1, -1, 1, 1, -1, 1], TURNED, "ax arrives inverted in the place of ay"),
        ([3, 4, 5, 0, 1, 2], 1, "wx,wy,wz,ax,ay,az", "ax and wx are swapped"),
    ],
)
def test_wrong_axes_are_named_and_the_option_mends_them(model, worn, logged, order, signs, axes, words):
    result = bitfleet.check_sensor(model, path := logged(worn[..., order] * signs))
    assert result.options == {"axes": axes}
    assert words in said(result, "fault")
    assert bitfleet.check_sensor(model, path, **result.options).verdict == "ok"


def test_each_sensors_units_are_found_even_on_a_turned_board(model, worn, logged):
    result = bitfleet.check_sensor(model, logged(turned(worn) * np.repeat([G, DEGREES], 3)))
    assert result.options["axes"] == TURNED
    np.testing.assert_allclose(numbers(result.options["sensor_scale"]), np.repeat([1 / G, 1 / DEGREES], 3))
    assert "m/s² in place of g" in said(result, "fault")
    assert "not whole counts" in said(result, "ok")


def test_a_scale_that_is_no_known_conversion_is_only_a_best_fit(logged):
    result = bitfleet.check_sensor(with_profile(vibration(100, 11)), logged(vibration(20, 11, 1) / 45, names=["ax"]))
    assert (float(result.options["sensor_scale"]), result.settled) == (pytest.approx(45, rel=0.05), False)


def test_a_mend_includes_the_options_that_were_given(model, worn, logged):
    path = logged(np.rint(turned(worn) / MPU) + 100)
    scale = MPU * np.repeat([1, DEGREES], 3)
    given = {"axes": "az,-ax,ay,wx,wy,wz", "sensor_scale": scale, "sensor_offset": -100 * scale}
    options = bitfleet.check_sensor(model, path, **given).options
    assert options["axes"] in (TURNED, "ay,ax,az,-wy,-wx,-wz")  # the second is the other wrist
    np.testing.assert_allclose([numbers(options["sensor_scale"]), numbers(options["sensor_offset"])], [MPU, -100 * MPU])


def test_the_offset_of_an_inverted_gyroscope_axis_is_given_in_the_boards_terms(model, worn, logged):
    result = bitfleet.check_sensor(model, logged(turned(worn) + np.array([0, 0, 0, 0, 5, 0])))
    assert (result.options["axes"], result.options["sensor_scale"], result.settled) == (TURNED, "1", False)
    np.testing.assert_allclose(numbers(result.options["sensor_offset"]), [0, 0, 0, 0, -5, 0], atol=0.3)


def test_an_unsigned_converter_gets_a_scale_and_an_offset(model, worn, logged):
    counts = worn * np.repeat([100, 1], 3) + np.repeat([512, 0], 3)
    options = bitfleet.check_sensor(model, logged(counts)).options
    mended = counts * numbers(options["sensor_scale"]) + numbers(options["sensor_offset"])
    assert np.sqrt(np.mean((mended - worn)[..., :3] ** 2)) < 0.25
    assert "axes" not in options


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda values: 0 * values, "az is dead"),
        (lambda values: 0 * values + 77, "az is stuck at 77"),
        (lambda values: 0 * values - 32768, "az is at the rail, -32768"),
        (lambda values: np.maximum(values, -2047), "az is clipped at -2047"),
        (lambda values: values * (np.arange(len(values)) < len(values) // 2)[:, None], "az is dead: it reads 0 in 5"),
    ],
)
def test_a_broken_channel_is_named_and_nothing_else_is_blamed(model, worn, logged, damage, words):
    counts = np.rint(worn / MPU)
    counts[..., 2] = damage(counts[..., 2])
    result = bitfleet.check_sensor(model, logged(counts))
    assert [finding.channels for finding in result.findings if finding.verdict == "fault"] == [("az",)]
    assert words in said(result, "fault")
    assert not result.options


def test_a_channel_that_was_flat_or_clipped_in_training_is_sound(logged):
    windows = np.random.default_rng(0).normal(size=(120, 32, 3)).clip(-9, 1) * [1, 1, 0]
    assert not said(bitfleet.check_sensor(with_profile(windows[:100]), logged(windows[100:], names=NAMES[:3])), "fault")


def test_a_channel_that_the_model_never_reads_may_be_switched_off(logged):
    windows = np.random.default_rng(0).normal(size=(120, 32, 3))
    model = with_profile(windows[:100])
    front_end = model.encoder.front_end
    front_end = replace(front_end, kept=front_end.kept & ~front_end.config.channels(3)[:, 2])
    model = replace(model, encoder=replace(model.encoder, front_end=front_end))
    result = bitfleet.check_sensor(model, logged(windows[100:] * [1, 1, 0], names=NAMES[:3]))
    assert (result.verdict, "never reads it" in said(result, "cannot tell")) == ("cannot tell", True)


def test_a_stated_rate_is_mended_on_the_board_and_the_axes_are_still_judged(model, worn, logged):
    result = bitfleet.check_sensor(model, logged(np.repeat(turned(worn), 2, axis=1), rate_hz=100))
    assert "samples at 100 Hz, and the model needs 50 Hz" in said(result, "fault")
    assert "set the sensor's data rate, or the timer that reads it, to 50 Hz" in said(result, "fault")
    assert result.options == {"axes": TURNED}


def vibration(count, cycles, seed=0):
    """One axis of a machine, whose signal is the same upside down."""
    rng = np.random.default_rng(seed)
    phases = 2 * np.pi * (np.arange(128) * cycles / 128 + rng.random((count, 1)))
    return (np.sin(phases) + 0.1 * rng.normal(size=phases.shape))[..., None]


@pytest.mark.parametrize(
    ("cycles", "rate_hz", "seems"), [(5.5, 0, "100 Hz"), (22, 50, "25 Hz, though the recording says 50")]
)
def test_the_signal_shows_a_rate_that_is_unstated_or_misstated(logged, cycles, rate_hz, seems):
    result = bitfleet.check_sensor(with_profile(vibration(100, 11)), logged(vibration(20, cycles, 1), rate_hz, ["ax"]))
    assert said(result, "fault").startswith(f"rate: the signal looks as if sampled at about {seems}")
    assert not result.options


def test_the_inversion_of_a_symmetric_signal_cannot_be_told(logged):
    result = bitfleet.check_sensor(with_profile(vibration(100, 11)), logged(-vibration(20, 11, 1), names=["ax"]))
    assert said(result, "cannot tell").startswith("axes: --axes -ax would fit as well")
    assert result.verdict == "ok"


@pytest.mark.parametrize("gravity", [*np.eye(6)[:3], -np.eye(6)[2]])
@pytest.mark.parametrize("step", [1e-5, 0.02])
def test_a_board_at_rest_is_not_accused_however_it_lies(model, logged, gravity, step):
    windows = np.rint(np.random.default_rng(0).normal(gravity, 0.004, (12, 128, 6)) / step) * step
    result = bitfleet.check_sensor(model, logged(windows))
    assert result.verdict == "cannot tell"
    assert "record at least 20 s of each of pendulum" in said(result, "cannot tell")


def test_a_doubt_is_followed_by_what_to_record_or_else_by_another_way_to_settle_it(model, people):
    wording, doubt = Wording(model, 50), [Finding("axes", "cannot tell", "")]
    windows, labels = map(np.concatenate, zip(*people, strict=True))
    (step,) = wording.next_step(doubt, windows[labels != 0], [])
    assert "record at least 20 s of pendulum, with" in step.text
    (step,) = wording.next_step(doubt, windows, [])
    assert step.text.startswith("it holds every class")
    assert wording.next_step([Finding("scale", "fault", "", is_approximate=True)], windows, []) == []


def test_gravity_gives_an_accelerometers_scale_at_rest(model, logged):
    counts = np.rint(np.random.default_rng(0).normal([0, 0, 8192, 0, 0, 0], 20, (12, 128, 6)))
    result = bitfleet.check_sensor(model, logged(counts))
    assert (numbers(result.options["sensor_scale"])[0], result.settled) == (pytest.approx(2.0**-13), False)


@pytest.mark.parametrize("rows", [50, 300])
def test_a_short_recording_cannot_tell(model, worn, logged, rows):
    result = bitfleet.check_sensor(model, logged(turned(worn).reshape(-1, 6)[:rows]))
    assert (result.verdict, "too short" in said(result, "cannot tell")) == ("cannot tell", True)


def test_frames_with_no_model_id_are_in_the_sensors_counts(model, worn, recorded):
    path = recorded({"good": worn / MPU, "bad": turned(worn) / MPU})
    with pytest.raises(BitfleetError, match="devices bad, good; choose one with --device"):
        bitfleet.check_sensor(model, path)
    assert bitfleet.check_sensor(model, path, device="good", sensor_scale=MPU).verdict == "ok"
    options = bitfleet.check_sensor(model, path, device="bad").options
    assert options["axes"] == TURNED
    assert numbers(options["sensor_scale"]) == pytest.approx(MPU, rel=0.4)
    assert numbers(options["sensor_scale"])[:3] == pytest.approx(MPU[:3])


def test_frames_with_the_models_id_may_be_in_its_counts_or_the_sensors(model, worn, recorded):
    signal, frame_id = model.encoder.signal, PayloadCodec(model).encoder_id
    assert bitfleet.check_sensor(model, recorded({"a": signal.quantise(worn)[0]}, frame_id)).verdict == "ok"
    assert "samples at 104 Hz" in said(
        bitfleet.check_sensor(model, recorded({"a": signal.quantise(worn)[0]}, frame_id, 104)), "fault"
    )
    fetched = bitfleet.check_sensor(model, recorded({"a": signal.quantise(turned(worn))[0]}, frame_id))
    assert fetched.options["axes"] == TURNED
    path = recorded({"a": worn * np.repeat([256, 16], 3)}, frame_id)
    options = bitfleet.check_sensor(model, path).options
    assert numbers(options["sensor_scale"]) == pytest.approx(np.repeat([1 / 256, 1 / 16], 3), rel=0.4)
    assert bitfleet.check_sensor(model, path, **options).verdict == "ok"


def test_a_model_with_no_profile_gets_what_its_other_sections_allow(model, worn, logged):
    old = replace(model, profile=None)
    sound = bitfleet.check_sensor(old, logged(worn))
    assert (sound.verdict, "--encoder M.bfm" in said(sound, "cannot tell")) == ("cannot tell", True)
    assert "wy is dead" in said(bitfleet.check_sensor(old, logged(worn * [1, 1, 1, 1, 0, 1])), "fault")
    options = bitfleet.check_sensor(old, logged(worn * np.repeat([G, DEGREES], 3))).options
    np.testing.assert_allclose(numbers(options["sensor_scale"]), np.repeat([1 / G, 1 / DEGREES], 3))
    assert bitfleet.check_sensor(blob.unpack(blob.image(model)), logged(turned(worn))).verdict == "cannot tell"


def test_without_a_profile_the_exemplars_show_axes_that_change_a_lot(logged):
    windows = np.concatenate([vibration(220, 11, axis) for axis in range(3)], axis=2) * [0.3, 0.1, 0.03] + [
        0.3,
        -0.5,
        0.8,
    ]
    old = replace(bitfleet.train(windows[:200], labels=["running"] * 200, rate=50, channels=NAMES[:3]), profile=None)
    assert not said(bitfleet.check_sensor(old, logged(windows[200:], names=NAMES[:3])), "fault")
    result = bitfleet.check_sensor(old, logged(windows[200:, :, [2, 1, 0]] * [-1, 1, 1], names=NAMES[:3]))
    assert result.options == {"axes": "az,ay,-ax"}


def test_the_command_prints_the_mend_and_its_status_is_the_verdict(cli, demo_blob, demo_data, worn, logged):
    assert cli("check-sensor", demo_blob, demo_data).exit_code == 0
    assert cli("check-sensor", demo_blob, logged(worn[:2])).exit_code == 3
    result = cli("check-sensor", demo_blob, path := logged(turned(worn)))
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (1, f"To mend it, pack with: --axes {TURNED}")
    answer = json.loads(cli("check-sensor", demo_blob, path, "--json").stdout)
    assert (answer["verdict"], answer["options"], answer["settled"]) == ("fault", {"axes": TURNED}, True)
    assert cli("check-sensor", demo_blob, path, "--axes", TURNED).exit_code == 0
    for mistake in ("--scale", "2"), ("--axes", "ax"), ("--device", "nobody"), ("--sensor-offset", "1"):
        assert cli("check-sensor", demo_blob, path, *mistake).exit_code == 2


def test_the_profile_is_small_stays_off_the_device_and_is_checked_when_read(model, worn, logged):
    image, path = blob.image(model), logged(worn[:8])
    sections = split(memoryview(blob.pack(model)[len(image) :]))[0]
    assert image == blob.image(replace(model, profile=None))
    data = bytes(sections[Section.PROFILE])
    assert len(data) < 8000
    rng, refused = np.random.default_rng(0), 0
    for at in [*range(0, 40, 3), *rng.integers(len(data), size=6)]:
        damaged = data[:at] + bytes([data[at] ^ 1 << rng.integers(8)]) + data[at + 1 :]
        try:
            assert bitfleet.check_sensor(blob.unpack(image + join({Section.PROFILE: damaged})), path).findings
        except BlobError:
            refused += 1
    assert refused


@pytest.mark.parametrize("shape", [(4, 8, 1), (30, 9, 2), (40, 16, 64), (6, 4096, 1)])
@pytest.mark.parametrize("amplitude", [0, 1e-9, 1e9])
def test_any_shape_and_size_of_data_passes_its_own_check(tmp_path, shape, amplitude):
    windows = (amplitude * np.random.default_rng(0).normal(size=shape)).astype(np.float32)
    model = random_model(window=shape[1], channels=shape[2])
    model = blob.unpack(blob.pack(replace(model, profile=fit_profile(Dataset(windows, np.arange(shape[0]) % 2)))))
    np.save(tmp_path / "board.npy", windows)
    assert not said(bitfleet.check_sensor(model, tmp_path / "board.npy"), "fault")


@pytest.fixture
def fetched(model, worn, recorded):
    """What `sample` saves from a turned MPU-6050 whose firmware was packed with this scale and these axes."""

    def write(scale, axes):
        signal = model.encoder.signal
        axes = np.array(parse_axes(signal, axes.split(",")))
        board = describe(signal, blob.image(model), sensors_for(signal, scale.tolist(), (), axes.tolist()))
        values = (np.rint(turned(worn) / MPU) * scale)[..., np.abs(axes) - 1] * np.sign(axes)
        return recorded({"bench": signal.quantise(values)[0]}, PayloadCodec(model).encoder_id, board=board.pack())

    return write


@pytest.mark.parametrize(
    ("scale", "axes"), [(MPU, "1,2,3,4,5,6"), (MPU, "3,-1,2,6,-4,5"), (MPU / np.repeat([G, 1], 3), TURNED)]
)
def test_the_mend_for_fetched_samples_replaces_the_options_that_the_firmware_was_packed_with(
    model, fetched, scale, axes
):
    result = bitfleet.check_sensor(model, path := fetched(scale, axes))
    assert (result.verdict, result.options["axes"]) == ("fault", TURNED)
    assert numbers(result.options["sensor_scale"]) == pytest.approx(MPU, rel=0.03)
    assert not said(bitfleet.check_sensor(model, path, **result.options), "fault")


def test_fetched_samples_clear_a_sound_firmware_and_show_a_scale_that_saturates(model, fetched, tmp_path):
    before = fetched(MPU, "1,2,3,4,5,6").rename(tmp_path / "before.bfr")
    assert not said(bitfleet.check_sensor(model, [before, fetched(MPU, TURNED)]), "fault")
    in_degrees = fetched(MPU * np.repeat([1, DEGREES], 3), TURNED)
    assert "--sensor-scale is too large" in said(bitfleet.check_sensor(model, in_degrees), "fault")
