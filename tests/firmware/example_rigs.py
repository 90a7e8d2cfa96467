"""Builds the exported examples for the host, and gives them a sensor and a radio."""

import os
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from c_scripts import HERE, run
from network_server import F_PORT

SCALE = np.array([0.00012207] * 3 + [0.00053263] * 3)
COUNTS = np.random.default_rng(0).integers(-3000, 3000, (50, 6))
"""Every sensor repeats these samples."""
IIO_CHANNELS = [f"{kind}_{axis}" for kind in ("accel", "anglvel") for axis in "xyz"]
WARNINGS = "-Wall", "-Wextra", "-Werror"


def build_sketch(need, library, name, archive, speed_up, **secrets):
    """Fill in a sketch's secrets as a user would, and compile it against the stand-ins."""
    sketch = library / "examples" / name
    text = (sketch / "secrets.h").read_text()
    for key, value in secrets.items():
        assert f"// #define {key} " in text
        text = text.replace(f"// #define {key} ", f"#define {key} {value} // ")
    (sketch / "secrets.h").write_text(text)
    (size,) = [line.split()[-1] for line in (sketch / "partitions.csv").read_text().splitlines() if "bitfleet," in line]
    flags = [f"-DSPEED_UP={speed_up}", f"-DPARTITION_BYTES={size}", f"-I{HERE / 'stand_ins'}", f"-I{library / 'src'}"]
    source = "-include", "Arduino.h", "-xc++", sketch / f"{name}.ino", "-xnone"
    run(
        need("g++"), "-std=gnu++17", *WARNINGS, *flags, *source, archive, "-lmosquitto", "-pthread", "-o", sketch / name
    )
    (sketch / "counts").write_bytes(COUNTS.astype(">i2").tobytes())
    return sketch / name


def iio_tree(folder, layouts, rate_setting="sampling_frequency", **attributes):
    """The sysfs folder of a sensor whose channels have these types, in this order."""
    files = {"buffer/enable": 0, "buffer/length": 2, rate_setting: 10, **attributes}
    for index, (name, layout) in enumerate(layouts.items()):
        files |= {
            f"scan_elements/in_{name}_{key}": value for key, value in [("en", 1), ("index", index), ("type", layout)]
        }
    for name, value in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{value}\n")
    return folder


@contextmanager
def powered(command, folder, work=None, environment=(), **pipes):
    """Run a program, and `work(process, is_off)` in a thread. Leaving the block cuts the power."""
    is_off, variables = threading.Event(), os.environ | dict(environment)
    with subprocess.Popen(list(map(str, command)), cwd=folder, env=variables, bufsize=0, **pipes) as process:
        thread = threading.Thread(target=work, args=(process, is_off), daemon=True)
        thread.start()
        try:
            yield process
            assert process.poll() is None, f"{command[0]} has stopped"
        finally:
            is_off.set()
            thread.join(10)
            process.kill()


def repeating(data, fifo=None):
    """Work that writes `data` ten times a second, to a FIFO or else to the program's input."""

    def work(process, is_off):
        with suppress(BrokenPipeError), Path(fifo).open("wb", buffering=0) if fifo else process.stdin as pipe:
            while not is_off.wait(0.1):
                pipe.write(data)
            process.kill()  # before it sees the end of its input

    return work


class Transmission(NamedTuple):
    kind: str
    start_ms: int
    airtime_ms: int
    nonce: int
    counter: int = -1
    port: int = F_PORT
    payload: bytes = b""
    spreading_factor: int = 0


class Air:
    """Carries the stand-in radio's transmissions to a network server, and keeps them for each run of the program."""

    def __init__(self, server, device, unheard_joins):
        self.server, self.device, self.unheard_joins = server, device, unheard_joins
        self.runs, self.commanded, self._spreading_factor = [], 7, 7

    def carry(self, process, is_off):
        """The power is cut just as the program starts a transmission, which is thus not sent."""
        self.runs.append(sent := [])
        while (words := process.stdout.readline().decode().split()) and not is_off.is_set():
            kind, numbers, payload = words[0], map(int, words[1:6]), bytes.fromhex("".join(words[6:]))
            sent.append(Transmission(kind, *numbers, payload=payload, spreading_factor=self._spreading_factor))
            if kind == "join":
                self.unheard_joins -= 1
                answer = f"{self._spreading_factor * (self.unheard_joins < 0)}"
            else:
                downlink = self.server.uplink(self.device, payload, self._spreading_factor)
                self._spreading_factor = self.commanded
                answer = f"{self.commanded} {F_PORT} {(downlink or b'').hex()}"
            process.stdin.write(f"{answer}\n".encode())
