"""The options of `gateway`, and of the commands that connect to its broker."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, TypedDict

from bitfleet._edge.link.broker import DEFAULT_URL
from bitfleet._edge.link.topics import DEFAULT_PREFIX
from bitfleet._gateway.defaults import DEFAULT_METRICS
from bitfleet.options.keywords import Help

BROKER_HELP = Help(
    None, "URL", f"The MQTT broker, or a cluster's nodes between commas. Use mqtts:// for TLS. Default: {DEFAULT_URL}."
)
CONFIG_HELP = Help(None, "FILE", "A TOML file of settings. Other options override it.")


class TopicKeywords(TypedDict, total=False):
    prefix: Annotated[str | None, Help(None, "TOPIC", f"The prefix of all topics. Default: {DEFAULT_PREFIX}.")]


class BrokerKeywords(TopicKeywords, total=False):
    broker: Annotated[str | None, BROKER_HELP]


class WatchKeywords(TopicKeywords, total=False):
    devices: Annotated[str | None, Help(None, "PATTERN", "Show only the devices that match, such as 'barn-*'.")]


class GatewayKeywords(BrokerKeywords, total=False):
    """The config file, and the settings that override it."""

    config: Annotated[str | Path | None, CONFIG_HELP]
    serial: Annotated[
        str | Path | Iterable[str | Path] | None,
        Help(None, "PORT", "A serial port to read frames from. May be repeated.", repeated=True),
    ]
    gateway_id: Annotated[
        str | None, Help(None, "NAME", "This gateway's unique name. Default: the host name.", flags=("--id",))
    ]
    metrics: Annotated[
        str | None,
        Help(None, "HOST:PORT", f"Where to serve /metrics and /health, or 'off'. Default: {DEFAULT_METRICS}."),
    ]
