"""The mosquitto on which the benchmarks run."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.brokers import NO_LOSS, Mosquitto


@contextmanager
def running_mosquitto(folder: Path, settings: str = NO_LOSS) -> Iterator[Mosquitto]:
    """A broker on loopback that needs no login. Its config file and its log go in `folder`."""
    program = os.environ.get("BITFLEET_TEST_MOSQUITTO") or shutil.which("mosquitto") or "/usr/sbin/mosquitto"
    broker = Mosquitto(program, folder, f"allow_anonymous true\n{settings}").start()
    try:
        yield broker
    finally:
        broker.stop()
