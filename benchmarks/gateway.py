"""Compares `bitfleet gateway` with a tuned gateway of the usual kind: CPU time, latency, memory and startup time.

Usage: python -m benchmarks.gateway [--model M.bfm] [--soak]
"""

import argparse
import os
import pty
import subprocess
import sys
import tempfile
import time
import tty
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

import bitfleet
from benchmarks.broker import running_mosquitto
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
FRAMES, ROUNDS, FLEET = 15_000, 9, 10_000
_SETTLE_S = 11  # for its first 10 s, bitfleet also listens for states to restore


class RunningGateway(NamedTuple):
    process: psutil.Process
    load: LoadGenerator
    packets: Callable[[int, int, int], list[bytes]]  # takes the numbers of packets, windows in each, and devices

    def cpu_s(self) -> float:
        return float(sum(self.process.cpu_times()[:2]))


class Workload:
    """Each gateway's model, and the demo's test windows in the form that it takes."""

    def __init__(self, folder: Path, blob: Path) -> None:
        from skl2onnx import to_onnx
        from sklearn.neural_network import MLPClassifier

        self.blob, self.mlp = blob, folder / "mlp.onnx"
        model, (training_set, test_set) = bitfleet.load(blob), parts(RECORDINGS)
        train, test = (model.encoder.signal.quantise(part.windows)[0] for part in (training_set, test_set))
        train_features, self.features = (model.encoder.features(part) / np.float32(256) for part in (train, test))
        self.codes, self.codec = model.encoder.codes(model.encoder.features(test)), PayloadCodec(model)
        with warnings.catch_warnings(action="ignore"):
            network = MLPClassifier((32,), max_iter=60, random_state=0).fit(train_features, training_set.indices)
        self.mlp.write_bytes(to_onnx(network, train_features[:1], options={"zipmap": False}).SerializeToString())


class GatewayBenchmark:
    """Starts either gateway. Each device replays the demo's test windows from its own offset, so states change."""

    def __init__(self, workload: Workload, broker: Mosquitto) -> None:
        self.workload, self.broker, self.sent, self.start_s = workload, broker, 0, 0.0

    def _packets(
        self, make_packet: Callable[[str, int, np.ndarray], bytes], count: int, windows: int, devices: int
    ) -> list[bytes]:
        numbers, self.sent = range(self.sent, self.sent + count), self.sent + count
        starts = ((number % devices, number // devices) for number in numbers)
        n_rows = len(self.workload.codes)
        return [
            make_packet(f"d{device}", seq, (device * 97 + seq * windows + np.arange(windows)) % n_rows)
            for device, seq in starts
        ]

    @contextmanager
    def bitfleet_gateway(self, toml: str = "", *, serial: bool = False) -> Iterator[RunningGateway]:
        codec, codes, folder = self.workload.codec, self.workload.codes, self.broker.folder

        def make_packet(device: str, seq: int, rows: np.ndarray) -> bytes:
            frame = pack_frame(Frame(codec.code_kind, codec.encoder_id, seq, codes[rows].tobytes()))
            return wrap(device, frame) if serial else publish_packet(TOPICS.up(device), frame, seq)

        master, slave = pty.openpty()
        tty.setraw(slave)
        (config := folder / "gateway.toml").write_text(toml)
        arguments = [
            self.workload.blob,
            "--broker",
            self.broker.url,
            "--config",
            config,
            *["--serial", os.ttyname(slave)] * serial,
        ]
        start = time.perf_counter()
        with os.fdopen(master, "rb"), os.fdopen(slave, "rb"), running_gateway(arguments, folder) as process:
            self.start_s = time.perf_counter() - start
            with closing(LoadGenerator(self.broker.port, TOPICS.all_results, master if serial else None)) as load:
                yield RunningGateway(psutil.Process(process.pid), load, partial(self._packets, make_packet))

    @contextmanager
    def usual_gateway(self) -> Iterator[RunningGateway]:
        def make_packet(device: str, seq: int, rows: np.ndarray) -> bytes:
            return publish_packet(TOPICS.up(device), self.workload.features[rows].tobytes(), seq)

        arguments = [self.workload.mlp, str(self.broker.port)]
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


@contextmanager
def on_own_broker(workload: Workload) -> Iterator[GatewayBenchmark]:
    with tempfile.TemporaryDirectory() as folder, running_mosquitto(Path(folder)) as broker:
        yield GatewayBenchmark(workload, broker)


def full_load(running: RunningGateway, windows: int) -> tuple[float, float]:
    """Messages for each second of the gateway's CPU, and for each second of the clock."""
    packets, cpu_before_s = running.packets(FRAMES, windows, 100), running.cpu_s()
    elapsed_s = running.load.flat_out(packets)
    return FRAMES / (running.cpu_s() - cpu_before_s), FRAMES / elapsed_s


def light_load(running: RunningGateway) -> tuple[float, float, float]:
    """The latency's median and 99th percentile in ms, and the share of a core, at 1,000 messages a second."""
    packets, cpu_before_s = running.packets(2000, 1, 100), running.cpu_s()
    p50, p99 = np.percentile(running.load.paced(packets, 1000), [50, 99]) * 1e3
    return p50, p99, (running.cpu_s() - cpu_before_s) / 2


def in_turns(measure: Callable[[RunningGateway], tuple[float, ...]], gateways: list[RunningGateway]) -> np.ndarray:
    """Shaped (rounds, gateways, figures). Taking turns keeps a change in the machine's speed out of the ratios."""
    return np.array([[measure(running) for running in gateways] for _ in range(1 + ROUNDS)])[1:]


def speeds(workload: Workload) -> list[list[str]]:
    starters: dict[str, Callable[[GatewayBenchmark], AbstractContextManager[RunningGateway]]] = {
        "The usual way, tuned": GatewayBenchmark.usual_gateway,
        "bitfleet, MQTT 5 (the default)": GatewayBenchmark.bitfleet_gateway,
        "bitfleet, MQTT 3.1.1": partial(GatewayBenchmark.bitfleet_gateway, toml='[broker]\nprotocol = "3.1.1"'),
        "bitfleet, from a serial port": partial(GatewayBenchmark.bitfleet_gateway, serial=True),
    }
    rows = [[name] for name in starters]
    with ExitStack() as stack:
        enter = stack.enter_context
        gateways = [enter(start(enter(on_own_broker(workload)))) for start in starters.values()]
        time.sleep(_SETTLE_S)
        for windows in 1, 16:
            rates = in_turns(partial(full_load, windows=windows), gateways)
            ratios = np.median(rates[:, :, 0] / rates[:, :1, 0], axis=0)
            for row, (per_cpu_s, per_s), ratio in zip(rows, np.median(rates, axis=0), ratios, strict=True):
                row.extend([f"{per_cpu_s:,.0f}", f"{ratio:.1f}x", f"{per_s:,.0f}"])
        for row, (p50, p99, share) in zip(rows, np.median(in_turns(light_load, gateways), axis=0), strict=True):
            row.extend([f"{p50:.2f}", f"{p99:.2f}", f"{share:.0%}"])
    return rows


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
            codec, codes = benchmark.workload.codec, benchmark.workload.codes
            frame = pack_frame(Frame(codec.code_kind, codec.encoder_id, 0, codes[0].tobytes()))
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
        workload = Workload(folder, options.model or folder / "m.bfm")
        bitfleet.check_gateway(workload.blob)  # fills numba's cache
        if not options.soak:
            rates = "Messages a CPU second", "Ratio", "A second"
            print_table(["", *rates, "At 16 windows", *rates[1:], "p50 ms", "p99 ms", "Of a core"], speeds(workload))
        with on_own_broker(workload) as benchmark:
            print_table(["", "Measured"], large_fleet(benchmark, 10 * options.soak))


if __name__ == "__main__":
    main()
