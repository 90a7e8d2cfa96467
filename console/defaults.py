"""Defaults that `--help` shows. They are apart from `config`, which is slower to import."""

DEFAULT_LISTEN = "127.0.0.1:24884"  # next to the gateway's metrics
