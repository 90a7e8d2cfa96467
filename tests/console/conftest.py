from contextlib import ExitStack, closing

import psycopg
import pytest
from consoles import FakeGateway, SiteRig, api_client
from postgresql import running_postgresql

import bitfleet
from bitfleet._edge.link.client import connected


@pytest.fixture
def stack():
    with ExitStack() as exit_stack:
        yield exit_stack


@pytest.fixture(scope="session")
def postgresql(need):
    with running_postgresql(need) as url:
        yield url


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
