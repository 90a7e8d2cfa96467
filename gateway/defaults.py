"""Defaults that `--help` shows. They are apart from `config`, which imports numba."""

DEFAULT_METRICS_HOST = "127.0.0.1"
# The port is unassigned, above those of Prometheus exporters, and below those that Linux gives to outgoing connections.
DEFAULT_METRICS = f"{DEFAULT_METRICS_HOST}:24883"
