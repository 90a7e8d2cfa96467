"""TLS, passwords, protocol versions, and the broker settings that deploy/ ships."""

import base64
import json
import socket
import ssl
import subprocess
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from brokers import free_port, wait_until
from rigs import FakeSensor, payloads, wait_for_payloads

from bitfleet._edge.errors import BitfleetError
from bitfleet._edge.link.broker import Broker, Login
from bitfleet._edge.link.client import connected

DEPLOY = Path(__file__).parent.parent.parent / "deploy"
COMMANDERS = "operator", "console"
# The last two are devices whose names are levels of the gateways' own topics.
BYSTANDERS = "a", "viewer", "homeassistant", "chirpstack", "chirpstack-gateway-bridge", "_gateway", "orders"


@pytest.fixture(scope="module")
def certificates(need, tmp_path_factory):
    """A folder of self-signed certificates that are valid only for 127.0.0.1."""
    folder = tmp_path_factory.mktemp("certificates")
    for name in "server", "client":
        options = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name}"
        files = f"-addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
        subprocess.run([need("openssl"), *options.split(), *files.split()], cwd=folder, check=True, capture_output=True)
    return folder


def stays_offline_with_problem(serve, url, toml, problem):
    with serve(url, toml, online=False) as gateway:
        wait_until(lambda: problem in str(gateway.gauges().problems), problem, seconds=30)
        return not gateway.online.is_set()


def test_tls_is_verified_and_a_client_certificate_logs_in(new_broker, serve, certificates):
    files = {name: certificates / name for name in ("server.crt", "server.key", "client.crt", "client.key")}
    broker = new_broker(
        "certfile {}\nkeyfile {}\ncafile {}\nrequire_certificate true\nuse_identity_as_username true\n".format(
            *files.values()
        )
    ).start()
    url = f"mqtts://127.0.0.1:{broker.port}"
    identity = f'[broker]\ncert_file = "{files["client.crt"]}"\nkey_file = "{files["client.key"]}"\n'
    trusting = f'{identity}ca_file = "{files["server.crt"]}"'
    assert stays_offline_with_problem(serve, url, identity, "certificate verify failed")
    assert stays_offline_with_problem(serve, f"mqtts://localhost:{broker.port}", trusting, "Hostname mismatch")
    broker.address = Broker.parse(url, Login(None, None, files["server.crt"], files["client.crt"], files["client.key"]))
    with serve(url, trusting), broker.listen("#") as published:
        broker.publish("bitfleet/a/up", *FakeSensor().frames(*["run"] * 600))
        assert len(wait_for_payloads(published, "class", 600)) == 600


@pytest.fixture
def strict_x509_by_default(monkeypatch):
    """Gives any Python the default that came with 3.13."""
    create = ssl.create_default_context

    def create_strict(*arguments, **keywords):
        context = create(*arguments, **keywords)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict)


@pytest.mark.usefixtures("strict_x509_by_default")
def test_an_authority_made_by_mosquittos_guide_is_trusted_and_still_verified(new_broker, need, tmp_path, certificates):
    for command in (
        "req -new -x509 -days 2 -extensions v3_ca -keyout ca.key -out ca.crt -nodes -subj /CN=authority",
        "genrsa -out server.key 2048",
        "req -out server.csr -key server.key -new -subj /CN=localhost",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt -days 2",
    ):
        subprocess.run([need("openssl"), *command.split()], cwd=tmp_path, check=True, capture_output=True)
    broker = new_broker(
        f"allow_anonymous true\ncertfile {tmp_path}/server.crt\nkeyfile {tmp_path}/server.key\n"
    ).start()

    def connect(host, authority):
        with connected(Broker(host, broker.port, True, Login(ca_file=authority))) as client:
            return client.is_connected()

    assert connect("localhost", tmp_path / "ca.crt")
    with pytest.raises(BitfleetError, match="IP address mismatch"):
        connect("127.0.0.1", tmp_path / "ca.crt")
    with pytest.raises(BitfleetError, match="unable to get local issuer"):
        connect("localhost", certificates / "server.crt")


@pytest.fixture
def deployed_broker(new_broker, need):
    """mosquitto with the settings and the ACL of deploy/, in a folder and on a loopback port of its own."""
    broker = new_broker()
    folder, settings = broker.folder, (DEPLOY / "mosquitto" / "bitfleet.conf").read_text()
    (folder / "bitfleet.acl").write_text((DEPLOY / "mosquitto" / "bitfleet.acl").read_text())
    users = "gateway", "witness", *COMMANDERS, *BYSTANDERS
    (folder / "bitfleet.passwd").write_text("".join(f"{user}:{user}-secret\n" for user in users))
    subprocess.run([need("mosquitto_passwd"), "-U", folder / "bitfleet.passwd"], check=True, capture_output=True)
    settings = settings.replace("/etc/mosquitto", str(folder)).replace("listener 1883 127.0.0.1", "")
    broker.settings = f"{settings}persistence_location {folder}/\n"
    return broker


def log_in(broker, user):
    broker.address = Broker.parse(broker.url, Login(user, user and f"{user}-secret"))
    return broker


def test_the_shipped_acl_refuses_strangers_and_limits_a_device_to_its_own_topic(
    deployed_broker, serve, tmp_path, caplog
):
    deployed_broker.start()
    with pytest.raises(BitfleetError, match="Not authorized"):
        deployed_broker.publish("bitfleet/a/up", b"")
    toml = '[broker]\nusername = "gateway"\npassword_file = "password"'
    (tmp_path / "password").write_text("wrong-secret\n")
    assert stays_offline_with_problem(serve, deployed_broker, toml, "refused the connection: Not authorized")
    (tmp_path / "password").write_text("gateway-secret\n")
    with serve(deployed_broker, toml), log_in(deployed_broker, "viewer").listen("bitfleet/#") as published:
        deployed_broker.publish("bitfleet/viewer2/up", FakeSensor().frame())
        for topic in "bitfleet/b/up", "bitfleet/a/class/m", "bitfleet/_gateway/g/forget", "bitfleet/a/up":
            log_in(deployed_broker, "a").publish(topic, FakeSensor().frame())
        wait_for_payloads(published, "status")
        topics = {
            message.topic for message in published if not message.topic.endswith(("/mark", "/claim", "/_gateway/up"))
        }
    assert topics == {"bitfleet/_gateway/g/status", "bitfleet/a/up", "bitfleet/a/class/m", "bitfleet/a/status"}
    assert [result["device"] for result in payloads(published, "class")] == ["a"]
    assert "secret" not in caplog.text


@pytest.fixture
def gateway_login(monkeypatch):
    monkeypatch.setenv("BITFLEET_USERNAME", "gateway")
    monkeypatch.setenv("BITFLEET_PASSWORD", "gateway-secret")


@pytest.mark.usefixtures("gateway_login")
def test_the_shipped_acl_lets_chirpstacks_uplinks_reach_the_gateway(deployed_broker, serve):
    uplink = {"deviceInfo": {"devEui": "70b3d57ed0000002"}, "data": base64.b64encode(FakeSensor().frame()).decode()}
    with (
        serve(deployed_broker.start(), '[[lorawan]]\nserver = "chirpstack"'),
        log_in(deployed_broker, "viewer").listen("bitfleet/#") as published,
    ):
        topic = "application/17/device/70b3d57ed0000002/event/up"
        log_in(deployed_broker, "chirpstack").publish(topic, json.dumps(uplink))
        wait_for_payloads(published, "class", device="70b3d57ed0000002")


@pytest.mark.parametrize(
    ("writer", "topic", "reader"),
    [
        ("chirpstack-gateway-bridge", "eu868/gateway/0102/event/up", "chirpstack"),
        ("chirpstack-gateway-bridge", "us915_0/gateway/0102/state/conn", "chirpstack"),
        ("chirpstack", "eu868/gateway/0102/command/down", "chirpstack-gateway-bridge"),
        ("chirpstack", "application/17/device/0304/event/up", "gateway"),
        ("chirpstack", "application/17/device/0304/event/txack", "gateway"),
        ("chirpstack", "application/17/device/0304/event/log", "gateway"),
        ("gateway", "application/17/device/0304/command/down", "chirpstack"),
        ("gateway", "bitfleet/b/frame", "viewer"),
        ("gateway", "bitfleet/_gateway/other/status", "gateway"),
    ],
)
def test_the_shipped_acl_passes_each_services_topics_and_hides_them_from_devices(
    deployed_broker, writer, topic, reader
):
    with (
        log_in(deployed_broker.start(), reader).listen("#") as received,
        log_in(deployed_broker, "a").listen("#") as overheard,
    ):
        deployed_broker.publish(topic, b"from a device")
        log_in(deployed_broker, writer).publish(topic, b"genuine")
        log_in(deployed_broker, "a").publish("bitfleet/a/up", b"last")
        wait_until(lambda: received and overheard, topic, seconds=10)
    assert (received[0].payload, overheard[0].payload) == (b"genuine", b"last")


def test_under_the_shipped_acl_only_an_operator_and_the_console_give_orders_and_only_the_gateway_sends_downlinks(
    deployed_broker,
):
    order, progress = "bitfleet/_gateway/orders/0123abcd", "bitfleet/_gateway/g/progress/0123abcd/0"
    downlinks = ["bitfleet/a/down", "application/17/device/0304/command/down", "v3/app/devices/pump/down/push"]
    (acl := deployed_broker.folder / "bitfleet.acl").write_text(f"{acl.read_text()}user witness\ntopic read #\n")
    with log_in(deployed_broker.start(), "witness").listen("#") as seen:
        for user in *BYSTANDERS, *COMMANDERS, "gateway":
            with connected(log_in(deployed_broker, user).address) as client:
                for topic in order, progress, *downlinks, f"bitfleet/{user}/down":
                    client.publish(topic, user, 1).wait_for_publish(60)
        wait_until(lambda: seen and seen[-1].topic == "bitfleet/gateway/down", seconds=10)
    allowed = {(message.payload.decode(), message.topic) for message in seen if message.payload != b"gateway"}
    assert allowed == {(user, order) for user in COMMANDERS}
    assert {message.topic for message in seen} >= {*downlinks, progress}


def test_the_gateway_may_read_the_count_of_drops_and_uplinks_that_a_bridge_copies(deployed_broker, broker):
    broker.publish("v3/app@ttn/devices/pump/up", b"{}", retain=True)
    deployed_broker.settings += f"sys_interval 1\nconnection ttn\naddress 127.0.0.1:{broker.port}\ntopic v3/# in\n"
    wanted = {"v3/app@ttn/devices/pump/up", "$SYS/broker/publish/messages/dropped"}
    with log_in(deployed_broker.start(), "gateway").listen("v3/#", "$SYS/#") as received:
        wait_until(lambda: len(received) >= len(wanted), wanted, seconds=10)
    assert {message.topic for message in received} == wanted


@pytest.fixture
def listeners(deployed_broker, certificates):
    """Starts the deployed broker with both network listeners, on loopback. Gives a login's address on either."""
    ports = {"devices": free_port(), "remote": free_port()}
    for name, shipped_port in ("devices", 8883), ("remote", 8884):
        settings = (DEPLOY / "mosquitto" / f"{name}.conf").read_text()
        settings = settings.replace(f"listener {shipped_port}", f"listener {ports[name]} 127.0.0.1")
        settings = settings.replace("/etc/mosquitto/certs", str(certificates))
        deployed_broker.settings += settings.replace("remote-clients.crt", "client.crt")
    deployed_broker.start()

    def address(listener, user, certificate=None):
        files = [certificates / f"{certificate}.{kind}" for kind in ("crt", "key")] if certificate else []
        return Broker(
            "127.0.0.1", ports[listener], True, Login(user, f"{user}-secret", certificates / "server.crt", *files)
        )

    return address


@pytest.mark.usefixtures("gateway_login")
def test_a_remote_gateway_and_commands_share_a_login_and_no_device_takes_the_gateways_client_id(listeners, serve):
    remote, published = listeners("remote", "gateway", "client"), []
    toml = "\n".join(f'broker.{key} = "{getattr(remote.login, key)}"' for key in ("ca_file", "cert_file", "key_file"))
    with (
        serve(str(remote), toml) as gateway,
        connected(remote, subscribe=["bitfleet/+/class/+"], on_message=published.append),
        connected(remote) as simulator,
        connected(listeners("devices", "a"), client_id=f"{gateway.config.session}-frames") as device,
    ):
        simulator.publish("bitfleet/b/up", FakeSensor().frame(), 1)
        device.publish("bitfleet/a/up", FakeSensor().frame(), 1)
        assert {result["device"] for result in wait_for_payloads(published, "class", 2)} == {"a", "b"}
        assert gateway.event_log.incidents == {}


def test_the_remote_listener_needs_both_a_listed_certificate_and_a_password(listeners):
    for stranger in listeners("remote", "a"), listeners("remote", "a", certificate="server"):
        with pytest.raises(BitfleetError, match="may need a client certificate"), connected(stranger):
            pass
    remote = listeners("remote", "gateway", "client")
    wrong = replace(remote, login=replace(remote.login, password="wrong"))
    with pytest.raises(BitfleetError, match="Not authorized"), connected(wrong):
        pass


def test_commands_that_evict_each_other_on_the_listener_for_devices_say_so(listeners, caplog):
    with connected(listeners("devices", "viewer")), connected(listeners("devices", "viewer")):
        assert not caplog.text
        wait_until(lambda: "one connection for each login" in caplog.text, "the warning", seconds=30)


@pytest.mark.parametrize("unacceptable_version", [b"\x20\x02\x00\x01", b""], ids=["rejects MQTT 5", "ignores MQTT 5"])
def test_an_mqtt_3_broker_that_refuses_the_subscription_is_reported(serve, caplog, monkeypatch, unacceptable_version):
    monkeypatch.setattr("bitfleet._edge.service.connection._MQTT_5_TIMEOUT_S", 0.3)

    def answer(listener):
        while True:
            with listener.accept()[0] as peer:
                if b"MQTT\x05" in peer.recv(999):
                    peer.sendall(unacceptable_version)
                    peer.recv(999)
                    continue
                peer.sendall(b"\x20\x02\x00\x00")
                request = peer.recv(999)
                packet_id = request[2:4] if request[1] < 128 else request[3:5]
                peer.sendall(b"\x90\x03" + packet_id + b"\x80")  # SUBACK: failure
                return peer.recv(999)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, args=[listener], daemon=True).start()
        with serve(f"mqtt://127.0.0.1:{listener.getsockname()[1]}", online=False) as gateway:
            wait_until(lambda: "refused the subscription to bitfleet/_gateway/g/claim" in caplog.text)
            assert not gateway.online.is_set()


def test_the_manuals_settings_pass_the_check(cli, models, tmp_path):
    manual = (DEPLOY.parent / "docs" / "gateway.md").read_text()
    (tmp_path / "gateway.toml").write_text(manual.split("```toml\n")[1].split("```")[0])
    for name in "password", "api-key":
        (tmp_path / name).write_text("secret")
    assert "is valid" in cli("gateway", "--config", tmp_path / "gateway.toml", "--check").stdout


def test_the_shipped_settings_pass_the_check(cli, models, tmp_path):
    (tmp_path / "gateway.toml").write_text((DEPLOY / "gateway.toml").read_text())
    (tmp_path / "password").write_text("secret")
    assert "model 'm'" in cli("gateway", "--config", tmp_path / "gateway.toml", "--check").stdout
