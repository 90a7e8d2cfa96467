"""Each window is stored exactly once, whatever is killed, restarted or full. The processes are real."""

import base64
import json
import os
import pty
import signal
import subprocess
import threading
import tty
from datetime import UTC, datetime

import numpy as np
import psycopg
import pytest
from brokers import NO_LOSS, wait_until
from consoles import ConsoleProcess, FakeGateway, eventually, minutes_ago, webhook
from models import random_model

import bitfleet
from bitfleet._edge.link.client import connected
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.envelope import wrap
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame
from bitfleet.launch import running_gateway

MODEL = random_model(1)
CODEC = PayloadCodec(MODEL)
START = minutes_ago(120)


@pytest.fixture
def broker(new_broker):
    """A broker that keeps its sessions when it restarts, as the one in deploy/ does."""
    mosquitto = new_broker()
    mosquitto.settings = f"allow_anonymous true\n{NO_LOSS}persistence true\npersistence_location {mosquitto.folder}/\n"
    return mosquitto.start()


@pytest.fixture
def start(tmp_path, broker, stack):
    def start_console(store, *settings, **options):
        console = ConsoleProcess(tmp_path, broker, store, *settings, **options)
        stack.callback(console.kill)
        return console.start()

    return start_console


@pytest.fixture
def model_file(tmp_path):
    bitfleet.save(MODEL, tmp_path / "m.bfm")
    return tmp_path / "m.bfm"


def publish(broker, messages):
    with connected(broker.address) as client:
        for pending in [client.publish(topic, payload, 1) for topic, payload in messages]:
            pending.wait_for_publish(60)


def results(first, count):
    """A result for each of ten devices in turn."""
    messages = []
    gateway = FakeGateway(lambda *message: messages.append(message))
    for number in range(first, first + count):
        gateway.result(f"d{number % 10}", START + number // 10, seq=number // 10)
    return messages


def frame(seq):
    return pack_frame(Frame(FrameKind.BITS, CODEC.encoder_id, seq, seq.to_bytes(4, "little")))


def test_codes_from_mqtt_serial_and_lorawan_are_kept_with_the_gateways_defaults(serve, broker, model_file, tmp_path):
    console, (master, slave) = serve(), pty.openpty()
    tty.setraw(slave)
    (config := tmp_path / "gateway.toml").write_text('spool = "."\n[[lorawan]]\nserver = "chirpstack"')
    options = {"config": config, "broker": broker.url, "serial": os.ttyname(slave), "metrics": "off"}
    features = np.arange(MODEL.encoder.n_features, dtype="<i2")[None]
    with bitfleet.gateway(model_file, **options).running() as gateway:
        wait_until(lambda: gateway.online.is_set() and not gateway.gauges().problems)
        broker.publish("bitfleet/wifi/up", *map(frame, range(5)))
        broker.publish(
            "bitfleet/rich/up", pack_frame(Frame(FrameKind.FEATURES, CODEC.encoder_id, 0, features.tobytes()))
        )
        os.write(master, b"".join(wrap("wired", frame(seq)) for seq in range(5)))
        uplink = {"deviceInfo": {"devEui": "70b3d57ed0000002"}, "time": datetime.now(UTC).isoformat()}
        uplinks = [json.dumps(uplink | {"data": base64.b64encode(frame(seq)).decode()}) for seq in range(5)]
        broker.publish("application/1/device/70b3d57ed0000002/event/up", *uplinks)
        wait_until(lambda: console.api.get("/api/history").json()["windows"] == 16)
    os.close(master)
    os.close(slave)
    expected = {(device, f"{seq:02x}000000") for device in ("wifi", "wired", "70b3d57ed0000002") for seq in range(5)}
    detail = bitfleet.history(store=console.config.store, detail=True).detail
    assert {(each.device, each.code) for each in detail} == {
        *expected,
        ("rich", MODEL.encoder.codes(features).tobytes().hex()),
    }
    assert "online" in [event["kind"] for event in console.api.get("/api/events?device=wired").json()["events"]]


def test_kill_9_and_a_brokers_restart_leave_each_window_stored_once(start, store, broker):
    console = start(store, "commit_s = 0.05\nkeep.megabytes = 1")  # so small a store is merged often
    for turn in range(3):
        publisher = threading.Thread(target=publish, args=(broker, results(3000 * turn, 3000)))
        publisher.start()
        wait_until(lambda: console.windows() > 3000 * turn)  # noqa: B023
        if turn == 1:
            publisher.join()
            broker.restart()
        else:
            console.kill()
            publisher.join()
            console.start()
    publish(broker, results(8000, 1001))
    eventually(lambda: console.windows() >= 9001)
    console.process.terminate()
    assert console.process.wait() == 0
    history = bitfleet.history(store=store, detail=True)
    assert history.windows == len(history.detail) == len({(each.device, each.seq) for each in history.detail}) == 9001
    assert sum(total.seconds for total in history.totals) == 9001


def test_nothing_is_acknowledged_before_its_commit_and_a_state_does_not_wait_for_one(start, broker, tmp_path):
    console = start(tmp_path / "store", "commit_s = 60")
    gateway = FakeGateway(broker.publish)
    gateway.windows("cow", START, 9, step=1)
    gateway.state("cow", START, "grazing")
    wait_until(lambda: "grazing" in console.api.get("/").text)
    assert console.windows() == 0
    console.kill()
    (tmp_path / "console.toml").write_text("commit_s = 0.05")
    console.start()
    wait_until(lambda: console.windows() == 9)


@pytest.mark.slow
def test_results_that_a_killed_gateway_publishes_again_are_stored_once(start, broker, model_file, tmp_path):
    console, arguments = start(tmp_path / "store"), [model_file, "--broker", broker.url, "--metrics", "off"]
    with broker.listen("bitfleet/+/class/+") as published:
        for turn in range(3):
            with running_gateway(arguments, tmp_path) as gateway:
                frames = [(f"bitfleet/d{n % 2}/up", frame(n // 2)) for n in range(6000 * turn, 6000 * (turn + 1))]
                gateway.send_signal(signal.SIGSTOP)  # so that it is killed in the midst of a backlog
                publish(broker, frames)
                gateway.send_signal(signal.SIGCONT)
                wait_until(lambda: len(published) > 6000 * turn + 1500)  # noqa: B023
                gateway.kill()
        with running_gateway(arguments, tmp_path):
            wait_until(
                lambda: (
                    len({tuple(json.loads(m.payload)[k] for k in ("device", "seq")) for m in published[:]}) == 18_000
                )
            )
    assert len(published) > 18_000, "no result was published twice, so this shows nothing"
    FakeGateway(broker.publish).result("last", minutes_ago(0))
    wait_until(lambda: "last" in console.api.get("/api/history").text)
    assert console.windows() == 18_001


def test_a_full_disk_loses_nothing_and_is_told_of(start, broker, tmp_path, need, stack):
    if os.geteuid() or subprocess.run([need("unshare"), "--mount", "true"], check=False).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("a small disk needs root's right to mount")
    (disk := tmp_path / "disk").mkdir()
    command = ["unshare", "--mount", "sh", "-ec", f"mount -t tmpfs -o size=6m tmpfs {disk}; echo; read -r _"]
    holder = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    holder.stdout.readline()
    enter, receiver = [need("nsenter"), f"--mount=/proc/{holder.pid}/ns/mnt", "--wd=."], stack.enter_context(webhook())
    console = start(disk, f'commit_s = 0.05\n[[notify]]\nurl = "{receiver.url}"', wrapper=enter)
    console.api.post("/api/rules", json={"kind": "console"}).raise_for_status()
    publish(broker, results(0, 500))
    wait_until(lambda: console.windows() == 500)
    subprocess.run([*enter, "dd", "if=/dev/zero", f"of={disk}/filler"], check=False, capture_output=True)
    publish(broker, results(500, 3000))
    wait_until(lambda: receiver.taken)
    assert "disk is full" in receiver.taken[0]["message"]
    assert "disk is full" in console.api.get("/").text
    assert console.windows() == 500
    console.kill()
    console.start()
    eventually(lambda: "disk is full" in console.api.get("/api/status").text)
    subprocess.run([*enter, "rm", f"{disk}/filler"], check=True)
    eventually(lambda: console.windows() == 3500 and not console.api.get("/api/status").json()["problems"])


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
def test_results_wait_while_postgresql_is_away(serve, store, broker, postgresql):
    console, name = serve(store=store), store.rpartition("/")[2]
    console.api.get("/").raise_for_status()
    with psycopg.connect(f"{postgresql}/template1", autocommit=True) as server:
        server.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        server.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
        publish(broker, results(0, 1500))
        wait_until(lambda: "new results wait in the broker" in console.api.get("/").text)
        refused = console.api.get("/api/history")
        assert (refused.status_code, "s3cret" in refused.text) == (503, False)
        server.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    eventually(lambda: console.api.get("/api/history").json()["windows"] == 1500)


def test_a_broker_that_speaks_only_mqtt_3_with_a_small_window_does_not_wait_for_commits(start, broker, tmp_path):
    broker.restart("allow_anonymous true\nmax_inflight_messages 20\n")
    console = start(tmp_path / "store", 'commit_s = 60\nbroker.protocol = "3.1.1"')
    publish(broker, results(0, 500))
    wait_until(lambda: console.windows() > 480, seconds=30)
