"""Giving and following orders, with a real broker and a fake gateway."""

import json

import pytest
from brokers import wait_until
from consoles import MONDAY, REPORTED, VERSION, FakeGateway, eventually, minutes_ago
from models import random_model

import bitfleet
from bitfleet._console.web import order_list, queries
from bitfleet._edge import blob
from bitfleet._edge.blob.versions import version_of
from bitfleet._edge.link.orders import new_order
from bitfleet._edge.link.progress import DeviceProgress

ORDERS = "+/_gateway/orders/+"
SETTINGS = {"kind": "settings", "devices": "cow-*", "period_s": 600}


def heard(console, **statuses):
    for name, fields in statuses.items():
        console.gateway.status(name.replace("_", "-"), minutes_ago(0), **fields)
    wait_until(lambda: console.api.get("/api/devices").json()["total"] == len(statuses))


def test_what_a_device_reports_is_kept_shown_and_filtered_and_a_malformed_report_is_ignored(serve, store, stack):
    console = serve(store=store)
    console.gateway.status("bad", minutes_ago(0), **REPORTED | {"settings": {"period_s": "<b>"}})
    newer = {"firmware": "<i>2\0", "model_version": "0000000b", "wanted": {"period_s": 90}}
    heard(console, cow_1=REPORTED, cow_2=REPORTED, cow_3=REPORTED | newer, old={"needs_cable": True})
    stack.close()
    api = serve(store=store).api

    def listed(**query):
        return [device["device"] for device in api.get("/api/devices", params=query).json()["devices"]]

    assert listed(firmware="1.4.0") == listed(model_version=VERSION) == ["cow-1", "cow-2"]
    assert listed(view="cable") == ["old"]
    assert api.get("/api/versions").json() == {
        "models": [
            {"model": "m", "version": VERSION, "devices": 2},
            {"model": "m", "version": "0000000b", "devices": 1},
        ],
        "firmware": [{"version": "1.4.0", "devices": 2}, {"version": "<i>2\N{SYMBOL FOR NULL}", "devices": 1}],
        "needs_cable": 1,
    }
    described = api.get("/api/device?device=cow-3").json()
    assert (described["settings"], described["wanted"]) == (REPORTED["settings"], {"period_s": 90})
    assert "It needs a cable" in api.get("/device?device=old").text
    for path in "/", "/updates", "/device?device=cow-3":
        assert ("&lt;i&gt;2" in api.get(path).text, "<i>2" in api.get(path).text) == (True, False), path


def test_settings_are_published_within_the_bounds_of_every_device_and_under_its_prefix(serve, broker):
    console, narrow = serve(prefix=["bitfleet", "farm"]), REPORTED["bounds"] | {"period_s": [120, 900]}
    FakeGateway(console.gateway.publish, prefix="farm").status("cow-[9]", minutes_ago(0), **REPORTED)
    wait_until(lambda: console.api.get("/api/device?device=farm/cow-[9]").is_success)
    console.gateway.status("cow-1", minutes_ago(0), **REPORTED)
    console.gateway.status("cow-2", minutes_ago(0), **REPORTED | {"bounds": narrow})
    wait_until(lambda: "120 to 900 s" in console.api.get("/new-order?kind=settings").text)
    with broker.listen(ORDERS) as published:
        for change, cause in [
            ({"period_s": 60}, "the firmware of cow-2 allows period_s from 120 to 900"),
            ({"send": "raw"}, "sends only bits, label"),
            ({"period_s": None}, "no setting is given"),
            ({"period": 5}, "did you mean"),
            ({"devices": "horse-*"}, "no device matches horse-*"),
            ({"kind": "reboot"}, "kind must be"),
        ]:
            assert cause in console.api.post("/api/orders", json=SETTINGS | change).json()["error"]
        assert console.api.get("/api/cost", params=SETTINGS).json()["downlinks"] == 2
        console.gateway.status("cow-1", minutes_ago(0), **REPORTED, frames=50, lost=50)
        wait_until(lambda: console.api.get("/api/cost", params=SETTINGS).json()["downlinks"] == 3)
        assert "<dt>Time</dt>" in console.api.get("/new-order?kind=samples").text
        for devices in "cow-*", "farm/cow-[[]9]":
            console.api.post("/api/orders", json=SETTINGS | {"devices": devices}).raise_for_status()
        wait_until(lambda: len(published) == 2)
    given = [(each.topic.partition("/")[0], json.loads(each.payload)["devices"]) for each in published]
    assert given == [("bitfleet", "cow-*"), ("farm", "cow-[[]9]")]
    assert "Period 10\N{NO-BREAK SPACE}min" in console.api.get("/device?device=farm/cow-[9]").text


@pytest.mark.parametrize(("protocol", "cause"), [("5", "Not authorized"), ("3.1.1", "has not passed the order on")])
def test_an_acl_that_lets_the_console_only_read_is_named(serve, broker, tmp_path, monkeypatch, protocol, cause):
    monkeypatch.setattr("bitfleet._console.orders.desk._ANSWER_S", 0.3 if protocol == "3.1.1" else 60)
    (acl := tmp_path / "acl").write_text("topic read bitfleet/#\ntopic write bitfleet/+/status\n")
    broker.restart(f"allow_anonymous true\nacl_file {acl}\n")
    console = serve(f'broker.protocol = "{protocol}"')
    heard(console, cow_1=REPORTED)
    answer = console.api.post("/api/orders", json=SETTINGS)
    assert (answer.status_code, cause in answer.text, "write bitfleet/_gateway/orders/+" in answer.text) == (503, 1, 1)
    assert console.api.get("/api/orders").json()["total"] == 0
    broker.stop()
    assert "cannot reach its broker" in console.api.post("/api/orders", json=SETTINGS).text


def test_an_upload_is_served_only_once_its_rollout_starts_and_reversing_takes_it_back(serve, broker, tmp_path):
    (models := tmp_path / "models").mkdir()
    old, new = blob.pack(random_model(1)), blob.pack(random_model(2, classes=("idle", "walk")))
    (file := models / "m.bfm").write_bytes(old)
    console = serve(models=models)
    api, wanted = console.api, {"kind": "rollout", "devices": "*", "model": "m", "version": version_of(new)}
    heard(console, a=REPORTED, flat=REPORTED | {"battery": 5}, old={"needs_cable": True, "models": {"m": VERSION}})
    eventually(lambda: "Upload" in api.get("/new-order").text)
    assert "has no version" in api.post("/api/orders", json=wanted).text
    assert api.post("/api/models/upload?model=m", content=bytes(5 << 20)).status_code == 413
    assert "cannot be used: it is not" in api.post("/api/models/upload?model=m", content=bytes(1 << 18)).text
    assert api.post("/api/models/upload?model=m", content=new).json() == {"version": version_of(new)}
    assert [each.read_bytes() for each in models.iterdir()] == [old]
    cost = api.get("/api/cost", params=wanted).json()
    assert (cost["devices"], cost["low_battery"], cost["needs_cable"]) == (1, 1, 1)
    assert len(blob.image(blob.unpack(new))) / 51 < cost["downlinks"] < 10 * (cost["days"] + 1)
    assert "This version lacks run, fall" in api.get("/new-order").text

    order_id = api.post("/api/orders", json=wanted).json()["id"]
    assert file.read_bytes() == new
    api.put(f"/api/orders/{order_id}", json={"state": "reversed"}).raise_for_status()
    assert [each.version for each in bitfleet.models(models)] == [version_of(old), version_of(new)]
    with broker.listen(ORDERS) as retained:
        order = json.loads(wait_until(lambda: retained)[0].payload)
    assert (order["state"], order["revision"], order["rollout"]["previous"]) == ("reversed", 1, version_of(old))

    later = api.post("/api/orders", json=wanted | {"version": version_of(old)}).json()["id"]
    assert f"{later} has replaced" in api.put(f"/api/orders/{order_id}", json={"state": "running"}).text
    assert file.read_bytes() == old


def test_a_rollout_from_elsewhere_is_followed_and_its_halt_is_one_alarm_across_a_restart(rig):
    order = new_order("rollout", "cow-*", {"model": "m", "version": VERSION}, MONDAY)
    halted = order.amended("halted", MONDAY, "cow-2 fell silent")
    devices = {
        "cow-1": DeviceProgress("updated", canary=True),
        "cow-2": DeviceProgress("failed", "it fell silent", canary=True),
        "cow-3": DeviceProgress("skipped", "its battery is low"),
    }
    rig.gateway.order(order)
    rig.gateway.progress(order.id, devices)
    rig.wait(5)
    details = order_list.details(rig.site, order.id, None, 0, 10)
    assert [each["device"] for each in details["progress"]] == ["cow-2", "cow-3", "cow-1"]
    assert ([each["reason"] for each in details["reasons"]], rig.alarms()) == (
        ["it fell silent", "its battery is low"],
        [],
    )
    rig.gateway.order(halted)
    rig.wait(5)
    rig.keep_up()
    rig.restart()
    rig.wait(5)
    rig.gateway.order(halted)
    rig.wait(5)
    assert [(alarm["subject"], alarm["count"]) for alarm in queries.open_alarms(rig.site)] == [(order.id, 1)]
    assert [(title, "has stopped: cow-2 fell silent" in body) for title, body in rig.sent] == [
        (f"Rollout stopped: {order.id}", True)
    ]
    rig.gateway.order(resumed := halted.amended("running", rig.now))
    rig.wait(1)
    assert rig.alarms() == []
    rig.gateway.order(resumed.amended("halted", rig.now, "again"))
    rig.wait(1)
    rig.site.orders.connected_at = MONDAY - 3600
    assert rig.alarms() == [("rollout", order.id)]
    rig.receive(rig.gateway.topics.order(order.id), b"")
    rig.wait(1)
    assert rig.alarms() == []


def test_a_wish_for_samples_outlasts_a_restart_and_is_granted_once_when_the_device_turns_unfamiliar(serve, stack):
    console = serve()
    heard(console, **{" cow*": REPORTED})
    console.api.post("/api/wishes", json={"device": " cow*", "windows": 7}).raise_for_status()
    stack.close()
    console = serve()
    assert console.api.get("/api/orders").json()["total"] == 0
    console.gateway.state(" cow*", minutes_ago(0), "unknown")
    wait_until(lambda: not console.api.get("/api/device?device= cow*").json()["wished_windows"])
    (order,) = console.api.get("/api/orders").json()["orders"]
    assert (order["devices"], order["wanted"]["windows"]) == ("[ ]cow[*]", 7)
