"""The options of `set`, `sample`, `rollout` and `orders`."""

from pathlib import Path
from typing import Annotated, Literal, TypedDict

from bitfleet._edge.link.orders import DEFAULT_CANARIES, DEFAULT_MIN_BATTERY
from bitfleet.options.gateway import BrokerKeywords
from bitfleet.options.keywords import Help

_MODELS_HELP = Help(None, "DIR", "The folder that the gateway serves models from.")
_OUTPUT_HELP = Help(
    None, "FILE.bfr", "Wait for the samples, and save them for `train` and `check-sensor`.", ("--output", "-o")
)
_LABEL_HELP = Help(None, "TEXT", "A label for all the saved samples: what the devices are doing.")


class WaitKeywords(BrokerKeywords, total=False):
    wait: Annotated[
        float | None, Help(None, "S", "Follow the order until it ends, for at most this long. It goes on regardless.")
    ]


class GivingKeywords(WaitKeywords, total=False):
    dry_run: Annotated[bool | None, Help(None, None, "State the cost, and change nothing.")]


class _SettingKeywords(TypedDict, total=False):
    period: Annotated[float | None, Help("Settings", "S", "Seconds between frames; 0 sends every window.")]
    per_frame: Annotated[int | None, Help("Settings", "N", "Windows per frame, evenly spaced over its period.")]
    send: Annotated[
        Literal["bits", "compact", "features", "label", "raw"] | None, Help("Settings", None, "The kind of frame.")
    ]
    heartbeat: Annotated[
        int | None, Help("Settings", "S", "Send only when the label changes, and at least this often; 0 is off.")
    ]


class SetKeywords(_SettingKeywords, GivingKeywords, total=False):
    pass


class _SavingKeywords(TypedDict, total=False):
    output: Annotated[str | Path | None, _OUTPUT_HELP]
    label: Annotated[str | None, _LABEL_HELP]


class SampleKeywords(_SavingKeywords, GivingKeywords, total=False):
    windows: Annotated[int | None, Help(None, "N", "How many windows to fetch from each device. Default: 1.")]


class _RolloutKeywords(TypedDict, total=False):
    name: Annotated[
        str | None, Help(None, "NAME", "The model that it is a new version of. Default: its file's name, less .bfm.")
    ]
    models: Annotated[str | Path | None, _MODELS_HELP]
    devices: Annotated[
        str | None, Help(None, "PATTERN", "Only these devices, such as 'barn-*'. Default: all that run the model.")
    ]
    canaries: Annotated[
        int | None, Help(None, "N", f"How many devices go first, at each gateway. Default: {DEFAULT_CANARIES}.")
    ]
    min_battery: Annotated[
        float | None, Help(None, "PERCENT", f"Skip devices whose battery is lower. Default: {DEFAULT_MIN_BATTERY}.")
    ]
    encoder_only: Annotated[
        bool | None, Help(None, None, "Leave the classifier out. Default: only for devices that have none now.")
    ]
    renamed_channels: Annotated[
        bool | None, Help(None, None, "The model has the devices' channels in their order, but under other names.")
    ]
    signature: Annotated[
        str | Path | None, Help(None, "FILE", "A signature of the device image, for the firmware's own check.")
    ]


class RolloutKeywords(_RolloutKeywords, GivingKeywords, total=False):
    pass


class _AmendingKeywords(TypedDict, total=False):
    cancel: Annotated[bool | None, Help(None, None, "Stop the order. Devices that have finished stay as they are.")]
    resume: Annotated[bool | None, Help(None, None, "Go on with a stopped order, and try its failed devices again.")]
    reverse: Annotated[bool | None, Help(None, None, "Take a rollout's devices back to their earlier model.")]
    models: Annotated[str | Path | None, _MODELS_HELP._replace(text=f"{_MODELS_HELP.text} --reverse needs it.")]


class OrdersKeywords(_AmendingKeywords, _SavingKeywords, WaitKeywords, total=False):
    pass
