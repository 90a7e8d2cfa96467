"""What a C node of release 0.2.0 sent, received and kept in flash, and what a gateway retained on its broker."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import pytest

import bitfleet
from bitfleet._edge.blob import image
from bitfleet._edge.board.transfer import build_transfer
from bitfleet._edge.link.description import parse_description
from bitfleet._edge.link.downlinks import COMMANDS, DeviceSettings, pack_downlink, parse_downlink
from bitfleet._edge.link.fetched import read_sample
from bitfleet._edge.link.frames import parse_frame, read_raw
from bitfleet._edge.link.progress import OrderBook
from bitfleet._edge.link.reports import ReportJoiner, is_report
from bitfleet._edge.link.samples import raw_frames
from bitfleet._edge.link.topics import Topics
from bitfleet._edge.link.uploads import UploadJoiner, is_upload, parse_upload
from bitfleet._firmware_sim.flash import MemoryFlash
from bitfleet._firmware_sim.updater import Updater

FOLDER = Path(__file__).parents[1] / "fixtures" / "v2"
DOWNLINKS, UPLINKS, RETAINED = (
    json.loads((FOLDER / f"{name}.json").read_bytes()) for name in ("downlinks", "uplinks", "retained")
)
FRAMES = list(map(bytes.fromhex, UPLINKS["frames"]))
PAGE_BYTES = 128


def as_json(value):
    return json.loads(json.dumps(value, default=bytes.hex))


def uploaded(*, of_samples):
    fragments = [each for each in map(parse_upload, filter(is_upload, FRAMES)) if each.of_samples == of_samples]
    joiner = UploadJoiner(fragments[0].tag)
    return next(filter(None, map(joiner.add, fragments)))


def test_every_kind_of_downlink_is_read_and_written_alike():
    for expected in DOWNLINKS:
        generation, command = parse_downlink(bytes.fromhex(expected["hex"]))
        read = {"generation": generation, "command": type(command).__name__, "fields": as_json(vars(command))}
        assert read | {"hex": pack_downlink(generation, command).hex()} == expected
    assert {expected["command"] for expected in DOWNLINKS} == {kind.__name__ for kind in COMMANDS}


def test_reports_are_read_whole_and_from_parts():
    reports = filter(None, map(ReportJoiner().add, filter(is_report, FRAMES)))
    assert [each._asdict() | {"settings": each.settings._asdict()} for each in reports] == UPLINKS["reports"]


def test_a_description_is_read():
    description = parse_description(uploaded(of_samples=False))
    assert as_json(asdict(description)) == UPLINKS["description"]
    assert description.crc == UPLINKS["reports"][0]["description_crc"]


def test_samples_are_read():
    frames = raw_frames(uploaded(of_samples=True))
    assert [read_raw(frame.body)[0].ravel().tolist() for frame in frames] == UPLINKS["samples"]
    assert [(frame.age_ms, frame.saturated) for frame in frames] == [(640, False), (0, True)]


def test_a_gateway_sends_that_node_the_same_image_and_sensor_table():
    board = parse_description(uploaded(of_samples=False))
    transfer = build_transfer(bitfleet.load(FOLDER / "sent.bfm"), board, DeviceSettings(), b"")
    assert transfer.data in (FOLDER / "node.flash").read_bytes()


@pytest.mark.parametrize("runtime", ["0.2.0", "later"])
def test_a_node_starts_from_that_flash_with_its_model_and_settings(runtime):
    flash, cells = MemoryFlash(PAGE_BYTES), (FOLDER / "node.flash").read_bytes()
    for offset in range(0, len(cells), PAGE_BYTES):
        flash.write(offset, cells[offset : offset + PAGE_BYTES])
    board = replace(parse_description(uploaded(of_samples=False)), runtime=runtime)
    node, last = (
        Updater("cow-7", bitfleet.load(FOLDER / "linked.bfm"), board, DeviceSettings(), flash),
        UPLINKS["reports"][-1],
    )
    assert image(node.model) == image(bitfleet.load(FOLDER / "sent.bfm"))
    assert (node.settings._asdict(), node.report.spare_crc) == (last["settings"], last["spare_crc"])
    assert node.report.generation >= last["generation"]


def test_orders_and_their_progress_are_read():
    book = OrderBook(Topics())
    for topic, payload in RETAINED.items():
        book.update(topic, payload.encode())
    samples, settings = (book.progress(order.id) for order in book.newest_first())
    assert (settings.order.devices, settings.order.settings.given) == ("cow-2", {"per_frame": 2})
    assert (samples.order.samples.windows, samples.devices["cow-1"].windows) == (2, 2)
    assert {(each.state, each.gateways, each.downlinks) for each in (settings, samples)} == {("done", ("barn",), 1)}


def test_fetched_samples_are_read_with_their_model():
    first, second = filter(None, (read_sample(Topics(), topic, text.encode()) for topic, text in RETAINED.items()))
    counts = [read_raw(parse_frame(each.frame).body)[0] for each in (first, second)]
    values = [((each + first.offsets) * first.scales).tolist() for each in counts]
    assert values == bitfleet.read_data(FOLDER / "fetched.bfr").windows.tolist()
    assert (first.device, first.model, first.image) == ("cow-1", "collar", image(bitfleet.load(FOLDER / "default.bfm")))
