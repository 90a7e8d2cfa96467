"""The wire format of downlinks, reports and uploads, and what a gateway builds for a board."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from models import random_model

from bitfleet._edge.blob import image
from bitfleet._edge.board.fit import RefusedError, describe, image_crc
from bitfleet._edge.board.sensors import sensors_for
from bitfleet._edge.board.transfer import build_transfer, image_crcs
from bitfleet._edge.errors import BitfleetError, FrameError
from bitfleet._edge.link.description import FirmwareLimits, Traits, parse_description
from bitfleet._edge.link.downlinks import (
    Confirm,
    DeviceSettings,
    Fragment,
    Resend,
    Sample,
    Set,
    Start,
    is_downlink,
    pack_downlink,
    parse_downlink,
    transfer_downlinks,
)
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame, parse_frame
from bitfleet._edge.link.reports import Phase, Refusal, Report, ReportJoiner, Sampling, is_report, pack_report
from bitfleet._edge.link.samples import raw_frames, write_header, write_window
from bitfleet._edge.link.uploads import UploadFragment, UploadJoiner, is_upload, pack_upload, parse_upload
from bitfleet._firmware_sim.flash import FileFlash
from bitfleet._firmware_sim.updater import Updater, python_board

MODEL, SETTINGS = random_model(channels=6), DeviceSettings()
SENSORS = sensors_for(MODEL.encoder.signal, [1 / 8192] * 3 + [0.00053263] * 3, ())
BOARD = replace(describe(MODEL.encoder.signal, image(MODEL), SENSORS), limits=FirmwareLimits(traits=Traits(0)))
REPORT = Report(0x0102, 0xA1A2A3A4, 0xB1B2B3B4, DeviceSettings(1000, 60, 1, "label"), Phase.TRIAL, Sampling.SENT)
DOWNLINKS = {
    "11 0201 000400 0001020304050607": Start(1024, bytes(range(8))),
    "12 0201 0001020304050607": Fragment(bytes(range(8))),
    "13 0201": Confirm(),
    "16 0201 e8030000 3c00 01 03": Set(REPORT.settings),
    "17 0201 05": Sample(5),
    "18 0201 0300 0600 0001 ffff": Resend(((6, 12), (512, 131_070))),
}


def with_limits(**limits):
    return replace(BOARD, limits=replace(BOARD.limits, **limits))


def with_signal(model, **fields):
    return replace(model, encoder=replace(model.encoder, signal=replace(model.encoder.signal, **fields)))


@pytest.mark.parametrize("spelt", DOWNLINKS)
def test_a_downlink_has_the_specified_bytes_and_is_never_taken_for_a_frame(spelt):
    data = bytes.fromhex(spelt)
    assert pack_downlink(0x0102, DOWNLINKS[spelt]) == data
    assert parse_downlink(data) == (0x0102, DOWNLINKS[spelt])
    assert (is_downlink(data), is_report(data), is_upload(data)) == (True, False, False)
    with pytest.raises(FrameError):
        parse_frame(data)


def test_reports_and_uploads_have_the_specified_bytes_and_no_uplink_is_taken_for_a_downlink():
    report = pack_report(REPORT._replace(refusal=Refusal.RATE, battery=80, received=24, spare_crc=7))
    upload = pack_upload(UploadFragment(of_samples=True, tag=0x0102, offset=6, data=b"ab", is_last=True))
    assert report == bytes.fromhex("a8 0201 a4a3a2a1 b4b3b2b1 e8030000 3c00 01 03 9e 50 0300 07000000")
    assert upload == bytes.fromhex("b3 0201 0300 6162")
    frames = [pack_frame(Frame(kind, 1, 2, b"x", age_ms=age)) for kind in FrameKind for age in (0, 9)]
    assert not any(map(is_downlink, [report, upload, *frames]))
    assert not any(is_report(frame) or is_upload(frame) for frame in frames)


def test_parts_of_different_generations_are_joined_only_while_a_device_is_receiving():
    joiner, later = ReportJoiner(), REPORT._replace(generation=0x0104)
    assert [joiner.add(pack_report(REPORT, part, 1)) for part in (0, 2, 1, 2)] == [None, None, None, REPORT]
    assert joiner.add(pack_report(later, 2)) is None
    receiving = later._replace(phase=Phase.RECEIVING)
    assert joiner.add(pack_report(receiving, 2)) == receiving


def test_one_downlink_asks_for_every_gap_by_merging_the_nearest():
    joiner = UploadJoiner(1)
    for start, stop in (10, 12), (14, 40), (44, 50):
        joiner.add(UploadFragment(of_samples=True, tag=1, offset=start, data=bytes(stop - start), is_last=False))
    assert joiner.resend(51).ranges == ((0, 10), (12, 14), (40, 44), (50, 131_070))
    assert joiner.resend(11).ranges == ((0, 14), (40, 131_070))


def test_damaged_messages_raise_nothing_but_a_frame_error():
    rng, signal = np.random.default_rng(0), MODEL.encoder.signal
    readers = {
        BOARD.pack(): parse_description,
        pack_report(REPORT): ReportJoiner().add,
        pack_upload(UploadFragment(of_samples=False, tag=1, offset=2, data=b"abcd", is_last=False)): parse_upload,
        write_header(signal, 1) + write_window(np.ones((32, 6)), False, 5): raw_frames,
    } | dict.fromkeys(map(bytes.fromhex, DOWNLINKS), parse_downlink)
    for sound, read in readers.items():
        assert read(sound)
        for at in range(len(sound)):
            for data in sound[:at], sound[:at] + rng.bytes(1) + sound[at + 1 :]:
                with suppress(FrameError):
                    read(data)


def test_a_firmware_version_that_is_cut_inside_a_letter_can_be_passed_on():
    board = parse_description(BOARD.pack()[:-12] + "1.2.0-rc1-bêta".encode()[:12])
    assert board.limits.firmware == "1.2.0-rc1-b?"
    assert parse_description(board.pack()) == board


def test_an_image_of_1_kib_takes_six_downlinks_of_222_bytes_even_if_one_channel_has_new_steps():
    for channel in range(6):
        retrained = with_signal(MODEL, exponents=MODEL.encoder.signal.exponents + (np.arange(6) == channel))
        table_bytes = len(build_transfer(retrained, BOARD, SETTINGS).data) - len(image(retrained))
        assert transfer_downlinks(1024 + table_bytes, 222) == 6


def test_the_encoder_goes_alone_only_if_the_classifier_does_not_fit_and_the_device_needs_none():
    whole = build_transfer(MODEL, BOARD, SETTINGS)
    small = {"slot_bytes": len(whole.data) - 1}
    alone = build_transfer(MODEL, with_limits(**small), SETTINGS)
    assert alone.data.startswith(image(MODEL, classifier=False))
    assert image_crcs(MODEL) == {whole.image_crc: True, alone.image_crc: False}
    for board, settings, signature in (
        (with_limits(**small, traits=Traits.NEEDS_CLASSIFIER), SETTINGS, b""),
        (with_limits(**small), DeviceSettings(send="label"), b""),
        (with_limits(**small), DeviceSettings(heartbeat_s=60), b""),
        (with_limits(**small), SETTINGS, b"signed"),
    ):
        with pytest.raises(RefusedError, match="its slot holds"):
            build_transfer(MODEL, board, settings, signature)


@pytest.mark.parametrize(
    ("model", "board", "sentence"),
    [
        (with_signal(MODEL, channels=MODEL.encoder.signal.channels[::-1]), BOARD, "its channel c5 in another place"),
        (with_signal(MODEL, exponents=np.full(6, 30), origins=np.full(6, 4000)), BOARD, "trained in other units"),
        (MODEL, replace(BOARD, blob_version=0), "needs a later runtime"),
        (MODEL, with_limits(slot_bytes=0), "takes no models"),
        (random_model(channels=6, bits=64), with_limits(uplink_bytes=11), "would take 13 bytes"),
    ],
)
def test_a_gateway_says_why_a_board_cannot_take_a_model(model, board, sentence):
    with pytest.raises(RefusedError, match=sentence):
        build_transfer(model, board, SETTINGS)


def test_a_python_device_keeps_its_model_in_a_file(tmp_path):
    def boot():
        return Updater("pi", MODEL, python_board(MODEL, FirmwareLimits()), SETTINGS, FileFlash(tmp_path / "flash"))

    transfer = build_transfer(new := random_model(1, channels=6), boot().board, SETTINGS)
    while (report := (updater := boot()).report).phase != Phase.TRIAL:
        updater.receive(pack_downlink(report.generation, transfer.next_command(report, 1024)))
    updater.receive(pack_downlink(report.generation, Confirm()))
    assert (boot().report.phase, image_crc(image(boot().model))) == (Phase.IDLE, image_crc(image(new)))
    with pytest.raises(BitfleetError, match="cannot keep the device's flash there"):
        FileFlash(tmp_path / "absent" / "flash")


@pytest.mark.parametrize("scale", [5e-324, 1e-300, 1e-30, 1e30, 1e300, -1.7e308])
@pytest.mark.parametrize("offset", [0, 1e300])
def test_a_board_that_states_an_absurd_scale_is_at_worst_refused(scale, offset):
    counts = tuple(each._replace(scale=scale, offset=offset, exponent=99) for each in BOARD.counts)
    board = parse_description(replace(BOARD, counts=counts).pack())
    assert board.counts == counts
    with suppress(RefusedError):
        build_transfer(MODEL, board, DeviceSettings())
