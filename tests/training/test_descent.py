import numpy as np
import pytest

from bitfleet._edge.learn.tables import descent


@pytest.mark.parametrize("n_classes", [10, 26])
def test_gradients_do_not_depend_on_where_the_workspace_lies_in_memory(n_classes):
    """If they did, one seed would now and then give another model."""
    rng = np.random.default_rng(0)
    initial = rng.normal(size=(128, n_classes + -n_classes % 16)).astype(np.float32)
    training_set = descent.TrainingSet(initial, rng.integers(n_classes, size=128), 0.0, initial, initial[0], n_classes)

    def gradients(gap):
        memory = np.zeros(initial.size + 8192, np.float32)
        scores = memory[: initial.size].reshape(initial.shape)
        scores[:] = initial
        workspace = memory[initial.size + gap :][: n_classes + 2 * descent._MARGIN]
        _, scale_gradient = descent._logit_gradients(
            scores, training_set, np.arange(128), 0.7, np.zeros(128, np.uint32), workspace
        )
        return scores.tobytes(), scale_gradient

    assert gradients(gap=0) == gradients(gap=4096)
