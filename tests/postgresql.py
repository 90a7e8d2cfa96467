"""Runs a real PostgreSQL on a free loopback port."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
from brokers import free_port, wait_until


@contextmanager
def running_postgresql(need):
    """Yields the server's URL, without a database's name. Debian keeps its programs off the path."""
    programs = Path(max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or need("initdb")).parent
    user, port = "postgres" if os.geteuid() == 0 else None, free_port()  # it refuses to run as root
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(
            [programs / "initdb", "-N", "-U", "test", "-A", "trust", "-E", "UTF8", "."], check=True, **options
        )
        command = [programs / "postgres", "-F", "-D", ".", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        url = f"postgresql://test:s3cret-word@127.0.0.1:{port}"

        def is_up():
            with suppress(psycopg.OperationalError), psycopg.connect(f"{url}/postgres"):
                return True

        with subprocess.Popen(command, **options) as server:
            try:
                wait_until(is_up, "PostgreSQL")
                yield url
            finally:
                server.send_signal(signal.SIGINT)
