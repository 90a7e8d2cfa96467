import platform
import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def run():
    """Runs a command that must succeed, and gives its output."""

    def output_of(*command, **options):
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return output_of


@pytest.fixture
def debian(need, lack):
    need("apt-get")
    if platform.freedesktop_os_release()["ID"] != "debian":
        lack("this is not Debian, whose packages the test unpacks")


@pytest.fixture
def debian_13(debian, run, tmp_path_factory):
    """Unpacks packages of Debian 13, and gives their root folder."""

    def unpack(*packages):
        folder = tmp_path_factory.mktemp("debian")
        run(ROOT / "scripts/unpack-debian", folder, run("dpkg", "--print-architecture").strip(), *packages)
        return folder

    return unpack


@pytest.fixture
def other_python(need, run, tmp_path_factory, monkeypatch):
    """Installs a version of Python from conda-forge with these requirements from PyPI, and gives its path."""
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def install(version, *requirements):
        folder = tmp_path_factory.mktemp("python") / version
        run(need("micromamba"), "create", "--yes", "--no-pyc", "-p", folder, "-c", "conda-forge", f"python={version}")
        run(find_uv_bin(), "pip", "install", "--python", python := folder / "bin/python", *requirements)
        return python

    return install
