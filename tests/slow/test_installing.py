"""Each way of installing bitfleet gives one import name, with the C runtime, the console, data and type hints."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import bitfleet

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PROGRAM = """
import importlib.metadata, pathlib, socket, sys

import bitfleet
import edge, firmware_sim, gateway

assert edge.MINE and firmware_sim.MINE and gateway.MINE
assert bitfleet.__version__ == importlib.metadata.version("bitfleet")
assert all(getattr(bitfleet, name) for name in bitfleet.__all__)
bitfleet.check_gateway(sys.argv[1])
bitfleet.pack(bitfleet.load(sys.argv[1]), "firmware", format="c")
package = pathlib.Path(bitfleet.__file__).parent
assert (package / "py.typed").exists() and (package / "demo" / "watch_demo.npz").exists()
with bitfleet.console(store="store", listen="127.0.0.1:0", broker=sys.argv[2]).running() as console:
    with socket.create_connection(("127.0.0.1", int(console.url.rpartition(":")[2]))) as connection:
        connection.sendall(b"GET /login HTTP/1.0\\r\\nHost: localhost\\r\\n\\r\\n")
        assert b"Sign in" in connection.makefile("rb").read()
print(package.parent)
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the working tree, with its links as links."""
    folder = tmp_path_factory.mktemp("source") / "bitfleet"
    shutil.copytree(ROOT, folder, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "All", cwd=folder)
    return folder


def pip_arguments(way, source, folder):
    if way in ("wheel", "sdist"):
        run(sys.executable, "-m", "build", f"--{way}", "--outdir", folder / "dist", source)
        return list((folder / "dist").iterdir())
    return ["--editable", source] if way == "editable" else [f"git+{source.as_uri()}"]


@pytest.mark.parametrize("way", ["wheel", "sdist", "editable", "git"])
def test_it_works_beside_a_users_own_edge_and_gateway(way, source, broker, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    python = tmp_path / "venv" / "bin" / "python"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", *pip_arguments(way, source, tmp_path))
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    installed = {path.name for path in packages.iterdir() if path.suffix not in (".dist-info", ".pth")}
    assert installed == (set() if way == "editable" else {"bitfleet"})

    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    for name in "edge", "firmware_sim", "gateway":
        (tmp_path / f"{name}.py").write_text("MINE = True")
    (tmp_path / "program.py").write_text(PROGRAM)
    imported_from = run(python, "program.py", ROOT / "tests/fixtures/v1/tuned.bfm", broker.url, cwd=tmp_path)
    assert Path(imported_from.strip()) == (source if way == "editable" else packages)
    assert (tmp_path / "firmware" / "bitfleet.h").exists()
    assert run(python.with_name("bitfleet"), "--version", cwd=tmp_path).split() == ["bitfleet", bitfleet.__version__]


def test_a_type_checker_knows_the_public_names_and_their_options(tmp_path):
    lines = [
        "import bitfleet",
        'model: bitfleet.Model = bitfleet.train("logs", bits=32, flash="4k", window="2s")',
        'accuracy: float = bitfleet.evaluate(model, "logs", label="activity").scores.accuracy',
        'bitfleet.train("logs", flash_bytes=4096)',
        'bitfleet.train("logs", method="deep")',
        'bitfleet.simulate(model, "logs", devices="many")',
        'bits: str = bitfleet.load("m.bfm").bits',
        "bitfleet.trian",
    ]
    (tmp_path / "program.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--strict", "program.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    assert {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line} == {4, 5, 6, 7, 8}, report
