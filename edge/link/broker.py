"""A broker's addresses and login, and paho clients that are configured with them.

paho is imported only when a client is made, so that `--help` can show the default URL without loading it.
"""

import os
import re
import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import SplitResult, unquote, urlsplit

from bitfleet._edge.errors import BitfleetError

if TYPE_CHECKING:
    from paho.mqtt.client import Client

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
DEFAULT_URL = f"mqtt://127.0.0.1:{_DEFAULT_PORTS['mqtt']}"
KEEPALIVE_S = 30


@dataclass(frozen=True)
class Login:
    """Credentials and certificates. With no `ca_file`, TLS trusts the system's certificate authorities."""

    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    @classmethod
    def from_environment(cls) -> "Login":
        """Read BITFLEET_USERNAME, _PASSWORD or _PASSWORD_FILE, _CA_FILE, _CERT_FILE and _KEY_FILE."""

        def path(name: str) -> Path | None:
            return Path(value) if (value := os.environ.get(f"BITFLEET_{name}_FILE")) else None

        password_file = path("PASSWORD")
        password = read_secret(password_file) if password_file else os.environ.get("BITFLEET_PASSWORD")
        return cls(os.environ.get("BITFLEET_USERNAME"), password, path("CA"), path("CERT"), path("KEY"))


def configured_secret(file: Path | None, variable: str | None, key: str) -> str | None:
    """The secret that the settings `KEY_file` or `KEY_env` point to, if either is set."""
    if file:
        return read_secret(file)
    if variable and not os.environ.get(variable):
        raise BitfleetError(f"the environment variable that {key}_env names is not set")
    return os.environ[variable] if variable else None


def read_secret(path: Path) -> str:
    """Read a password from a file, without the trailing newline."""
    try:
        return path.read_text(encoding="utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise BitfleetError(f"cannot read the password file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BitfleetError(f"the password file {path} is not UTF-8") from None


@dataclass(frozen=True)
class Broker:
    """A broker's address and the login for it. `str` gives its URLs, which hold no secret.

    A cluster has `other_addresses`. Clients try only these, and never one that a broker refers them to.
    """

    host: str
    port: int
    tls: bool = False
    login: Login = Login()
    other_addresses: tuple[tuple[str, int], ...] = ()

    @classmethod
    def parse(cls, url: str | Sequence[str] = DEFAULT_URL, login: Login | None = None) -> "Broker":
        """Read `mqtt://[user@]host[:port]` or `mqtts://...`, or several in a list or between commas.

        The login comes from the environment unless given.
        """
        urls = [_split_url(each) for each in _list_urls(url)]
        usernames = {unquote(parts.username) for parts in urls if parts.username}
        if len(usernames) > 1 or len({parts.scheme for parts in urls}) > 1:
            raise BitfleetError("a broker's URLs must all have the same user, and all be mqtt:// or all be mqtts://")
        login = login or Login.from_environment()
        if usernames:
            login = replace(login, username=usernames.pop())
        first, *others = [(str(parts.hostname), parts.port or _DEFAULT_PORTS[parts.scheme]) for parts in urls]
        broker = cls(*first, urls[0].scheme == "mqtts", login, tuple(others))
        if (login.ca_file or login.cert_file) and not broker.tls:
            raise BitfleetError(f"certificates are given, but {broker} would not use them; write mqtts://")
        if login.password and not login.username:
            raise BitfleetError(f"a password is given for {broker}, but no user name")
        return broker

    def __str__(self) -> str:
        scheme, addresses = "mqtts" if self.tls else "mqtt", [(self.host, self.port), *self.other_addresses]
        return ",".join(f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}" for host, port in addresses)

    @property
    def nodes(self) -> list["Broker"]:
        """A broker for each address, in the order in which to try them."""
        addresses = [(self.host, self.port), *self.other_addresses]
        return [Broker(host, port, self.tls, self.login) for host, port in addresses]

    def tls_context(self) -> ssl.SSLContext:
        """A context that verifies the broker's certificate and host name."""
        login = self.login
        try:
            context = ssl.create_default_context(cafile=login.ca_file)
            if login.cert_file:
                context.load_cert_chain(login.cert_file, login.key_file, password="")
        except OSError as error:
            files = ", ".join(str(path) for path in (login.ca_file, login.cert_file, login.key_file) if path)
            raise BitfleetError(f"cannot load the certificates for {self} ({files}): {error}") from None
        # Python 3.13 turned this flag on. It refuses an authority with no key usage, as mosquitto-tls(7) makes them.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return context

    def client(self, client_id: str = "") -> "Client":
        """An unconnected MQTT 3.1.1 client."""
        from paho.mqtt.client import Client
        from paho.mqtt.enums import CallbackAPIVersion

        self.configure(client := Client(CallbackAPIVersion.VERSION2, client_id))
        return client

    def configure(self, client: "Client") -> None:
        """Give a client the login and TLS, and turn Nagle's algorithm off."""
        if self.login.username:
            client.username_pw_set(self.login.username, self.login.password)
        if self.tls:
            client.tls_set_context(self.tls_context())
        client.on_socket_open = _disable_nagle


@dataclass(frozen=True)
class BrokerSettings:
    """The table `broker` of a settings file."""

    url: tuple[str, ...] | str = field(default=DEFAULT_URL, repr=False)
    protocol: Literal["auto", "5", "3.1.1"] = "auto"
    username: str | None = None
    password_file: Path | None = None
    password_env: str | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    @property
    def is_cluster(self) -> bool:
        return len(_list_urls(self.url)) > 1

    def resolve(self, fallback: Login) -> Broker:
        """The broker's addresses and login, with its secrets read. Unset fields come from `fallback`."""
        password = configured_secret(self.password_file, self.password_env, "password")
        login = Login(
            self.username or fallback.username,
            fallback.password if password is None else password,
            self.ca_file or fallback.ca_file,
            self.cert_file or fallback.cert_file,
            self.key_file or fallback.key_file,
        )
        broker = Broker.parse(self.url, login)
        if broker.tls:
            broker.tls_context()  # report bad certificates now, not at the first connection
        return broker


def _list_urls(urls: str | Sequence[str]) -> list[str]:
    """A user's name may hold a comma, so only one that precedes a scheme ends a URL."""
    return re.split(r",\s*(?=\w+://)", urls if isinstance(urls, str) else ",".join(urls))


def _split_url(url: str) -> SplitResult:
    # Errors never quote the URL, since it may hold a password.
    malformed = BitfleetError(
        "a broker's URL must be mqtt://host:port, or mqtts://host:port for TLS, with commas between several"
    )
    try:
        parts = urlsplit(url.strip())
        port = parts.port
        (parts.hostname or "").encode("idna")
    except ValueError:
        raise malformed from None
    if parts.password is not None:
        raise BitfleetError(
            "a password in the broker's URL would show in the list of processes; "
            "set BITFLEET_PASSWORD or BITFLEET_PASSWORD_FILE instead"
        )
    has_extra_parts = parts.path.strip("/") or parts.query or parts.fragment or "," in (parts.hostname or "")
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or has_extra_parts or port == 0:
        raise malformed
    return parts


def _disable_nagle(_client: "Client", _userdata: object, connection: Any) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
