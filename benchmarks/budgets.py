"""Accuracy under tight budgets of flash, instructions and RAM. docs/accuracy.md has the results.

python -m benchmarks.budgets DATA_FOLDER [--sets NAME...] [--seeds N]

It takes about 12 minutes on two cores.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.accuracy import BUDGETS, accuracy_of, train
from benchmarks.timing import print_table
from bitfleet._edge import blob
from bitfleet._edge.cost.instructions import instructions
from bitfleet._edge.cost.ram import ram_bytes

TIGHT = [  # each also gets the set's usual --bits
    ("hapt", {"flash": "2k", "instructions": 100_000, "ram": "1k"}),
    ("hapt", {"flash": "2k", "instructions": 30_000}),
    ("cwru", {"flash": "2k"}),
    ("cwru", {"flash": "2k", "instructions": 250_000}),
    ("watch_demo", {"flash": 1024}),
    ("hapt", {"flash": 512}),
    ("cwru", {"flash": 512}),
    ("satellite", {"flash": 1024}),
    ("shuttle", {"flash": 256}),
    ("pendigits", {"flash": 1024}),
    ("letter", {"flash": 4096}),
    ("usps", {"flash": 3072}),
    ("mnist", {"flash": 4096}),
]


def row(path: Path, options: dict[str, object], seeds: int) -> list[object]:
    options, test = {"bits": BUDGETS[path.stem][0]} | options, peers.parts(path)[1]
    runs = [train(path, seed=seed, **options) for seed in range(seeds)]
    accuracies, models = [100 * accuracy_of(run, test) for run in runs], [blob.unpack(run.image) for run in runs]
    costs = max(len(run.image) for run in runs), max(map(instructions, models)), max(map(ram_bytes, models))
    return [
        path.stem,
        "`" + " ".join(f"--{name} {value}" for name, value in options.items()) + "`",
        f"{np.mean(accuracies):.2f} ({min(accuracies):.2f} to {max(accuracies):.2f})",
        *(f"{cost:,.0f}" for cost in costs),
        f"{max(run.seconds for run in runs):.0f} s",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the folder that holds an .npz file for each data set")
    parser.add_argument("--sets", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    wanted = [(arguments.folder / f"{name}.npz", options) for name, options in TIGHT if name in arguments.sets]
    print_table(
        ("Set", "Options", "Accuracy (range)", "Bytes of flash", "Instructions", "Bytes of RAM", "Training"),
        (row(*each, arguments.seeds) for each in wanted),
    )


if __name__ == "__main__":
    main()
