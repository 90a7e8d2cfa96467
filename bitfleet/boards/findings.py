"""What the check of a board found, and what to do about it, in sentences."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from bitfleet._edge.arrays import Floats, Ints
from bitfleet._edge.board.axes import format_axes
from bitfleet._edge.evaluation.channel_check import ChannelFault
from bitfleet._edge.evaluation.moments import MIN_WINDOW
from bitfleet._edge.evaluation.wiring_check import ENOUGH_WINDOWS, MIN_WINDOWS, Axes, Estimate, Verdict
from bitfleet._edge.inference.model import Model
from bitfleet.boards.conversion import Conversion
from bitfleet.boards.scales import Scale
from bitfleet.text.phrases import counted, listed

_DATASHEET = "take the exact value from the sensor's datasheet, and check again with it"
_COMPARE = "hold or move this board together with one that made the training data, and see that they read alike"


@dataclass(frozen=True)
class Finding:
    subject: str
    """One of "channels", "rate", "axes", "scale" and "offset", or "recording" for what keeps it from being judged."""
    verdict: Verdict
    text: str
    channels: tuple[str, ...] = ()
    is_approximate: bool = False
    """Whether the fault is certain, but its mend is only the best fit."""
    is_undecidable: bool = False
    """Whether no recording could settle it. It then does not count towards the verdict on the board."""

    @property
    def settled(self) -> bool:
        return self.is_undecidable or (self.verdict != "cannot tell" and not self.is_approximate)

    @property
    def needs_more_data(self) -> bool:
        """Whether another recording could settle it. None would give an exact scale or offset."""
        is_doubted = self.subject in ("scale", "offset") and self.verdict == "cannot tell"
        return is_doubted or (self.subject == "axes" and not self.settled)


class Wording:
    def __init__(self, model: Model, rate_hz: float) -> None:
        """`rate_hz` is the rate that the recording states, or 0."""
        self._model, self._signal, self._rate_hz = model, model.encoder.signal, rate_hz

    def _names(self, channels: Iterable[int]) -> tuple[str, ...]:
        names = self._signal.channels
        return tuple(names[channel] if names else f"channel {channel + 1}" for channel in channels)

    def _classes(self) -> list[str]:
        """The classes that are worth recording. A profile lacks those that were taught later."""
        classes, profile = [str(label) for label in self._model.classes], self._model.profile
        if profile is None:
            return classes
        return [label for label in classes if label in profile.labels] or sorted(set(profile.labels))

    def _record(self, classes: Sequence[str]) -> str:
        samples, rate_hz = ENOUGH_WINDOWS * self._signal.window, self._signal.rate_hz
        length = f"{_rough(samples / rate_hz)} s" if rate_hz else f"{samples:,} samples"
        which = "each of " * (len(classes) > 1) + listed(classes, 8)
        return f"record at least {length} of {which}, with the board placed as in training"

    def next_step(self, findings: Sequence[Finding], windows: Floats, telling: Sequence[str]) -> list[Finding]:
        """How to settle the doubts that more data could, given the mended windows and the classes that tell most."""
        if not any(finding.needs_more_data for finding in findings):
            return []
        model, classes = self._model, self._classes()
        counts = Counter(str(model.classes[index]) for index in model.classify(model.encoder.encode(windows)[0]))
        if lacking := [label for label in dict.fromkeys([*telling, *classes]) if counts[label] < MIN_WINDOWS]:
            text = f"the model finds little or nothing of {counted(len(lacking), 'class')} in it; "
            text += f"{self._record(lacking)}, and check all the files together. If that is done already, {_COMPARE}"
        elif len(windows) < ENOUGH_WINDOWS:
            text = f"it is short; {self._record(classes)}"
        else:
            text = f"it holds every class, so more of the same is unlikely to settle the rest; {_COMPARE}"
        return [Finding("recording", "cannot tell", text)]

    def obstacle(self, kind: str) -> Finding:
        record = self._record(self._classes())
        texts = {
            "short": f"it is too short to judge; {record}",
            "still": f"the board hardly moves, and how it lies at rest says nothing of its axes; {record}",
            "noise": f"it looks like the noise of a sensor at rest; {record}",
            "unfamiliar": f"it is unlike the training data, and no wiring or scale explains that; {record}",
            "broken": "the axes, scales and offsets can be judged only once every channel works",
            "no profile": "this model has no profile of its training data, so offsets, small errors of scale and many "
            "maps of axes go unseen; `bitfleet train DATA --encoder M.bfm -o NEW.bfm` adds one, and needs no reflash",
        }
        if kind == "no profile" and self._signal.window < MIN_WINDOW:
            return Finding("recording", "cannot tell", "in a table or very short windows, only the units can be judged")
        return Finding("recording", "cannot tell", texts[kind])

    def channels(
        self, faults: list[ChannelFault], suspects: list[ChannelFault], conversion: Conversion
    ) -> list[Finding]:
        findings = []
        for fault in faults + suspects:
            names = self._names([conversion.sources[fault.channel]])
            value, share = f"{fault.value:g}", f"{fault.share:.0%}"
            text = {
                "dead": f"is dead: it reads 0 in {share} of the windows; check its wiring, and that it is enabled",
                "stuck": f"is stuck at {value} in {share} of the windows; check that it is read anew each time",
                "railed": f"is at the rail, {value}, in {share} of the windows; look for a short or a failed read",
                "clipped": f"is clipped at {value} in {share} of its samples; set a wider measuring range",
            }[fault.kind]
            verdict: Verdict = "cannot tell"
            if not self._model.encoder.channels_read[fault.channel]:
                text += ". The model never reads it, so only this check needs it"
            elif fault in suspects:
                text += ", unless it was so in training too, which this model does not record"
            else:
                verdict = "fault"
            findings.append(Finding("channels", verdict, f"{names[0]} {text}", names))
        return findings or [Finding("channels", "ok", "none is dead, stuck or clipped")]

    def saturated(self, channels: Iterable[int]) -> Finding:
        names = self._names(channels)
        text = (
            f"{listed(names)}: the firmware's conversion takes many samples to the end of the model's range, so its "
            "--sensor-scale is too large or its --sensor-offset is wrong; take both from the sensor's datasheet, in "
            "the training data's units, and fetch samples again"
        )
        return Finding("scale", "fault", text, names, is_approximate=True)

    def rate(self, shown: Estimate | None) -> list[Finding]:
        """`shown` is what the signal itself says, once it has been resampled from the stated rate."""
        stated, wanted = self._rate_hz, self._signal.rate_hz
        target = f"{wanted:g} Hz" if wanted else "the rate of the training data"
        mend = f"no option of pack mends this, so set the sensor's data rate, or the timer that reads it, to {target}"
        verdict: Verdict = "cannot tell"
        if stated and wanted and stated != wanted:
            verdict, text = "fault", f"the board samples at {stated:g} Hz, and the model needs {wanted:g} Hz; {mend}"
            if stated > wanted and (stated / wanted).is_integer():
                text += f", or push the mean of every {stated / wanted:g} samples"
        elif shown and shown.verdict == "fault":
            seems = f"{shown.value * wanted:g} Hz" if wanted else f"{shown.value:g} times the training data's rate"
            despite = f", though the recording says {stated:g} Hz" if stated else ""
            verdict, text = "fault", f"the signal looks as if sampled at about {seems}{despite}; {mend}"
        elif shown and shown.verdict == "cannot tell":
            text = f"the signal's pace is unusual; count the samples that arrive in a minute, and compare with {target}"
        elif stated and wanted:
            verdict, text = "ok", f"{wanted:g} Hz, as the model needs"
        elif shown and shown.low == shown.high:
            verdict, text = "ok", f"no rate can be compared, but the signal rules out half and twice {target}"
        elif self._signal.window == 1:
            return []
        elif wanted:
            text = "the recording states no rate; give it timestamps, or --rate"
        else:
            text = f"the model does not state {target}"
        return [Finding("rate", verdict, text)]

    def axes(self, axes: Axes, conversion: Conversion) -> list[Finding]:
        best, *others = (format_axes(self._signal, conversion.axes_after(each).tolist()) for each in axes.maps)
        changed = np.flatnonzero(axes.maps[0] != np.arange(1, axes.maps.shape[1] + 1))
        if axes.verdict == "ok":
            text = "as in training"
        elif axes.verdict == "fault":
            text = self._moves(axes.maps[0]) + ", unless the board was worn or mounted otherwise than in training"
            if others:
                text += f". The best fit is --axes {best}, but the recording cannot tell that from {_either(others)}"
        elif rivals := [best] * bool(len(changed)) + others:
            text = f"the recording cannot rule out --axes {_either(rivals)}"
        else:
            text = "another map fits a little better, but that may be chance"
        findings = [Finding("axes", axes.verdict, text, self._names(changed), axes.verdict == "fault" and bool(others))]
        if len(axes.symmetries):
            twins = [format_axes(self._signal, conversion.axes_after(each).tolist()) for each in axes.symmetries]
            text = f"--axes {_either(twins)} would fit as well, because the training data is symmetric in that way; "
            text += "no recording can decide it, so compare the datasheets"
            findings.append(Finding("axes", "cannot tell", text, is_undecidable=True))
        return findings

    def _moves(self, axes: Ints) -> str:
        names, parts = self._names(range(len(axes))), []
        for channel, axis in enumerate(axes.tolist()):
            source = abs(axis) - 1
            if source == channel:
                parts += [f"{names[channel]} is inverted"] * (axis < 0)
            elif axis > 0 and axes[source] == channel + 1:
                parts += [f"{names[channel]} and {names[source]} are swapped"] * (channel < source)
            else:
                parts.append(f"{names[channel]} arrives {'inverted ' * (axis < 0)}in the place of {names[source]}")
        return ", ".join(parts)

    def scale(self, scale: Scale) -> Finding:
        names, (verdict, _, low, high) = self._names(scale.channels), scale.estimate
        if verdict == "fault":
            ratios = sorted([low, high] if scale.gain > 1 else [1 / low, 1 / high])
            text = f"{_rough(ratios[0])} to {_rough(ratios[1])} times too {'small' if scale.gain > 1 else 'large'}"
            text += f", as if in {scale.cause}" * bool(scale.cause) + f"; {_DATASHEET}" * (not scale.is_exact)
        elif verdict == "ok":
            text = f"{_rough(1 / high)} to {_rough(1 / low)} times as large as in training"
        else:
            text = "an error of scale is neither shown nor ruled out"
        return Finding("scale", verdict, f"{listed(names)}: {text}", names, verdict == "fault" and not scale.is_exact)

    def offsets(self, estimates: Sequence[Estimate], offsets: Floats) -> list[Finding]:
        findings, names = [], self._names(range(len(estimates)))
        for name, (verdict, value, low, high), offset in zip(names, estimates, offsets.tolist(), strict=True):
            if verdict == "fault":
                text = f"{name} reads about {_rough(abs(offset))} too {'low' if offset > 0 else 'high'}, give or take "
                text += f"{_rough(max(high - value, value - low))}, in the training data's units; calibrate it at rest"
                findings.append(Finding("offset", verdict, text, (name,), is_approximate=True))
        if doubted := tuple(name for name, each in zip(names, estimates, strict=True) if each.verdict == "cannot tell"):
            text = f"{listed(doubted)}: an offset is neither shown nor ruled out"
            findings.append(Finding("offset", "cannot tell", text, doubted))
        bounds = [f"{name} {_rough(max(each.high, -each.low))}" for name, each in zip(names, estimates, strict=True)]
        return findings or [Finding("offset", "ok", f"none larger than {listed(bounds)}")]

    @staticmethod
    def not_counts() -> Finding:
        text = (
            "its values are not whole counts, so the --sensor-scale below is for one of its units; for the firmware, "
            "multiply it by the units in one of the counts that the firmware pushes"
        )
        return Finding("recording", "ok", text)


def _either(maps: Sequence[str]) -> str:
    return " or ".join(maps[:3]) + (f" or {len(maps) - 3} more" if len(maps) > 3 else "")


def _rough(number: float) -> str:
    return f"{float(f'{number:.2g}'):,g}"
