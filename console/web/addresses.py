"""The names by which the console may be reached."""

import socket
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from bitfleet._console.config import Config


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def base_url(config: Config, port: int) -> str:
    """The address to put in a link."""
    host = config.address()[0]
    host = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return (config.url or f"{'https' if config.cert_file else 'http'}://{host}:{port}").rstrip("/")


def is_own_host(config: Config, header: str) -> bool:
    """Whether a Host header names this console. Any other name may be a stranger's, made to resolve to this machine."""
    try:
        host, listens_on = urlsplit(f"//{header}").hostname or "", config.address()[0].lower()
    except ValueError:
        return False
    if set(header) & set("@/?#\\"):
        return False
    if is_loopback(host) or host in (listens_on, urlsplit(config.url or "").hostname):
        return True
    if is_loopback(listens_on):
        return False
    with suppress(ValueError):
        return bool(ip_address(host))  # an address cannot be made to point elsewhere
    return host.removesuffix(".local") == socket.gethostname().lower()
