"""Time and memory to read and window data, beside the plain library call that only loads the same file.

Usage: python -m benchmarks.reading [--rows N]
"""

import argparse
import multiprocessing
import tempfile
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
from scipy.io import wavfile

from benchmarks.timing import best_seconds, peak_mb, print_table
from bitfleet.data import DataOptions, read_training

SIZES = (1, 10_000, 1_000_000)


def _recording(rows: int) -> pl.DataFrame:
    """A six-axis sensor at 50 Hz, with ten subjects and seven classes."""
    row, rng = np.arange(rows), np.random.default_rng(0)
    axes = {name: rng.normal(size=rows).round(5) for name in ("ax", "ay", "az", "gx", "gy", "gz")}
    classes = pl.Series(["sit", "stand", "lie", "walk", "run", "cycle", "climb"])
    return pl.DataFrame({"t": row / 50, **axes, "subject": row * 10 // rows, "label": classes[row // 1500 % 7]})


def _write(folder: Path, max_rows: int) -> Iterator[tuple[str, int, Path]]:
    """Write each case in turn, and yield its description, rows and path."""
    for rows in sorted({*SIZES, max_rows}):
        _recording(rows).write_csv(path := folder / "log.csv")
        yield "CSV, 6 channels", rows, path
    _recording(max_rows).write_parquet(path := folder / "log.parquet")
    yield "Parquet, 6 channels", max_rows, path
    (sensors := folder / "sensors").mkdir()
    for name, step in ("Accelerometer", 2), ("Gyroscope", 1):
        stream = _recording(2 * max_rows // 3).gather_every(step).select("t", "ax", "ay", "az", "label")
        stream.write_csv(sensors / f"{name}.csv")
    yield "Two CSV files at 25 and 50 Hz, joined", max_rows, sensors
    frame = _recording(1_000_000)
    dates = pl.from_epoch((pl.col("t") * 1000).round().cast(pl.Int64), "ms").dt.to_string("%d.%m.%Y %H:%M:%S%.3f")
    frame.with_columns(dates).write_csv(path := folder / "european.csv", separator=";", decimal_comma=True)
    yield "CSV, dates and decimal commas", len(frame), path
    (clips := folder / "clips").mkdir()
    for clip in range(1000):
        frame.slice(150 * clip, 150).write_csv(clips / f"{clip}.csv")
    yield "1,000 CSV files", 150_000, clips
    rng = np.random.default_rng(0)
    x, y = rng.integers(256, size=(20_000, 784), dtype=np.uint8), rng.integers(10, size=20_000)
    pl.DataFrame(x).with_columns(label=y).write_csv(path := folder / "table.csv")
    yield "CSV, 784 columns", len(x), path
    np.savez_compressed(path := folder / "table.npz", X=x, y=y)
    yield ".npz, 784 columns", len(x), path
    wavfile.write(path := folder / "hum.wav", 16_000, rng.integers(-9999, 9999, max_rows, dtype=np.int16))
    yield "WAV", max_rows, path


def _ours(path: Path) -> object:
    return read_training([path], DataOptions(label="file" if path.suffix == ".wav" else None))


def _peer(path: Path) -> object:
    if path.is_dir():
        return [pl.read_csv(file) for file in path.iterdir()]
    if path.stem == "european":
        frame = pl.read_csv(path, separator=";", decimal_comma=True)
        return frame.with_columns(pl.col("t").str.to_datetime("%d.%m.%Y %H:%M:%S%.3f"))
    loaders: dict[str, Callable[[Path], object]] = {
        ".csv": pl.read_csv,
        ".parquet": pl.read_parquet,
        ".npz": lambda path: dict(np.load(path)),
        ".wav": wavfile.read,
    }
    return loaders[path.suffix](path)


def _measure(read: Callable[[Path], object], path: Path, once: bool) -> tuple[float, float]:
    """Seconds, and this process's peak memory in MB."""
    seconds = timeit.timeit(lambda: read(path), number=1) if once else best_seconds(lambda: read(path))
    return seconds, peak_mb()


def _row(case: str, rows: int, path: Path) -> list[str]:
    results = []
    for read in (_ours, _peer):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results.append(process.submit(_measure, read, path, rows >= 1_000_000).result())
    (ours_s, ours_mb), (peer_s, peer_mb) = results
    return [
        case,
        f"{rows:,}",
        f"{ours_s:.3g}",
        f"{ours_mb:,.0f}",
        f"{peer_s:.2g}",
        f"{peer_mb:,.0f}",
        f"{ours_s / peer_s:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="the number of rows in the largest files")
    with tempfile.TemporaryDirectory() as folder:
        header = ["Data", "Rows", "Seconds", "Peak MB", "Peer's seconds", "Peer's MB", "Time over the peer's"]
        print_table(header, (_row(*case) for case in _write(Path(folder), parser.parse_args().rows)))


if __name__ == "__main__":
    main()
