"""What a fleet must achieve, and how far a set of figures falls short of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bitfleet._edge.errors import BitfleetError
from bitfleet._firmware_sim.defaults import FAIR_USE_S


class Figures(NamedTuple):
    """The figures that a plan is judged by. In a mixed fleet, each is that of the link on which it is worst."""

    battery_days: float
    airtime_s_per_day: float
    """On LoRaWAN only, since no other link has a limit on it."""
    delivery: float
    detection_delay_s: float
    accuracy: float | None
    windows_per_day: float
    """How many of a device's windows the gateway learns the label of."""
    period_s: float
    """The mean time between frames."""

    @classmethod
    def worst(cls, by_link: Sequence["Figures"]) -> "Figures":
        if len(by_link) == 1:
            return by_link[0]
        days, airtimes_s, deliveries, delays_s, accuracies, windows, periods_s = zip(*by_link, strict=True)
        return cls(
            min(days), max(airtimes_s), min(deliveries), max(delays_s), accuracies[0], min(windows), max(periods_s)
        )


@dataclass(frozen=True)
class Need:
    """A bound on one of the `Figures`."""

    name: str
    """The option that states it."""
    figure: str
    bound: float
    is_maximum: bool = False

    def shortfall(self, figures: Figures) -> float:
        """The factor by which the figure would have to improve. It is at most 1 if the need is met."""
        value = getattr(figures, self.figure) or 0.0
        return value / self.bound if self.is_maximum else self.bound / value if value else math.inf


def stated_needs(
    *, battery_days: float | None, fair_use: bool, delivery: float, latency: float | None, accuracy: float | None
) -> tuple[Need, ...]:
    """The needs that the options of `plan` state."""
    needs = []
    for name, figure, bound, limit in (
        ("battery_days", "battery_days", battery_days, math.inf),
        ("fair_use", "airtime_s_per_day", FAIR_USE_S if fair_use else None, math.inf),
        ("delivery", "delivery", delivery, 1),
        ("latency", "detection_delay_s", latency, math.inf),
        ("accuracy", "accuracy", accuracy, 1),
    ):
        if bound is not None:
            if not 0 < bound <= limit or bound == math.inf:
                expected = "a share above 0 and at most 1, such as 0.9" if limit == 1 else "a number above 0"
                raise BitfleetError(f"--{name.replace('_', '-')} must be {expected}, not {bound:g}")
            needs.append(Need(name, figure, bound, is_maximum=name in ("fair_use", "latency")))
    return tuple(needs)
