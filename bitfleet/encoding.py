"""`bitfleet.encode`: turning data files into the frames that a device would send."""

from collections.abc import Iterator
from pathlib import Path
from typing import Unpack

import numpy as np

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.inference.model import Model
from bitfleet._edge.inference.signal import MAX_WINDOWS
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame
from bitfleet.arguments import Note, Paths, model_from, paths_from, quiet
from bitfleet.data import DataOptions, read_for
from bitfleet.options.commands import EncodeKeywords
from bitfleet.options.keywords import select, takes_options


@takes_options
def encode(
    model: Model | str | Path, data: Paths, *, note: Note = quiet, **options: Unpack[EncodeKeywords]
) -> Iterator[bytes]:
    """The frames that one device would send for the data files, as `bitfleet encode` prints them.

    To get only the codes of an array of windows, use `Model.encode`.
    """
    per_frame, send = select(options, EncodeKeywords).get("per_frame", 1), options.get("send")
    if not 1 <= per_frame <= MAX_WINDOWS:
        raise BitfleetError(f"--per-frame takes 1 to {MAX_WINDOWS} windows, not {per_frame}")
    if send is not None and send.upper() not in FrameKind.__members__:
        raise BitfleetError(f"--send is one of {', '.join(FrameKind.__members__).lower()}, not {send!r}")
    kind = None if send is None else FrameKind[send.upper()]
    model = model_from(model)
    dataset = read_for(model, paths_from(data), DataOptions.of(options), labelled=False)
    for line in dataset.notes:
        note(line)
    return _frames(model, dataset, per_frame, kind)


def _frames(model: Model, dataset: Dataset, per_frame: int, kind: FrameKind | None) -> Iterator[bytes]:
    """Frames of `per_frame` windows each. The last frame of each recording may hold fewer."""
    codec, (codes, saturated) = PayloadCodec(model), model.encoder.encode(dataset.windows)
    if kind is None:
        kind = codec.code_kind if model.codebook is None else FrameKind.COMPACT
    breaks = [] if dataset.recordings is None else (np.flatnonzero(np.diff(dataset.recordings)) + 1).tolist()
    recordings = zip([0, *breaks], [*breaks, len(dataset)], strict=True)
    batches = (slice(at, min(at + per_frame, end)) for start, end in recordings for at in range(start, end, per_frame))
    for seq, rows in enumerate(batches):
        if kind in (FrameKind.FEATURES, FrameKind.RAW):
            sent_kind, body = codec.write(kind, model.encoder.signal.quantise(dataset.windows[rows])[0])
        else:
            sent_kind, body = codec.write_codes(kind, codes[rows])
        yield pack_frame(Frame(sent_kind, codec.id(sent_kind), seq, body, saturated=bool(saturated[rows].any())))
