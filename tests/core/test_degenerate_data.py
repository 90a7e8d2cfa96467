import numpy as np
import pytest

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.dataset import Dataset
from bitfleet._edge.learn.incremental.teach import teach_codes
from bitfleet._edge.learn.kernel_ridge import kernel_probabilities
from bitfleet._edge.learn.options import Options
from bitfleet._edge.learn.training import fit
from tests.training.jobs import blobs


def test_rows_that_differ_by_less_than_rounding_get_probabilities():
    rng = np.random.default_rng(0)
    labels = rng.integers(12, size=600)
    rows = (0.3 * rng.normal(size=384) + np.eye(12, 384)[labels] / 9600).astype(np.float32)
    for kernel in (0.15, 0.01), (15.0, 0.01):
        assert np.allclose(kernel_probabilities(rows, labels, 12, rows[:5], kernel).sum(axis=1), 1)


def test_a_wide_table_of_one_repeated_row_trains():
    rows = np.tile(np.random.default_rng(0).normal(size=300), (203, 1, 1))
    model = fit(Dataset(rows, np.arange(203) % 2), Options(bits=8)).model
    assert len(set(model.predict(rows))) == 1


@pytest.mark.filterwarnings("error")
def test_two_rows_a_class_train_without_a_warning():
    rows, labels = blobs(60, classes=30, separation=20)
    model = fit(Dataset(rows[:, None], labels), Options(bits=32)).model
    assert np.mean(model.predict(rows) == labels) > 0.95


@pytest.mark.parametrize("classes", [1, 3])
def test_a_model_of_one_row_a_class_can_be_taught_from_two_windows_but_not_one(classes):
    rows, labels = blobs(classes, classes)
    model = fit(Dataset(rows[:, None], labels), Options(bits=16)).model
    codes = model.encode(rows[[0, 0]])
    with pytest.raises(BitfleetError, match="record more"):
        teach_codes(model, codes[:1], labels[:1])
    assert teach_codes(model, codes, labels[[0, 0]]).model.classify(codes).tolist() == [0, 0]
