import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psycopg
import pytest
from brokers import free_port, wait_until
from consoles import FakeGateway, SiteRig, api_client

import bitfleet
from bitfleet._edge.link.broker import connected


@pytest.fixture
def stack():
    with ExitStack() as exit_stack:
        yield exit_stack


@pytest.fixture(scope="session")
def postgresql(need):
    """The URL of a real server on loopback, without a database's name. Debian keeps its programs off the path."""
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


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    """An empty store of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "store")
    url = f"{request.getfixturevalue('postgresql')}/postgres"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return url


@pytest.fixture
def rig(tmp_path):
    with closing(SiteRig(tmp_path / "store")) as site_rig:
        yield site_rig


@pytest.fixture
def either_rig(store):
    """A rig on each kind of store."""
    with closing(SiteRig(store)) as site_rig:
        yield site_rig


@pytest.fixture
def serve(broker, tmp_path, stack, monkeypatch):
    """Starts the real service on threads. It has `api`, an administrator's client, and `gateway`, a fake one."""
    monkeypatch.setattr("bitfleet._console.upkeep._PERIOD_S", 0.05)

    def start(toml="", **options):
        (config := tmp_path / "console.toml").write_text(f'commit_s = 0.02\nstore = "store"\n{toml}')
        console = bitfleet.console(config=config, broker=broker.url, listen="127.0.0.1:0", **options)
        publisher = stack.enter_context(connected(broker.address))
        stack.enter_context(console.running())
        assert console.online.wait(60)
        console.api = stack.enter_context(closing(api_client(console.first_link or console.link())))
        console.gateway = FakeGateway(lambda topic, payload: publisher.publish(topic, payload, 1).wait_for_publish(60))
        return console

    return start
