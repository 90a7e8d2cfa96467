"""The first step of `encode`: opening a model and the data to run it on."""

from pathlib import Path

from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.inference.model import Model
from bitfleet.arguments import Note, Paths, model_from, paths_from
from bitfleet.data import DataOptions, read_for
from bitfleet.options.data import DataKeywords


def load_model_and_data(
    model: Model | str | Path, data: Paths, note: Note, options: DataKeywords, *, labelled: bool
) -> tuple[Model, Dataset]:
    """Load the model, read the files into its windows, and pass each line about the reading to `note`."""
    model = model_from(model)
    dataset = read_for(model, paths_from(data), DataOptions.of(options), labelled=labelled)
    for line in dataset.notes:
        note(line)
    return model, dataset
