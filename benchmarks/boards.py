"""`bitfleet check-sensor` on held-out people and machines, with simulated faults. docs/boards.md has the results.

python -m benchmarks.boards DATA_FOLDER [--sets NAME...] [--models FOLDER]

It takes under a core-minute, and trains little but each set's profile. `--models` names a folder with a NAME.bfm for
each set, such as those of an earlier release, to check against instead.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.signal import resample_poly

import bitfleet
from benchmarks.timing import print_table
from bitfleet._edge import blob
from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.evaluation.sensors import sensor_groups
from bitfleet._edge.evaluation.unit_check import amplitude_quantiles
from bitfleet._edge.evaluation.wiring import axis_maps
from bitfleet._edge.inference.model import Model
from bitfleet._edge.learn.profile import fit_profile
from bitfleet.boards import SensorCheck, check_samples
from bitfleet.boards.conversion import Conversion
from bitfleet.boards.samples import BoardSamples
from bitfleet.data import read_for, read_training

SETS = "watch_demo", "hapt", "wisdm_watch", "myo", "fan", "cwru"
OUTCOMES = "named rightly", "found, mend left open", "cannot tell", "missed", "named wrongly"
SINGLE_WINDOWS = 16  # in a recording of one class
TRIALS = 9  # of each fault, on each set and kind of recording


class Fault(NamedTuple):
    windows: Floats
    subject: str
    axes: Ints
    gains: Floats
    """With `axes`, what mends it."""
    channel: int = 0
    offset: float = 0


def model_of(train: Dataset) -> Model:
    """With a profile the check does not classify, so the rest of the model is trained on a few windows."""
    few = train.take(np.flatnonzero(train.labels == train.classes[0])[:20])
    model = bitfleet.train(few.windows, labels=few.labels, rate=train.rate_hz, channels=train.channels or None)
    summaries = replace(model, profile=fit_profile(train), amplitude_quantiles=amplitude_quantiles(train.windows))
    return blob.unpack(blob.pack(summaries))


def recordings(test: Dataset) -> dict[str, list[Floats]]:
    """Each subject's windows, and the start of each class of each subject. Rows with no subjects are split in three."""
    assert test.labels is not None
    groups = np.arange(len(test)) % 3 if test.groups is None else test.groups
    subjects = [groups == group for group in np.unique(groups)]
    singles = (test.windows[rows & (test.labels == label)] for rows in subjects for label in np.unique(test.labels))
    return {
        "several": [test.windows[rows] for rows in subjects],
        "one": [windows[:SINGLE_WINDOWS] for windows in singles if len(windows)],
    }


def faults(windows: Floats, train: Dataset, rng: np.random.Generator) -> Iterator[tuple[str, Fault]]:
    _, window, n_channels = windows.shape
    groups, unmapped, ones = (
        sensor_groups(train.channels, n_channels),
        np.arange(1, n_channels + 1),
        np.ones(n_channels),
    )
    maps = axis_maps(tuple(map(tuple, groups)))
    axes, miswired = rng.choice(maps[(maps != unmapped).any(axis=1)]), np.empty_like(windows)
    miswired[..., np.abs(axes) - 1] = windows * np.sign(axes)
    yield "axes", Fault(miswired, "axes", axes, ones)

    group, gains = groups[rng.integers(len(groups))], ones.copy()
    gains[group] = rng.choice([9.80665, 180 / np.pi, 4]) ** rng.choice([-1, 1])
    yield "scale", Fault(windows / gains, "scale", unmapped, gains)

    channel, changed = int(rng.choice(group)), windows.copy()
    changed[..., channel] += (offset := 1.5 * np.sqrt(np.mean(train.windows[::10, :, group] ** 2) * len(group)))
    yield "offset", Fault(changed, "offset", unmapped, ones, channel, offset)

    faster = resample_poly(windows, 2, 1, axis=1, padtype="line")[:, window // 2 : window // 2 + window]
    # Two windows at half the rate make one. They are joined even where the set's windows do not follow each other.
    slower = windows[: len(windows) // 2 * 2, ::2].reshape(-1, window, n_channels)
    yield "unstated rate", Fault((faster, slower)[rng.integers(2)], "rate", unmapped, ones)

    broken, values = windows.copy(), windows[..., channel]
    broken[..., channel] = (0, values[0, 0] or 1, np.minimum(values, np.quantile(values, 0.4)))[rng.integers(3)]
    yield "channel", Fault(broken, "channels", unmapped, ones, channel)


def outcome(model: Model, result: SensorCheck, fault: Fault) -> str:
    signal, accused = model.encoder.signal, [finding for finding in result.findings if finding.verdict == "fault"]
    symmetries = [*(model.profile.symmetries if model.profile else [])]
    if not accused:
        is_symmetry = any((twin == fault.axes).all() for twin in symmetries)
        return "missed" if result.verdict == "ok" and not is_symmetry else "cannot tell"
    if any(finding.subject != fault.subject for finding in accused):
        return "named wrongly"
    mend, name = Conversion.of(signal, result.options, None), (signal.channels or [""] * 64)[fault.channel]
    if fault.subject in ("channels", "offset"):
        is_right = [finding.channels for finding in accused] == [(name or f"channel {fault.channel + 1}",)]
        if is_right and fault.offset and abs(mend.offsets[fault.channel] / fault.offset + 1) > 0.25:
            return "found, mend left open"
        return "named rightly" if is_right else "named wrongly"
    # A map that the training data cannot tell from the true one mends the board as well.
    twins = [np.arange(1, signal.n_channels + 1), *symmetries]
    if np.allclose(mend.scales, fault.gains) and any((mend.axes_after(twin) == fault.axes).all() for twin in twins):
        return "named rightly"
    is_open = any(finding.is_approximate for finding in accused) and np.abs(np.log(mend.scales / fault.gains)).max() < 1
    return "found, mend left open" if is_open else "named wrongly"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--models", type=Path)
    arguments = parser.parse_args()
    by_fault, by_set, sound = (defaultdict[tuple[str, str], Counter[str]](Counter) for _ in range(3))
    for name in arguments.sets:
        path, rng = next(arguments.folder.rglob(f"{name}.npz")), np.random.default_rng(0)
        train = read_training([path])
        model = bitfleet.load(arguments.models / f"{name}.bfm") if arguments.models else model_of(train)
        for kind, examples in recordings(read_for(model, [path], labelled=True)).items():
            for windows in examples:
                sound[name, kind][check_samples(model, BoardSamples(windows, train.rate_hz), {}).verdict] += 1
            for index in np.resize(rng.permutation(len(examples)), TRIALS):
                for title, fault in faults(examples[index], train, rng):
                    rate_hz = 0 if fault.subject == "rate" else train.rate_hz
                    result = outcome(model, check_samples(model, BoardSamples(fault.windows, rate_hz), {}), fault)
                    by_fault[title, kind][result] += 1
                    by_set[name, kind][result] += 1
    tables = (
        ("Sound boards", sound, ("ok", "cannot tell", "fault")),
        ("Fault", by_fault, OUTCOMES),
        ("Set", by_set, OUTCOMES),
    )
    for title, counts, columns in tables:
        rows = [
            [*key, *(str(counts[key][column]) for column in columns)]
            for key in sorted(counts, key=lambda key: key[1] == "one")
        ]
        print_table([title, "Classes", *columns], rows)


if __name__ == "__main__":
    main()
