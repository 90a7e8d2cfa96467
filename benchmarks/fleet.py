"""Benchmarks of fleet simulation, planning and compact codes: python -m benchmarks.fleet [DATA_FOLDER]

With a folder of the public data sets it also trains on hapt and cwru, and measures compact codes on their test rows.
That takes a minute or two, most of it training.
"""

import json
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import bitfleet
from benchmarks.timing import best_seconds, print_table, run_command
from bitfleet._edge.arrays import Codes
from bitfleet._edge.blob import save
from bitfleet._edge.inference.model import Model
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import FrameKind
from bitfleet._edge.link.reports import REPORT_FRAMES, WHOLE_BYTES
from bitfleet._firmware_sim.connection import DeviceConnection
from bitfleet.data import read_for, read_training
from bitfleet.demo import RECORDINGS

LINK = "lora-eu868-sf7"


def fleet_rows(blob: Path) -> Iterator[list[object]]:
    """Time fleets of several sizes, and compare their delivery with that of pure ALOHA."""
    bitfleet.simulate(blob, RECORDINGS, devices=1)  # Load the kernels before timing.
    for devices, hours in (1, 24), (1000, 24), (10_000, 24), (10_000, 96):
        options = {"devices": devices, "hours": hours, "period": 300, "link": LINK}
        start = time.perf_counter()
        result = bitfleet.simulate(blob, RECORDINGS, **options)
        python_s, frames = time.perf_counter() - start, sum(kind.sent for kind in result.kinds.values())
        output, command_s, peak_mb = run_command(
            "simulate", blob, RECORDINGS, "--json", *(f"--{name}={value}" for name, value in options.items())
        )
        assert json.loads(output)["delivered"] == result.delivered
        # A frame is lost if another, or one of the reports that follow every 32nd, overlaps it on its channel.
        frame_s, report_s = result.airtime_ms / 1000, bitfleet.LINKS[LINK].airtime_s(WHOLE_BYTES)
        aloha = np.exp(-(devices - 1) * (2 * frame_s + (frame_s + report_s) / REPORT_FRAMES) / 300 / 8)
        yield [
            f"{devices:,}",
            hours,
            f"{frames:,}",
            f"{python_s:.1f} s",
            f"{command_s:.1f} s",
            f"{peak_mb:.0f} MB",
            f"{result.delivery:.2%}",
            f"{aloha:.2%}",
        ]


def plan_rows(blob: Path) -> Iterator[list[object]]:
    """Time plans for fleets of several sizes, as commands."""
    for devices, link in (10, LINK), (500, LINK), (500, "lora-eu868-mix"), (500, "ble"), (50_000, LINK):
        needs = "--battery-days=730", "--fair-use", f"--devices={devices}", f"--link={link}"
        _, seconds, peak_mb = run_command("plan", blob, RECORDINGS, *needs)
        yield [f"{devices:,}", link, f"{seconds:.1f} s", f"{peak_mb:.0f} MB"]


def feed_rows(model: Model) -> Iterator[list[object]]:
    """The throughput of `Device.feed`, in a device that takes downlinks, for blocks of several sizes."""
    samples = read_for(model, [RECORDINGS], labelled=False).windows[:64].reshape(-1, model.encoder.signal.n_channels)
    for size in 1, 128, len(samples):
        device = bitfleet.Device(model, DeviceConnection("pi", lambda _: None))
        blocks = np.split(samples, len(samples) // size) if size > 1 else list(samples)
        seconds = best_seconds(lambda device=device, blocks=blocks: [device.feed(block) for block in blocks])
        yield [f"{size:,}", f"{len(samples) / seconds:,.0f}"]


def frames_of(codes: Codes, windows: int) -> list[Codes]:
    return np.split(codes[: len(codes) // windows * windows], len(codes) // windows)


def compact_row(name: str, model: Model, data: Path) -> list[object]:
    """Compare compact codes with zlib.

    Windows are put into frames in the order of the file, across changes of class and of subject.
    """
    codes, codec = model.encode(read_for(model, [data], labelled=False).windows), PayloadCodec(model)
    dictionary = model.encode(read_training([data]).windows).tobytes()[-32_768:]

    def range_code(frame: Codes) -> bytes:
        return codec.write_codes(FrameKind.COMPACT, frame)[1]

    def deflate(frame: Codes) -> bytes:
        compressor = zlib.compressobj(9, wbits=-15, zdict=dictionary)
        return compressor.compress(frame.tobytes()) + compressor.flush()

    def ratio(compress: Callable[[Codes], bytes], windows: int) -> str:
        ratios = [min(len(compress(frame)), frame.size) / frame.size for frame in frames_of(codes, windows)]
        return f"{np.mean(ratios):.2f}"

    frames = frames_of(codes, 16)
    packed = [model.codebook.compress(frame) for frame in frames]
    jobs = (range_code, frames), (model.codebook.decompress, packed), (deflate, frames)
    times = [best_seconds(lambda call=call, items=items: list(map(call, items))) / len(frames) for call, items in jobs]
    ratios = [ratio(range_code, windows) for windows in (1, 4, 16, 64)]
    return [name, model.bits, *ratios, ratio(deflate, 16), *(f"{1e6 * seconds:.0f} µs" for seconds in times)]


def main() -> None:
    sets = [("watch_demo", RECORDINGS)]
    for folder in sys.argv[1:2]:
        sets += [(name, Path(folder, f"{name}.npz")) for name in ("hapt", "cwru")]
    models = [bitfleet.train(data, compact=True) for _, data in sets]
    print_table(
        ["Set", "Bits", "1 per frame", "4", "16", "64", "zlib, 16", "Compress 16", "Expand 16", "zlib's time"],
        (compact_row(name, model, data) for (name, data), model in zip(sets, models, strict=True)),
    )
    small = bitfleet.train(RECORDINGS, bits=32, compact=True)
    print_table(["Samples per call to Device.feed", "Samples per second"], feed_rows(small))
    with tempfile.TemporaryDirectory() as folder:
        save(small, blob := Path(folder, "watch.bfm"))
        header = ["Devices", "Hours", "Frames, all kinds", "Python", "Command", "Memory", "Delivered", "Pure ALOHA"]
        print_table(header, fleet_rows(blob))
        print_table(["Devices", "Link", "plan", "Memory"], plan_rows(blob))


if __name__ == "__main__":
    main()
