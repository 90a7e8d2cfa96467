"""A model: an encoder, a classifier, and the data that only a gateway uses."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bitfleet._edge.arrays import Array, Codes, Floats, Ints
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.profile import Profile
from bitfleet._edge.inference import dead_codes, sensor_check
from bitfleet._edge.inference.blind_spots import blind_spots
from bitfleet._edge.inference.durations import Durations
from bitfleet._edge.inference.encoder import Encoder
from bitfleet._edge.inference.features import FEATURE_LIMIT
from bitfleet._edge.inference.novelty import Exemplars
from bitfleet._edge.inference.tree import Tree
from bitfleet._edge.link.range_coder import Codebook

Label: TypeAlias = str | int | float
Classes: TypeAlias = tuple[Label, ...]

UNKNOWN, UNFAMILIAR = "unknown", "unfamiliar"

FAULT_NOVELTY = 10.0
"""The novelty of a window with a fault."""

_SIGN_WEIGHT = 0.5  # in an embedding, beside values whose steps are about a standard deviation within a class
_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained model.

    Windows are in physical units, shaped (windows, samples, channels), or (rows, columns) for a table.
    """

    encoder: Encoder
    classes: Classes
    tree: Tree
    codebook: Codebook | None = None
    exemplars: Exemplars | None = None
    """Labelled codes, for novelty and teaching. This field and the next four are not in the device image."""
    amplitude_quantiles: Floats | None = None
    """Quantiles of the training windows' amplitudes, used to detect data in other units."""
    earlier_classes: tuple[Classes, ...] = ()
    """The class lists from before each teaching round. Devices flashed earlier still send indices into these."""
    durations: Durations = field(default_factory=dict, kw_only=True)
    """How long each class lasted in the training recordings."""
    profile: Profile | None = None
    """A summary of the raw training windows, against which `check_sensor` holds a new board."""
    excused: Ints | None = None
    """For each class, a mask with a bit for each `Cause` that is usual in it, and so no fault. It is in the image."""

    def __repr__(self) -> str:
        return f"<bitfleet.Model: {self.bits} bits, classes {list(self.classes)}>"

    @property
    def bits(self) -> int:
        return self.encoder.bits

    @cached_property
    def code_bytes(self) -> int:
        return self.encoder.code_bytes

    @cached_property
    def unfamiliar_label(self) -> str:
        """The label for what is unlike every class: "unknown", or "unfamiliar" if a class has that name."""
        names = (UNKNOWN, *(UNFAMILIAR + "_" * count for count in range(len(self.classes))))
        return next(name for name in names if name not in self.classes)

    def encode(self, windows: ArrayLike) -> Codes:
        """The codes that a device would send, as uint8 shaped (windows, code_bytes).

        Bit i of a code is bit i % 8 of its byte i // 8.
        """
        codes, saturated = self.encoder.encode(windows)
        if 2 * np.count_nonzero(saturated) > len(saturated):
            warnings.warn("most windows are beyond the model's range; are they in its units?", stacklevel=2)
        return codes

    def classify(self, codes: ArrayLike) -> Ints:
        """Each code's class, as an index into `classes`."""
        return self._classify(self._checked(codes))

    def decide(self, codes: ArrayLike) -> tuple[Ints, Floats]:
        """Each code's class, as an index into `classes`, and the probability of that class."""
        return self.tree.decide(self._checked(codes))

    def probabilities(self, codes: ArrayLike) -> Floats:
        """Every class's probability, shaped (codes, classes)."""
        return self.tree.probabilities(self._checked(codes))

    def novelty(self, codes: ArrayLike) -> Floats | None:
        """Each code's anomaly score, where over 1 is unfamiliar. It is `FAULT_NOVELTY` for a window with a fault.

        None for a bare device image, which has no exemplars.
        """
        if self.exemplars is None:
            return None
        checked = self._checked(codes)
        return np.where(self._faults(checked), FAULT_NOVELTY, self.exemplars.novelty(checked))

    def faults(self, codes: ArrayLike) -> Ints:
        """0 for each sound window, and otherwise a number that `fault_text` explains."""
        return self._faults(self._checked(codes))

    def fault_text(self, fault: int) -> str:
        """The likely cause of a fault, as a device's status gives it."""
        if (check := self.encoder.sensor_check) is None:
            return dead_codes.TEXTS.get(fault, sensor_check.UNSOUND)
        return check.text(int(fault), self.encoder.signal)

    def blind_spots(self) -> list[str]:
        """Sentences that say what this model cannot notice."""
        return list(blind_spots(self.encoder, self._dead_codes, has_exemplars=self.exemplars is not None))

    def embedding(self, codes: ArrayLike) -> Floats:
        """A vector for each code, such that similar windows are near each other in Euclidean distance."""
        encoder, checked = self.encoder, self._checked(codes)
        if encoder.hyperplanes is None:
            return checked.view("<i2").astype(np.float32)
        signs = np.unpackbits(checked, axis=1, count=encoder.sign_bits, bitorder="little").astype(np.float32)
        if encoder.projections is None:
            return signs
        return np.hstack([signs * _SIGN_WEIGHT, encoder.projections.values(checked, encoder.sign_bits)])

    @cached_property
    def detects_anomalies(self) -> bool:
        """Whether the model has one class, or was trained on one and then taught others."""
        return len(self.classes) == 1 or (self.exemplars is not None and len(self.exemplars.trained_labels) == 1)

    def labels(self, indices: Ints, novelty: Floats | None = None) -> Array:
        """The classes at these indices. If it `detects_anomalies`, a novelty over 1 gives `unfamiliar_label`."""
        if novelty is not None and self.detects_anomalies:
            return np.array([*self.classes, self.unfamiliar_label], object)[np.where(novelty > 1, -1, indices)]
        return self._labels[indices]

    def predict(self, windows: ArrayLike) -> Array:
        """A label for each window."""
        codes = self.encode(windows)
        return self.labels(self.classify(codes), self.novelty(codes) if self.detects_anomalies else None)

    def predict_proba(self, windows: ArrayLike) -> Floats:
        """Every class's probability, shaped (windows, classes)."""
        return self.probabilities(self.encode(windows))

    def earlier_classes_for(self, classes: Classes) -> tuple[Classes, ...]:
        """The `earlier_classes` for a model that replaces this one and has these classes."""
        return tuple(old for old in dict.fromkeys((*self.earlier_classes, self.classes)) if old != classes)

    @cached_property
    def _classify(self) -> Callable[[Codes], Ints]:
        return self.tree.classify if self.tree.flat is None else self.tree.flat.classify

    def _faults(self, codes: Codes) -> Ints:
        if self.encoder.sensor_check is None:
            return self._dead_codes.faults(codes)
        faults = self.encoder.faults(codes)
        if self.excused is not None and len(rows := np.flatnonzero(faults)):
            faults[rows[sensor_check.is_sound(faults[rows], self._classify(codes[rows]), self.excused)]] = 0
        return faults

    @cached_property
    def _dead_codes(self) -> dead_codes.DeadCodes:
        encoder = self.encoder
        if self.exemplars is None or encoder.sensor_check or encoder.hyperplanes is None or encoder.signal.window == 1:
            return dead_codes.DeadCodes({})
        return dead_codes.DeadCodes.of(encoder, self.exemplars.codes)

    @cached_property
    def _labels(self) -> Array:
        return np.array(self.classes)

    def _checked(self, unchecked: ArrayLike) -> Codes:
        """Validate codes. Kernels do not check bounds, so all codes must pass through here first."""
        codes = np.ascontiguousarray(unchecked)
        if codes.dtype != _BYTE or codes.ndim != 2 or codes.shape[1] != self.code_bytes:
            raise BitfleetError(f"codes must be uint8 of shape (n, {self.code_bytes}), not {codes.dtype} {codes.shape}")
        if self.encoder.hyperplanes is None:
            features = codes.view("<i2")
            if features.min(initial=0) < -FEATURE_LIMIT or features.max(initial=0) > FEATURE_LIMIT:
                raise BitfleetError(f"these codes hold features beyond +-{FEATURE_LIMIT}, so no encoder made them")
        return codes
