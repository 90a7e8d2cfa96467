"""The report of `bitfleet evaluate --report`."""

from pathlib import Path

import numpy as np

from bitfleet._edge.evaluation.encoded_windows import EncodedWindows
from bitfleet._edge.evaluation.window_scores import WindowScores
from bitfleet._edge.inference.model import Model
from bitfleet.reports import sections
from bitfleet.reports.page import Page
from bitfleet.results import Evaluation, Predictions
from bitfleet.text.phrases import counted


def write_evaluation_report(
    path: str | Path, model: Model, windows: EncodedWindows, evaluation: Evaluation, predictions: Predictions
) -> None:
    """Write one HTML page on how the model does on labelled windows."""
    dataset = windows.dataset
    scores, rows, unknown = evaluation.scores, np.arange(len(dataset)), len(model.classes)
    # In the gateway an unfamiliar window counts for unknown, which is the right state for a label that the model lacks.
    true_state = np.minimum(evaluation.truth, unknown)
    confidences = None if scores.calibration_error is None else predictions.confidences
    scored = sections.ScoredWindows(scores, rows, evaluation.truth, evaluation.predicted, confidences)

    page = Page("Evaluation report", f"{counted(len(dataset), 'window')}, {counted(len(model.classes), 'class')}")
    sections.headline(page, model, scores, "accuracy")
    page.heading("How the data was split")
    page.text(
        "Nothing was trained: the packed model scored every labelled window. A model does not record its training "
        "files, so these figures hold for new data only if it has never seen these recordings or subjects."
    )
    shares = ("the model's classes", evaluation.false_alarms), ("other labels", evaluation.noticed)
    page.bullets(
        [
            *dataset.notes,
            *(
                f"Unfamiliar: {share:.1%} of the windows of {description}"
                for description, share in shares
                if share is not None
            ),
            f"Saturated: {counted(evaluation.saturated, 'window')} held a sample beyond the model's range",
        ]
    )
    sections.results(page, scored, dataset)
    caveat = "A change to unknown is a false event too, unless the true label is not one of the model's classes."
    sections.events(page, model, rows, true_state, WindowScores.of_codes(model, windows.codes), dataset, caveat)
    sections.sizes(page, model)
    page.heading("More or fewer bits")
    page.text("Comparing numbers of bits needs more training, so it is in the report of bitfleet train --report.")
    page.write(path)
