"""A sensor on a Raspberry Pi that sends frames over MQTT, and takes settings, requests for samples and new models.

It reads an IIO sensor, or else standard input, where each line is one sample: a number for each channel, separated by
commas or spaces. An empty line says that samples were missed. The broker's login is in the environment, as
BITFLEET_USERNAME and BITFLEET_PASSWORD or BITFLEET_PASSWORD_FILE.
"""

import argparse
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from iio_sensor import read_iio
from numpy.typing import NDArray

import bitfleet

FIRMWARE_VERSION = "pi 1.0"


def numbers(text: str) -> list[float]:
    return [float(word) for word in text.replace(",", " ").split()]


def read_lines() -> Iterator[NDArray[np.float64] | None]:
    for line in sys.stdin:
        yield np.array([numbers(line)]) if line.strip() else None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the .bfm to start from")
    parser.add_argument("--name", required=True, help="this device's name in topics")
    parser.add_argument("--broker", required=True, help="mqtt://HOST:PORT, or mqtts:// for TLS")
    parser.add_argument("--folder", required=True, help="where it keeps its models and settings")
    parser.add_argument("--iio", type=Path, help="a sensor, such as /sys/bus/iio/devices/iio:device0")
    parser.add_argument("--channels", default="", help="its channels in the model's order, such as accel_x,accel_y")
    parser.add_argument("--dev", type=Path, default="/dev", help="the folder of its device node")
    parser.add_argument("--scale", type=numbers, default=[1], help="factors that give the training data's units")
    return parser.parse_args()


def run(given: argparse.Namespace) -> None:
    model = bitfleet.load(given.model)
    blocks, facts = read_lines(), bitfleet.inspect(model)
    if len(given.scale) not in (1, n_channels := len(facts.ranges)):
        raise ValueError(f"--scale takes one factor, or one for each of {n_channels} channels")
    if given.iio:
        if len(names := given.channels.split(",")) != n_channels or not all(names):
            raise ValueError(f"--channels must name {n_channels} of the sensor's channels")
        if not facts.rate_hz:
            raise ValueError("the model does not know its sample rate; train it with --rate")
        blocks = read_iio(given.iio, given.dev / given.iio.name, names, facts.rate_hz)

    with bitfleet.mqtt_carrier(given.broker) as transport:
        device = bitfleet.Device(model, transport.connect(given.name), folder=given.folder, firmware=FIRMWARE_VERSION)
        with suppress(KeyboardInterrupt):
            for block in blocks:
                if block is None:
                    device.skip()
                elif block.shape[1] == n_channels:
                    device.feed(block * given.scale)
                else:
                    raise ValueError(f"a sample has {block.shape[1]} values, and the model takes {n_channels}")
        device.flush()


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except (bitfleet.BitfleetError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
