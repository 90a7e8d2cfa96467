"""`bitfleet pack`."""

from pathlib import Path
from typing import Annotated, Unpack

import typer

from bitfleet.cli.options import with_options
from bitfleet.cli.output import JsonFlag, emit, note, say
from bitfleet.options.commands import PackKeywords


@with_options
def pack(
    model: Annotated[Path, typer.Argument(metavar="M.bfm", help="A model, or a libAGF .mbc file.")],
    data: Annotated[
        list[Path] | None, typer.Argument(metavar="DATA", help="Labelled data, to show the accuracy before and after.")
    ] = None,
    *,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT", help="The file to write, or the folder for sources.")
    ],
    as_json: JsonFlag = False,
    **options: Unpack[PackKeywords],
) -> None:
    """Shrink a model, export it for a device, or import one from libAGF."""
    from bitfleet import packing

    packed = packing.pack(model, output, data=data or (), note=note, **options)
    note(*packed.notes)
    before, after = packed.before, packed.after
    if as_json:
        accuracies = {"accuracy_before": before.accuracy, "accuracy": after.accuracy} if before and after else {}
        emit({"bytes": packed.bytes, "bytes_before": packed.bytes_before, "bits": packed.model.bits} | accuracies)
        return
    shrunk = f", down from {packed.bytes_before:,}" if packed.bytes < packed.bytes_before else ""
    say(f"Wrote {output}: {packed.bytes:,} bytes of flash{shrunk}")
    if before and after:
        say(f"Before: {before}")
        say(f"After:  {after}")
