"""`bitfleet predict`."""

import sys
from typing import Unpack

from bitfleet.cli.options import DataPaths, with_options
from bitfleet.cli.output import JsonFlag, ModelPath, emit, note
from bitfleet.options.data import DataKeywords


@with_options
def predict(model: ModelPath, data: DataPaths, *, as_json: JsonFlag = False, **options: Unpack[DataKeywords]) -> None:
    """Print CSV with a row for each window: its label, confidence and novelty, and where it starts."""
    from bitfleet import scoring
    from bitfleet._edge.spreadsheet import write_csv

    predictions = scoring.predict(model, data, note=note, **options)
    if predictions.saturated.any():
        note(f"Saturated: {predictions.saturated.sum():,} windows held a sample beyond the model's range")
    columns = {"label": predictions.labels.tolist(), "confidence": predictions.confidences.round(4).tolist()}
    if predictions.novelty is not None:
        columns["novelty"] = predictions.novelty.astype(float).round(3).tolist()
    origins = {"file": predictions.files, "row": predictions.first_rows}
    columns |= {name: values.tolist() for name, values in origins.items() if values is not None}
    if as_json:
        emit(columns)
    else:
        write_csv(sys.stdout, list(columns), zip(*columns.values(), strict=True))
