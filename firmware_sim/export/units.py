"""What one count means when the user states no sensor scale.

Data of large values is usually a sensor's own counts, so the device takes whole units. But if the data had
fractions, rounding them away adds noise, and a model without a profile does not say whether it had. Where that noise
would be about as loud as the quiet training windows were, only the user can say which is right.
"""

import numpy as np

from bitfleet._edge.arrays import Flags, Ints
from bitfleet._edge.blob.encoder import needs_version_2
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.blocks import Statistics
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.features import CENTRE_STEP, FEATURE_LIMIT
from bitfleet._edge.inference.model import Model

_MIN_WHOLE_EXPONENT = -6  # the training data then reached about 128 units or more
_SAFE_EXPONENT = -3  # and then about 1,000, beside which one unit is small
_FEATURE_STD = FEATURE_LIMIT / 10  # training scales a feature so that its limit is about ten standard deviations
# How far the mean training window must lie above the noise, in standard deviations of the windows' log RMS.
_SAMPLES_MARGIN, _DIFFERENCES_MARGIN = 2.5, 1.5
_AMPLITUDES = "octave", "log RMS", "band", "filter magnitude", "filter maximum", "filter minimum"


def takes_whole_units(model: Model) -> bool:
    """Whether a count is 1 in the data's units, and not the model's own step. Raises if that could change labels."""
    encoder, signal = model.encoder, model.encoder.signal
    if signal.exponents.min() < _MIN_WHOLE_EXPONENT:
        return False
    if model.profile is not None and model.profile.whole_numbers:
        return True
    is_near = _resolves_rounding_noise if needs_version_2(encoder) else _is_near_rounding_noise
    if len(at_risk := np.flatnonzero((signal.exponents < _SAFE_EXPONENT) & is_near(encoder))):
        name = signal.channel_name(at_risk[0])
        raise BitfleetError(
            f"this model tells apart such small movements of channel {name} that rounding to whole units could change "
            "its labels; give --sensor-scale, the sensor's units per count, such as 0.001 to push thousandths. If the "
            "training data was in whole counts, give --sensor-scale 1"
        )
    return True


def _measure_rounding_noise(encoder: Encoder) -> Ints:
    """The measurements of one window that holds only the error of rounding to whole units."""
    signal = encoder.signal
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, (1, signal.window, signal.n_channels)) / signal.scales
    return encoder.front_end.config.measure(np.rint(noise).astype(np.int16))


def _resolves_rounding_noise(encoder: Encoder) -> Flags:
    """For each channel, whether some feature of its amplitude can tell the error of rounding from less.

    Selected features are few, and are scaled within the classes, so they do not say how quiet the training windows
    were. A channel that is read, but whose amplitude no feature measures, is assumed to be at risk.
    """
    front_end, n_channels = encoder.front_end, encoder.signal.n_channels
    is_amplitude = np.isin(front_end.config.names(n_channels), _AMPLITUDES)[front_end.kept]
    is_clipped = front_end.standardise(_measure_rounding_noise(encoder))[0, front_end.pools] == -FEATURE_LIMIT
    channels = front_end.config.channels(n_channels)[front_end.kept]
    unmeasured = encoder.channels_read & ~channels[is_amplitude].any(axis=0)
    return np.asarray(channels[is_amplitude & ~is_clipped].any(axis=0) | unmeasured)


def _is_near_rounding_noise(encoder: Encoder) -> Flags:
    """For each channel, whether its samples or their differences were often as quiet as the error of rounding them."""
    signal, front_end = encoder.signal, encoder.front_end
    # A feature is a measurement less its mean in training, so its scaling gives that mean and the deviation.
    means, stds = np.full((2, len(front_end.kept)), np.nan)
    steps = np.ldexp(1 / front_end.gains, front_end.shifts)[front_end.pools]
    means[front_end.kept] = CENTRE_STEP * front_end.centres[front_end.pools] * steps
    stds[front_end.kept] = _FEATURE_STD * steps
    above_noise = means - _measure_rounding_noise(encoder)[:, 0]
    block = front_end.config.block(Statistics)
    indices = dict(zip(block.names, dict(front_end.config.indices(signal.n_channels))[block].T, strict=True))
    if (rms := indices.get("log RMS")) is None:
        return np.zeros(signal.n_channels, np.bool_)
    near: Flags = above_noise[rms] < _SAMPLES_MARGIN * stds[rms]
    if (roughness := indices.get("difference log RMS")) is not None:  # it is measured relative to the samples' RMS
        near |= above_noise[rms] + above_noise[roughness] < _DIFFERENCES_MARGIN * stds[rms]
    return near
