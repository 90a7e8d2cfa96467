"""`bitfleet check-sensor`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Unpack

import typer

from bitfleet.cli.options import with_options
from bitfleet.cli.output import JsonFlag, ModelPath, emit, note, say
from bitfleet.options.commands import CheckSensorKeywords

_STATUS = {"ok": 0, "fault": 1, "cannot tell": 3}
_SUMMARY = {
    "ok": "No fault found.",
    "fault": "The board has a fault.",
    "cannot tell": "Cannot tell whether the board is sound.",
}


@with_options
def check_sensor(
    model: ModelPath,
    recording: Annotated[
        list[Path], typer.Argument(metavar="RECORDING", help="The board's raw samples: a .bfr, or any data file.")
    ],
    *,
    as_json: JsonFlag = False,
    **options: Unpack[CheckSensorKeywords],
) -> None:
    """Check a new board's axes, scales and rate against the training data.

    The exit status is 0 if the board is sound, 1 if it has a fault, and 3 if the recording cannot tell.
    """
    from bitfleet import boards

    result = boards.check_sensor(model, recording, note=note, **options)
    if as_json:
        findings = [asdict(finding) for finding in result.findings]
        mend = {"options": result.options, "pack_options": result.pack_options, "settled": result.settled}
        emit({"verdict": result.verdict, "findings": findings} | mend)
    else:
        for finding in result.findings:
            say(f"{finding.subject:9}  {finding.verdict:11}  {finding.text}")
        say(_SUMMARY[result.verdict])
        if result.options:
            say(f"{'To mend it' if result.settled else 'As the best fit so far'}, pack with: {result.pack_options}")
    if status := _STATUS[result.verdict]:
        raise typer.Exit(status)
