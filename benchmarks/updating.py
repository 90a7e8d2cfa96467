"""What downlinks add to a Cortex-M0+ program that already loads any model. docs/node.md has the results."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.cortex import CORE, RUNTIME, Cortex, code_bytes, flash_bytes, link, m0_objects
from benchmarks.timing import print_table

# Each variable stands for the memory that a program declares for that job. The buffers that it sizes itself are extra.
_DECLARATIONS = """#include "bf_node.h"
bf_updater updater;
bf_sampler sampler;
bf_node node;
bf_sender sender;
const bf_board board = {.ram = 0};
"""
_LOADING = "bf_load", *CORE[1:], "sender"
_REPORTS = "updater", "board", *(f"bf_update_{call}" for call in ("start", "open", "receive", "peek", "sent", "report"))
_MODELS = "bf_take_models", "bf_load_slot"
_SETTINGS = "bf_take_settings", "bf_check_settings"
_SAMPLES = "sampler", "bf_take_samples", "bf_samples_push", "bf_samples_peek", "bf_samples_sent"
_NODE_CALLS = (
    "init",
    "allow_settings",
    "allow_models",
    "allow_samples",
    "start",
    "push",
    "gap",
    "peek",
    "sent",
    "receive",
)

UPDATING = "Updating: models, with the reports and the journal"
PROGRAMS = {
    "Reports, the description and the journal alone": (*_LOADING, *_REPORTS),
    UPDATING: (*_LOADING, *_REPORTS, *_MODELS),
    "Updating, and the signature hook": (*_LOADING, *_REPORTS, *_MODELS, "bf_load_signed_slot"),
    "Updating and settings": (*_LOADING, *_REPORTS, *_MODELS, *_SETTINGS),
    "Updating and samples": (*_LOADING, *_REPORTS, *_MODELS, *_SAMPLES),
    "All of those": (*_LOADING, *_REPORTS, *_MODELS, "bf_load_signed_slot", *_SETTINGS, *_SAMPLES),
    "All of those, through a node": (*(f"bf_node_{call}" for call in _NODE_CALLS), "node", "sampler"),
}


class Size(NamedTuple):
    code: int
    constants: int
    ram: int


def _size(roots: tuple[str, ...], folder: Path) -> Size:
    (source := folder / "declarations.c").write_text(_DECLARATIONS)
    elf = link([*m0_objects(), source], folder / "program.elf", roots, f"-I{RUNTIME}")
    sizes = Cortex(elf).sizes
    ram = sum(sizes.get(name, 0) for name in ("updater", "sampler", "node", "sender"))
    return Size(code_bytes(elf), flash_bytes(elf) - code_bytes(elf), ram)


def added_sizes(*titles: str) -> Iterator[Size]:
    """The bytes that each of these programs takes beyond one that calls `bf_load`, and sends frames."""
    with tempfile.TemporaryDirectory() as folder:
        loading = _size(_LOADING, Path(folder))
        for title in titles:
            sizes = zip(_size(PROGRAMS[title], Path(folder)), loading, strict=True)
            yield Size(*(size - base for size, base in sizes))


def main() -> None:
    rows = zip(PROGRAMS, added_sizes(*PROGRAMS), strict=True)
    print_table(
        ("Added bytes", "Code", "Constants", "RAM"), ((title, *map("{:,}".format, size)) for title, size in rows)
    )


if __name__ == "__main__":
    main()
