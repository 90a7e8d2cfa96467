"""Every setting of the gateway. These classes are the schema of its TOML file: each field is a key."""

import re
import socket
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.evaluation.smoothing import MAX_WINDOWS, LabelRule, Smoothing
from bitfleet._edge.link.broker import Broker, BrokerSettings, Login
from bitfleet._edge.link.envelope import DEFAULT_BAUD
from bitfleet._edge.link.regions import FAIR_USE_DOWNLINKS, FAIR_USE_SAMPLE_S, RegionName
from bitfleet._edge.link.topics import DEFAULT_DISCOVERY_PREFIX, DEFAULT_PREFIX, UNPORTABLE, Topics
from bitfleet._edge.service.settings import Between, read_settings, state_folder
from bitfleet._gateway.defaults import DEFAULT_METRICS, DEFAULT_METRICS_HOST

Seconds: TypeAlias = Annotated[float, Between(0)]
Share: TypeAlias = Annotated[float, Between(0, 1)]
Count: TypeAlias = Annotated[int, Between(1)]


@dataclass(frozen=True)
class SerialSettings:
    port: Path
    baud: Annotated[int, Between(50, 100_000_000)] = DEFAULT_BAUD


@dataclass(frozen=True)
class LoRaWANSettings:
    server: Literal["the-things-stack", "chirpstack"]
    broker: BrokerSettings | None = None
    topic: str | None = None
    f_port: tuple[Annotated[int, Between(1, 255)], ...] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    region: RegionName | None = None
    downlinks_per_day: Count | None = None
    sample_s_per_day: Count | None = None

    def __post_init__(self) -> None:
        for eui in self.names:
            if not re.fullmatch("[0-9a-f]{16}", normalise_eui(eui)):
                raise BitfleetError(f'lorawan.names: "{eui}" is not a DevEUI, which has 16 hex digits')
        if self.topic and not re.fullmatch(r"(([^/+#]*|\+)/)*([^/+#]*|\+|#)", self.topic):
            raise BitfleetError("lorawan.topic is not an MQTT filter: + and # must each fill a level, and # comes last")

    @property
    def allowance(self) -> int | None:
        """How many downlinks a device may be sent in a day, if there is a limit."""
        return self.downlinks_per_day or (FAIR_USE_DOWNLINKS if self.server == "the-things-stack" else None)

    @property
    def sample_allowance_s(self) -> int | None:
        """How much uplink airtime a device's samples may take in a day, if there is a limit."""
        return self.sample_s_per_day or (FAIR_USE_SAMPLE_S if self.server == "the-things-stack" else None)

    @property
    def protocol(self) -> str:
        """The MQTT version to use. The Things Stack supports only 3.1.1."""
        chosen = self.broker.protocol if self.broker else "auto"
        return "3.1.1" if chosen == "auto" and self.server == "the-things-stack" else chosen


def normalise_eui(eui: str) -> str:
    """A DevEUI in lower case, with no separators."""
    return re.sub("[-: ]", "", eui).lower()


@dataclass(frozen=True)
class ModelSettings:
    devices: tuple[str, ...] = ("*",)


@dataclass(frozen=True)
class LabelSettings:
    hold_s: Seconds | None = None
    min_confidence: Share | None = None


@dataclass(frozen=True)
class SmoothingSettings:
    windows: Annotated[int, Between(1, MAX_WINDOWS)] | None = Smoothing.windows
    hold_s: Seconds = LabelRule.hold_s
    min_confidence: Share = LabelRule.min_confidence
    labels: Mapping[str, LabelSettings] = field(default_factory=dict)

    def resolve(self) -> Smoothing:
        def rule(overrides: LabelSettings) -> LabelRule:
            return LabelRule(
                self.hold_s if overrides.hold_s is None else overrides.hold_s,
                self.min_confidence if overrides.min_confidence is None else overrides.min_confidence,
            )

        rules = {label: rule(overrides) for label, overrides in self.labels.items()}
        return Smoothing(self.windows, rule(LabelSettings()), rules)


@dataclass(frozen=True)
class OutputSettings:
    format: Literal["json", "msgpack"] = "json"
    events_only: bool = False
    frames: bool | None = None
    home_assistant: bool = False
    discovery_prefix: str = DEFAULT_DISCOVERY_PREFIX

    def __post_init__(self) -> None:
        Topics(discovery_prefix=self.discovery_prefix)  # validates the prefix
        if self.home_assistant and self.format != "json":
            raise BitfleetError('Home Assistant reads only JSON; set output.format = "json"')

    @property
    def forwards_frames(self) -> bool:
        return not self.events_only if self.frames is None else self.frames


@dataclass(frozen=True)
class Limits:
    devices: Count = 20_000
    frames_per_s: Annotated[float, Between(0.001)] = 200
    burst: Count = 100_000  # the length of the broker's queue, so that a backlog is never taken for a flood
    spool_mb: Annotated[float, Between(0.01)] = 64


@dataclass(frozen=True)
class Config:
    models: tuple[Path, ...] = ()
    id: str = field(default_factory=socket.gethostname)
    prefix: str = DEFAULT_PREFIX
    portable_topics: bool | None = None
    devices: tuple[str, ...] = ("*",)
    failover: tuple[str, ...] = ()
    offline_after_s: Annotated[float, Between(0.1)] | None = None
    spool: Path | None = None
    metrics: str | None = None
    broker: BrokerSettings = field(default_factory=BrokerSettings)
    serial: tuple[SerialSettings, ...] = ()
    lorawan: tuple[LoRaWANSettings, ...] = ()
    model: Mapping[str, ModelSettings] = field(default_factory=dict)
    smoothing: SmoothingSettings = SmoothingSettings()
    output: OutputSettings = OutputSettings()
    limits: Limits = Limits()

    def __post_init__(self) -> None:
        Topics(self.prefix)  # these two calls validate their settings
        self.metrics_address()
        if not self.id.isprintable() or not 0 < len(self.id.encode()) <= 64:
            raise BitfleetError("the gateway's id must be 1 to 64 bytes of printable text")
        if not self.devices:
            raise BitfleetError('devices is empty, so no frame would be served; "*" serves all')
        if len({serial.port for serial in self.serial}) < len(self.serial):
            raise BitfleetError("a serial port is named twice")

    @classmethod
    def read(
        cls,
        path: str | Path | None = None,
        *,
        models: Iterable[str | Path] = (),
        broker: str | None = None,
        serial: str | Path | Iterable[str | Path] = (),
        prefix: str | None = None,
        gateway_id: str | None = None,
        metrics: str | None = None,
    ) -> "Config":
        """The settings in a TOML file, or the defaults if there is none. The keyword arguments override them."""
        base = read_settings(Path(path), cls) if path is not None else cls()
        configured_ports = {settings.port: settings for settings in base.serial}
        ports = [Path(port).absolute() for port in ([serial] if isinstance(serial, str | Path) else serial)]
        config = replace(
            base,
            models=tuple(map(Path, models)) or base.models,
            broker=base.broker if broker is None else replace(base.broker, url=broker),
            serial=tuple(configured_ports.get(port, SerialSettings(port)) for port in ports) or base.serial,
            prefix=base.prefix if prefix is None else prefix,
            id=base.id if gateway_id is None else gateway_id,
            metrics=base.metrics if metrics is None else metrics,
        )
        config._check_cluster()
        return config

    def _check_cluster(self) -> None:
        """These hold only after the overrides, since partners may share one file and differ in `--id`."""
        if self.topics.portable and UNPORTABLE.search(self.id + self.prefix + self.output.discovery_prefix):
            raise BitfleetError(
                "on a cluster, id and the prefixes must hold no space, dot, * or >; "
                "if the broker carries those, set portable_topics = false"
            )
        if self.failover and self.id not in self.failover:
            raise BitfleetError(f"failover must list this gateway's id, {self.id!r}, with those of its partners")
        if self.failover and self.serial:
            raise BitfleetError("a standby cannot read this gateway's serial port; serve it from one without failover")

    @property
    def topics(self) -> Topics:
        portable = self.broker.is_cluster if self.portable_topics is None else self.portable_topics
        return Topics(self.prefix, self.output.discovery_prefix, portable)

    @property
    def session(self) -> str:
        """The start of the MQTT client ids and of the spool's file name.

        It includes a hash of the prefix, since one host may serve several prefixes under the same id.
        """
        readable = re.sub("[^A-Za-z0-9-]", "_", self.id)
        return f"bitfleet-{readable}-{zlib.crc32(self.topics.gateway_status(self.id).encode()):08x}"

    @property
    def spool_file(self) -> Path:
        return Path(self.spool or state_folder(), f"{self.session}.spool")

    def metrics_address(self) -> tuple[str, int] | None:
        if self.metrics == "off":
            return None
        host, _, port = (self.metrics or DEFAULT_METRICS).rpartition(":")
        if not port.isdecimal() or not 0 < int(port) < 1 << 16 or ":" in host:
            raise BitfleetError(f'metrics must be "host:port", such as "{DEFAULT_METRICS}", or "off"')
        return host or DEFAULT_METRICS_HOST, int(port)

    def results_broker(self) -> Broker:
        """The broker that devices publish to, and that results are published on."""
        return self.broker.resolve(Login.from_environment())
