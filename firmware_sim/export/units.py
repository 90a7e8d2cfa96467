"""What one count means when the user states no sensor scale.

Data of large values is usually a sensor's own counts, so the device takes whole units. But a model does not record
whether its data had fractions, and rounding them away adds noise. Where that noise would be about as loud as the quiet
training windows were, only the user can say which is right.
"""

import numpy as np

from bitfleet._edge.arrays import Flags
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.blocks import Statistics
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.features import CENTRE_STEP, FEATURE_LIMIT

_MIN_WHOLE_EXPONENT = -6  # the training data then reached about 128 units or more
_SAFE_EXPONENT = -3  # and then about 1,000, beside which one unit is small
_FEATURE_STD = FEATURE_LIMIT / 10  # training scales a feature so that its limit is about ten standard deviations
# How far the mean training window must lie above the noise, in standard deviations of the windows' log RMS.
_SAMPLES_MARGIN, _DIFFERENCES_MARGIN = 2.5, 1.5


def takes_whole_units(encoder: Encoder) -> bool:
    """Whether a count is 1 in the data's units, and not the model's own step. Raises if that could change labels."""
    signal = encoder.signal
    if signal.exponents.min() < _MIN_WHOLE_EXPONENT:
        return False
    if len(at_risk := np.flatnonzero((signal.exponents < _SAFE_EXPONENT) & _is_near_rounding_noise(encoder))):
        name = signal.channels[at_risk[0]] if signal.channels else at_risk[0]
        raise BitfleetError(
            f"this model tells apart such small movements of channel {name} that rounding to whole units could change "
            "its labels; give --sensor-scale, the sensor's units per count, such as 0.001 to push thousandths. If the "
            "training data was in whole counts, give --sensor-scale 1"
        )
    return True


def _is_near_rounding_noise(encoder: Encoder) -> Flags:
    """For each channel, whether its samples or their differences were often as quiet as the error of rounding them."""
    signal, front_end = encoder.signal, encoder.front_end
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, (1, signal.window, signal.n_channels)) / signal.scales
    # A feature is a measurement less its mean in training, so its scaling gives that mean and the deviation.
    means, stds = np.full((2, len(front_end.kept)), np.nan)
    steps = np.ldexp(1 / front_end.gains, front_end.shifts)[front_end.pools]
    means[front_end.kept] = CENTRE_STEP * front_end.centres[front_end.pools] * steps
    stds[front_end.kept] = _FEATURE_STD * steps
    above_noise = means - front_end.config.measure(np.rint(noise).astype(np.int16))[:, 0]
    block = front_end.config.block(Statistics)
    indices = dict(zip(block.names, dict(front_end.config.indices(signal.n_channels))[block].T, strict=True))
    if (rms := indices.get("log RMS")) is None:
        return np.zeros(signal.n_channels, np.bool_)
    near: Flags = above_noise[rms] < _SAMPLES_MARGIN * stds[rms]
    if (roughness := indices.get("difference log RMS")) is not None:  # it is measured relative to the samples' RMS
        near |= above_noise[rms] + above_noise[roughness] < _DIFFERENCES_MARGIN * stds[rms]
    return near
