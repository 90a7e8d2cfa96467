"""The groups that validation holds out: subjects if the data names them, and otherwise folders, files or recordings."""

from collections.abc import Sequence

import numpy as np

from bitfleet._edge.arrays import Array, Ints
from bitfleet._edge.evaluation.dataset import Unit
from bitfleet.data.names import unify_names
from bitfleet.data.source import MISSING, ReadLog, Source
from bitfleet.data.vocabulary import SPLITS


def subjects(sources: Sequence[Source], log: ReadLog) -> Array:
    """The groups' names. Rows that lack one, in files that have the column, form a group of their own."""
    names = unify_names([source.groups for source in sources], log)
    incomplete = [source for source in sources if source.groups and MISSING in source.groups.codes]
    if not incomplete or not len(names):
        return names
    log.notes.append(f"Rows with no group, as in {incomplete[0].path}, form a group of their own")
    for source in incomplete:
        if source.groups:
            source.groups.codes[source.groups.codes == MISSING] = len(names)
    return np.append(names.astype(str), "(none)")


def stand_in_groups(
    sources: Sequence[Source], label: Ints, file: Ints, recording: Ints, log: ReadLog
) -> tuple[Array | None, Unit]:
    """Each window's folder, file or recording: the largest of those of which every class has at least two."""
    if len(sources) > 1:
        folders = np.array([str(source.name.parent) for source in sources])
        # A folder of one class is no subject: it is the class's, or one recording's.
        codes = np.unique(folders, return_inverse=True)[1][file]
        mixed = len(np.unique(codes * (label.max() + 1) + label)) > len(np.unique(codes))
        are_splits = any(source.name.parent.name.lower() in SPLITS for source in sources)
        if mixed and not are_splits and _can_hold_out(label, codes):
            log.group = "the folder"
            return folders[file], "folders"
        paths = np.array([str(source.name) for source in sources])
        if _can_hold_out(label, np.unique(paths, return_inverse=True)[1][file]):
            log.group = "the file"
            return paths[file], "files"
    if not sources[0].recordings:
        return None, "groups"
    _, first_rows, codes = np.unique(
        file * (int(recording.max()) + 2) + recording + 1, return_index=True, return_inverse=True
    )
    if not _can_hold_out(label, codes) or len(first_rows) == len(label):
        return None, "groups"
    log.group = log.recording
    names = []
    for source, code in ((sources[file[row]], recording[row]) for row in first_rows):
        parts = [source.path] if len(sources) > 1 else []
        names.append(
            " ".join(map(str, [*parts, source.recordings.names[code]] if source.recordings and code >= 0 else parts))
        )
    return np.array(names)[codes], "recordings"


def _can_hold_out(label: Ints, codes: Ints) -> bool:
    """Whether every class is in at least two groups, so that one can be held out."""
    n_groups = int(codes.max()) + 1
    return bool(np.unique(np.unique(label * n_groups + codes) // n_groups, return_counts=True)[1].min() > 1)
