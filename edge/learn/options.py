"""The options of training. Whatever they leave open is chosen by validation."""

import re
from dataclasses import dataclass
from typing import Any, Literal, get_args

from bitfleet._edge.choices import DEFAULT_FALSE_ALARMS, LAYOUTS, Method, Preset, Sampling, Sensing, Solver
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.inference.hyperplanes import MAX_BITS
from bitfleet._edge.inference.landmarks import MAX_LANDMARKS
from bitfleet._edge.inference.tables import MAX_WIDTH


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field is the `train` option of the same name."""

    bits: int | None = None
    """The largest number of bits in a code; with random or gaussian sensing, the exact number."""
    flash_bytes: int | None = None
    instructions: int | None = None
    """The most instructions that take a window from its samples to its label, on a Cortex-M0+."""
    ram_bytes: int | None = None
    method: Method = "tuned"
    sensing: Sensing = "learned"
    levels: int | Literal["auto"] = "auto"
    plan: str = "auto"
    """The name of a built-in layout, or the path of a control file."""
    sampling: Sampling = "tuned"
    solver: Solver = "constrained"
    border_options: str = ""
    """The libAGF options for each node of a plan whose own option string is empty."""
    landmarks: int = 0
    compact: bool = False
    no_sensor_check: bool = False
    false_alarms: float = DEFAULT_FALSE_ALARMS
    """The target false-alarm rate: the fraction of familiar windows that may be flagged as unfamiliar."""
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in ("method", Method), ("sensing", Sensing), ("sampling", Sampling), ("solver", Solver):
            if getattr(self, name) not in get_args(choices):
                raise BitfleetError(
                    f"--{name} must be one of {', '.join(get_args(choices))}, not {getattr(self, name)!r}"
                )
        if self.sensing == "none" and self.method != "borders":
            raise BitfleetError(f"--method {self.method} needs sign bits, so with --sensing none use --method borders")
        _check_range("--bits", self.bits, 1, MAX_BITS)
        _check_range("--instructions", self.instructions, 1, 1 << 40)
        _check_range("--levels", None if self.levels == "auto" else self.levels, 1, MAX_WIDTH)
        _check_range("--landmarks", self.landmarks, 0, MAX_LANDMARKS)
        _check_range("--seed", self.seed, 0, (1 << 32) - 1)
        if not 0 < self.false_alarms < 1:
            raise BitfleetError(f"--false-alarms must be between 0 and 1, not {self.false_alarms}")

    @property
    def budgeted(self) -> bool:
        """Whether anything is limited. If not, the encoder is also built to separate classes it has not seen."""
        return self.bits is not None or self.flash_bytes is not None or self.limits_work

    @property
    def limits_work(self) -> bool:
        """Whether the device's instructions or RAM are limited."""
        return self.instructions is not None or self.ram_bytes is not None

    @property
    def flat_method(self) -> Method | None:
        """The method, if the classifier is one node of tables. None if it is a tree that follows a plan."""
        return self.method if self.plan == "auto" and self.method != "borders" else None

    def uses(self, border_option: str) -> bool:
        """Whether the plan can have a node that this option applies to."""
        only_tables = self.method == "counted" and self.plan in LAYOUTS
        # Tables take their levels from libAGF's option string.
        return self.flat_method is None and (not only_tables or border_option == "border_options")


PRESETS: dict[Preset, dict[str, Any]] = {
    "molitor": {"method": "counted", "sensing": "gaussian"},
    "mills": {
        "method": "borders",
        "sensing": "none",
        "sampling": "plain",
        "solver": "least-squares",
        "plan": "balanced",
        "border_options": "-s 100 -W 40 -k 400",
    },
}
_BORDER_OPTIONS = "sampling", "solver", "border_options"


def options_from(
    *, preset: Preset | None = None, flash: int | str | None = None, ram: int | str | None = None, **keywords: Any
) -> Options:
    """Build the options from a user's keywords, which override the preset.

    An option that only one method uses implies that method, and is refused with another method.
    """
    if preset is not None and preset not in PRESETS:
        raise BitfleetError(f"--preset must be one of {', '.join(PRESETS)}, not {preset!r}")
    values = (PRESETS[preset] if preset else {}) | keywords
    values["plan"] = str(values.get("plan", "auto"))
    if str(values.get("levels")).isdecimal():
        values["levels"] = int(values["levels"])
    border_keywords = [name for name in _BORDER_OPTIONS if name in keywords]
    if values.get("sensing") == "none":
        values.setdefault("method", "borders")
    if "levels" in keywords:
        values.setdefault("method", "counted")
    if border_keywords and values["plan"] == "auto":
        values.setdefault("method", "borders")
    options = Options(
        flash_bytes=None if flash is None else size_in_bytes(flash),
        ram_bytes=None if ram is None else size_in_bytes(ram, "--ram"),
        **values,
    )
    if "levels" in keywords and options.method != "counted":
        raise BitfleetError(f"--levels is for --method counted, not {options.method}")
    if unused := [name for name in border_keywords if not options.uses(name)]:
        raise BitfleetError(f"--{unused[0].replace('_', '-')} is for --method borders, not {options.method}")
    return options


def _check_range(option: str, value: object, low: int, high: int) -> None:
    if value is not None and not (hasattr(value, "__index__") and low <= value.__index__() <= high):
        raise BitfleetError(f"{option} takes a whole number from {low} to {high}, not {value!r}")


def size_in_bytes(size: int | str, option: str = "--flash") -> int:
    """Parse a size such as 1500, "4k", "1.5 KiB" or "2M". "1k" is 1,024 bytes."""
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)\s*(?:([km])i?)?b?", str(size).strip().lower())
    if not match:
        raise BitfleetError(f'{option} takes a size such as 1500, 4k or 1M, not "{size}"')
    return int(float(match[1]) * {None: 1, "k": 1 << 10, "m": 1 << 20}[match[2]])
