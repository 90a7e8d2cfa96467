"""`bitfleet.check_sensor`: holding a new board's raw samples against a model's training data. See docs/boards.md."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import numpy as np
from threadpoolctl import threadpool_limits

from bitfleet._edge.arrays import Floats
from bitfleet._edge.evaluation.channel_check import ChannelFault, channel_faults
from bitfleet._edge.evaluation.moments import MIN_WINDOW
from bitfleet._edge.evaluation.novelty_axes import axes_by_novelty
from bitfleet._edge.evaluation.wiring_check import Verdict, WiringReport, check_wiring
from bitfleet._edge.inference.model import Model
from bitfleet.arguments import Note, Paths, model_from, paths_from, quiet
from bitfleet.boards.conversion import Conversion
from bitfleet.boards.findings import Finding, Wording
from bitfleet.boards.samples import BoardSamples, read_board
from bitfleet.boards.scales import Scale, from_amplitudes, from_profile, gains_of
from bitfleet.data import DataOptions
from bitfleet.options.commands import BoardKeywords, CheckSensorKeywords
from bitfleet.options.keywords import takes_options

# With no profile, more than this share of samples must be clipped. A sound sensor on a runner's wrist can clip a third.
_MAX_SOUND_CLIPPED = 0.45
_NEARLY_FULL_SCALE, _MAX_SATURATED = 32_000, 0.1  # in the model's counts, and the share of samples that may be beyond


@dataclass(frozen=True)
class SensorCheck:
    """The result of `check_sensor`."""

    findings: tuple[Finding, ...]
    options: BoardKeywords
    """The keywords of `pack` that mend the faults, in place of those that were given. Empty if none would help."""

    @property
    def verdict(self) -> Verdict:
        """The worst of the findings' verdicts, other than those that no recording could decide."""
        verdicts = {finding.verdict for finding in self.findings if not finding.is_undecidable}
        return "fault" if "fault" in verdicts else "cannot tell" if "cannot tell" in verdicts else "ok"

    @property
    def settled(self) -> bool:
        """Whether nothing is left open. If something is, `options` are only the best fit so far."""
        return all(finding.settled for finding in self.findings)

    @property
    def pack_options(self) -> str:
        """`options`, as they are typed in a shell."""
        return shlex.join(
            word for name, value in self.options.items() for word in ("--" + name.replace("_", "-"), str(value))
        )


@takes_options
def check_sensor(
    model: Model | str | Path, recording: Paths, *, note: Note = quiet, **options: Unpack[CheckSensorKeywords]
) -> SensorCheck:
    """Hold a board's raw samples against the model's training data, as `bitfleet check-sensor` does.

    `sensor_scale`, `sensor_offset` and `axes` are first applied to the recording, as a board that was packed with them
    would. `note` is called with each line about how the files were read.
    """
    model = model_from(model)
    samples = read_board(model, paths_from(recording), DataOptions.of(options), options.get("device"))
    for line in samples.notes:
        note(line)
    with threadpool_limits(1):  # the products are small, so more threads would mostly wait for each other
        return check_samples(model, samples, options)


def check_samples(model: Model, samples: BoardSamples, given: BoardKeywords) -> SensorCheck:
    signal, profile = model.encoder.signal, model.profile
    conversion, wording = Conversion.of(signal, given, samples.stated), Wording(model, samples.rate_hz)
    if not len(samples.windows):
        return SensorCheck((*wording.rate(None), wording.obstacle("short")), {})
    if saturated := _saturated_channels(model, samples):
        return SensorCheck((wording.saturated(saturated), *wording.rate(None), wording.obstacle("broken")), {})
    broken, suspects = _channel_faults(model, samples.windows[..., conversion.sources])
    findings = wording.channels(broken, suspects, conversion) if signal.window >= MIN_WINDOW else []
    if broken:
        return SensorCheck((*findings, *wording.rate(None), wording.obstacle("broken")), {})

    plain = replace(Conversion.of(signal, given, None), axes=conversion.axes)
    conversion, report = _best_reading(model, samples, conversion, plain)
    windows = conversion.apply(samples.windows)
    count = float(conversion.scales[0]) if samples.is_whole and not conversion.is_given else None
    if profile and isinstance(report, WiringReport):
        scales = from_profile(profile, report, count)
        axes, gains, offsets = report.axes.maps[0], gains_of(scales, signal), _offsets(report, scales, windows)
        telling = report.axes.telling
        findings += wording.rate(report.rate) + wording.axes(report.axes, conversion)
        findings += [*map(wording.scale, scales), *wording.offsets(report.offsets, offsets)]
    else:
        scales = from_amplitudes(model, windows, count)
        axes, offsets = np.arange(1, signal.n_channels + 1), np.zeros(signal.n_channels)
        gains, telling = gains_of(scales, signal), []
        findings += wording.rate(None)
        if profile is None and signal.window >= MIN_WINDOW and (found := axes_by_novelty(model, windows * gains)):
            axes, gains = found.maps[0], gains[np.abs(found.maps[0]) - 1]
            findings += wording.axes(found, conversion)
        findings += [*map(wording.scale, scales), wording.obstacle(str(report))]
    mended = conversion.followed_by(axes, gains, offsets)
    findings += wording.next_step(findings, mended.apply(samples.windows), telling)
    if not any(finding.verdict == "fault" and finding.subject != "rate" for finding in findings):
        return SensorCheck(tuple(findings), {})
    # Counts always get their scale, since what `pack` assumes without one depends on the format.
    options = mended.keywords(signal, with_scale=samples.is_whole)
    if "sensor_scale" in options and not samples.is_whole:
        findings.append(wording.not_counts())
    return SensorCheck(tuple(findings), options)


def _best_reading(
    model: Model, samples: BoardSamples, assumed: Conversion, plain: Conversion
) -> tuple[Conversion, WiringReport | str]:
    """Frames that name a model should hold its counts, but may hold the sensor's own. The better fit says which."""
    if model.profile is None:
        return assumed, "no profile"
    report = check_wiring(model.profile, assumed.apply(samples.windows), samples.overlap)
    fits = isinstance(report, WiringReport) and all(scale.verdict != "fault" for scale in report.scales)
    if samples.stated and not assumed.is_given and not fits:
        other = check_wiring(model.profile, plain.apply(samples.windows), samples.overlap)
        if isinstance(other, WiringReport) and (isinstance(report, str) or other.evidence > report.evidence):
            return plain, other
    return assumed, report


def _saturated_channels(model: Model, samples: BoardSamples) -> list[int]:
    """The channels in which a firmware's own conversion has lost too much for the rest to be judged."""
    if not (samples.stated and samples.stated.is_given):
        return []
    signal, usual = model.encoder.signal, model.profile.clipped if model.profile else _MAX_SOUND_CLIPPED
    counts = samples.stated.apply(samples.windows) / signal.scales - signal.offsets
    shares = np.mean(np.abs(counts) > _NEARLY_FULL_SCALE, axis=(0, 1))
    return [int(channel) for channel in np.flatnonzero(shares > usual + _MAX_SATURATED)]


def _channel_faults(model: Model, windows: Floats) -> tuple[list[ChannelFault], list[ChannelFault]]:
    """The broken channels, and those that may be. The windows are unscaled, so that a converter's rails show."""
    if model.encoder.signal.window < MIN_WINDOW:
        return [], []
    if model.profile is not None:
        return channel_faults(windows, model.profile.flat, model.profile.clipped), []
    # Training may have seen a channel at rest, such as a switch, so only one that never changes is accused.
    suspects = channel_faults(windows, *np.zeros((2, windows.shape[2])))
    sure = [
        each for each in suspects if (each.share > _MAX_SOUND_CLIPPED if each.kind == "clipped" else each.share == 1)
    ]
    return sure, [each for each in suspects if each not in sure]


def _offsets(report: WiringReport, scales: list[Scale], windows: Floats) -> Floats:
    """The offsets to add, allowing for gains that were rounded to a known factor."""
    axes = report.axes.maps[0]
    means = np.sign(axes) * windows.mean(axis=(0, 1))[np.abs(axes) - 1]
    offsets = np.array([offset.value for offset in report.offsets])
    for scale in scales:
        offsets[scale.channels] += (scale.estimate.value - scale.gain) * means[scale.channels]
    return np.where([offset.verdict == "fault" for offset in report.offsets], offsets, 0)
