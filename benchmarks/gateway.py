"""Compares `bitfleet gateway` with a tuned gateway of the usual kind: CPU time, latency, memory and startup time.

Usage: python -m benchmarks.gateway [--model M.bfm] [--soak]
"""

import argparse
import os
import pty
import shutil
import subprocess
import sys
import tempfile
import time
import tty
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

import bitfleet
from benchmarks.mqtt_load import LoadGenerator, publish_packet
from benchmarks.peers import parts
from benchmarks.timing import print_table
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.envelope import wrap
from bitfleet._edge.link.frames import Frame, pack_frame
from bitfleet._edge.link.topics import Topics
from bitfleet.demo import RECORDINGS
from bitfleet.launch import running_gateway
from tests.brokers import Mosquitto

TOPICS = Topics()
FRAMES, ROUNDS, FLEET = 15_000, 5, 10_000
_SETTLE_S = 11  # for its first 10 s, bitfleet also listens for states to restore


class RunningGateway(NamedTuple):
    process: psutil.Process
    load: LoadGenerator
    packets: Callable[[int, int, int], list[bytes]]  # takes the numbers of packets, windows in each, and devices

    def cpu_s(self) -> float:
        return float(sum(self.process.cpu_times()[:2]))


class GatewayBenchmark:
    """Starts either gateway. Each device replays the demo's test windows from its own offset, so states change."""

    def __init__(self, folder: Path, blob: Path, broker: Mosquitto) -> None:
        from skl2onnx import to_onnx
        from sklearn.neural_network import MLPClassifier

        self.folder, self.blob, self.broker, self.sent, self.start_s = folder, blob, broker, 0, 0.0
        model, (training_set, test_set) = bitfleet.load(blob), parts(RECORDINGS)
        train, test = (model.encoder.signal.quantise(part.windows)[0] for part in (training_set, test_set))
        train_features, self.features = (model.encoder.features(part) / np.float32(256) for part in (train, test))
        self.codes, self.codec = model.encoder.codes(model.encoder.features(test)), PayloadCodec(model)
        with warnings.catch_warnings(action="ignore"):
            network = MLPClassifier((32,), max_iter=60, random_state=0).fit(train_features, training_set.indices)
        (folder / "mlp.onnx").write_bytes(
            to_onnx(network, train_features[:1], options={"zipmap": False}).SerializeToString()
        )

    def _packets(
        self, make_packet: Callable[[str, int, np.ndarray], bytes], count: int, windows: int, devices: int
    ) -> list[bytes]:
        numbers, self.sent = range(self.sent, self.sent + count), self.sent + count
        starts = ((number % devices, number // devices) for number in numbers)
        return [
            make_packet(f"d{device}", seq, (device * 97 + seq * windows + np.arange(windows)) % len(self.codes))
            for device, seq in starts
        ]

    @contextmanager
    def bitfleet_gateway(self, toml: str = "", *, serial: bool = False) -> Iterator[RunningGateway]:
        def make_packet(device: str, seq: int, rows: np.ndarray) -> bytes:
            frame = pack_frame(Frame(self.codec.code_kind, self.codec.encoder_id, seq, self.codes[rows].tobytes()))
            return wrap(device, frame) if serial else publish_packet(TOPICS.up(device), frame, seq)

        master, slave = pty.openpty()
        tty.setraw(slave)
        (config := self.folder / "gateway.toml").write_text(toml)
        arguments = [
            self.blob,
            "--broker",
            self.broker.url,
            "--config",
            config,
            *["--serial", os.ttyname(slave)] * serial,
        ]
        start = time.perf_counter()
        with os.fdopen(master, "rb"), os.fdopen(slave, "rb"), running_gateway(arguments, self.folder) as process:
            self.start_s = time.perf_counter() - start
            with closing(LoadGenerator(self.broker.port, TOPICS.all_results, master if serial else None)) as load:
                yield RunningGateway(psutil.Process(process.pid), load, partial(self._packets, make_packet))

    @contextmanager
    def usual_gateway(self) -> Iterator[RunningGateway]:
        def make_packet(device: str, seq: int, rows: np.ndarray) -> bytes:
            return publish_packet(TOPICS.up(device), self.features[rows].tobytes(), seq)

        arguments = [self.folder / "mlp.onnx", str(self.broker.port)]
        with subprocess.Popen(
            [sys.executable, "-m", "benchmarks.usual_gateway", *arguments], stdout=subprocess.PIPE
        ) as process:
            try:
                assert process.stdout
                process.stdout.readline()
                with closing(LoadGenerator(self.broker.port, TOPICS.all_results)) as load:
                    yield RunningGateway(psutil.Process(process.pid), load, partial(self._packets, make_packet))
            finally:
                process.kill()


def throughput(running: RunningGateway, windows: int) -> tuple[float, float]:
    """Messages for each second of the gateway's CPU, and for each second of the clock. Both are medians of rounds."""
    running.load.flat_out(running.packets(500, windows, 100))
    rates = []
    for _ in range(ROUNDS):
        packets, cpu_before_s = running.packets(FRAMES, windows, 100), running.cpu_s()
        elapsed_s = running.load.flat_out(packets)
        rates.append((FRAMES / (running.cpu_s() - cpu_before_s), FRAMES / elapsed_s))
    per_cpu_s, per_s = np.median(rates, axis=0)
    return per_cpu_s, per_s


def light_load(running: RunningGateway) -> tuple[str, ...]:
    """The latency's median and 99th percentile in ms, and the share of a core, at 1,000 messages a second."""
    packets, cpu_before_s = running.packets(5000, 1, 100), running.cpu_s()
    p50, p99 = np.percentile(running.load.paced(packets, 1000), [50, 99]) * 1e3
    return f"{p50:.2f}", f"{p99:.2f}", f"{(running.cpu_s() - cpu_before_s) / 5:.0%}"


def speeds(benchmark: GatewayBenchmark) -> Iterator[tuple[str, ...]]:
    gateways: dict[str, Callable[[], AbstractContextManager[RunningGateway]]] = {
        "The usual way, tuned": benchmark.usual_gateway,
        "bitfleet, MQTT 5 (the default)": benchmark.bitfleet_gateway,
        "bitfleet, MQTT 3.1.1": partial(benchmark.bitfleet_gateway, '[broker]\nprotocol = "3.1.1"'),
        "bitfleet, from a serial port": partial(benchmark.bitfleet_gateway, serial=True),
    }
    peer_rates: dict[int, float] = {}
    for name, start_gateway in gateways.items():
        cells = [name]
        with start_gateway() as running:
            time.sleep(_SETTLE_S)
            for windows in 1, 16:
                per_cpu_s, per_s = throughput(running, windows)
                ratio = per_cpu_s / peer_rates.setdefault(windows, per_cpu_s)
                cells += f"{per_cpu_s:,.0f}", f"{ratio:.1f}x", f"{per_s:,.0f}"
            cells += light_load(running)
        benchmark.broker.restart()  # clears the sessions and the retained messages
        yield tuple(cells)


def large_fleet(benchmark: GatewayBenchmark, soak_minutes: int) -> Iterator[tuple[str, str]]:
    with benchmark.bitfleet_gateway() as running:
        yield "Ready, from a warm cache", f"{benchmark.start_s:.2f} s"
        running.load.flat_out(running.packets(5 * FLEET, 1, FLEET))
        yield f"Resident with {FLEET:,} devices", f"{running.process.memory_info().rss / 1e6:.0f} MB"
        for minute in range(1, soak_minutes + 1):
            running.load.paced(running.packets(30_000, 1, FLEET), 500)
            yield (
                f"Resident after minute {minute} at 500 a second",
                f"{running.process.memory_info().rss / 1e6:.1f} MB",
            )
    with benchmark.bitfleet_gateway() as running:
        yield f"Ready again, with {FLEET:,} devices restored", f"{benchmark.start_s:.2f} s"
        time.sleep(3)  # no status is due in the next minute, however long the frames above took
        cpu_before_s = running.cpu_s()
        time.sleep(15)
        yield "Idle with them, share of one core", f"{(running.cpu_s() - cpu_before_s) / 15:.2%}"
        if soak_minutes:
            frame = pack_frame(
                Frame(benchmark.codec.code_kind, benchmark.codec.encoder_id, 0, benchmark.codes[0].tobytes())
            )
            for start in range(0, 1_000_000, 50_000):
                running.load.flat_out(
                    [publish_packet(TOPICS.up(f"x{n}"), frame, n) for n in range(start, start + 50_000)]
                )
            yield "Resident after a million device names", f"{running.process.memory_info().rss / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a model of the demo data, to skip training")
    parser.add_argument(
        "--soak",
        action="store_true",
        help="measure memory, not speed: ten minutes of load, then a million device names",
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not options.model:
            subprocess.run(
                [sys.executable, "-m", "bitfleet", "train", RECORDINGS, "-o", folder / "m.bfm"],
                check=True,
                capture_output=True,
            )
        program = os.environ.get("BITFLEET_TEST_MOSQUITTO") or shutil.which("mosquitto") or "/usr/sbin/mosquitto"
        benchmark = GatewayBenchmark(folder, options.model or folder / "m.bfm", Mosquitto(program, folder))
        bitfleet.check_gateway(benchmark.blob)  # fills numba's cache
        try:
            benchmark.broker.start()
            if not options.soak:
                rates = "Messages a CPU second", "Ratio", "A second"
                header = ["", *rates, "At 16 windows", *rates[1:], "p50 ms", "p99 ms", "Of a core"]
                print_table(header, speeds(benchmark))
            print_table(["", "Measured"], large_fleet(benchmark, 10 * options.soak))
        finally:
            benchmark.broker.stop()


if __name__ == "__main__":
    main()
