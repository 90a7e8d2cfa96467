"""`bitfleet train`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

import typer

from bitfleet.cli.options import DataPaths, with_options
from bitfleet.cli.output import JsonFlag, console, emit, note, say
from bitfleet.options.train import TrainKeywords

if TYPE_CHECKING:
    from bitfleet.results import TrainingResult


@with_options
def train(
    data: DataPaths,
    *,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="M.bfm", help="The model to write.")],
    as_json: JsonFlag = False,
    **options: Unpack[TrainKeywords],
) -> None:
    """Train the best model that fits the budget, validate it and pack it."""
    from bitfleet.training import train_and_validate

    with _progress_bar() as progress:
        training = train_and_validate(data, output, progress=progress, note=note, **options)
    _print_summary(training, output, as_json)


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Show progress as a bar on a terminal, and otherwise as one line for each stage."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    stderr, started_stages = console(stderr=True), set()
    bar = Progress(
        "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), console=stderr, transient=True
    )
    task = bar.add_task("")

    def show(stage: str, fraction: float) -> None:
        bar.update(task, description=stage, completed=100 * fraction)
        if stage not in started_stages:
            started_stages.add(stage)
            bar.start() if stderr.is_terminal else note(f"{stage}...")

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


def _print_summary(training: "TrainingResult", output: Path, as_json: bool) -> None:
    from bitfleet._edge.blob import image
    from bitfleet._edge.link.codec import PayloadCodec

    model, scores = training.model, training.scores
    size, encoder_id = len(image(model)), PayloadCodec(model).encoder_id
    if as_json:
        validation = ({"accuracy": None} if scores is None else scores.summary()) | {"caveat": training.caveat}
        test = {} if training.test_scores is None else training.test_scores.summary()
        test |= {"held_out": training.test_held_out, "caveat": training.test_caveat} if test else {}
        emit(
            {
                "bytes": size,
                "bits": model.bits,
                "encoder_id": encoder_id,
                "classes": model.classes,
                "held_out": training.held_out,
                "validated": training.validated,
            }
            | {f"validation_{name}": value for name, value in validation.items()}
            | {f"test_{name}": value for name, value in test.items()}
        )
        return
    say(f"Wrote {output}: {size:,} bytes of flash, {model.bits} bits a window, encoder {encoder_id:#06x}")
    for line in filter(None, (training.summary, training.test_summary)):
        say(line)
