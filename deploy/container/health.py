"""The container's health check: `health.py SETTINGS` asks for /health on the port that the settings name.

It reads the file itself, since importing the gateway's `Config` would load numba every time.
"""

import sys
import tomllib
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path

from bitfleet._gateway.defaults import DEFAULT_METRICS, DEFAULT_METRICS_HOST

settings = Path(sys.argv[1])
address = tomllib.loads(settings.read_text("utf-8-sig") if settings.exists() else "").get("metrics") or DEFAULT_METRICS
if address != "off":
    host, _, port = address.rpartition(":")
    connection = HTTPConnection(host or DEFAULT_METRICS_HOST, int(port), timeout=5)
    try:
        connection.request("GET", "/health")
        response = connection.getresponse()
    except OSError as error:
        sys.exit(f"the gateway does not answer at {address}: {error}")
    print(response.read().decode())
    sys.exit(response.status != HTTPStatus.OK)
