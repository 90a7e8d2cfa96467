"""Home Assistant's real core, with a real broker and gateway."""

import json
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from brokers import wait_until
from models import random_model, random_windows
from version_2 import random_check

import bitfleet
from bitfleet.launch import child_process, log_tail

pytestmark = pytest.mark.slow

# Home Assistant installs the last two itself, when it sets up the integration.
REQUIREMENTS = "homeassistant==2026.12.4", "aiohasupervisor==0.11.0", "paho-mqtt==2.1.0"


def model_and_windows():
    """A model with a sensor check, a sound window for each class, and a faulty one."""
    model = random_model(1, classes=("at rest", "unknown", 'é "/"', "run"))
    check = random_check(np.random.default_rng(0), model.encoder)
    model = replace(model, encoder=replace(model.encoder, sensor_check=check))
    codes = model.encode(windows := random_windows(model, 2000))
    faults, labels = model.faults(codes), model.predict(windows)
    sound = {label: windows[(labels == label) & (faults == 0)][0] for label in model.classes}
    return model, sound, windows[faults > 0][0], model.fault_text(faults[faults > 0][0])


def test_it_discovers_the_sensors_and_shows_states_faults_and_batteries(other_python, broker, tmp_path):
    model, sound, faulty, fault_text = model_and_windows()
    bitfleet.save(model, tmp_path / "pump.bfm")
    (tmp_path / "gateway.toml").write_text('models = ["pump.bfm"]\nspool = "."\noutput.home_assistant = true')
    command = other_python("3.14", *REQUIREMENTS), Path(__file__).with_name("home_assistant_core.py"), tmp_path
    entities, log = tmp_path / "entities.json", tmp_path / "home-assistant.log"

    def shows(name, state):
        """Wait for an entity to have this state, and give its attributes."""

        def attributes():
            assert home_assistant.poll() is None, log_tail(log)
            entity = json.loads(entities.read_text()).get(f"well 1/{name}", {}) if entities.exists() else {}
            return entity.get("state") == state and entity["attributes"]

        return wait_until(attributes, f"{name} to be {state}")

    def send(window, count=20):
        device.feed(np.concatenate([window] * count))
        device.flush()

    with ExitStack() as stack:
        gateway = bitfleet.gateway(config=tmp_path / "gateway.toml", broker=broker.url, metrics="off")
        serving = stack.enter_context(ExitStack())
        assert serving.enter_context(gateway.running()).online.wait(60)
        device = bitfleet.Device(model, stack.enter_context(bitfleet.mqtt_carrier(broker.url)).connect("well 1"))
        device.set_battery(87)
        send(sound["run"])
        home_assistant = stack.enter_context(child_process([*command, str(broker.port)], log))
        assert shows("pump", "run")["problem"] is None
        attributes = shows("Battery", "87")
        assert (attributes["device_class"], attributes["unit_of_measurement"]) == ("battery", "%")

        for label, shown in ("at rest", "at rest"), ("unknown", "(unknown)"), ('é "/"', 'é "/"'):
            send(sound[label])
            shows("pump", shown)
        send(faulty)
        wait_until(lambda: fault_text in (shows("pump", "unfamiliar")["problem"] or ""), "the fault")
        device.set_battery(15)
        send(sound["run"], 40)
        wait_until(lambda: shows("pump", "run")["problem"] is None, "the fault to end")
        shows("Battery", "15")

        serving.close()
        shows("pump", "unavailable")
    assert not [line for line in log.read_text().splitlines() if line.startswith(("WARNING", "ERROR"))]
