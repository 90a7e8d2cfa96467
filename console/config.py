"""Every setting of the console. These classes are the schema of its TOML file: each field is a key."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from bitfleet._console.defaults import DEFAULT_LISTEN
from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.broker import BrokerSettings, configured_secret
from bitfleet._edge.link.topics import DEFAULT_PREFIX, Topics
from bitfleet._edge.service.settings import Between, read_settings, state_folder


def is_url(store: str) -> bool:
    return "://" in store


@dataclass(frozen=True)
class Retention:
    """How much detail is kept. Daily totals are kept for good."""

    days: Annotated[float, Between(0.001)] = 30
    megabytes: Annotated[float, Between(0.1)] = 2000


@dataclass(frozen=True)
class NotifySettings:
    """One of apprise's URLs, which usually holds a secret."""

    url: str | None = field(default=None, repr=False)
    url_file: Path | None = None
    url_env: str | None = None

    def __post_init__(self) -> None:
        if [self.url, self.url_file, self.url_env].count(None) != 2:
            raise BitfleetError("each [[notify]] needs exactly one of url, url_file and url_env")

    def resolve(self) -> str:
        return (self.url or configured_secret(self.url_file, self.url_env, "url") or "").strip()


@dataclass(frozen=True)
class Config:
    store: str = field(default_factory=lambda: str(state_folder() / "console"), repr=False)
    listen: str = DEFAULT_LISTEN
    url: str | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    models: Path | None = None
    prefix: tuple[str, ...] = (DEFAULT_PREFIX,)
    time_zone: str | None = None
    commit_s: Annotated[float, Between(0.01, 60)] = 5
    broker: BrokerSettings = field(default_factory=BrokerSettings)
    keep: Retention = Retention()
    notify: tuple[NotifySettings, ...] = ()

    def __post_init__(self) -> None:
        self.address()  # this call and the next validate their settings
        if not self.topics:
            raise BitfleetError("prefix is empty, so no gateway would be heard")
        if self.url and not _is_origin(self.url):
            raise BitfleetError('url must be an address with no path, such as "https://console.example"')
        if self.key_file and not self.cert_file:
            raise BitfleetError("key_file is given, but no cert_file")
        try:
            ZoneInfo(self.time_zone or "UTC")
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise BitfleetError('time_zone must be a name of the IANA database, such as "Europe/Dublin"') from None

    @classmethod
    def read(
        cls,
        config: str | Path | None = None,
        *,
        broker: str | None = None,
        store: str | Path | None = None,
        listen: str | None = None,
        models: str | Path | None = None,
        prefix: str | Iterable[str] = (),
    ) -> "Config":
        """The settings in a TOML file, or the defaults if there is none. The keyword arguments override them."""
        base = cls() if config is None else read_settings(Path(config), cls)
        if store is None:
            store = base.store if config is None or is_url(base.store) else Path(config).parent / base.store
        return replace(
            base,
            broker=base.broker if broker is None else replace(base.broker, url=broker),
            store=str(store),
            listen=base.listen if listen is None else listen,
            models=base.models if models is None else Path(models),
            prefix=((prefix,) if isinstance(prefix, str) else tuple(prefix)) or base.prefix,
        )

    @property
    def topics(self) -> dict[str, Topics]:
        """Each prefix's topics, by what the names of its devices and gateways start with, since names may repeat."""
        return {f"{prefix}/" if number else "": Topics(prefix) for number, prefix in enumerate(self.prefix)}

    def address(self) -> tuple[str, int]:
        """The host and the port to listen on. Without a host, that is loopback."""
        host, _, port = self.listen.rpartition(":")
        if not port.isdecimal() or int(port) >= 1 << 16 or "/" in host:
            raise BitfleetError(f'listen must be "host:port", such as "{DEFAULT_LISTEN}"')
        return host.strip("[]") or "127.0.0.1", int(port)


def _is_origin(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    is_bare = not (parts.path.strip("/") or parts.query or parts.fragment or parts.username)
    return parts.scheme in ("http", "https") and bool(parts.hostname) and is_bare
