import fcntl
import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings
from typer.testing import CliRunner

pytest_plugins = ["brokers"]

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent

# The workers keep every core busy, so more BLAS threads would only spin while they wait for each other.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
gc.set_threshold(20_000)


def pytest_collection_modifyitems(items):
    """Start the longest tests first, so that no worker is left with one of them at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_tutorial.py", "test_demo.py"))


def pytest_collection_finish():
    gc.freeze()  # otherwise each full collection visits every library and every test


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets, which is not part of the repository."""
    folder = Path(os.environ.get("BITFLEET_DATA") or ROOT.parent / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("the public data sets are absent; BITFLEET_DATA names their folder")
    return folder


@pytest.fixture(scope="session")
def lack():
    """Skips a test that lacks a tool, or in CI fails it."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="session")
def need(lack):
    """Finds a program that a test needs."""

    def find(program):
        if path := shutil.which(program, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/usr/local/sbin"])):
            return path
        return lack(f"{program} is not installed")

    return find


@pytest.fixture(scope="session")
def cli():
    """Runs a command in this process."""
    from bitfleet.cli import app

    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def few_filters(monkeypatch):
    """Trains on windows several times as fast, for tests that are not about the accuracy of the defaults."""
    monkeypatch.setattr("bitfleet._edge.learn.encoder.random_filters._COUNT", 40)


@pytest.fixture(scope="session")
def demo_data():
    return ROOT / "bitfleet" / "demo" / "watch_demo.npz"


@pytest.fixture(scope="session")
def demo_blob(cli, demo_data, tmp_path_factory, worker_id):
    """The default model of the demo data, trained once for all workers. BITFLEET_TEST_BLOB names one to use instead."""
    if given := os.environ.get("BITFLEET_TEST_BLOB"):
        return Path(given)
    base = tmp_path_factory.getbasetemp()
    path = (base if worker_id == "master" else base.parent) / "watch.bfm"
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            result = cli("train", demo_data, "-o", path)
            assert result.exit_code == 0, result.stderr
    return path
