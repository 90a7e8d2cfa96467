"""The training task, and the hyperparameters that the search chooses for it."""

import math
from dataclasses import dataclass, field

from bitfleet._edge.arrays import Ints
from bitfleet._edge.inference.model import Classes
from bitfleet._edge.learn.encoder.candidates import Candidate
from bitfleet._edge.learn.encoder.sensor_check import CheckPlan
from bitfleet._edge.learn.options import Options
from bitfleet._edge.learn.tables.tuned import Augmentation
from bitfleet._edge.learn.validation import Split

_AGNOSTIC_BITS = 48
_ONE_CLASS_VALUE_BITS = 60  # of 64, of which the others are one-class thresholds
_VALUE_WIDTH, _ONE_CLASS_VALUE_WIDTH = 3, 4  # with one class, the values must also span its faults
_MIN_CLASS_BITS, _MAX_CLASS_BITS = 16, 80
_DEFAULT_FLASH_BYTES = 8192


@dataclass(frozen=True)
class TrainingTask:
    """What stays the same throughout a search: the labels, the folds and the user's options."""

    classes: Classes
    labels: Ints
    """An index into `classes` for each row."""
    split: Split
    options: Options
    selects_features: bool = False
    """Whether each model selects its features from a superset."""
    sensor_check: CheckPlan | None = None

    @property
    def flash_bytes(self) -> float:
        """The size to plan for. A superset would fill any size, so it gets one even without a budget."""
        if self.options.flash_bytes is not None:
            return self.options.flash_bytes
        if not self.selects_features:
            return math.inf
        return int(_DEFAULT_FLASH_BYTES * max(1, len(self.classes) / 32, (self.options.bits or 0) / 64))

    @property
    def class_bits(self) -> int:
        """How many bits to learn from selected features, unless the search finds a better number."""
        if self.agnostic_bits:
            return _MIN_CLASS_BITS if len(self.classes) <= 16 else _MAX_CLASS_BITS
        useful = max(8 * math.ceil(len(self.classes) / 2), _MIN_CLASS_BITS, self.flash_bytes // 1024 * 8)
        # Beyond this, a tight budget is better spent on features than on another bit.
        affordable = min(self.flash_bytes / 56, math.sqrt(self.options.instructions or math.inf) / 19)
        enough_to_number_classes = (len(self.classes) - 1).bit_length() + 1
        return int(min(useful, max(affordable, enough_to_number_classes), self.options.bits or 128))

    @property
    def agnostic_bits(self) -> int:
        """The number of class-agnostic bits, which serve teaching and novelty. There are none under a budget."""
        return 0 if self.options.budgeted else _AGNOSTIC_BITS

    @property
    def check_bits(self) -> int:
        return 0 if self.sensor_check is None else self.sensor_check.bits

    @property
    def value_bits(self) -> int:
        """How many of the class-agnostic bits may hold the values of quantised projections."""
        if self.options.budgeted or self.options.sensing != "learned":
            return 0
        if len(self.classes) == 1:
            return _ONE_CLASS_VALUE_BITS - self.check_bits
        return (self.agnostic_bits - self.check_bits) * self.selects_features

    def values(self, n_inputs: int) -> tuple[int, int]:
        """The number and the width of the values of projections on so many features."""
        width = _ONE_CLASS_VALUE_WIDTH if len(self.classes) == 1 else _VALUE_WIDTH
        return min(self.value_bits // width, n_inputs + 1), width

    @property
    def keeps_tuned_tables(self) -> bool:
        """Whether the tables that are trained with the hyperplanes are also the model's classifier."""
        return self.options.flat_method == "tuned"

    def learns_hyperplanes(self, candidate: Candidate) -> bool:
        return candidate.encoder.hyperplanes is None and self.options.sensing != "none"

    def needs_descent(self, candidate: Candidate) -> bool:
        """Whether the model takes its hyperplanes or its tables from gradient descent."""
        return len(self.classes) > 1 and (self.keeps_tuned_tables or self.learns_hyperplanes(candidate))


@dataclass(frozen=True)
class Hyperparameters:
    """One point of the search space. `budget.fitted_shape` turns it into dimensions that fit the flash."""

    candidate: Candidate
    bits: int
    weight_bits: int = 4
    density: float = 1.0
    """The fraction of the hyperplanes' weights that are not 0."""
    hyperplanes_share: float = 0.55
    """The largest share of the flash that hyperplanes may take. Features are pruned to fit, and tables get the rest."""
    width: int = 4
    """The number of taps of each table."""
    cell_bits: int = 4
    stump_share: float = 0.0
    """The share of the class-specific bits that are decision stumps. It applies only if no feature must be pruned."""
    augmentation: Augmentation = field(default_factory=Augmentation)
