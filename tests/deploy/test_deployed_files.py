"""The unit, the scripts and the containers' files, as far as they can be checked without systemd or Docker."""

import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from brokers import free_port

from bitfleet._console.config import Config as ConsoleConfig
from bitfleet._edge.link.broker import Broker, Login
from bitfleet._gateway.config import Config
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.outputs.metrics import Gauges, MetricsServer

PROJECT = Path(__file__).parent.parent.parent
DEPLOY = PROJECT / "deploy"
UNIT = (DEPLOY / "bitfleet.service").read_text()
SERVICES = yaml.safe_load((DEPLOY / "container" / "compose.yaml").read_text())["services"]


def unit_values(key):
    return " ".join(re.findall(f"^{key}=(.*)", UNIT, re.MULTILINE)).split()


@pytest.mark.parametrize("name", ["bitfleet.service", "bitfleet-console.service"])
def test_each_systemd_unit_passes_systemd_analyze(need, tmp_path, name):
    (tmp_path / name).write_text(
        (DEPLOY / name).read_text().replace("/opt/bitfleet/current/bin/bitfleet", need("true"))
    )
    command = [need("systemd-analyze"), "verify", "--recursive-errors=no", tmp_path / name]
    completed = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (completed.returncode, completed.stderr) == (0, "")


def test_the_unit_loads_the_driver_of_each_usb_adapter_that_it_allows():
    for group, module in ("char-ttyUSB", "usbserial"), ("char-ttyACM", "cdc_acm"):
        assert group in unit_values("DeviceAllow")
        assert f"modprobe@{module}.service" in set(unit_values("Wants")) & set(unit_values("After"))


def test_the_scripts_pass_shellcheck(need):
    command = [need("shellcheck"), "--external-sources", *DEPLOY.rglob("*.sh")]
    completed = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, check=False)
    assert (completed.returncode, completed.stdout) == (0, "")


def test_the_unit_and_the_container_keep_the_spools_folder_and_have_a_temporary_one():
    spool, gateway = Config.read(DEPLOY / "gateway.toml").spool, SERVICES["gateway"]
    assert [Path("/var/lib", name) for name in unit_values("StateDirectory")] == [spool]
    assert unit_values("PrivateTmp") == ["yes"]
    assert f"gateway:{spool}" in gateway["volumes"]
    assert [mount.split(":")[0] for mount in gateway["tmpfs"]] == ["/tmp"]


def test_the_gateways_container_reaches_the_broker_by_name_on_a_port_that_is_not_published():
    gateway = SERVICES["gateway"]
    broker = Broker.parse(gateway["command"][gateway["command"].index("--broker") + 1], Login())
    assert "network_mode" not in gateway
    assert f"listener {broker.port}" in (DEPLOY / "container" / "mosquitto.conf").read_text().splitlines()
    assert not any(port.endswith(f":{broker.port}") for port in SERVICES[broker.host]["ports"])


def test_the_consoles_container_keeps_its_store_and_is_published_on_loopback_only():
    config, console = ConsoleConfig.read(DEPLOY / "container" / "console.toml"), SERVICES["console"]
    assert f"console:{Path(config.store).parent}" in console["volumes"]
    assert console["ports"] == [f"{config.url.removeprefix('http://')}:{config.address()[1]}"]
    assert ",".join(config.broker.url) in SERVICES["gateway"]["command"]
    links = [path.name for path in (PROJECT / "bitfleet").iterdir() if path.is_symlink()]
    assert all(f"COPY {link[1:]} " in (DEPLOY / "container" / "Dockerfile").read_text() for link in links)


def test_the_default_metrics_port_is_clear_of_mosquitto_of_exporters_and_of_outgoing_connections():
    assert 10_000 < Config().metrics_address()[1] < 32_768


@pytest.mark.parametrize("problems", [[], ["the broker is away"]])
def test_the_containers_health_check_asks_the_port_in_the_settings(tmp_path, problems):
    port, settings = free_port(), tmp_path / "gateway.toml"
    settings.write_text(f'metrics = ":{port}"')
    with closing(
        MetricsServer(("127.0.0.1", port), EventLog(), lambda: Gauges(problems, *[0] * (len(Gauges._fields) - 1)))
    ):
        command = [sys.executable, DEPLOY / "container" / "health.py", settings]
        completed = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (completed.returncode, completed.stderr) == (len(problems), "")


def test_the_containers_health_check_says_in_one_line_that_nothing_answers(tmp_path):
    (settings := tmp_path / "gateway.toml").write_text(f'metrics = "127.0.0.1:{free_port()}"')
    command = [sys.executable, DEPLOY / "container" / "health.py", settings]
    completed = subprocess.run(command, capture_output=True, text=True, check=False)
    assert completed.returncode == 1
    assert re.fullmatch("the gateway does not answer at .*refused\n", completed.stderr)
