"""`bitfleet gateway` as a process of its own."""

import csv
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from brokers import wait_until
from rigs import FakeSensor, payloads, wait_for_payloads

from bitfleet.launch import running_gateway

ROOT = Path(__file__).parent.parent.parent


def test_frames_from_encode_get_the_same_labels_as_predict(
    broker, published, cli, demo_blob, demo_data, tmp_path, need
):
    expected = [row["label"] for row in csv.DictReader(cli("predict", demo_blob, demo_data).stdout.splitlines())]
    frames = {count: cli("encode", demo_blob, demo_data, "--per-frame", count).stdout.split() for count in (1, 16)}
    with running_gateway(["--model", demo_blob, "--broker", broker.url, "--metrics", "off"], tmp_path) as process:
        broker.publish("bitfleet/1/up", *map(bytes.fromhex, frames[1]))
        for frame in frames[16]:
            command = [need("mosquitto_pub"), "-h", "127.0.0.1", "-p", str(broker.port), "-t", "bitfleet/16/up", "-s"]
            subprocess.run(command, input=bytes.fromhex(frame), check=True)
        for count, sent in frames.items():
            results = wait_for_payloads(published, "class", len(sent), device=str(count), model=demo_blob.stem)
            assert [label for result in results for label in result.get("labels", [result["label"]])] == expected
        memory_map = Path(f"/proc/{process.pid}/maps")
        assert not memory_map.exists() or not any(
            f"/{name}/" in memory_map.read_text() for name in ("scipy", "sklearn", "matplotlib")
        )


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [("cli", {"numba", "numpy", "paho"}), ("_gateway.watching", {"numba"}), ("cli.watch_table", {"numba"})],
)
def test_help_and_watch_import_no_heavy_library(module, unwanted):
    script = f"import sys, bitfleet.{module}; sys.exit(bool({unwanted} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_it_notifies_systemd_reloads_on_sighup_and_drains_on_sigterm(new_broker, models, tmp_path, stack):
    broker, notify_socket = new_broker(), stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    notify_socket.bind(f"\0bitfleet-{broker.port}")
    notify_socket.settimeout(120)
    arguments = [models, "--broker", broker.url, "--metrics", "off"]
    environment = {"NOTIFY_SOCKET": f"@bitfleet-{broker.port}"}
    with running_gateway(arguments, tmp_path, environment=environment, ready=False) as process:
        assert notify_socket.recv(4096).startswith(b"WATCHDOG=1\nSTATUS=offline")
        wait_until(lambda: notify_socket.recv(4096).startswith(b"READY=1\nWATCHDOG=1\nSTATUS=offline; "))
        published = stack.enter_context(broker.start().listen("#"))
        wait_until(lambda: notify_socket.recv(4096) == b"READY=1\nWATCHDOG=1\nSTATUS=online")
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: (tmp_path / "gateway.log").read_text().count("serving 'm'") == 2)
        process.send_signal(signal.SIGSTOP)
        broker.publish("bitfleet/a/up", *FakeSensor().frames(*["run"] * 400), qos=0)
        wait_until(lambda: sum(message.topic == "bitfleet/a/up" for message in published) == 400)
        process.send_signal(signal.SIGTERM)
        process.send_signal(signal.SIGCONT)
        assert process.wait(60) == 0
    wait_until(lambda: any(message.payload == b"offline" for message in published))
    assert len(payloads(published, "class")) == 400


@pytest.mark.parametrize("fault", ["emptied cache", "read-only install"])
def test_it_starts_whatever_the_state_of_numbas_cache(broker, published, models, tmp_path, fault, monkeypatch):
    import bitfleet

    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    bitfleet.check_gateway(models)  # so that there is a cache
    shutil.copytree(ROOT / "bitfleet", package := tmp_path / "install" / "bitfleet")
    if fault == "emptied cache":
        for path in (emptied := list(package.rglob("dense_tables.*.nb[ic]"))):
            path.write_bytes(b"")
        assert emptied
    else:  # root ignores permissions, so block each folder with a file of the same name
        for cache in list(package.rglob("__pycache__")):
            shutil.rmtree(cache)
            cache.touch()
    monkeypatch.chdir(package.parent)
    unwritable = "/dev/null/home"
    environment = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME"], unwritable)
    environment |= {"PYTHONPATH": str(package.parent), "NUMBA_OPT": "0", "STATE_DIRECTORY": ""}
    with running_gateway([models, "--broker", broker.url, "--metrics", "off"], tmp_path, environment=environment):
        broker.publish("bitfleet/a/up", FakeSensor().frame("fall"))
        assert wait_for_payloads(published, "class", label="fall")
