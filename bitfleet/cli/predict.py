"""`bitfleet predict`."""

import sys
from typing import TYPE_CHECKING, Unpack

from bitfleet.cli.options import CompareOption, DataPaths, with_options
from bitfleet.cli.output import JsonFlag, ModelPath, emit, note
from bitfleet.options.data import DataKeywords

if TYPE_CHECKING:
    from bitfleet.results import Predictions


@with_options
def predict(
    model: ModelPath,
    data: DataPaths,
    *,
    compare: CompareOption = None,
    as_json: JsonFlag = False,
    **options: Unpack[DataKeywords],
) -> None:
    """Print CSV with a row for each window: its label, confidence and novelty, and where it comes from."""
    from bitfleet import scoring
    from bitfleet._edge.spreadsheet import write_csv

    predictions = scoring.predict(model, data, compare=compare, note=note, **options)
    if predictions.saturated.any():
        note(f"Saturated: {predictions.saturated.sum():,} windows held a sample beyond the model's range")
    times = None if predictions.times is None else predictions.times.round(3)
    origins = {"file": predictions.files, "row": predictions.first_rows, "device": predictions.devices, "time": times}
    columns = _columns(predictions) | {name: values.tolist() for name, values in origins.items() if values is not None}
    if faulty := int((predictions.problems != "").sum()):
        note(f"Sensor faults: {faulty:,} windows cannot be believed; see the column problem")
        columns["problem"] = predictions.problems.tolist()
    if compared := predictions.compared:
        columns |= {f"compared_{name}": values for name, values in _columns(compared).items()}
        differing = (predictions.labels.astype(str) != compared.labels.astype(str)).sum()
        note(f"The two models give different labels to {differing:,} of {len(compared.labels):,} windows")
    if as_json:
        emit(columns)
    else:
        write_csv(sys.stdout, list(columns), zip(*columns.values(), strict=True))


def _columns(predictions: "Predictions") -> dict[str, list[object]]:
    columns = {"label": predictions.labels.tolist(), "confidence": predictions.confidences.round(4).tolist()}
    if predictions.novelty is not None:
        columns["novelty"] = predictions.novelty.astype(float).round(3).tolist()
    return columns
