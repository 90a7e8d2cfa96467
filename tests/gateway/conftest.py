from contextlib import ExitStack, contextmanager

import pytest
from rigs import MODEL, FakeSerialLine

import bitfleet
from bitfleet._edge import blob


@pytest.fixture
def models(tmp_path):
    """A folder that holds the model `m`."""
    (folder := tmp_path / "models").mkdir()
    blob.save(MODEL, folder / "m.bfm")
    return folder


@pytest.fixture
def line(tmp_path):
    serial_line = FakeSerialLine(tmp_path / "port")
    yield serial_line
    serial_line.unplug()


@pytest.fixture
def serve(models, tmp_path, monkeypatch):
    """A context manager that runs the real service on a thread, with a faster tick and faster retries."""
    monkeypatch.setattr("bitfleet._gateway.event_loop._TICK_S", 0.05)
    monkeypatch.setattr("bitfleet._gateway.inputs.device_frames._MAX_SILENT_TICKS", 600)
    monkeypatch.setattr("bitfleet._edge.service.connection._RETRY_S", (0.05, 0.2))

    @contextmanager
    def running(broker, toml="", *, online=True, **settings):
        (config := tmp_path / "gateway.toml").write_text(f'spool = "spool"\n{toml}')
        settings = {"broker": getattr(broker, "url", broker), "metrics": "off", "gateway_id": "g"} | settings
        with bitfleet.gateway(models, config=config, **settings).running() as gateway:
            assert not online or gateway.online.wait(60), gateway.gauges().problems
            yield gateway

    return running


@pytest.fixture
def stack():
    with ExitStack() as exit_stack:
        yield exit_stack


@pytest.fixture
def published(broker, stack):
    """A list of every message that is published on the broker."""
    return stack.enter_context(broker.listen("#"))
