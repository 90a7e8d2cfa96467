"""The C runtime on an emulated Cortex-M0+, beside an int8 MLP and a forest. docs/firmware.md has the results."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier

import bitfleet
from benchmarks import updating
from benchmarks.cortex import CORE, SPARE, Cortex, code_bytes, flash_bytes, link_emlearn, link_model, profile
from benchmarks.int8_mlp import link_int8_mlp
from benchmarks.peers import Part, parts
from benchmarks.timing import print_table
from bitfleet._edge.arrays import Array
from bitfleet._edge.inference.model import Model

COUNTED_WINDOWS = 20
EXTRAS = "bf_envelope", "bf_class_name", "m_selftest"


def code_sizes(model: Model, folder: Path, scale: list[float]) -> Iterator[tuple[str, ...]]:
    """The flash used besides the device image: code, including the compiler's routines, and the layout's constants."""
    builds: dict[str, tuple[tuple[str, ...], dict[str, Any]]] = {
        "Encoder, tables and frames": (CORE, {}),
        "The same, with `--sensor-scale`": (CORE, {"sensor_scale": scale}),
        "With the serial envelope, class names and self-test too": (CORE + EXTRAS, {"sensor_scale": scale}),
        "`--encoder-only`": (CORE, {"classifier": False}),
        "Any model, through `bf_load`": (("bf_load", *CORE[1:]), {}),
    }
    for title, (roots, options) in builds.items():
        elf = link_model(model, folder, roots, **options)
        code, total = code_bytes(elf), flash_bytes(elf) - Cortex(elf).sizes.get("image", 0)
        yield title, f"{code:,}", f"{total - code:,}", f"{total:,}"


def run_peer(elf: Path, rows: Array, *, counting: bool) -> tuple[Array, float]:
    """The labels that a peer's C gives, and its mean instructions."""
    cortex, labels, instructions = Cortex(elf, counting=counting), [], 0
    for row in rows:
        cortex.cpu.mem_write(SPARE, row.tobytes())
        labels.append(cortex.call("peer_predict", SPARE, len(row)))
        instructions += cortex.instructions
    return np.array(labels), instructions / len(rows)


def peers(folder: Path, train: Array, labels: Array) -> Iterator[tuple[str, Path]]:
    """Each peer's name and program. All take the model's own int16 features."""
    for width in 4, 8, 16:
        yield f"int8 MLP, {width} hidden units", link_int8_mlp(train, labels, width, folder / "peer.elf")
    forest = RandomForestClassifier(10, random_state=0).fit(train, labels)
    for method in ("inline", "loadable") if train.shape[1] <= 127 else ("inline",):
        yield f"emlearn forest, 10 trees, {method}", link_emlearn(forest, method, folder / "peer.elf")


def sensor_counts(part: Part) -> tuple[Array, list[float]]:
    """The windows as a sensor's counts, and its scale. Floats become the counts of a 16-bit sensor."""
    if part.stored.dtype.kind == "i":
        return part.stored.reshape(part.windows.shape), np.ravel(part.scale).tolist()
    scale = float(np.abs(part.windows).max()) / 32767
    return np.rint(part.windows / scale).astype(np.int16), [scale]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--set", default="hapt", help="the name of an .npz file in that folder")
    parser.add_argument("--model", type=Path, help="the model to measure; by default one is trained with --flash 2k")
    parser.add_argument("--bits", type=int, default=32, help="for training")
    parser.add_argument("--instructions", type=int, default=100_000, help="for training")
    arguments = parser.parse_args()
    path, budgets = (
        arguments.folder / f"{arguments.set}.npz",
        {"bits": arguments.bits, "instructions": arguments.instructions},
    )
    model = bitfleet.load(arguments.model) if arguments.model else bitfleet.train(path, flash="2k", **budgets)
    (train_part, test_part), encoder, inspection = parts(path), model.encoder, bitfleet.inspect(model)
    train, test = (
        encoder.features(encoder.signal.quantise(part.stored * part.scale)[0]) for part in (train_part, test_part)
    )
    labels, truth = model.classify(encoder.codes(test)), test_part.indices
    (counts, scale), counted = sensor_counts(test_part), np.linspace(0, len(test) - 1, COUNTED_WINDOWS, dtype=int)

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        print_table(("Program", "Code", "Constants", "Both"), code_sizes(model, folder, scale))
        updating.main()
        elf = link_model(model, folder, CORE, sensor_scale=scale)
        by_window, stack_bytes = profile(model, counts[counted], sensor_scale=scale)
        stages = {stage: each.mean() for stage, each in by_window.items()}
        stages |= {"all": sum(stages.values()), "all, at most": sum(by_window.values()).max()}
        stages["all, as `inspect` estimates"] = inspection.instructions
        memory = inspection.bytes, inspection.window_bytes, inspection.ram_bytes - inspection.window_bytes, stack_bytes
        print_table(("Image", "Window", "Other RAM", "Stack"), [[f"{size:,}" for size in memory]])
        print_table(("Stage", "Instructions a window"), ((stage, f"{count:,.0f}") for stage, count in stages.items()))

        our_instructions = stages["hyperplanes"] + stages["classifier"]
        accuracy = np.mean(np.array(model.classes)[labels] == test_part.labels)
        rows = [("bitfleet, whole program", accuracy, flash_bytes(elf), our_instructions)]
        for name, peer in peers(folder, train, train_part.indices):
            accuracy = np.mean(run_peer(peer, test, counting=False)[0] == truth)
            rows.append((name, accuracy, flash_bytes(peer), run_peer(peer, test[counted], counting=True)[1]))
    print_table(
        ("From features to label", "Accuracy", "Flash bytes", "Instructions", "bitfleet's, as a share"),
        (
            (name, f"{accuracy:.1%}", f"{size:,}", f"{count:,.0f}", f"{our_instructions / count:.2f}")
            for name, accuracy, size, count in rows
        ),
    )


if __name__ == "__main__":
    main()
