"""The child process that teaches, or installs what was taught. It prints lines of JSON, and the last is its result.

teach MODEL.bfm EXAMPLES.npz CANDIDATE.bfm
install CANDIDATE.bfm MODEL.bfm VERSION
"""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from bitfleet._console.history.windows import RESERVED_LABELS, UNFAMILIAR_LABEL
from bitfleet._console.teaching.progress import LEARNING, TRYING
from bitfleet._edge import blob
from bitfleet._edge.arrays import Array, Codes, Ints
from bitfleet._edge.blob import versions
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.model import Model
from bitfleet._edge.learn.incremental.teach import BeforeAndAfter, teach_codes
from bitfleet._edge.link.codec import PayloadCodec

_LISTED = 8
_UNFAMILIAR = RESERVED_LABELS[UNFAMILIAR_LABEL]


def _report(**fields: Any) -> None:
    print(f"{json.dumps(fields)}\n", end="", flush=True)  # in one write, since any thread may report


def teach(model_file: Path, examples_file: Path, candidate_file: Path) -> None:
    (model, data), examples = blob.read(model_file), np.load(examples_file)
    if PayloadCodec(model).encoder_id != examples["encoder"] or model.code_bytes != examples["codes"].shape[1]:
        raise BitfleetError("these labels are on codes from another encoder than the model's")
    labelled = examples["codes"], examples["labels"], examples["devices"]
    taught = teach_codes(model, *labelled, progress=lambda _, done: _report(stage=LEARNING, done=done))
    candidate_file.write_bytes(packed := blob.pack(taught.model))
    _report(stage=TRYING)
    _report(
        base=versions.version_of(data),
        version=versions.version_of(packed),
        added=list(map(str, taught.added)),
        harmed=taught.harmed,
        labelled=_recalls(taught.recorded),
        remembered=_recalls(taught.remembered) if taught.remembered else [],
        stored=_changes(
            model, taught.model, examples["stored_codes"], examples["stored_devices"], examples["device_names"]
        ),
    )


def _recalls(change: BeforeAndAfter) -> list[dict[str, Any]]:
    before, after = change.before.recalls, change.after.recalls
    return [{"label": label, "before": before[label], "after": after[label]} for label in after]


def _outcomes(model: Model, codes: Codes) -> Array:
    labels, novelty = model.labels(model.classify(codes)).astype(str), model.novelty(codes)
    return labels if novelty is None else np.where(novelty > 1, _UNFAMILIAR, labels)


def _changes(old: Model, new: Model, codes: Codes, devices: Ints, names: Array) -> dict[str, Any]:
    """What the candidate would have changed: the commonest changes of label, and the devices that have most."""
    before, after = _outcomes(old, codes), _outcomes(new, codes)
    changed = before != after
    pairs = Counter(zip(before[changed].tolist(), after[changed].tolist(), strict=True))
    windows, by_device = Counter(devices.tolist()), Counter(devices[changed].tolist())
    shares = sorted(((count / windows[device], device) for device, count in by_device.items()), reverse=True)
    return {
        "windows": len(codes),
        "changed": int(changed.sum()),
        "unfamiliar_before": int((before == _UNFAMILIAR).sum()),
        "unfamiliar_after": int((after == _UNFAMILIAR).sum()),
        "changes": [{"from": was, "to": now, "windows": count} for (was, now), count in pairs.most_common(_LISTED)],
        "devices": [{"device": names[device], "share": share} for share, device in shares[:_LISTED]],
    }


def install(candidate_file: Path, model_file: Path, base: str) -> None:
    """`base` is the version that the candidate was taught from, or is empty for an upload."""
    if base and versions.version_of(blob.read(model_file)[1]) != base:
        raise BitfleetError("the live model has changed since this candidate was taught from it; teach again")
    versions.replace(model_file, candidate_file.read_bytes())


if __name__ == "__main__":
    action, first, second, third = sys.argv[1:]
    try:
        if action == "teach":
            teach(Path(first), Path(second), Path(third))
        else:
            install(Path(first), Path(second), third)
    except (BitfleetError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(2)
