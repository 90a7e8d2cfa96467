"""A plain int8 MLP in C, as a firmware engineer would write one: the peer of the hyperplanes and tables."""

import warnings
from pathlib import Path
from string import Template

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from benchmarks.cortex import link
from bitfleet._edge.arrays import Array

_SOURCE = Template("""
#include <stdint.h>

static const int8_t hidden_weights[$width][$inputs] = $hidden_weights;
static const int8_t output_weights[$classes][$width] = $output_weights;
static const int32_t hidden_biases[] = $hidden_biases, output_biases[] = $output_biases;

static __attribute__((noinline)) int32_t dot(const int8_t *weights, const int8_t *inputs, int count, int32_t sum) {
    do {
        count--;
        sum += weights[count] * inputs[count];
    } while (count);
    return sum;
}

static int8_t clip(int32_t value, int32_t low) { return value < low ? low : value > 127 ? 127 : value; }

int peer_predict(const int16_t *features) {
    int8_t inputs[$inputs], hidden[$width];
    for (int i = 0; i < $inputs; i++) inputs[i] = clip((features[i] + 2) >> 2, -127);
    for (int unit = 0; unit < $width; unit++) {
        hidden[unit] = clip(dot(hidden_weights[unit], inputs, $inputs, hidden_biases[unit]) >> $shift, 0);
    }
    int best = 0;
    int32_t best_score = INT32_MIN;
    for (int label = 0; label < $classes; label++) {
        int32_t score = dot(output_weights[label], hidden, $width, output_biases[label]);
        if (score > best_score) best_score = score, best = label;
    }
    return best;
}
""")
_HIDDEN_BITS = 7


def link_int8_mlp(features: Array, labels: Array, width: int, elf: Path) -> Path:
    """Train on int16 features and labels from 0 up, quantise, and link the result as the function `peer_predict`.

    Weights and activations are int8, with one scale for each layer.
    """
    features = (features + 2 >> 2).clip(-127, 127)
    spread = features.std()
    network = MLPClassifier((width,), alpha=0.01, learning_rate_init=0.003, max_iter=60, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network.fit(features / spread, labels)
    (hidden, output), (hidden_biases, output_biases) = network.coefs_, network.intercepts_
    if output.shape[1] == 1:  # for two classes scikit-learn keeps only the second one's score
        output, output_biases = np.pad(output, ((0, 0), (1, 0))), np.pad(output_biases, (1, 0))
    hidden_gain, output_gain = 127 * spread / np.abs(hidden).max(), 127 / np.abs(output).max()
    peak = hidden_gain * np.quantile(features / spread @ hidden + hidden_biases, 0.999)
    shift = max(int(peak).bit_length() - _HIDDEN_BITS, 0)
    arrays = {
        "hidden_weights": hidden.T * hidden_gain / spread,
        "hidden_biases": hidden_biases * hidden_gain,
        "output_weights": output.T * output_gain,
        "output_biases": output_biases * output_gain * hidden_gain / 2**shift,
    }
    braces = str.maketrans("[]", "{}")
    literals = {name: str(np.rint(values).astype(int).tolist()).translate(braces) for name, values in arrays.items()}
    sizes = {"inputs": len(hidden), "width": width, "classes": output.shape[1], "shift": shift}
    elf.with_suffix(".c").write_text(_SOURCE.substitute(literals | sizes))
    return link([elf.with_suffix(".c")], elf, ["peer_predict"])
