"""Each command's CPU time and memory on the smallest job, a usual one and ten times that.

Usage: python -m benchmarks.scaling [WORD ...], where a word picks the jobs whose names hold it.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import bitfleet
from benchmarks import console
from benchmarks.broker import running_mosquitto
from benchmarks.timing import print_table, run_command
from bitfleet._console.history.blocks import merge_journal
from bitfleet._edge.link.client import connected
from bitfleet.demo import RECORDINGS

sys.path[:0] = [str(Path(__file__).parents[1] / folder) for folder in ("tests", "tests/console", "tests/teaching")]
from consoles import DAY, FakeGateway, SiteRig  # noqa: E402
from recordings import frames_of, received_from, save  # noqa: E402

DEMO = dict(np.load(RECORDINGS))
WINDOWS, LABELS = DEMO["X_train"] * DEMO["scale"], DEMO["classes"][DEMO["y_train"]]


def log_of(first: int, windows: int) -> pl.DataFrame:
    rows = np.arange(first, first + windows) % len(WINDOWS)
    log = pl.DataFrame(WINDOWS[rows].reshape(-1, 6).round(3), DEMO["channels"].tolist())
    return log.with_columns(t=np.arange(len(log)) / 50, label=pl.Series(LABELS[rows].repeat(WINDOWS.shape[1])))


def one_log(folder: Path, windows: int, _: ExitStack) -> str:
    log_of(0, windows).write_csv(path := folder / "log.csv")
    return str(path)


def small_files(folder: Path, files: int, _: ExitStack) -> str:
    for number in range(files):
        log_of(number, 1).write_csv(folder / f"{number}.csv")
    return str(folder)


def recording(folder: Path, frames: int, _: ExitStack) -> str:
    """A device for each thousand frames, and a labelled span for each hundred."""
    model, devices = bitfleet.load(folder.parent / "m.bfm"), max(frames // 1000, 1)
    sent = frames_of(model, model.encode(WINDOWS[: frames // devices]))
    received = [received_from(f"cow-{number}", sent) for number in range(devices)]
    spans = [
        (device[row].device, device[row].time - 9, device[row].time + 990, LABELS[row])
        for device in received
        for row in range(0, len(sent), 100)
    ]
    pl.DataFrame(spans, ["device", "start", "end", "label"], orient="row").write_csv(folder.parent / "spans.csv")
    return str(save(folder / "fleet.bfr", [frame for turn in zip(*received, strict=True) for frame in turn]))


def store(folder: Path, devices: int, _: ExitStack) -> str:
    """A week of each device, at a window a minute."""
    with closing(SiteRig(folder, time.time())) as rig:
        for number, (turn, label) in product(range(devices), enumerate(console.LABELS)):
            rig.gateway.state(f"cow-{number}", rig.now - 8 * DAY + turn, label)
        rig.keep_up()
        for series in range(1, devices + 1):
            console.add_windows(rig, np.full(console.WEEK_WINDOWS, series), np.arange(console.WEEK_WINDOWS, 0, -1))
            merge_journal(rig.site.database, rig.site.calendar, console.WEEK_WINDOWS)
    return str(folder)


def fleet(folder: Path, devices: int, stack: ExitStack) -> str:
    """A broker that retains each device's status and state, and the progress of two orders."""
    broker = stack.enter_context(running_mosquitto(folder))
    with connected(broker.address) as client:
        gateway = FakeGateway(lambda topic, payload: client.publish(topic, payload, retain="/event/" not in topic))
        for number in range(devices):
            console.send_status(gateway, number, time.time())
            gateway.state(f"cow-{number}", time.time())
        for order in console.ROLLOUT, console.SETTINGS:
            gateway.order(order)
            for page in range(devices // console.PAGE_DEVICES):
                console.send_progress(gateway, order, page, devices)
        client.publish("last", b"", 1).wait_for_publish()
    return broker.url


class Job(NamedTuple):
    make: Callable[[Path, int, ExitStack], str]
    """Makes the job of a size in a folder, and returns what the commands call DATA."""
    sizes: tuple[int, int, int]
    commands: tuple[str, ...]


JOBS = {
    "Windows in one CSV file": Job(
        one_log,
        (1, 1000, 10_000),
        (
            "data DATA",
            "predict m.bfm DATA",
            "evaluate m.bfm DATA --compare m.bfm",
            "check-sensor m.bfm DATA",
            "teach m.bfm DATA -o taught.bfm",
            "pack m.bfm DATA -o firmware --format c --sensor-scale 0.001",
        ),
    ),
    "CSV files of one window": Job(small_files, (1, 200, 2000), ("data DATA", "evaluate m.bfm DATA --compare m.bfm")),
    "Frames in a recording": Job(
        recording,
        (1, 30_000, 300_000),
        (
            "predict m.bfm DATA",
            "evaluate m.bfm DATA --labels spans.csv --compare m.bfm",
            "teach m.bfm DATA --labels spans.csv -o taught.bfm",
        ),
    ),
    "Weeks of one device in a store": Job(store, (1, 5, 50), ("history --store DATA", "history --store DATA --detail")),
    "Devices on a broker": Job(
        fleet,
        (1, 1000, 10_000),
        (
            "set * --period 900 --broker DATA --dry-run",
            "rollout m.bfm --models . --broker DATA --dry-run",
            "orders --broker DATA",
            "watch --broker DATA --json",
        ),
    ),
}


def rows(folder: Path, job: Job) -> Iterator[list[str]]:
    cells = {command: [f"`{command}`"] for command in job.commands}
    for size in job.sizes:
        with ExitStack() as stack:
            data = job.make(Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder))), size, stack)
            for command, row in cells.items():
                _, cpu_s, peak_mb = run_command(*command.replace("DATA", data).split(), folder=folder)
                row.append(f"{cpu_s:.1f} s, {peak_mb:,.0f} MB")
    yield from cells.values()


def main(*words: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        bitfleet.train(RECORDINGS, output=Path(folder, "m.bfm"))
        for name, job in JOBS.items():
            if not words or any(word in name for word in words):
                print_table([name, *(f"{size:,}" for size in job.sizes)], rows(Path(folder), job))


if __name__ == "__main__":
    main(*sys.argv[1:])
