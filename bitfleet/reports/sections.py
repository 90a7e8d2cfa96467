"""The sections that the training report and the evaluation report share."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.evaluation.metrics import Scores
from bitfleet._edge.evaluation.smoothing import Smoother, Smoothing
from bitfleet._edge.evaluation.window_scores import WindowScores
from bitfleet._edge.inference.model import Model
from bitfleet.inspection import inspect
from bitfleet.reports.events import replay
from bitfleet.reports.page import COLOURS, Page, axis_label
from bitfleet.text.phrases import counted

_MAX_NAMED = 40  # with more classes, the confusion matrix's axes do not name them
_MAX_COUNTED = 16  # with more classes, its cells do not show their counts


@dataclass(frozen=True, eq=False)
class ScoredWindows:
    """A model's predictions for some of a dataset's windows, in the dataset's order."""

    scores: Scores
    rows: Ints
    """The windows' indices in the dataset."""
    truth: Ints
    """Indices into `scores.classes`, as is `predicted`."""
    predicted: Ints
    confidences: Floats | None


def headline(page: Page, model: Model, scores: Scores | None, accuracy_caption: str) -> None:
    figures: list[tuple[str, object]] = []
    if scores is not None:
        figures += [
            (accuracy_caption, f"{scores.accuracy:.1%}"),
            ("balanced accuracy", f"{scores.balanced_accuracy:.1%}"),
            (f"worst recall: {axis_label(scores.worst_class)}", f"{scores.worst_recall:.1%}"),
        ]
    page.tiles([*figures, ("bits per window", model.bits), ("bytes of flash", f"{inspect(model).bytes:,}")])


def results(page: Page, scored: ScoredWindows, dataset: Dataset) -> None:
    _confusion(page, scored.scores)
    _recall(page, scored.scores)
    _groups(page, scored, dataset)
    _calibration(page, scored)


def _confusion(page: Page, scores: Scores) -> None:
    page.heading("Confusion matrix")
    counts, names = scores.confusion, [axis_label(name) for name in scores.classes]
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = min(2.6 + 0.36 * len(names), 8.4)
    caption = "Windows by true class (rows) and predicted class (columns). Shade is the share of the row."
    with page.plot(caption, (side + 0.4, side)) as axes:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        axes.grid(False)
        axes.set(xlabel="predicted", ylabel="true")
        if len(names) <= _MAX_NAMED:
            axes.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
            axes.set_yticks(range(len(names)), names)
        for row, column in np.argwhere(counts) if len(names) <= _MAX_COUNTED else ():
            colour = "white" if shares[row, column] > 0.55 else "#1c2430"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=8.5)


def _recall(page: Page, scores: Scores) -> None:
    page.heading("Recall by class")
    rows = []
    for index, (name, row) in enumerate(zip(scores.classes, scores.confusion, strict=True)):
        correct, windows, predicted = int(row[index]), int(row.sum()), int(scores.confusion[:, index].sum())
        errors = np.where(np.arange(len(row)) == index, 0, row)
        confused_with = f"{scores.classes[errors.argmax()]} ({errors.max():,})" if errors.any() else ""
        recall, precision = (
            f"{correct / windows:.1%}" if windows else "not tested",
            f"{correct / predicted:.1%}" if predicted else "",
        )
        rows.append((correct / windows if windows else -1, [name, f"{windows:,}", recall, precision, confused_with]))
    rows.sort(key=lambda row: row[0])
    page.table(
        ["Class, worst first", "Windows", "Recall", "Precision", "Most often confused with"], (row for _, row in rows)
    )


def _groups(page: Page, scored: ScoredWindows, dataset: Dataset) -> None:
    page.heading("The worst group")
    if dataset.groups is not None and dataset.group_unit != "groups":
        page.text(f"The data names no subjects, so the groups here are {dataset.group_unit}.")
    if dataset.groups is None:
        page.text("The data names no groups, so how much the result varies between people or machines is not known.")
        return
    names, group = np.unique(dataset.groups[scored.rows], return_inverse=True)
    windows = np.bincount(group)
    accuracy = np.bincount(group, scored.truth == scored.predicted) / windows
    order = np.argsort(accuracy, kind="stable")
    worst = f"“{names[order[0]]}”, at {accuracy[order[0]]:.1%} of {counted(windows[order[0]], 'window')}"
    if len(names) == 1:
        page.text(f"Only one group was scored: {worst}. Another may do much better or worse.")
        return
    caveat = " With so few groups, a new one may well fall outside this range." if len(names) < 10 else ""
    page.text(f"The worst of {len(names):,} groups is {worst}; the best has {accuracy.max():.1%}.{caveat}")
    shown = order[:20]
    caption = "Accuracy by group" + (f", for the worst {len(shown)}." if len(shown) < len(names) else ".")
    with page.plot(caption, (7, 0.7 + 0.26 * len(shown))) as axes:
        _bars(
            axes,
            [axis_label(name) for name in names[shown]],
            accuracy[shown],
            [f"{share:.1%}" for share in accuracy[shown]],
        )
        axes.set_xlim(0, 1.1)
        axes.xaxis.set_major_formatter(PercentFormatter(1))


def _bars(axes: Axes, names: list[str], sizes: Floats, texts: list[str]) -> None:
    axes.bar_label(axes.barh(range(len(names)), sizes, height=0.7), texts, padding=4)
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.grid(False, axis="y")


def _calibration(page: Page, scored: ScoredWindows) -> None:
    confidences, error = scored.confidences, scored.scores.calibration_error
    if confidences is None or error is None:
        return
    page.heading("Calibration")
    correct = scored.truth == scored.predicted
    page.text(
        f"Mean confidence is {confidences.mean():.1%} and accuracy is {correct.mean():.1%}. "
        f"The expected calibration error, over 15 bins of confidence, is {error:.3f}."
    )
    bins = np.minimum(confidences * 15, 14).astype(np.int64)
    windows = np.bincount(bins)
    bin_confidence, bin_accuracy = (
        np.bincount(bins, values)[windows > 0] / windows[windows > 0] for values in (confidences, correct)
    )
    caption = "Below the line, the model is overconfident. A larger dot holds more windows."
    with page.plot(caption, (4.6, 3.6)) as axes:
        axes.plot([0, 1], [0, 1], color=COLOURS[-1], linewidth=1, linestyle="--")
        axes.scatter(
            bin_confidence,
            bin_accuracy,
            s=12 + 350 * windows[windows > 0] / len(bins),
            alpha=0.8,
            clip_on=False,
            zorder=3,
        )
        axes.set(xlabel="confidence", ylabel="accuracy", xlim=(0, 1.05), ylim=(0, 1.05))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))


def events(
    page: Page, model: Model, rows: Ints, truth: Ints, scores: WindowScores, dataset: Dataset, caveat: str = ""
) -> None:
    page.heading("False events and detection delay")
    if dataset.recordings is None or not dataset.rate_hz:
        missing = (
            "its sample rate (--rate)" if dataset.recordings is not None else "which windows follow each other in time"
        )
        page.text(f"Not measured: the data does not say {missing}. A continuous recording with timestamps does.")
        return
    window = dataset.windows.shape[1]
    window_s, hop_s = window / dataset.rate_hz, (dataset.hop or window) / dataset.rate_hz
    devices = np.zeros(len(rows), np.int64)
    if dataset.groups is not None:
        devices = np.unique(dataset.groups[rows], return_inverse=True)[1]
    table = []
    for windows in None, 1, 3, 5, 9, 15:
        stats = replay(truth, scores, devices, Smoother(model, Smoothing(windows)), window_s, hop_s)
        name = (
            "by evidence (default)"
            if not windows
            else "none"
            if windows == 1
            else f"{windows // 2 + 1} of {windows} votes"
        )
        delays = [f"{delay:.3g} s" for delay in np.quantile(stats.delays_s, [0.5, 0.9])] if stats.delays_s else ["", ""]
        table.append(
            [
                name,
                f"{stats.false_events:,}",
                _two_figures(stats.false_per_day),
                " to ".join(map(_two_figures, stats.false_per_day_interval)),
                *delays,
                f"{stats.missed:,} of {stats.missed + len(stats.delays_s):,}",
            ]
        )
    seconds = len(rows) * hop_s
    length = f"{seconds / 3600:.3g} hours" if seconds > 7200 else f"{seconds / 60:.3g} minutes"
    page.text(
        f"The scored windows, {length} of signal at one every {hop_s:.3g} s, were replayed through the gateway's "
        "smoothing, each group's labelled segments back to back. A false event is a change of state to anything but "
        f"the true label. Delay runs from the start of a new label, and includes the window's own {window_s:.3g} s. "
        + caveat
    )
    page.table(["Smoothing", "False events", "Per day", "95% interval", "Median delay", "90% within", "Missed"], table)
    page.text("A day here is 24 hours of just these activities. Transitions and unlabelled time would add events.")


def _two_figures(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.10g}"


def sizes(page: Page, model: Model) -> None:
    page.heading("Where the bytes go")
    info = inspect(model)
    raw_bytes = 2 * info.window * model.encoder.signal.n_channels
    page.text(
        f"A window is {counted(model.code_bytes, 'byte')} on air, before the frame's header, against {raw_bytes:,} as "
        f"16-bit samples. The device holds {info.bytes:,} bytes in flash and needs {info.ram_bytes:,} of RAM. Another "
        f"{sum(info.gateway_sections.values()):,} bytes of the file stay on the gateway."
    )
    parts = sorted(info.sections.items(), key=lambda part: -part[1])
    with page.plot("Bytes of the device image, by section.", (7, 0.7 + 0.28 * len(parts))) as axes:
        _bars(
            axes, [name for name, _ in parts], np.array([size for _, size in parts]), [f"{size:,}" for _, size in parts]
        )
        axes.margins(x=0.1)
