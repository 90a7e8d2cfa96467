"""From noticing something new to a better encoder on the devices, with a real broker, gateway and trainer."""

import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
from consoles import eventually

import bitfleet

RATE_HZ, WINDOW = 200, 32
# Each has its radians in a sample, its amplitude, and the direction of gravity.
MOTIONS = {"rest": (0.2, 0.1, [0, 0, 1]), "walk": (0.6, 0.5, [0, 0, 1]), "roll": (0.3, 0.5, [0.7, -0.7, 0])}


def windows_of(motion, count, random):
    step, amplitude, gravity = MOTIONS[motion]
    phases = np.arange(WINDOW)[:, None] * step * random.uniform(0.9, 1.1, (count, 1, 1))
    waves = amplitude * np.sin(phases + random.uniform(0, 6, (count, 1, 3)))
    return waves + random.normal(gravity, 0.05, waves.shape)


@contextmanager
def worn(model, broker, motions):
    """Devices that measure in real time. Each does what `motions` has for its name at that moment."""
    stopping, random = threading.Event(), np.random.default_rng(1)
    with bitfleet.mqtt_carrier(broker.url) as transport:
        devices = {name: bitfleet.Device(model, transport.connect(name), firmware="1.0") for name in motions}

        def run():
            due = time.monotonic()
            while not stopping.wait((due := due + WINDOW / RATE_HZ) - time.monotonic()):
                for name, device in devices.items():
                    device.feed(windows_of(motions[name], 1, random)[0])

        (thread := threading.Thread(target=run)).start()
        try:
            yield devices
        finally:
            stopping.set()
            thread.join()


@pytest.mark.slow
def test_notice_sample_label_export_train_and_roll_out(serve, broker, cli, tmp_path, stack):
    (models := tmp_path / "models").mkdir()
    known, exported, retrained = tmp_path / "known.npz", tmp_path / "samples.npz", tmp_path / "new.bfm"
    windows = np.concatenate([windows_of(motion, 150, np.random.default_rng(0)) for motion in ("rest", "walk")])
    np.savez(known, X=windows, y=np.repeat(["rest", "walk"], 150), rate_hz=RATE_HZ, hop=WINDOW, channels=list("xyz"))
    assert cli("train", known, "-o", models / "m.bfm", "--no-sensor-check").exit_code == 0
    (config := tmp_path / "gateway.toml").write_text('spool = "."')
    gateway = stack.enter_context(bitfleet.gateway(models, config=config, broker=broker.url, metrics="off").running())
    api, first = serve(models=models).api, bitfleet.load(models / "m.bfm")
    assert gateway.online.wait(60)
    devices = stack.enter_context(worn(first, broker, motions := {"cow-1": "walk", "cow-2": "rest"}))

    def get(path, **query):
        return api.get(f"/api/{path}", params=query).json()

    def post(path, **body):
        return api.post(f"/api/{path}", json=body).raise_for_status().json()

    def reaches(order_id, state):
        order = eventually(lambda: (each := get("order", id=order_id))["state"] in (state, "halted") and each)
        assert (order["state"], order["counts"]["updated"]) == (state, len(order["progress"])), order

    eventually(lambda: get("versions")["firmware"] == [{"version": "1.0", "devices": 2}])
    post("wishes", device="cow-1", windows=30)
    motions["cow-1"] = "roll"
    (episode,) = eventually(lambda: get("episodes")["groups"])[0]["episodes"]
    post("annotations", stretches=[{"device": episode["device"], "start": episode["start"]}], label="roll")
    eventually(lambda: get("samples")["total"] == 30)
    assert get("samples")["shapes"][0]["labels"] == {"roll": 30}

    exported.write_bytes(api.get("/api/samples/export").content)
    assert "Read 30 " in cli("check-sensor", models / "m.bfm", exported).stderr
    assert (trained := cli("train", known, exported, "-o", retrained)).exit_code == 0, trained.stderr
    version = api.post("/api/models/upload?model=m", content=retrained.read_bytes()).json()["version"]
    rollout = post("orders", kind="rollout", devices="cow-*", model="m", version=version, canaries=1)["id"]
    reaches(rollout, "done")
    assert [set(device.model.classes) for device in devices.values()] == [set(MOTIONS)] * 2
    eventually(lambda: get("device", device="cow-1")["models"][0]["label"] == "roll")
    eventually(lambda: get("versions")["models"] == [{"model": "m", "version": version, "devices": 2}])

    api.put(f"/api/orders/{rollout}", json={"state": "reversed"}).raise_for_status()
    reaches(rollout, "reversed")
    reaches(post("orders", kind="settings", devices="cow-2", per_frame=2)["id"], "done")
    assert [(device.model.classes, device.policy.per_frame) for device in devices.values()] == [
        (first.classes, 1),
        (first.classes, 2),
    ]
