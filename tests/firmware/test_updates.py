"""The C updater and Python's, in step: `Twins` checks at every call that their frames and their flash are the same."""

import zlib
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, product

import numpy as np
import pytest
from c_scripts import with_codebook
from nodes import (
    DONE,
    HALF_DONE,
    LIMITS,
    RETURNS_AN_ERROR,
    UNTOUCHED,
    PowerCutError,
    Twins,
    small_model,
    varied_model,
)
from trees import random_tree_model

from bitfleet._edge.blob import image
from bitfleet._edge.board.fit import RefusedError, image_crc
from bitfleet._edge.board.tables import short_table
from bitfleet._edge.board.transfer import Transfer
from bitfleet._edge.inference.blocks import FeatureConfig, Statistics
from bitfleet._edge.inference.borders import NodeKind
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.description import Traits, parse_description
from bitfleet._edge.link.downlinks import (
    Cancel,
    Confirm,
    Describe,
    DeviceSettings,
    Fragment,
    Resend,
    Revert,
    Sample,
    Set,
    Start,
    pack_downlink,
    transfer_downlinks,
)
from bitfleet._edge.link.frames import read_raw
from bitfleet._edge.link.reports import Phase, Refusal, Sampling, is_report
from bitfleet._edge.link.samples import raw_frames
from bitfleet._edge.link.uploads import UploadJoiner, parse_upload
from bitfleet._firmware_sim.updater import Updater

FIRMWARES = pytest.mark.parametrize("name", ["plain", "banked"])


def crc(model):
    return image_crc(image(model))


def update(twins, model, limit=242):
    assert twins.send(twins.transfer(model), limit).phase == Phase.TRIAL
    return twins.command(Confirm(), limit)


def unchecked(blob, channels=3):
    """A transfer that a gateway would not have sent."""
    return Transfer(blob + short_table(blob, [None] * channels), image_crc(blob))


@FIRMWARES
@pytest.mark.parametrize("limit", [11, 51, 242])
def test_a_device_describes_itself_and_runs_each_model_that_it_is_sent(c_node, name, limit):
    twins = Twins(c_node, name)
    report = twins.listen(limit)
    joiner = UploadJoiner(report.description_crc & 0xFFFF)
    description = parse_description([joiner.add(parse_upload(frame)) for frame in twins.uploads][-1])
    assert (description, description.crc, report.image_crc) == (
        twins.board,
        report.description_crc,
        crc(twins.python.model),
    )
    for model in (small_model(2), *map(varied_model, range(4 * (limit > 11))), twins.firmware.model):
        earlier, report = report, update(twins, model, limit)
        assert (report.phase, report.image_crc, report.spare_crc) == (Phase.IDLE, crc(model), earlier.image_crc)
        for seed in range(3):
            twins.measure(seed)
    twins.boot()
    assert twins.listen(limit) == report


def test_channels_that_are_converted_alike_share_an_entry_of_the_table(c_node):
    twins, model = Twins(c_node), small_model(2)
    linked = twins.firmware.model.encoder.signal
    signal = replace(linked, exponents=np.array([-7, -7, linked.exponents[2]]), origins=linked.origins[[2, 2, 2]])
    model = replace(model, encoder=replace(model.encoder, signal=signal))
    assert len(twins.transfer(model).data) - len(image(model)) < 56
    update(twins, model)
    twins.measure()


def test_a_rollout_is_reversed_by_one_downlink_even_to_the_linked_model(c_node):
    twins = Twins(c_node)
    assert twins.command(Revert()).refusal == Refusal.OUT_OF_TURN
    for before, after in (twins.firmware.model, small_model(2)), (small_model(2), small_model(3)):
        update(twins, after)
        for running, spare in (before, after), (after, before):
            report = twins.command(Revert())
            assert (report.phase, report.image_crc, report.spare_crc) == (Phase.IDLE, crc(running), crc(spare))
            twins.measure()


@pytest.mark.parametrize("cause", [Refusal.NONE, Refusal.UNCONFIRMED, Refusal.REBOOTS])
def test_a_trial_is_rolled_back_if_it_is_cancelled_unconfirmed_or_keeps_rebooting(c_node, cause):
    twins = Twins(c_node, now_ms=2**32 - 5000)
    update(twins, small_model(2))
    twins.send(twins.transfer(small_model(3)))
    assert twins.command(Start(8, b"")).refusal == Refusal.OUT_OF_TURN
    for _ in range(LIMITS.trial_boots * (cause == Refusal.REBOOTS)):
        twins.boot()
    twins.now_ms += 1000 * LIMITS.trial_s - 1
    assert twins.command(Set(DeviceSettings(5000))).phase == Phase.TRIAL
    if cause == Refusal.REBOOTS:
        twins.boot()
    twins.now_ms += cause == Refusal.UNCONFIRMED
    report = twins.listen() if cause else twins.command(Cancel())
    assert (report.phase, report.refusal, report.image_crc, report.spare_crc) == (0, cause, crc(small_model(2)), 0)
    twins.measure()


def test_a_transfer_resumes_at_the_same_byte_after_every_reboot(c_node):
    twins = Twins(c_node)
    transfer = twins.transfer(small_model(2))
    for _ in range(transfer_downlinks(len(transfer.data), 27) - 2):
        report = twins.command(transfer.next_command(twins.listen(), 27))
        twins.boot()
        assert twins.listen() == report
    assert twins.command(transfer.next_command(report, 27)).phase == Phase.TRIAL


def later_version(blob):
    return (content := b"BFM\3" + blob[4:-4]) + zlib.crc32(content).to_bytes(4, "little")


def floats():
    options = {"n_classes": 3, "kinds": [NodeKind.SOLVED], "bits": 8, "config": FeatureConfig.of(Statistics(1))}
    return next(model for seed in range(9) if not (model := random_tree_model(seed, **options)).tree.in_integers)


UNSUITED = {
    "4 channels": (Refusal.CHANNELS, lambda: small_model(2, channels=4), "it has 3 channels, and the model 4"),
    "52 Hz": (Refusal.RATE, lambda: small_model(2, rate_hz=52), "it samples at 50 Hz, and the model at 52 Hz"),
    "long": (Refusal.RAM, lambda: small_model(2, window=900), "it has 5,000 bytes of RAM for a model that needs"),
    "large": (Refusal.SLOT, lambda: random_tree_model(bits=128), "its slot holds 1,536 bytes"),
    "floats": (Refusal.IMAGE, floats, "floating point"),
}


@pytest.mark.parametrize("case", UNSUITED)
def test_a_model_that_does_not_suit_the_board_is_refused_by_the_gateway_and_by_the_device(c_node, case):
    twins, (refusal, make, sentence) = Twins(c_node), UNSUITED[case]
    update(twins, small_model(3, rate_hz=50.3))
    with pytest.raises(RefusedError, match=sentence) as raised:
        twins.transfer(model := make())
    report = twins.send(unchecked(image(model), model.encoder.signal.n_channels))
    assert (raised.value.refusal, report.refusal) == (refusal, refusal)
    assert (report.phase, report.image_crc) == (Phase.IDLE, crc(small_model(3, rate_hz=50.3)))
    twins.measure()


def test_a_later_version_a_missing_classifier_and_any_damage_are_refused(c_node):
    twins, blob = Twins(c_node), image(small_model(2))
    assert twins.send(unchecked(later_version(blob))).refusal == Refusal.VERSION
    assert twins.send(unchecked(image(small_model(2), classifier=False))).refusal == Refusal.IMAGE
    sound = twins.transfer(small_model(2))
    for at in range(4, len(sound.data), 7):
        damaged = sound.data[:at] + bytes([sound.data[at] ^ 1 << at % 8]) + sound.data[at + 1 :]
        for data in damaged, sound.data[:at]:
            report = twins.send(replace(sound, data=data))
            assert (report.refusal, report.image_crc) == (Refusal.IMAGE, crc(twins.firmware.model))


def test_the_platforms_hook_decides_on_the_signature(c_node):
    twins, model = Twins(c_node, limits=replace(LIMITS, traits=LIMITS.traits | Traits.NEEDS_SIGNATURE)), small_model(2)
    with pytest.raises(RefusedError, match="only signed"):
        twins.transfer(model)
    assert twins.send(twins.transfer(model, b"fake")).refusal == Refusal.SIGNATURE
    assert twins.send(twins.transfer(model, image(model)[:-5:-1])).phase == Phase.TRIAL


def test_a_damaged_slot_gives_way_to_the_spare_and_that_to_the_linked_model(c_node):
    twins = Twins(c_node)
    update(twins, small_model(2))
    update(twins, small_model(3))
    for damaged, expected in ([3], small_model(2)), ([2, 3], twins.firmware.model):
        cells = bytearray(twins.flash.cells)
        for seed in damaged:
            cells[cells.index(image(small_model(seed))) + 50] ^= 1
        report = Twins(c_node, cells=cells).listen()
        assert (report.refusal, report.image_crc) == (Refusal.IMAGE, crc(expected))


def test_a_new_firmware_starts_from_its_own_model_and_keeps_only_the_generation(c_node):
    twins = Twins(c_node)
    update(twins, small_model(2))
    before = twins.command(Set(DeviceSettings(5000)))
    after = Twins(c_node, "banked", cells=twins.flash.cells).listen()
    assert (after.generation, after.settings) == (before.generation, DeviceSettings())
    assert (after.image_crc, after.spare_crc) == (crc(small_model(1, levels=2)), 0)


@pytest.mark.parametrize(
    ("limits", "own_period_ms", "seed", "period_ms"),
    [
        ({"firmware": "2.0", "retry_s": 99, "ram_bytes": 6000}, 0, 2, 5000),
        ({"max_period_ms": 4000}, 0, 2, 0),
        ({"sends": 0}, 0, 2, 0),
        ({}, 700, 2, 700),
        ({"slot_bytes": 0}, 0, 0, 0),
    ],
)
def test_a_new_release_of_a_program_keeps_what_it_does_not_overrule(c_node, limits, own_period_ms, seed, period_ms):
    twins = Twins(c_node)
    update(twins, small_model(2))
    twins.command(Set(DeviceSettings(5000)))
    twins = Twins(c_node, "plain", replace(LIMITS, **limits), twins.flash.cells, settings=DeviceSettings(own_period_ms))
    report = twins.listen()
    assert (report.image_crc, report.settings.period_ms) == (crc(small_model(seed)), period_ms)
    assert report.description_crc == twins.board.crc
    twins.measure()


def test_upgrading_bitfleet_keeps_the_model_and_the_settings(c_node):
    twins = Twins(c_node)
    update(twins, small_model(2))
    before = twins.command(Set(DeviceSettings(5000)))
    upgraded = replace(twins.board, runtime="9.0", blob_version=9)
    after = Updater("cow-7", twins.firmware.model, upgraded, DeviceSettings(), twins.flash).report
    assert after == before._replace(description_crc=upgraded.crc)


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        (DeviceSettings(600_000, 0, 20, "label"), Refusal.NONE),
        (DeviceSettings(0, 900, 1, "features"), Refusal.NONE),
        (DeviceSettings(600_001), Refusal.BOUNDS),
        (DeviceSettings(heartbeat_s=901), Refusal.BOUNDS),
        (DeviceSettings(heartbeat_s=10, per_frame=2), Refusal.BOUNDS),
        (DeviceSettings(per_frame=0), Refusal.BOUNDS),
        (DeviceSettings(per_frame=21), Refusal.BOUNDS),
        (DeviceSettings(send="raw"), Refusal.BOUNDS),
        (DeviceSettings(send="compact"), Refusal.SETTINGS),
        (DeviceSettings(per_frame=20, send="features"), Refusal.SETTINGS),
    ],
)
def test_settings_are_kept_through_a_reboot_only_if_they_suit_the_firmware_and_the_model(c_node, settings, refusal):
    twins = Twins(c_node)
    assert twins.command(Set(settings)).refusal == refusal
    twins.boot()
    assert twins.listen().settings == (DeviceSettings() if refusal else settings)


def test_settings_whose_frame_would_not_fit_the_link_are_refused(c_node):
    twins = Twins(c_node, limits=replace(LIMITS, uplink_bytes=11))
    assert twins.command(Set(DeviceSettings(send="features"))).refusal == Refusal.SETTINGS


def test_a_firmware_without_a_job_refuses_its_commands(c_node):
    twins = Twins(c_node, limits=replace(LIMITS, slot_bytes=0, sample_bytes=0, sends=0))
    for command in Start(8, b""), Cancel(), Set(DeviceSettings()), Sample(1), Resend():
        assert twins.command(command).refusal == Refusal.UNSUPPORTED
    assert twins.command(Describe()).refusal == Refusal.NONE


@FIRMWARES
@pytest.mark.parametrize("limit", [11, 51])
def test_samples_come_up_whole_in_the_models_counts_though_a_third_of_the_fragments_are_lost(c_node, name, limit):
    twins, rng = Twins(c_node, name), np.random.default_rng(0)
    joiner = UploadJoiner(twins.listen().generation)
    assert twins.command(Sample(9), limit).sampling == Sampling.MEASURING
    windows = []
    for seed in range(3):  # the buffer holds no more
        windows.append(twins.measure(seed))
        twins.now_ms += 1000
    twins.uploads.clear()
    report, content, downlinks = twins.listen(limit), None, 0
    while content is None:
        assert report.sampling == Sampling.SENT
        while twins.uploads:
            fragment = parse_upload(twins.uploads.pop())
            content = (joiner.add(fragment) if rng.random() > 1 / 3 else None) or content
        report, downlinks = twins.command(joiner.resend(limit), limit), downlinks + 1
    assert (report.sampling, downlinks <= 7) == (Sampling.NONE, True)
    frames = raw_frames(content)
    assert [(frame.age_ms, frame.saturated) for frame in frames] == [(3000, False), (2000, False), (1000, True)]
    for frame, (samples, _) in zip(frames, windows, strict=True):
        assert frame.id == PayloadCodec(twins.firmware.model).encoder_id
        assert np.array_equal(read_raw(frame.body)[0], samples)


def test_reports_are_repeated_ever_less_often_and_sooner_while_a_job_is_open(c_node):
    def waits_s():
        times = [twins.now_ms]
        while len(times) < 6:
            twins.now_ms += 10_000
            if is_report(twins.peek(51)):
                twins.sent()
                times.append(twins.now_ms)
        return (np.diff(times) // 1000).tolist()

    twins = Twins(c_node)
    twins.listen()
    assert waits_s() == [30, 120, 480, 500, 500]
    twins.command(Start(800, b""))
    assert waits_s() == [30, 60, 120, 240, 480]


def finish(twins, transfer):
    """Do what a gateway would, from whatever state the device is in."""
    while (report := twins.listen()).image_crc != transfer.image_crc or report.phase != Phase.IDLE:
        twins.command(Confirm() if report.phase == Phase.TRIAL else transfer.next_command(report, 155))


@pytest.mark.parametrize(
    ("earlier_updates", "failure", "erased", "every_pair"),
    [
        (0, HALF_DONE, 255, False),
        (2, UNTOUCHED, 255, False),
        (2, HALF_DONE, 0, False),
        (1, DONE, 255, False),
        (1, HALF_DONE + RETURNS_AN_ERROR, 255, False),
        pytest.param(2, HALF_DONE, 255, True, marks=pytest.mark.slow),
    ],
)
def test_a_failure_at_any_write_or_erase_and_another_in_the_recovery_leave_a_working_model(
    c_node, earlier_updates, failure, erased, every_pair
):
    twins = Twins(c_node, erased=erased)
    for seed in range(earlier_updates):
        update(twins, small_model(3 + seed))
    old, transfer, cells = crc(twins.python.model), twins.transfer(small_model(2)), bytes(twins.flash.cells)
    finish(twins := Twins(c_node, cells=cells, erased=erased), transfer)
    operations = twins.flash.operations
    assert operations > len(transfer.data) / 8 + 30
    firsts, seconds = range(1, operations + 1), range(1, 14)  # a boot and the next record take at most 13
    for operation, second in product(firsts, seconds) if every_pair else zip(firsts, cycle(seconds)):
        twins = Twins(c_node, cells=cells, erased=erased)
        twins.fail(operation, failure)
        with suppress(PowerCutError):
            finish(twins, transfer)
        assert twins.flash.operations >= operation
        twins.fail(second, failure)
        with suppress(PowerCutError):
            twins.boot()
            finish(twins, transfer)
        twins.fail(0, 0)
        twins.boot()
        assert twins.listen().image_crc in (old, transfer.image_crc)
        twins.measure()
        finish(twins, transfer)
        twins.measure()


def test_every_earlier_downlink_does_nothing_when_it_is_replayed(c_node):
    twins, downlinks = Twins(c_node), []
    transfer = twins.transfer(small_model(2))
    fragments = [None] * (transfer_downlinks(len(transfer.data), 115) - 1)
    for command in Set(DeviceSettings(5000)), *fragments, Confirm(), Revert(), Sample(1):
        report = twins.listen()
        downlinks.append(pack_downlink(report.generation, command or transfer.next_command(report, 115)))
        twins.receive(downlinks[-1])
        twins.listen()
        twins.boot()
        report, operations = twins.listen(), twins.flash.operations
        assert not report.refusal
        for downlink in downlinks:
            twins.receive(downlink)
            assert (twins.listen(), twins.flash.operations) == (report, operations)


def random_command(rng, report, transfer):
    if rng.random() < 0.6:
        return transfer.next_command(report, int(rng.choice([11, 51, 115, 242])))
    settings = rng.choice([0, 5000, 10**6]), rng.choice([0, 0, 60]), rng.choice([1, 1, 4, 20])
    commands = [
        *(Describe(), Confirm(), Confirm(), Cancel(), Revert(), Sample(int(rng.integers(4)))),
        Set(DeviceSettings(*settings, rng.choice(["bits", "compact", "features", "label", "raw"]))),
        Resend(tuple(map(tuple, rng.integers(800, size=(rng.integers(14), 2)).tolist()))),
        Fragment(rng.bytes(8 * rng.integers(4))),
    ]
    return commands[rng.integers(len(commands))]


@pytest.mark.parametrize("seed", range(4))
def test_no_mixture_of_sound_stale_cut_and_foreign_downlinks_with_power_cuts_does_harm(c_node, seed):
    twins, rng = Twins(c_node, ["plain", "banked"][seed % 2]), np.random.default_rng(seed)
    models = small_model(2), with_codebook(small_model(3)), varied_model(seed)
    transfers, history, seen = [twins.transfer(model) for model in models], [b""], set()
    for step in range(1200):
        report, choice = twins.python.report, rng.integers(20)
        downlink = pack_downlink(report.generation, random_command(rng, report, transfers[step // 100 % 3]))
        if choice == 0:
            downlink = downlink[: rng.integers(len(downlink))]
        elif choice == 1:
            downlink = rng.bytes(1) + downlink[1:]
        elif choice == 2:
            downlink = history[rng.integers(len(history))]
        elif choice == 3:
            twins.fail(int(rng.integers(1, 30)), int(rng.choice([0, 1, 2, 4, 5, 6])))
        history.append(downlink)
        twins.now_ms += int(rng.choice([0, 1000, 100_000]))
        try:
            twins.receive(downlink)
            if rng.random() < 0.8:
                twins.open()
            for _ in range(rng.integers(4)):
                twins.peek(int(rng.choice([5, 11, 20, 27, 242])))
                if rng.random() < 0.8:
                    twins.sent()
        except PowerCutError:
            twins.boot()
        if not twins.python.changed and step % 4 == 0:
            twins.measure(step)
            seen.add(twins.python.report.image_crc)
    assert seen == {crc(model) for model in (twins.firmware.model, *models)}
