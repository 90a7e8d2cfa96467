"""The C runtime's object files, compiled once for each compiler and its flags."""

import atexit
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from bitfleet import _firmware_sim

RUNTIME = Path(_firmware_sim.__file__).parent / "c"
STRICT = ["-Wall", "-Wextra", "-Werror"]


def runtime_objects(*compiler: str, folder: Path = RUNTIME) -> list[Path]:
    """The objects of the runtime in `folder`. Every export has the same copy, so they are found by its content."""
    files = sorted([*folder.glob("bf_*.[ch]"), folder / "bitfleet.h"])
    return list(_compiled(compiler, tuple((file.name, file.read_bytes()) for file in files)))


@cache
def _compiled(compiler: tuple[str, ...], files: tuple[tuple[str, bytes], ...]) -> list[Path]:
    atexit.register(shutil.rmtree, folder := Path(tempfile.mkdtemp()))
    for name, content in files:
        (folder / name).write_bytes(content)
    subprocess.run([*compiler, "-c", *sorted(folder.glob("*.c"))], cwd=folder, check=True)
    return sorted(folder.glob("*.o"))
