"""Finds what a three-node cluster supports, and then kills a node and a gateway while frames flow.

Usage: python -m benchmarks.cluster [--frames 100000] [--features] PATH_OF_NATS_SERVER_OR_RABBITMQ_SERVER

It needs the `test` and `bench` extras and PostgreSQL. Everything listens on loopback.
"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from clusters import Nats
from drill import RUN, Site
from postgresql import running_postgresql

from benchmarks.broker_features import features
from benchmarks.rabbitmq import RabbitMq

DEVICES = [f"pump-{number}" for number in range(100)]


def drill(cluster, frames: int, frames_per_s: float) -> list[tuple[str, object]]:
    count = frames // len(DEVICES)
    with running_postgresql(shutil.which) as database, Site(cluster, f"{database}/postgres") as site:
        site.start()
        processes = {"a node": cluster.processes[1], "another node": cluster.processes[2], "the console": site.console}
        started_at = time.monotonic()
        site.run(DEVICES, count, frames_per_s)
        seconds, heard, stored = time.monotonic() - started_at, site.heard, site.stored()
        processes["the surviving gateway"] = next(each for name, each in site.gateways.items() if name != site.killed)
        cpu_s = {name: sum(psutil.Process(each.pid).cpu_times()[:2]) for name, each in processes.items()}
    return [
        ("Frames sent", count * len(DEVICES)),
        ("Frames with a result", len(heard.results)),
        ("Results", heard.results.total()),
        ("Frames in the store", len(stored)),
        ("Windows in the store", stored.total()),
        ("Changes of label", count // RUN * len(DEVICES)),
        ("Changes with an event", len(heard.changes)),
        ("Events", heard.changes.total()),
        ("Seconds", round(seconds)),
        *((f"CPU of {name}, in µs a frame", round(1e6 * each / frames)) for name, each in cpu_s.items()),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--frames", type=int, default=100_000)
    parser.add_argument("--frames-per-s", type=float, default=1000)
    parser.add_argument("--features", action="store_true", help="try the broker's features, in place of the drill")
    arguments = parser.parse_args()
    kind = RabbitMq if "rabbitmq" in Path(arguments.program).name else Nats
    with tempfile.TemporaryDirectory() as folder, kind(arguments.program, Path(folder)) as cluster:
        cluster.start()
        rows = features(cluster) if arguments.features else drill(cluster, arguments.frames, arguments.frames_per_s)
        for name, value in rows:
            print(f"{name}: {value}", flush=True)


if __name__ == "__main__":
    main()
