"""A device's hardware constants and its battery model. docs/energy.md gives the source of each figure."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bitfleet._edge.arrays import Floats
from bitfleet._firmware_sim.constants import Constants, constant

_HOURS_PER_YEAR = 8766


@dataclass(frozen=True)
class Hardware(Constants):
    """An STM32L072 with an LSM6DSO motion sensor, on a lithium AA cell. The radio's currents belong to the link."""

    battery_mah: float = constant(2600.0, 1e-9, 1e12)
    self_discharge: float = constant(0.01, 0, 1)
    """The share of the capacity lost in a year."""
    sleep_ua: float = constant(0.86, 1e-6)
    sensor_ma: float = constant(0.55)
    """The sensor's current while it samples a window. It is powered down in any gap between windows."""
    cpu_ua_per_mhz: float = constant(220.0)
    cycles_per_instruction: float = constant(1.5)
    buffer_frames: int = constant(16, 1, 65_535)
    """How many frames can wait for the radio. When the buffer is full, the oldest is dropped."""
    drift_ppm: float = constant(20.0, 0, 100_000)
    """The largest clock drift. Each device's clock runs fast or slow by up to this much."""
    noise: float = constant(0.0, 0, 1e30)
    """The standard deviation of Gaussian noise added to every sample, in the data's units."""
    reboots_per_day: float = constant(0.0, 0, 1000)
    usable_share: float = constant(0.85, 1e-6, 1)
    """The share of the rated capacity that can be drawn before the voltage is too low for the radio."""
    sensor_sleep_ua: float = constant(3.0)
    sensor_start_ms: float = constant(80.0)
    """How long the sensor is on before its first sample, after it was powered down."""

    @cached_property
    def usable_mas(self) -> float:
        return self.battery_mah * self.usable_share * 3600

    @cached_property
    def sleep_ma(self) -> float:
        """The current of the sleeping processor and sensor, with the cell's self-discharge."""
        return (self.sleep_ua + self.sensor_sleep_ua) / 1000 + self.battery_mah * self.self_discharge / _HOURS_PER_YEAR

    def clock_scales(self, devices: int, random: np.random.Generator) -> Floats:
        """For each device, how many true seconds pass in one second of its clock."""
        return 1 + 1e-6 * random.uniform(-self.drift_ppm, self.drift_ppm, devices)


@dataclass
class Battery:
    """The charge drawn so far, in milliampere-seconds, for each use."""

    hardware: Hardware
    radio_idle_ma: float
    """The radio's mean current between frames."""
    sensing: float = 0.0
    computing: float = 0.0
    radio: float = 0.0
    sleep: float = 0.0
    """This includes the cell's self-discharge."""

    @property
    def used_mas(self) -> float:
        return self.sensing + self.computing + self.radio + self.sleep

    @property
    def flat(self) -> bool:
        return self.used_mas >= self.hardware.usable_mas

    @property
    def percent(self) -> float:
        return 100 * max(0.0, 1 - self.used_mas / self.hardware.usable_mas)

    def life_days(self, seconds: float) -> float:
        """How long a full battery lasts, if the charge so far was drawn over `seconds`."""
        return self.hardware.usable_mas / self.used_mas * seconds / 86_400

    def currents_ua(self, seconds: float) -> dict[str, float]:
        return {use: 1000 * getattr(self, use) / seconds for use in ("sensing", "computing", "radio", "sleep")}

    def idle(self, seconds: float) -> None:
        self.sleep += seconds * self.hardware.sleep_ma
        self.radio += seconds * self.radio_idle_ma

    def measure(self, window_s: float, spacing_s: float, instructions: float, windows: float = 1) -> None:
        """Draw the charge of windows that last `window_s`, end `spacing_s` apart and each take `instructions`."""
        hardware = self.hardware
        self.sensing += windows * min(spacing_s, window_s + hardware.sensor_start_ms / 1000) * hardware.sensor_ma
        self.computing += (
            windows * instructions * hardware.cycles_per_instruction / 1e6 * hardware.cpu_ua_per_mhz / 1000
        )

    def transmit(self, charge_mas: float) -> None:
        self.radio += charge_mas
