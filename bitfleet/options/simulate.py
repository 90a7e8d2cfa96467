"""The options of `simulate` and `plan`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, TypedDict

from bitfleet._edge.link.envelope import DEFAULT_BAUD
from bitfleet._edge.link.topics import DEFAULT_PREFIX
from bitfleet._firmware_sim import defaults
from bitfleet.options.data import DataKeywords
from bitfleet.options.keywords import Help

_LINKS = "lora-eu868-sf7 to -sf12, lora-us915-sf7 to -sf10, lora-eu868-mix, ble, plain, or a mix: NAME=3,NAME=1"


class FleetKeywords(TypedDict, total=False):
    """The devices and their links."""

    devices: Annotated[int | None, Help("Fleet", "N", f"The number of devices. Default: {defaults.DEVICES}.")]
    link: Annotated[str | None, Help("Fleet", "NAME", f"{_LINKS}. Default: {defaults.LINK}.")]
    constants: Annotated[
        Mapping[str, float] | None,
        Help(
            "Fleet",
            "NAME=VALUE",
            "Change a hardware or link constant, such as battery_mah or loss.",
            ("--set",),
            repeated=True,
        ),
    ]
    one_way: Annotated[bool | None, Help("Fleet", None, "The devices send no reports, and take no downlinks.")]
    seed: Annotated[int | None, Help("Fleet", "N", f"The same seed gives the same result. Default: {defaults.SEED}.")]


class _RunKeywords(FleetKeywords, total=False):
    """A fleet, and how long it runs."""

    hours: Annotated[float | None, Help("Fleet", "H", f"How long the fleet runs. Default: {defaults.HOURS:g}.")]
    seconds: Annotated[float | None, Help("Fleet", "S", "How long the fleet runs, in seconds. Overrides --hours.")]


class SendingKeywords(TypedDict, total=False):
    """What each device sends, and how often."""

    send: Annotated[
        str | None,
        Help("Sending", "KIND", "raw, features, bits, compact or label. Default: the model's most compact codes."),
    ]
    period: Annotated[float | None, Help("Sending", "S", "Seconds between frames. Default: every window is sent.")]
    per_frame: Annotated[
        int | None,
        Help("Sending", "N", f"Windows per frame, evenly spaced over its period. Default: {defaults.PER_FRAME}."),
    ]
    heartbeat: Annotated[
        int | None,
        Help(
            "Sending",
            "S",
            f"Send only when the label changes, and at least this often; 0 is off. Default: {defaults.HEARTBEAT_S}.",
        ),
    ]


class LiveKeywords(TypedDict, total=False):
    """Where a fleet that runs in real time sends its frames."""

    broker: Annotated[str | None, Help("Live", "URL", "Run in real time, and publish frames to this MQTT broker.")]
    serial: Annotated[str | None, Help("Live", "PORT", "Run in real time, and write frames to this serial port.")]
    baud: Annotated[int | None, Help("Live", "RATE", f"The serial port's baud rate. Default: {DEFAULT_BAUD}.")]
    prefix: Annotated[str | None, Help("Live", "TOPIC", f"The prefix of the MQTT topics. Default: {DEFAULT_PREFIX}.")]
    name: Annotated[
        str | None, Help("Live", "TEXT", f"The prefix of the devices' names. Default: {defaults.NAME_PREFIX!r}.")
    ]


class _FileKeywords(DataKeywords, total=False):
    """How the data is read, which update is costed, and where the report is written."""

    update: Annotated[
        str | Path | None, Help(None, "NEW.bfm", "State the cost of sending this model. Default: one of the same size.")
    ]
    report: Annotated[str | Path | None, Help(None, "FILE.html", "Also write an HTML report with plots.")]


class VirtualKeywords(_RunKeywords, SendingKeywords, _FileKeywords, total=False):
    """The options of a run in virtual time."""


class SimulateKeywords(_RunKeywords, SendingKeywords, LiveKeywords, _FileKeywords, total=False):
    """The options of any run, in virtual time or live."""


class NeedKeywords(TypedDict, total=False):
    """What a plan must achieve."""

    battery_days: Annotated[float | None, Help("Needs", "DAYS", "The shortest battery life.")]
    fair_use: Annotated[
        bool | None, Help("Needs", None, f"Keep to The Things Network's {defaults.FAIR_USE_S} s of airtime a day.")
    ]
    delivery: Annotated[
        float | None,
        Help(
            "Needs",
            "SHARE",
            f"The least share of frames that arrives. Default: {defaults.DELIVERY} of what the link's loss leaves.",
        ),
    ]
    latency: Annotated[float | None, Help("Needs", "S", "The longest time from a change until the gateway can see it.")]
    accuracy: Annotated[float | None, Help("Needs", "SHARE", "The least accuracy on what the gateway receives.")]


class FixedKeywords(TypedDict, total=False):
    """The settings that a plan must keep."""

    send: Annotated[str | None, Help("Settings to keep", "KIND", "raw, features, bits, compact or label.")]
    per_frame: Annotated[int | None, Help("Settings to keep", "N", "Windows per frame.")]
    heartbeat: Annotated[
        int | None,
        Help("Settings to keep", "S", "Send only when the label changes, and at least this often; 0 is off."),
    ]


class PlanKeywords(NeedKeywords, FleetKeywords, FixedKeywords, DataKeywords, total=False):
    """The options of a plan."""
