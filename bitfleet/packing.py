"""`bitfleet.pack`: shrinking a model, and exporting it for a device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack, get_args

from bitfleet._edge import blob
from bitfleet._edge.blob import versions
from bitfleet._edge.blob.nodes import tree_bytes
from bitfleet._edge.board.axes import parse_axes
from bitfleet._edge.choices import Solver
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.metrics import Scores
from bitfleet._edge.inference.model import Model
from bitfleet._edge.inference.tree import Tree
from bitfleet._edge.learn.options import size_in_bytes
from bitfleet._firmware_sim.export import FOLDER_FORMATS, appended_bytes, export
from bitfleet.arguments import Note, OutputKind, Paths, check_output_files, model_from, quiet
from bitfleet.data.options import items_in, numbers_in
from bitfleet.options.commands import PackFormat, PackKeywords
from bitfleet.options.data import DataKeywords
from bitfleet.options.keywords import select, takes_options


@dataclass(frozen=True, eq=False)
class Packed:
    """The result of `pack`."""

    model: Model
    bytes: int
    """The size of the device image."""
    bytes_before: int
    """The size of the original model's device image."""
    before: Scores | None
    """The original model's scores on `data`, or None without data. `after` has the packed model's."""
    after: Scores | None
    notes: Sequence[str] = ()


@takes_options
def pack(
    model: Model | str | Path,
    output: str | Path | None = None,
    *,
    data: Paths = (),
    note: Note = quiet,
    **options: Unpack[PackKeywords],
) -> Packed:
    """Shrink a model, export it for a device or import it from libAGF, as `bitfleet pack` does.

    `data` is used only to score the model before and after; nothing is fitted to it. `note` receives what was read.
    """
    output_format = options.get("format") or "bfm"
    if output_format not in get_args(PackFormat):
        raise BitfleetError(f"--format is one of {', '.join(get_args(PackFormat))}, not {output_format!r}")
    sensor_scale = numbers_in(options.get("sensor_scale"), "--sensor-scale")
    sensor_offset = numbers_in(options.get("sensor_offset"), "--sensor-offset")
    address, flash, encoder_only = _address(options.get("address")), options.get("flash"), options.get("encoder_only")
    axis_names = items_in(options.get("axes"))
    if output_format in ("bfm", "image") and (sensor_scale or sensor_offset or axis_names or address):
        raise BitfleetError(
            "--sensor-scale, --sensor-offset, --axes and --address are for --format c, library, arduino or hex"
        )
    if output_format == "bfm" and encoder_only:
        raise BitfleetError(
            "a .bfm holds a whole model; with --encoder-only use --format image, c, library, arduino or hex"
        )
    if output_format not in FOLDER_FORMATS:
        may_replace_input = output_format == "bfm" and not _is_libagf(model)
        kind: OutputKind = "hex image" if output_format == "hex" else "model"
        check_output_files({kind: output}, [] if may_replace_input else [model])

    original = _load_or_import(model, options.get("std"), options.get("solver") or "constrained")
    axes = parse_axes(original.encoder.signal, axis_names)
    appended = appended_bytes(original, output_format, sensor_scale, sensor_offset, axes)
    shrunk = original if flash is None else _shrink(original, size_in_bytes(flash), appended, bool(encoder_only))
    before = after = None
    if data:
        from bitfleet.scoring import evaluate

        data_options = select(options, DataKeywords)
        before = evaluate(original, data, note=note, **data_options).scores
        after = before if shrunk is original else evaluate(shrunk, data, **data_options).scores
    image = blob.image(shrunk, classifier=not encoder_only)
    packed = Packed(shrunk, len(image), len(blob.image(original)), before, after)
    if output is None:
        return packed
    if output_format == "bfm":
        blob.save(shrunk, output)
        return packed
    if output_format == "image":
        versions.replace(output, image)
        return packed
    exported = export(
        shrunk,
        Path(output),
        output_format,
        name=options.get("name") or ("model" if isinstance(model, Model) else Path(model).stem),
        sensor_scale=sensor_scale,
        sensor_offset=sensor_offset,
        axes=axes,
        classifier=not encoder_only,
        address=address,
    )
    return replace(packed, bytes=exported.image_bytes, notes=exported.notes)


def _address(address: int | str | None) -> int:
    try:
        return int(address, 0) if isinstance(address, str) else address or 0
    except ValueError:
        raise BitfleetError(f"--address takes a whole number such as 0x30000, not {address!r}") from None


def _is_libagf(model: Model | str | Path) -> bool:
    return not isinstance(model, Model) and Path(model).suffix.lower() in (".mbc", ".mbt")


def _load_or_import(model: Model | str | Path, std: str | Path | None, solver: Solver) -> Model:
    if not isinstance(model, Model) and _is_libagf(model):
        from bitfleet._edge.learn.libagf.importer import import_model

        return import_model(model, std, solver)
    if std is not None:
        raise BitfleetError("--std applies only to a libAGF .mbc file")
    return model_from(model)


def _shrink(model: Model, flash_bytes: int, appended: int, encoder_only: bool) -> Model:
    """Shrink the classifier until the device image and the `appended` bytes after it fit in `flash_bytes`.

    The encoder and the codebook do not change, so the model's frames keep their ids.
    """
    size = len(blob.image(model, classifier=not encoder_only)) + appended
    if size <= flash_bytes:
        return model
    if encoder_only:
        raise BitfleetError(f"--flash {flash_bytes} is too small: the encoder takes {size} bytes; train with --flash")
    from bitfleet._edge.learn.borders.shrinking import shrink_tree
    from bitfleet._edge.learn.compress.shrink import min_bytes, shrink_tables

    fixed, flat, exemplars = size - tree_bytes(model.tree), model.tree.flat, model.exemplars
    codes, labels = (None, None) if exemplars is None else (exemplars.codes, exemplars.labels)
    minimum = fixed + (1 if flat is None else min_bytes(len(model.classes)))
    if flash_bytes < minimum:
        raise BitfleetError(
            f"--flash {flash_bytes} is too small: the encoder and names take {fixed} bytes and must stay, so that "
            f"frames keep their id. The minimum is {minimum}; to go lower, train again with --flash"
        )
    if flat is None:
        return replace(model, tree=shrink_tree(model.tree, model.encoder, flash_bytes - fixed, codes))
    return replace(model, tree=Tree.from_tables(shrink_tables(flat, model.bits, flash_bytes - fixed, codes, labels)))
