"""`bitfleet evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

import typer

from bitfleet.cli.options import CompareOption, DataPaths, with_options
from bitfleet.cli.output import JsonFlag, ModelPath, emit, note, printable, say
from bitfleet.options.data import DataKeywords

if TYPE_CHECKING:
    from bitfleet.results import Evaluation


@with_options
def evaluate(
    model: ModelPath,
    data: DataPaths,
    *,
    compare: CompareOption = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write an HTML report.")] = None,
    as_json: JsonFlag = False,
    **options: Unpack[DataKeywords],
) -> None:
    """Score a model on labelled data files or recordings."""
    from bitfleet import scoring

    result = scoring.evaluate(model, data, compare=compare, report=report, note=note, **options)
    if as_json:
        counts = {"only_this_right": result.only_this_right, "only_compared_right": result.only_compared_right}
        emit(_fields(result) | ({"compared": _fields(result.compared)} | counts if result.compared else {}))
    elif result.compared is None:
        _show(result)
    else:
        for path, evaluation in (model, result), (compare, result.compared):
            say(f"{path}:")
            _show(evaluation)
            say("")
        if result.only_this_right is None:
            say("The two models read different windows from this data.")
        else:
            say(f"Windows that only {model} gets right: {result.only_this_right:,}")
            say(f"Windows that only {compare} gets right: {result.only_compared_right:,}")


def _fields(result: "Evaluation") -> dict[str, object]:
    novelty = {"false_alarms": result.false_alarms, "noticed": result.noticed}
    return result.scores.summary() | {"saturated": result.saturated, "faulty": result.faulty} | novelty


def _show(result: "Evaluation") -> None:
    scores = result.scores
    say(f"{scores.windows:,} windows: {scores}")
    width = max(len(printable(label)) for label in scores.recalls)
    for label, recall in scores.recalls.items():
        say(f"  {printable(label):{width}}  {recall:6.1%}")
    calibration = "" if scores.calibration_error is None else f", calibration error {scores.calibration_error:.3f}"
    say(f"Uncertainty coefficient {scores.uncertainty_coefficient:.3f}{calibration}")
    for description, share in ("the model's classes", result.false_alarms), ("other labels", result.noticed):
        if share is not None:
            say(f"Unfamiliar: {share:.1%} of the windows of {description}")
    if result.saturated:
        say(f"Saturated: {result.saturated:,} windows held a sample beyond the model's range")
    if result.faulty:
        say(f"Sensor faults: {result.faulty:,} windows cannot be believed; `bitfleet predict` names the causes")
