"""Timing and printing, shared by the benchmarks."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from unittest.mock import patch

from bitfleet._edge.arrays import Array
from bitfleet._edge.kernels import parallel

_UNITS = ("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)
_COMMAND = """import atexit, sys, bitfleet.cli
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
bitfleet.cli.main()"""


def best_seconds(call: Callable[..., object], *arguments: object, budget_s: float = 0.3, rounds: int = 25) -> float:
    """The seconds that a call takes once warm. It is the best of several rounds, since other load only adds time."""
    call(*arguments)
    start = time.perf_counter()
    call(*arguments)
    once = time.perf_counter() - start
    if once > budget_s:
        return once
    repeats = max(1, int(budget_s / rounds / max(once, 1e-7)))
    best = float("inf")
    for _ in range(rounds):
        start = time.perf_counter()
        for _ in range(repeats):
            call(*arguments)
        best = min(best, (time.perf_counter() - start) / repeats)
    return best


def seconds_per_row(call: Callable[[Array], object], rows: Array) -> float:
    """The seconds that `call` takes for each row, on one thread."""
    with patch.object(parallel, "THREADS", 1):
        return best_seconds(call, rows) / len(rows)


def duration(seconds: float) -> str:
    """Format a time with its unit, to two or three significant figures."""
    unit, size = next(pair for pair in _UNITS if seconds >= pair[1] or pair is _UNITS[-1])
    return f"{seconds / size:.{int(seconds < 10 * size)}f} {unit}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is known."""
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def peak_mb() -> float:
    """This process's peak resident memory. `ru_maxrss` will not do, as a child process inherits its parent's."""
    return _peak_mb_in(Path("/proc/self/status").read_text())


def _peak_mb_in(status: str) -> float:
    return int(status.rpartition("VmHWM:")[2].split()[0]) / 1000


def run_command(*arguments: object, folder: Path | None = None) -> tuple[str, float, float]:
    """Run a bitfleet command, and return its output, its CPU seconds and its peak memory in MB."""
    command, before_s = [sys.executable, "-c", _COMMAND, *map(str, arguments)], sum(os.times()[2:4])
    process = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    has_failed = process.returncode == 2 or "Traceback" in process.stderr  # other statuses are verdicts
    assert not has_failed, process.stderr
    return process.stdout, sum(os.times()[2:4]) - before_s, _peak_mb_in(process.stderr)
