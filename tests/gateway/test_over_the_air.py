"""`set`, `sample`, `rollout` and `orders`, through the real gateway and mosquitto, over each kind of link."""

import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import contextmanager
from urllib.request import urlopen

import numpy as np
import pytest
from brokers import free_port, wait_until
from models import random_model
from network_server import eui_of, network_server
from rigs import FakeSensor, wait_for_payloads
from virtual_air import Node, model_of_size, version, window_of

import bitfleet
from bitfleet._edge import blob
from bitfleet._edge.blob import versions
from bitfleet._edge.link.client import connected
from bitfleet._edge.link.description import FirmwareLimits
from bitfleet._edge.link.envelope import Unwrapper, wrap
from bitfleet._edge.link.frames import FrameKind
from bitfleet.recording.file import read_recording

OLD, NEW = model_of_size(1), model_of_size(2)
PERIOD_S = 0.05


@pytest.fixture(autouse=True)
def _quick_commands(monkeypatch):
    monkeypatch.setattr("bitfleet.ordering.session._SETTLE_S", 0.15)
    monkeypatch.setattr("bitfleet.ordering.session._NEWCOMERS_S", 0.3)


@pytest.fixture
def models(tmp_path):
    (folder := tmp_path / "models").mkdir()
    blob.save(OLD, folder / "m.bfm")
    blob.save(NEW, tmp_path / "new.bfm")
    return folder


@pytest.fixture
def command(cli, broker):
    """Runs a command with --json, and returns what it printed."""

    def run(*arguments, status=0):
        result = cli(*arguments, "--broker", broker.url, "--json")
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if status < 2 else result.stderr

    return run


@pytest.fixture
def roll_out(command, models):
    return lambda *more, **keywords: command(
        "rollout", models.parent / "new.bfm", "--name", "m", "--models", models, *more, **keywords
    )


@contextmanager
def running(exchange, count=1, downlink_bytes=1024):
    """Devices on a thread. `exchange(name, uplink)` sends, and returns the downlinks that have come for a device."""
    limits = FirmwareLimits(firmware="1.0", retry_s=1, downlink_bytes=downlink_bytes)
    nodes, stop = [Node(f"d{index}", OLD, PERIOD_S, limits) for index in range(count)], threading.Event()

    def run():
        started = time.monotonic()
        while not stop.wait(PERIOD_S):
            for node in nodes:
                now_ms = round(1000 * (time.monotonic() - started))
                for downlink in exchange(node.name, node.management_frame(now_ms) or node.frame(now_ms)):
                    node.receive(downlink, now_ms)

    (thread := threading.Thread(target=run)).start()
    try:
        yield nodes
    finally:
        stop.set()
        thread.join()


@contextmanager
def on_mqtt(broker, count=1, **options):
    inboxes = {f"d{index}": deque() for index in range(count)}

    def exchange(name, uplink):
        client.publish(f"bitfleet/{name}/up", uplink, 1)
        return [inboxes[name].popleft() for _ in range(len(inboxes[name]))]

    def receive(message):
        inboxes[message.topic.split("/")[1]].append(message.payload)

    filters = [f"bitfleet/{name}/down" for name in inboxes]
    with (
        connected(broker.address, subscribe=filters, on_message=receive) as client,
        running(exchange, count, **options) as nodes,
    ):
        yield nodes


def test_a_rollout_over_mqtt_states_its_cost_updates_the_fleet_and_is_reversed(
    broker, serve, models, command, roll_out, published, cli
):
    port = free_port()
    with (
        serve(broker, "output.home_assistant = true", metrics=f"127.0.0.1:{port}") as gateway,
        on_mqtt(broker, 5) as nodes,
    ):
        nodes[4].updater.battery = 7
        broker.publish("bitfleet/flashed/up", *FakeSensor(OLD).frames("run", "run"))
        wait_for_payloads(published, "status", device="d4", battery=7, encoder=f"{FakeSensor(OLD).id:04x}")
        dry = roll_out("--dry-run")
        assert dry["cost"].items() >= {"devices": 4, "downlinks": 12, "low_battery": 1, "needs_cable": 1}.items()
        assert (command("orders")["orders"], [each.version for each in bitfleet.models(models)]) == ([], [version(OLD)])
        result = roll_out("--wait", 60)
        counts = [result[key] for key in ("updated", "failed", "pending", "skipped", "needs_cable", "downlinks")]
        assert (result["state"], counts) == ("done", [4, 0, 0, 1, 1, 12])
        assert "cable" in result["devices"]["flashed"]["reason"]
        assert [each.version for each in bitfleet.models(models)] == [version(NEW), version(OLD)]
        wait_for_payloads(published, "class", device="d0", version=version(NEW))
        seen = command("watch", "--seconds", 0.3)["devices"]
        assert (seen["d0"]["model_version"], seen["d4"]["battery"], seen["flashed"]["needs_cable"]) == (
            version(NEW),
            7,
            True,
        )
        with urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            metrics = response.read().decode()
        for line in f'version="{version(NEW)}"}} 4.0', 'firmware="1.0"} 5.0', "lowest_percent 7.0", "needing_cable 1.0":
            assert line in metrics
        assert "--models" in command("orders", result["order"], "--reverse", status=2)
        back = command("orders", result["order"], "--reverse", "--models", models, "--wait", 60)
        assert (back["state"], back["downlinks"], bitfleet.models(models)[0].version) == ("reversed", 16, version(OLD))
        assert {version(node.updater.model) for node in nodes} == {version(OLD)}
        assert "reversed; 5 updated" in cli("orders", "--broker", broker.url).stdout
        assert not gateway.event_log.incidents
    assert not [each for each in published if each.topic == "bitfleet/flashed/down"]
    configs = {each.topic.split("/")[3]: json.loads(each.payload) for each in published if "/sensor/d4_" in each.topic}
    assert (configs["battery"]["device_class"], configs["firmware"]["state_topic"]) == ("battery", "bitfleet/d4/status")
    with broker.listen("bitfleet/+/down", "bitfleet/d0/status") as retained:
        wait_until(lambda: retained)
    assert [each.topic for each in retained] == ["bitfleet/d0/status"]


def test_an_order_waits_for_a_gateway_that_starts_later_and_for_devices_that_appear_later(broker, serve, command):
    given = command("set", "d*", "--period", 0.2, "--per-frame", 2)
    assert (given["state"], given["reason"]) == ("waiting", "no gateway has taken it up yet")
    with serve(broker), on_mqtt(broker, 2) as nodes:
        assert command("orders", given["order"], "--wait", 60)["updated"] == 2
        assert {node.updater.settings for node in nodes} == {(200, 0, 2, "bits")}
        refused = command("set", "d1", "--send", "compact", "--wait", 60, status=1)
        assert (refused["failed"], "no codebook" in refused["devices"]["d1"]["reason"]) == (1, True)
        assert command("orders", refused["order"], "--cancel")["state"] == "cancelled"


@pytest.mark.slow
def test_gateways_that_share_a_fleet_each_serve_their_own_devices_and_halt_together(broker, serve, roll_out, published):
    with (
        serve(broker, 'devices = ["d0"]', gateway_id="north"),
        serve(broker, 'devices = ["d[12]"]', gateway_id="south"),
        on_mqtt(broker, 3) as nodes,
    ):
        nodes[0].saturates = lambda model: version(model) != version(OLD)
        wait_for_payloads(published, "status", 3, firmware="1.0", frames=1)
        halted = roll_out("--wait", 60, status=1)
        assert (halted["state"], "the canary 'd0' failed" in halted["reason"]) == ("halted", True)
        nodes[0].saturates = lambda model: False
        wait_until(lambda: version(nodes[0].updater.model) == version(OLD))
        resumed = roll_out("--wait", 60)
        assert (resumed["order"], resumed["updated"]) == (halted["order"], 3)


def test_samples_are_saved_as_a_recording_in_the_models_units(broker, serve, command, tmp_path, published, roll_out):
    with serve(broker), on_mqtt(broker, 3) as nodes:
        wait_for_payloads(published, "status", 3, firmware="1.0")
        recorder = threading.Thread(
            target=lambda: recorded.append(bitfleet.record(tmp_path / "all.bfr", broker=broker.url, seconds=1.5))
        )
        recorded = []
        recorder.start()
        result = command("sample", "d[01]", "--windows", 3, "-o", tmp_path / "raw.bfr", "--label", "limp")
        recorder.join()
        assert (result["updated"], result["saved"], recorded[0].notes) == (2, 6, ())
        roll_out("--devices", "d2", "--wait", 60)
        later = command("sample", "*", "--wait", 60)
    assert command("orders", later["order"], "-o", tmp_path / "mixed.bfr")["saved"] == 3
    data, signal_ = bitfleet.read_data(tmp_path / "raw.bfr"), OLD.encoder.signal
    assert (list(data.classes), len(data.windows)) == (["limp"], 6)
    boards = {each.board for name in ("raw.bfr", "all.bfr") for each in read_recording(tmp_path / name).received}
    assert boards - {b""} == {nodes[0].updater.board.pack()}
    assert np.allclose(data.windows, (window_of(OLD) + signal_.offsets) * signal_.scales)
    assert sum(each.frame.kind == FrameKind.RAW for each in read_recording(tmp_path / "all.bfr").received) == 6


def test_a_rollout_over_a_serial_line_that_echoes(broker, serve, line, roll_out, published):
    unwrapper, inboxes = Unwrapper(), {"d0": [], "d1": []}

    def exchange(name, uplink):
        line.send(name, uplink)
        while select.select([line.master], [], [], 0)[0]:
            for address, downlink in unwrapper.feed(os.read(line.master, 4096)):
                inboxes[address].append(downlink)
                line.write(wrap(address, downlink))
        return [inboxes[name].pop(0) for _ in range(len(inboxes[name]))]

    with serve(broker, serial=line.link) as gateway, running(exchange, 2):
        wait_for_payloads(published, "status", 2, firmware="1.0")
        assert roll_out("--wait", 60)["updated"] == 2
        assert not gateway.event_log.incidents


def test_a_serial_line_that_takes_no_bytes_never_blocks_the_gateway(broker, serve, line, published):
    with serve(broker, serial=line.link) as gateway:
        (port,) = gateway._loop.sources.ports
        port.unwritten += bytes(1 << 17)
        line.send("a", *FakeSensor(OLD).frames("run", "run"))
        wait_for_payloads(published, "class", 2)
        line.send("b", FakeSensor(OLD).frame())
        wait_for_payloads(published, "class", device="b")
        assert 0 < len(port.unwritten) < 1 << 17


@pytest.mark.parametrize("delay_s", [0, 0.05], ids=["next uplink", "same uplink"])
@pytest.mark.parametrize("kind", ["the-things-stack", "chirpstack"])
def test_a_rollout_through_a_network_server_takes_six_downlinks(broker, serve, roll_out, published, kind, delay_s):
    name = "d0" if kind == "the-things-stack" else eui_of("d0")
    with (
        serve(broker, f'[[lorawan]]\nserver = "{kind}"') as gateway,
        network_server(broker.address, kind, delay_s) as server,
        running(lambda device, uplink: filter(None, [server.uplink(device, uplink)])),
    ):
        link = wait_for_payloads(published, "status", device=name, firmware="1.0", frames=1)[0]["downlinks"]
        assert (link["max_bytes"], link["per_day"]) == (222, 10 if kind == "the-things-stack" else None)
        result = roll_out("--wait", 60)
        assert (result["updated"], result["cost"]["downlinks"], server.faults) == (1, 6, [])
        assert (server.queued, len(server.sent["d0"]), gateway.event_log.incidents) == (6, 6, {})


@pytest.mark.slow
def test_the_allowance_is_kept_across_a_restart(broker, serve, roll_out, command):
    toml = '[[lorawan]]\nserver = "the-things-stack"\ndownlinks_per_day = 3'

    def is_out_of_allowance():
        return "allowance of 3" in str(command("orders", order)["devices"])

    with network_server(broker.address) as server:
        with serve(broker, toml) as gateway, running(lambda name, up: filter(None, [server.uplink(name, up, 9)])):
            order = roll_out()["order"]
            wait_until(is_out_of_allowance)
        with serve(broker, toml) as gateway, running(lambda name, up: filter(None, [server.uplink(name, up, 9)])):
            wait_until(lambda: gateway.event_log.frames > 10)
            assert is_out_of_allowance()
    assert ([len(each) for each in server.sent["d0"]], server.faults) == ([110, 115, 115], [])


@pytest.mark.slow
def test_a_rollout_survives_a_killed_gateway_and_a_broker_that_loses_its_data(
    broker, models, roll_out, command, tmp_path
):
    arguments = [sys.executable, "-m", "bitfleet", "gateway", models, "--broker", broker.url, "--metrics", "off"]
    environment = os.environ | {"STATE_DIRECTORY": str(tmp_path)}
    gateway = subprocess.Popen(arguments, env=environment)
    try:
        with on_mqtt(broker, 6, downlink_bytes=19) as nodes:
            order = roll_out()["order"]
            wait_until(lambda: any(node.updater.report.received > 600 for node in nodes))
            gateway.send_signal(signal.SIGKILL)
            broker.restart()
            assert command("orders")["orders"] == []
            gateway = subprocess.Popen(arguments, env=environment)
            wait_until(lambda: command("orders")["orders"])
            result = command("orders", order, "--wait", 90)
            assert (result["updated"], sum(each["canary"] for each in result["devices"].values())) == (6, 3)
            assert {version(node.updater.model) for node in nodes} == {version(NEW)}
    finally:
        gateway.kill()
        gateway.wait()


def test_a_broker_that_restarts_empty_gets_the_orders_back(broker, serve, command):
    with serve(broker):
        order = command("set", "*", "--heartbeat", 60)["order"]
        broker.restart()
        assert wait_until(lambda: command("orders")["orders"])[0]["order"] == order


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("set", "*"), "no setting is given"),
        (("set", "*", "--per-frame", 300), "--per-frame must be from 1 to 255"),
        (("set", "*", "--period", -1), "--period must be from 0"),
        (("sample", "*", "--windows", 0), "--windows must be from 1"),
        (("sample", "*", "-o", "raw.csv"), "ends in .bfr"),
        (("sample", "*", "--wait", -1), "--wait must be 0 or more"),
        (("orders", "--cancel"), "name an order"),
        (("orders", "0123abcd"), "there is no order"),
    ],
)
def test_a_mistake_is_named(command, arguments, cause):
    assert cause in command(*arguments, status=2)


def test_a_rollout_that_cannot_be_given_changes_no_file(new_broker, cli, models, monkeypatch):
    monkeypatch.setattr("bitfleet.ordering.session._ECHO_S", 0.3)
    broker = new_broker()
    (broker.folder / "acl").write_text("topic read #\n")
    broker.settings += f"acl_file {broker.folder}/acl\n"
    arguments = "rollout", models.parent / "new.bfm", "--models", models, "--broker", broker.start().url
    for more, cause in (
        ((), "its models are: m"),
        (("--name", "../m"), "cannot be a model's name"),
        (("--name", "m"), "`operator`"),
    ):
        assert cause in cli(*arguments, *more).stderr
    assert [each.version for each in bitfleet.models(models)] == [version(OLD)]


def test_a_reversal_that_cannot_be_given_changes_neither_the_file_nor_the_order(roll_out, command, models, monkeypatch):
    def refuse(_session, _order):
        raise bitfleet.BitfleetError("refused")

    order = roll_out()["order"]
    assert "has no version" in command("orders", order, "--reverse", "--models", models.parent, status=2)
    assert command("orders", order)["state"] == "waiting"
    monkeypatch.setattr("bitfleet.ordering.session.OrderSession.give", refuse)
    assert "refused" in command("orders", order, "--reverse", "--models", models, status=2)
    assert bitfleet.models(models)[0].version == version(NEW)


@pytest.mark.parametrize(
    ("other", "cause"), [({"channels": 2}, "1 channels, and the model 2"), ({"rate_hz": 100}, "samples at 50 Hz")]
)
def test_a_model_that_no_board_can_take_is_refused_before_it_is_stored(roll_out, command, models, other, cause):
    blob.save(random_model(3, **{"channels": 1} | other), models.parent / "new.bfm")
    assert cause in roll_out(status=2)
    assert ([each.version for each in bitfleet.models(models)], command("orders")["orders"]) == ([version(OLD)], [])


@pytest.mark.parametrize("current", [blob.pack(random_model(3, channels=2)), b"damaged"], ids=["unfit", "damaged"])
def test_a_rollout_mends_a_folder_whose_current_version_no_board_can_take(roll_out, models, current):
    versions.replace(models / "m.bfm", current)
    roll_out()
    assert (models / "m.bfm").read_bytes() == blob.pack(NEW)
