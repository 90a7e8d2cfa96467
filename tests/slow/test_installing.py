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
bitfleet.pack(bitfleet.load(sys.argv[1]), "firmware", format="library")
package = pathlib.Path(bitfleet.__file__).parent
assert (package / "py.typed").exists() and (package / "demo" / "watch_demo.npz").exists()
with bitfleet.console(store="store", listen="127.0.0.1:0", broker=sys.argv[2]).running() as console:
    with socket.create_connection(("127.0.0.1", int(console.url.rpartition(":")[2]))) as connection:
        connection.sendall(b"GET /login HTTP/1.0\\r\\nHost: localhost\\r\\n\\r\\n")
        assert b"Sign in" in connection.makefile("rb").read()
print(package.parent)
"""
SERVING = """
import pathlib, sys, time

import bitfleet, numpy

path, broker = pathlib.Path(sys.argv[1]), sys.argv[2]
model, windows = bitfleet.load(path), numpy.load(path.with_name("windows.npy"))[:4]
gateway = bitfleet.gateway(path, broker=broker, metrics="off")
console = bitfleet.console(store="store", listen="127.0.0.1:0", broker=broker)
with gateway.running(), console.running(), bitfleet.mqtt_carrier(broker) as transport:
    assert gateway.online.wait(60) and console.online.wait(60)
    device = bitfleet.Device(model, transport.uplink("pump"))
    device.feed(numpy.concatenate(windows))
    device.flush()
    while len(stored := bitfleet.history(store="store", detail=True).detail) < device.measured:
        time.sleep(0.5)
assert min(stored, key=lambda window: window.seq).label == str(model.predict(windows)[0])
"""
MODEL = ROOT / "tests/fixtures/v1/tuned.bfm"


@pytest.fixture
def source(run, tmp_path):
    """A git repository of the working tree, with its links as links."""
    folder = tmp_path / "source"
    shutil.copytree(ROOT, folder, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "All", cwd=folder)
    return folder


@pytest.fixture
def install(run, tmp_path, monkeypatch):
    """Installs only bitfleet with pip into a new environment, and gives the folder of its packages."""
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def in_new_environment(name, *arguments):
        run(sys.executable, "-m", "venv", "--without-pip", tmp_path / name)
        pip = sys.executable, "-m", "pip", "--python", tmp_path / name / "bin/python"
        run(*pip, "install", "--no-deps", "--no-compile", *arguments)
        return next((tmp_path / name).glob("lib/*/site-packages"))

    return in_new_environment


@pytest.fixture
def use(run, broker, tmp_path):
    """Runs the program and the command with an installed bitfleet, and gives the folder that it was imported from."""

    def beside_a_users_modules(python):
        for name in "edge", "firmware_sim", "gateway":
            (tmp_path / f"{name}.py").write_text("MINE = True")
        (tmp_path / "program.py").write_text(PROGRAM)
        imported_from = run(python, "program.py", MODEL, broker.url, cwd=tmp_path)
        assert (tmp_path / "firmware" / "src" / "bitfleet.h").exists()
        assert (tmp_path / "firmware" / "examples" / "lorawan_node" / "imu.h").exists()
        assert run(python.with_name("bitfleet"), "--version", cwd=tmp_path).split() == [
            "bitfleet",
            bitfleet.__version__,
        ]
        return Path(imported_from.strip())

    return beside_a_users_modules


def contents(packages):
    """Each installed file, apart from pip's records of where it came from."""
    files = (path for path in packages.rglob("*") if path.is_file() and path.name not in ("RECORD", "direct_url.json"))
    return {path.relative_to(packages): path.read_bytes() for path in files}


def test_a_wheel_installs_with_its_dependencies_and_serves_on_python_3_13(
    source, other_python, use, run, broker, tmp_path
):
    run(sys.executable, "-m", "build", "--installer", "uv", "--wheel", "--outdir", tmp_path / "dist", source)
    python = other_python("3.13", "--constraint", ROOT / "constraints.txt", *(tmp_path / "dist").glob("*.whl"))
    assert use(python).resolve() == python.parents[1] / "lib/python3.13/site-packages"
    run(python, "-c", SERVING, MODEL, broker.url, cwd=tmp_path, timeout=300)


def test_a_wheel_an_sdist_and_a_git_url_install_the_same_one_package(source, install, run, tmp_path):
    dist = tmp_path / "dist"
    run(sys.executable, "-m", "build", "--installer", "uv", "--wheel", "--sdist", "--outdir", dist, source)
    from_wheel = contents(install("wheel", *dist.glob("*.whl")))
    assert {path.parts[0] for path in from_wheel} == {"bitfleet", f"bitfleet-{bitfleet.__version__}.dist-info"}
    for name, requirement in ("sdist", *dist.glob("*.tar.gz")), ("git", f"git+{source.as_uri()}"):
        installed = contents(install(name, requirement))
        assert not [path for path in installed | from_wheel if installed.get(path) != from_wheel.get(path)], name


def test_an_editable_install_runs_from_the_checkout(source, install, use, tmp_path):
    packages = install("editable", "--editable", source)
    assert {path.suffix for path in packages.iterdir()} == {".dist-info", ".pth"}
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert use(tmp_path / "editable/bin/python") == source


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
