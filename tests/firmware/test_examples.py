"""The examples, as `pack --format library` exports them. Those for an ESP32 run on the host, against stand_ins/."""

import io
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from brokers import NO_LOSS, wait_until
from c_scripts import HERE, run
from example_rigs import COUNTS, IIO_CHANNELS, SCALE, WARNINGS, Air, build_sketch, iio_tree, powered, repeating
from models import random_model
from network_server import F_PORT, network_server
from typer.main import get_command

import bitfleet
from bitfleet._edge.link.broker import Broker, Login
from bitfleet._edge.link.client import connected
from bitfleet._firmware_sim.export import export
from bitfleet.cli import app
from bitfleet.launch import running_gateway

ROOT = Path(__file__).parents[2]
PI = ROOT / "examples" / "raspberry_pi"
OLD, NEW = (random_model(seed, channels=6) for seed in (0, 1))
DEVICES = "linux", "pi", "esp32", "collar"
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
LINES = "".join(", ".join(map(str, sample)) + "\r\n" for sample in COUNTS.tolist()).encode()
WINDOWS = np.array([np.roll(COUNTS, -start, axis=0)[:32] for start in range(len(COUNTS))]) * SCALE


@pytest.fixture(scope="module")
def library(need, lack, tmp_path_factory):
    """An exported library, in which the Linux example has been built as the docs say."""
    export(OLD, folder := tmp_path_factory.mktemp("library"), "library", name="cow", sensor_scale=SCALE)
    if not Path("/usr/include/mosquitto.h").exists():
        lack("libmosquitto-dev is not installed")
    flags = f"-DCMAKE_C_FLAGS={' '.join(WARNINGS)}"
    run(need("cmake"), "-S", folder / "examples" / "linux_mqtt", "-B", folder / "build", flags)
    run(need("cmake"), "--build", folder / "build")
    return folder


@pytest.fixture
def site(need, new_broker, tmp_path, monkeypatch):
    """A broker with the shipped ACL, a network server with its own broker, and a gateway that serves OLD."""
    (passwords := tmp_path / "passwords").write_text(
        "".join(f"{user}:secret\n" for user in (*DEVICES, "gateway", "operator"))
    )
    run(need("mosquitto_passwd"), "-U", passwords)
    broker = new_broker(f"password_file {passwords}\nacl_file {ROOT}/deploy/mosquitto/bitfleet.acl\n{NO_LOSS}").start()
    servers_broker = new_broker().start()
    (tmp_path / "models").mkdir()
    bitfleet.save(OLD, tmp_path / "models" / "cow.bfm")
    (tmp_path / "gateway.toml").write_text(
        f'models = ["models"]\nmetrics = "off"\n[broker]\nurl = "{broker.url}"\nusername = "gateway"\n'
        f'[[lorawan]]\nserver = "the-things-stack"\ndownlinks_per_day = 100\nbroker.url = "{servers_broker.url}"\n'
    )
    monkeypatch.setenv("BITFLEET_USERNAME", "operator")
    monkeypatch.setenv("BITFLEET_PASSWORD", "secret")
    statuses, results = {}, []

    def keep(message):
        fields = json.loads(message.payload)
        statuses.update({fields["device"]: fields}) if message.topic.endswith("/status") else results.append(fields)

    operator = Broker.parse(broker.url, Login("operator", "secret"))
    with (
        connected(operator, subscribe=["bitfleet/+/status", "bitfleet/+/class/+"], on_message=keep),
        network_server(servers_broker.address, delay_s=0.05) as server,
        running_gateway(["--config", tmp_path / "gateway.toml"], tmp_path),
    ):
        yield SimpleNamespace(broker=broker, server=server, statuses=statuses, results=results)


def prepare_devices(need, library, broker, air, folder):
    """Return a context in which all four examples run."""
    archive, sketch = (
        library / "build" / "bitfleet" / "libbitfleet.a",
        library / "examples/lorawan_node/lorawan_node.ino",
    )
    sketch.write_text(sketch.read_text().replace("PORT = 1", f"PORT = {F_PORT}").replace("PIN = -1", "PIN = 1"))
    keys = {"JOIN_EUI": "0x0", "DEV_EUI": "0x70B3D57ED0000001", "APP_KEY": ",".join(["0x11"] * 16)}
    collar = build_sketch(need, library, "lorawan_node", archive, 100_000, **keys)
    logins = {
        "WIFI_NAME": "barn",
        "WIFI_PASSWORD": "x",
        "BROKER_URL": broker.url,
        "DEVICE_NAME": "esp32",
        "DEVICE_PASSWORD": "secret",
    }
    esp32 = build_sketch(need, library, "esp32_wifi", archive, 10, **{key: f'"{text}"' for key, text in logins.items()})
    linux = [library / "build" / "sensor", "linux", "linux.flash", "127.0.0.1", broker.port]

    layouts = dict.fromkeys(IIO_CHANNELS, "be:s16/16>>0")
    sensor = iio_tree(folder / "sys" / "iio:device0", layouts, in_accel_scale=2 * SCALE[0], in_anglvel_scale=SCALE[3])
    os.mkfifo(fifo := folder / sensor.name)
    bitfleet.save(OLD, folder / "first.bfm")
    pi = [
        sys.executable,
        library / "examples/raspberry_pi/sensor.py",
        "first.bfm",
        "--name",
        "pi",
        "--broker",
        broker.url,
    ]
    pi += ["--folder", "pi", "--iio", sensor, "--dev", folder, "--channels", ",".join(IIO_CHANNELS)]
    pi += ["--scale", "0.5,0.5,0.5,1,1,1"]

    @contextmanager
    def running():
        with (
            powered(linux, folder, repeating(LINES), {"BITFLEET_USERNAME": "linux"}, **PIPES),
            powered(pi, folder, repeating(COUNTS.astype(">i2").tobytes(), fifo), {"BITFLEET_USERNAME": "pi"}),
            powered([esp32], esp32.parent),
            powered([collar], collar.parent, air.carry, **PIPES),
        ):
            yield

    return running


@pytest.mark.slow
def test_all_four_send_and_take_settings_requests_for_samples_and_a_model_which_they_keep(
    need, cli, library, site, tmp_path
):
    def order(*arguments):
        result = cli(*arguments, "--broker", site.broker.url, "--wait", 60, "--json")
        assert json.loads(result.stdout)["updated"] == len(DEVICES), result.stdout

    def all_have(key, value):
        return lambda: all(site.statuses.get(device, {}).get(key) == value for device in DEVICES)

    def first_results():
        return [result for result in site.results[earlier:] if result["seq"] == 0]

    air = Air(site.server, "collar", unheard_joins=3)
    running = prepare_devices(need, library, site.broker, air, tmp_path)
    (old,) = [entry.version for entry in bitfleet.models(tmp_path / "models")]
    with running():
        wait_until(all_have("model_version", old), "reports")
        order("set", "*", "--per-frame", 2)
        air.commanded = 10
        order("sample", "*", "--windows", 2, "-o", tmp_path / "raw.bfr", "--label", "walk")
        air.commanded = 8
        bitfleet.save(NEW, tmp_path / "new.bfm")
        order("rollout", tmp_path / "new.bfm", "--name", "cow", "--models", tmp_path / "models", "--canaries", 4)
    new, earlier = bitfleet.models(tmp_path / "models")[0].version, len(site.results)
    with running():
        wait_until(lambda: len(first_results()) == len(DEVICES), "restarts")
    assert [(result["version"], len(result["labels"])) for result in first_results()] == [(new, 2)] * len(DEVICES)

    assert [site.statuses[device]["firmware"] for device in DEVICES] == [
        "linux 1.0",
        "pi 1.0",
        "wifi 1.0",
        "collar 1.0",
    ]
    assert site.statuses["collar"]["battery"] == 75
    codes = {
        version: {code.tobytes().hex() for code in model.encode(WINDOWS)} for version, model in [(old, OLD), (new, NEW)]
    }
    for result in site.results:
        assert {result["codes"][at : at + 8] for at in range(0, len(result["codes"]), 8)} <= codes[result["version"]]
    fetched = bitfleet.read_data(tmp_path / "raw.bfr", window=32).windows
    assert len(fetched) == 2 * len(DEVICES)
    assert all(np.abs(WINDOWS - window).max(axis=(1, 2)).min() < 0.002 for window in fetched)
    check_radio(air)
    assert not site.server.faults


def check_radio(air):
    first, second = air.runs
    joins, uplinks = ([each for each in first + second if each.kind == kind] for kind in ("join", "up"))
    assert [join.nonce for join in joins] == [1, 2, 3, 4]
    assert all(b.start_ms - a.start_ms > 60_000 << n for n, (a, b) in enumerate(pairwise(joins)))
    assert [uplink.counter for uplink in uplinks] == list(range(len(uplinks)))
    assert all(b.start_ms - a.start_ms >= 100 * a.airtime_ms for run_ in air.runs for a, b in pairwise(run_))
    assert second[0].start_ms >= 100 * first[-1].airtime_ms - 6000  # less the wait for its receive window
    assert max(len(each.payload) for each in uplinks if each.spreading_factor == 10) in range(40, 52)


@pytest.mark.slow
def test_the_linux_example_waits_for_its_broker_and_names_each_mistake(library, new_broker, tmp_path):
    broker = new_broker()
    command = [library / "build" / "sensor", "a", tmp_path / "flash", "127.0.0.1", str(broker.port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"not connected" in process.stderr.readline()
        with broker.start().listen("bitfleet/a/up") as messages:
            assert b"another sensor" in subprocess.run(command, capture_output=True, check=False).stderr
            process.communicate(LINES + b"\n" + LINES)  # with no gap, 100 samples would make a third window
            assert process.returncode == 0
            broker.publish("bitfleet/a/up", b"end")
            wait_until(lambda: messages and messages[-1].payload == b"end")
    code = OLD.encode(WINDOWS[:1]).tobytes()
    assert b"".join(message.payload for message in messages).count(code) == 2
    (tmp_path / "notes").write_text("mine")
    mistakes = [
        (2, tmp_path / "notes", b"", "did not write"),
        (1, "a/b", b"", "none of"),
        (1, "a", b"1,2.5\n", "line 1"),
    ]
    for at, argument, lines, cause in mistakes:
        done = subprocess.run(
            [*command[:at], argument, *command[at + 1 :]], input=lines, capture_output=True, check=False
        )
        assert (done.returncode, cause in done.stderr.decode()) == (2, True)
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.parametrize("name", ["esp32_wifi", "lorawan_node"])
def test_a_sketch_does_not_compile_without_its_secrets(need, tmp_path, name):
    with pytest.raises(AssertionError, match=r"fill in secrets\.h"):
        run(need("gcc"), "-E", "-xc++", ROOT / "examples" / name / "secrets.h")


def test_a_model_that_does_not_take_the_imus_counts_does_not_compile(need, tmp_path):
    export(OLD, tmp_path, "library")
    flags = "-fsyntax-only", "-DSPEED_UP=1", f"-I{HERE / 'stand_ins'}", f"-I{tmp_path / 'src'}", "-include", "Arduino.h"
    with pytest.raises(AssertionError, match="failed: export the model with --sensor-scale"):
        run(need("g++"), *flags, "-xc++", tmp_path / "examples" / "esp32_wifi" / "imu.h")


def test_every_command_of_the_guide_parses():
    commands = re.findall(r"^(?:as_console )?bitfleet (.*)", (ROOT / "docs" / "collars.md").read_text(), re.MULTILINE)
    assert len(commands) > 10
    for name, *arguments in map(shlex.split, commands):
        assert get_command(app).commands[name].make_context(name, arguments).params


@pytest.fixture
def read_iio():
    return runpy.run_path(str(PI / "iio_sensor.py"))["read_iio"]


def test_iio_samples_are_unpacked_by_their_types_and_come_in_the_order_asked_for(read_iio, tmp_path):
    layouts = {"temp": "le:u8/8>>0", "accel_x": "le:s12/16>>4", "voltage0": "be:u24/32", "timestamp": "le:s64/64>>0"}
    attributes = {"in_accel_scale": 0.5, "in_temp_offset": -20, "in_voltage_scale": 7, "in_voltage0_scale": 2}
    folder = iio_tree(tmp_path / "sys", layouts, "in_accel_sampling_frequency", **attributes)
    (tmp_path / "node").write_bytes(bytes.fromhex("f0ee dfff aa80000105ee f07f 00000003"))
    blocks = read_iio(folder, tmp_path / "node", ["voltage0", "accel_x", "temp"], 12.5)
    assert next(blocks).tolist() == [[2 * 0x800001, -1.5, 220], [6, 1023.5, -15]]
    settings = "buffer/enable", "scan_elements/in_timestamp_en", "in_accel_sampling_frequency"
    assert [(folder / name).read_text() for name in settings] == ["1", "0", "12.5"]
    assert not list(blocks)
    assert (folder / "buffer/enable").read_text() == "0"


def test_a_full_iio_buffer_is_a_gap(read_iio, tmp_path):
    folder = iio_tree(tmp_path / "sys", {"accel_x": "le:s16/16>>0"})
    (tmp_path / "node").write_bytes(bytes(2 * 4100))
    blocks = read_iio(folder, tmp_path / "node", ["accel_x"], 50)
    assert [block if block is None else len(block) for block in blocks] == [4096, None, 4]


def test_the_python_example_reads_a_pipe_and_no_window_spans_a_gap(broker, tmp_path, monkeypatch):
    def run_on(lines):
        monkeypatch.setattr(sys, "stdin", io.StringIO(lines.decode()))
        runpy.run_path(str(PI / "sensor.py"), run_name="__main__")

    bitfleet.save(OLD, tmp_path / "m.bfm")
    arguments = [tmp_path / "m.bfm", "--name", "a", "--broker", broker.url, "--folder", tmp_path]
    monkeypatch.setattr(sys, "argv", ["sensor.py", *map(str, arguments), "--scale", ",".join(map(str, SCALE))])
    monkeypatch.syspath_prepend(PI)
    code = OLD.encode(WINDOWS[:1]).tobytes()
    with broker.listen("bitfleet/a/up") as messages:
        run_on(LINES + b"\n" + LINES)
        wait_until(lambda: sum(message.payload.endswith(code) for message in list(messages)) == 2, seconds=10)
    with pytest.raises(SystemExit, match="a sample has 2 values, and the model takes 6"):
        run_on(b"1 2\n")
