"""The report of `bitfleet train --report`."""

from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.evaluation.metrics import indices
from bitfleet._edge.evaluation.window_scores import WindowScores
from bitfleet._edge.learn.bits_curve import bits_curve
from bitfleet._edge.learn.training import Training
from bitfleet.reports import sections
from bitfleet.reports.page import Page
from bitfleet.reports.sensors import sensors_section
from bitfleet.results import TrainingResult
from bitfleet.text.phrases import counted, listed


def write_training_report(path: str | Path, training: Training, dataset: Dataset, result: TrainingResult) -> None:
    """Write one HTML page on how the model did on held-out windows."""
    model, scores, rows = training.model, training.scores, training.held_out
    page = Page("Training report", f"{counted(len(dataset), 'window')}, {counted(len(model.classes), 'class')}")
    if result.test_scores is not None:
        sections.headline(page, model, result.test_scores, f"accuracy on test {result.test_held_out}")
        page.text(f"{result.test_summary}.")
        page.text(
            "Those were set aside before training. The rest of this page is from cross-validation on the other windows."
        )
    else:
        sections.headline(page, model, scores if result.validated else None, f"accuracy on held-out {result.held_out}")
    page.heading("How the data was split")
    if scores is None or dataset.labels is None:
        page.text(f"{result.summary}.")
        page.bullets(dataset.notes)
    else:
        page.text(f"{result.summary}." + " The figures below hold only within those runs." * (not result.validated))
        _split(page, training, dataset)
        page.bullets(dataset.notes)
        truth = indices(dataset.labels[rows], scores.classes)[0]
        sections.results(
            page, sections.ScoredWindows(scores, rows, truth, training.predicted, training.confidences), dataset
        )
        caveat = "Novelty is not included; a report on evaluation has it."
        sections.events(
            page, model, rows, truth, WindowScores(training.predicted, training.probabilities), dataset, caveat
        )
    sections.sizes(page, model)
    _bits(page, training)
    sensors_section(page, training, dataset)
    page.write(path)


def _split(page: Page, training: Training, dataset: Dataset) -> None:
    split = training.split
    page.text(
        "Each figure below comes from a packed cross-validation model, which was trained without the windows that it "
        "is scored on, and without any that overlap or repeat them. The saved model was then trained on all windows. "
        "The hyperparameters and the calibration of the confidences were chosen on held-out windows too, so expect a "
        "little less from new data: --test or bitfleet evaluate measures that."
    )
    table = []
    for fold in np.unique(split.folds[training.held_out]).tolist():
        held_out, description = split.held_out(fold), str(split.unit)
        if split.unit == dataset.group_unit and dataset.groups is not None:
            description = listed([Path(str(name)).name for name in np.unique(dataset.groups[held_out])], 6)
        table.append([description, f"{held_out.sum():,}", f"{split.training(fold).sum():,}"])
    page.table(["Held out", "Windows scored", "Windows trained on"], table)


def _bits(page: Page, training: Training) -> None:
    page.heading("More or fewer bits")
    curve = bits_curve(training)
    if not curve:
        page.text("Not measured: this needs learned hyperplanes and held-out windows. Train again with other --bits.")
        return
    page.text(
        "Each point is a short training run with the same hyperparameters and another number of bits, scored on the "
        "same held-out windows. It uses tuned tables and no search, so compare the points only with each other; a "
        "full training run may do better."
    )
    bits, _, accuracies = zip(*curve, strict=True)
    with page.plot("Held-out accuracy by bits per window.", (6, 2.8)) as axes:
        axes.plot(bits, accuracies, marker="o")
        axes.set_xscale("log", base=2)
        axes.set_xticks(bits, map(str, bits))
        axes.minorticks_off()
        # A tight scale would make noise look like a trend.
        axes.set(xlabel="bits", ylabel="accuracy", ylim=(min(accuracies) - 0.05, min(max(accuracies) + 0.05, 1.005)))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    page.table(
        ["Bits", "Bytes on air", "Bytes of flash", "Accuracy"],
        ([count, -(-count // 8), f"{size:,}", f"{accuracy:.1%}"] for count, size, accuracy in curve),
    )
