import numpy as np
import pytest
from sklearn.datasets import make_circles

from bitfleet import MultiBordersClassifier
from bitfleet._edge.inference.borders import TWO_SIDES
from bitfleet._edge.learn import kernel_ridge
from bitfleet._edge.learn.borders.synthetic import synthetic_samples_around
from bitfleet._edge.learn.borders.tuned import _importance_batches, tune_borders


def border_values(borders, rows):
    rows = np.column_stack([rows, np.ones(len(rows))])
    return (borders.planes[(rows @ borders.selectors.T).argmax(axis=1)] * rows).sum(axis=1)


def test_borders_learn_the_probabilities_that_they_are_given():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(4000, 2))
    target_r = np.tanh(rows @ [0.8, -0.4] + 0.2)
    (borders,) = tune_borders(rows, (1 + target_r[:, None] * [-1, 1]) / 2, TWO_SIDES, [1], 0.0, 400, rng)
    np.testing.assert_allclose(np.tanh(border_values(borders, rows)), target_r, atol=0.02)


def test_rows_with_errors_are_drawn_more_often_with_smaller_weights():
    errors = (np.arange(10_000) < 100).astype(float)
    rows, importance = next(_importance_batches(np.ones(10_000), errors, np.random.default_rng(0)))
    assert 0.6 < np.mean(rows < 100) < 0.9
    assert importance[rows < 100].max() < importance[rows >= 100].min() / 10


@pytest.mark.parametrize("count", [300, kernel_ridge.MAX_ROWS + 2], ids=["exact", "sampled"])
def test_the_teacher_labels_synthetic_samples_correctly(count):
    rows, labels = make_circles(count, noise=0.05, factor=0.5, random_state=0)
    synthetic = synthetic_samples_around(rows, labels, np.random.default_rng(0))[:5000]
    probabilities = kernel_ridge.kernel_probabilities(rows.astype(np.float32), labels, 3, synthetic, (1.5, 0.01))
    assert np.mean(probabilities.argmax(axis=1) == (np.linalg.norm(synthetic, axis=1) < 0.75)) > 0.95


def test_identical_rows_go_to_the_commonest_class():
    fitted = MultiBordersClassifier(random_state=0).fit(np.ones((240, 3)), np.arange(240) % 5 // 3)
    assert fitted.predict_proba([[1, 1, 1]])[0] == pytest.approx([0.6, 0.4], abs=0.09)
