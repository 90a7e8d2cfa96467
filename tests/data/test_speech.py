"""Spoken words of about a second become one window each, whatever the recorder's rate."""

import numpy as np
import pytest
from scipy.io import wavfile

import bitfleet
from bitfleet.data import DataOptions, read_training


def sweeps(folder, rate_hz=16_000, pitch_hz=600, envelope=np.hanning, seed=0):
    """Two words with the same pitches, in opposite orders."""
    rng = np.random.default_rng(seed)
    for word, slope in ("up", 0.5), ("down", -0.5):
        (folder / word).mkdir(parents=True)
        for number in range(8):
            length = int(rate_hz * rng.uniform(0.8, 1))
            pitches = pitch_hz * rng.uniform(0.9, 1.1) * (1 + slope * np.linspace(-1, 1, length))
            sound = np.sin(2 * np.pi * np.cumsum(pitches) / rate_hz) * envelope(length) / 2
            wavfile.write(folder / word / f"{number}.wav", rate_hz, np.float32(sound + rng.normal(0, 0.005, length)))
    return folder


@pytest.mark.usefixtures("few_filters")
def test_a_word_gets_one_prediction_with_no_option(tmp_path):
    model = bitfleet.train(sweeps(tmp_path / "known"), bits=16)
    scores = bitfleet.evaluate(model, sweeps(tmp_path / "later", 44_100, seed=1)).scores
    assert scores.windows == 16
    assert scores.accuracy > 0.9


@pytest.mark.parametrize(
    ("sound", "options"), [({"envelope": np.ones}, {}), ({"pitch_hz": 4000}, {}), ({}, {"window": 1024})]
)
def test_the_rate_is_kept_for_steady_or_high_pitched_sounds_or_a_given_window(tmp_path, sound, options):
    assert read_training([sweeps(tmp_path, **sound)], DataOptions(**options)).rate_hz == 16_000
