"""Model versions: keeping a model that is replaced, serving earlier encoders, and going back."""

import json
import os
import shutil
from dataclasses import replace
from functools import cache

import pytest
from brokers import wait_until
from rigs import MODEL, OTHER_MODEL, FakeSensor, RouterRig, payloads, wait_for_payloads

import bitfleet
from bitfleet._edge import blob
from bitfleet._edge.blob.versions import version_of
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame
from bitfleet._gateway.config import Config, OutputSettings
from bitfleet._gateway.model_files import ModelFiles

RENAMED = replace(MODEL, classes=("idle", "walk", "jog", "fall"))
FIRST, SECOND = (version_of(blob.pack(model)) for model in (MODEL, OTHER_MODEL))
HOME_ASSISTANT = OutputSettings(home_assistant=True)


def served(files):
    return [(each.name, each.version) for each in files.catalog.served]


@cache
def colliding_models():
    """Among a few hundred encoders, two share a 16-bit id."""
    seen = {}
    for number in range(1, 5000):
        signal = replace(MODEL.encoder.signal, rate_hz=float(number**3 % 999_983))
        model = replace(MODEL, encoder=replace(MODEL.encoder, signal=signal))
        if (first := seen.setdefault(PayloadCodec(model).encoder_id, model)) is not model:
            return first, model
    raise AssertionError("no two encoders share an id")


def test_a_replaced_model_is_kept_with_its_permissions_and_date(models):
    (path := models / "m.bfm").chmod(0o640)
    bitfleet.save(MODEL, path)
    before, data = path.stat(), path.read_bytes()
    assert [file.name for file in models.iterdir()] == ["m.bfm"]
    bitfleet.save(OTHER_MODEL, path)
    (kept,) = (models / "m.bfm.versions").iterdir()
    assert (kept.name, kept.read_bytes()) == (f"0001-{FIRST}.bfm", data)
    assert (kept.stat().st_mode, kept.stat().st_mtime_ns) == (before.st_mode, before.st_mtime_ns)


@pytest.mark.parametrize("output_format", ["bfm", "image"])
def test_pack_keeps_the_model_that_it_replaces(models, output_format):
    bitfleet.pack(OTHER_MODEL, models / "m.bfm", format=output_format)
    assert [each.version for each in bitfleet.models(models) if not each.current] == [FIRST]


def test_a_model_is_not_replaced_if_it_cannot_be_kept(models):
    (models / "m.bfm.versions").touch()
    with pytest.raises(bitfleet.BitfleetError, match="cannot keep the earlier model"):
        bitfleet.save(OTHER_MODEL, models / "m.bfm")
    assert version_of((models / "m.bfm").read_bytes()) == FIRST


def test_models_lists_versions_and_goes_back_without_losing_any(models, cli):
    for model in RENAMED, OTHER_MODEL:
        bitfleet.save(model, models / "m.bfm")
    renamed = version_of(blob.pack(RENAMED))
    for use, order in (
        (None, [SECOND, renamed, FIRST]),
        (FIRST, [FIRST, SECOND, renamed]),
        (SECOND, [SECOND, FIRST, renamed]),
    ):
        listing = json.loads(cli("models", models, "--json", *(["--use", use] if use else [])).stdout)["versions"]
        assert [(each["version"], each["current"]) for each in listing] == [(v, v == order[0]) for v in order]
    assert cli("models", models / "m.bfm").stdout.splitlines()[1].split()[:3] == ["m", SECOND, "current"]
    refusal = cli("models", models, "--use", "12345678")
    assert (refusal.exit_code, "no model has the version '12345678'" in refusal.stderr) == (2, True)
    assert "No such file" in cli("models", models / "absent.bfm").stderr


def test_only_the_newest_version_of_each_encoder_is_served_and_a_shell_pattern_adds_none(models):
    retrained = replace(MODEL, tree=OTHER_MODEL.tree)
    for model in retrained, OTHER_MODEL:
        bitfleet.save(model, models / "m.bfm")
    expected = [("m", SECOND), ("m", version_of(blob.pack(retrained)))]
    assert served(ModelFiles(Config(models=tuple(models.iterdir())))) == expected
    assert [(each.name, each.version) for each in bitfleet.models(models) if each.served] == expected


@pytest.mark.parametrize("how", ["save", "copy", "copy into a read-only folder"])
def test_both_encoders_are_served_under_one_name_across_a_restart(broker, serve, published, models, caplog, how):
    caplog.set_level("INFO", "bitfleet")
    sensors = {"old": FakeSensor(heartbeat_s=999), "new": FakeSensor(OTHER_MODEL, heartbeat_s=999)}
    if "read-only" in how:  # root ignores permissions, so block the folder with a file of the same name
        (models / "m.bfm.versions").touch()
    for restarts in range(2):
        with serve(broker) as gateway:
            if not restarts and how == "save":
                bitfleet.save(OTHER_MODEL, models / "m.bfm")
            elif not restarts:
                (models / "m.bfm").write_bytes(blob.pack(OTHER_MODEL))
            wait_until(lambda: gateway.gauges().models == 2)
            for device, sensor in sensors.items():
                broker.publish(f"bitfleet/{device}/up", sensor.frame("run"))
            results = wait_for_payloads(published, "class", 2, model="m", label="run", seq=restarts)
            assert {result["device"]: result["version"] for result in results} == {"old": FIRST, "new": SECOND}
            assert not gateway.gauges().problems
    assert f"'m': version {FIRST}, encoder {sensors['old'].id:04x}, 4 classes, for sensors" in caplog.text
    assert len(payloads(published, "event")) == 2
    spool = (models.parent / "spool") if "read-only" in how else None
    assert [each.version for each in bitfleet.models(models, spool=spool)] == [SECOND, FIRST]


def test_a_reflashed_device_keeps_its_state_and_its_home_assistant_sensor():
    rig = RouterRig({"m": [OTHER_MODEL, MODEL]}, output=HOME_ASSISTANT)
    rig.send("a", FakeSensor().frame("run", "run", "run"))
    topics, sensor = set(rig.retained), FakeSensor(OTHER_MODEL, boot=1)
    rig.send("a", *sensor.frames("run", *["walk"] * 5))
    assert [(event["previous"], event["version"]) for event in rig.payloads("event")] == [
        (None, FIRST),
        ("run", SECOND),
    ]
    assert (set(rig.retained), rig.status("a")["models"]) == (topics, {"m": SECOND})
    assert all(message.payload for message in rig.messages)


@pytest.mark.parametrize("when", ["running", "stopped"])
def test_a_state_whose_label_is_gone_is_cleared_and_the_others_stay(when):
    rig, runner = RouterRig(output=HOME_ASSISTANT), FakeSensor()
    rig.send("runner", runner.frame("run", "run", "run"))
    rig.send("walker", FakeSensor().frame("walk", "walk", "walk"))
    if when == "running":
        rig.swap({"m": [RENAMED, MODEL]})
    else:
        (rig := rig.restarted({"m": [RENAMED, MODEL]}, output=HOME_ASSISTANT)).wait(0)
    assert (rig.state("runner"), rig.state("walker")["label"]) == (None, "walk")
    options = [json.loads(payload)["options"] for topic, payload in rig.retained.items() if topic.endswith("/config")]
    assert options == [["idle", "walk", "jog", "fall", "unfamiliar"]] * 2
    rig.send("runner", runner.frame("run", "run", "run"))
    assert (rig.payloads("event")[-1]["previous"], rig.state("runner")["label"]) == (None, "jog")


def test_a_device_that_chooses_its_labels_keeps_those_that_it_was_flashed_with():
    frame = Frame(FrameKind.LABEL, PayloadCodec(MODEL).id(FrameKind.LABEL), 0, b"\2\2\2")
    (rig := RouterRig()).send("a", pack_frame(frame))
    rig.swap({"m": [RENAMED, MODEL]})
    (rig := rig.restarted()).wait(0)
    assert rig.state("a")["label"] == "run"


def test_health_fails_while_an_online_device_has_no_model():
    rig = RouterRig({"m": MODEL}, offline_after_s=100)
    rig.send("a", FakeSensor().frame())
    assert not rig.event_log.problems
    rig.swap({"m": OTHER_MODEL})
    (rig := rig.restarted(offline_after_s=100)).wait(1)
    assert "such as 'a': no model that reads bits frames" in str(rig.event_log.problems)
    rig.swap({"m": [OTHER_MODEL, MODEL]})
    rig.wait(1)
    assert (rig.event_log.problems, rig.status("a")["problem"]) == ({}, None)
    rig.send("stranger", FakeSensor(colliding_models()[0]).frame())
    assert "'stranger'" in str(rig.event_log.problems)
    rig.wait(101)
    assert not rig.event_log.problems


def test_of_two_encoders_with_one_id_the_older_wins_whatever_is_done_to_permissions(models):
    config, (first, second) = Config(models=(models,)), colliding_models()
    blob.save(first, models / "older.bfm")
    os.utime(models / "older.bfm", (1e9, 1e9))
    blob.save(second, models / "clash.bfm")
    files = ModelFiles(config)
    (models / "older.bfm").chmod(0o600)
    after_chmod = ModelFiles(config)
    os.utime(models / "older.bfm", (4e9, 4e9))
    for each in files, after_chmod, ModelFiles(config, files, force=True):
        assert {name for name, _ in served(each)} == {"m", "older"}
        assert "cannot be told apart" in each.errors[models / "clash.bfm"]


def test_a_new_version_with_the_id_of_the_one_that_it_replaces_is_refused(models):
    config, (first, second) = Config(models=(models,)), colliding_models()
    (models / "m.bfm").write_bytes(blob.pack(first))
    os.utime(models / "m.bfm", (1e9, 1e9))
    running = ModelFiles(config)
    (models / "m.bfm").write_bytes(blob.pack(second))
    for files in ModelFiles(config, running), ModelFiles(config):
        assert (served(files), list(files.errors)) == ([("m", version_of(blob.pack(first)))], [models / "m.bfm"])


def test_deleting_an_earlier_version_retires_it_and_a_damaged_one_is_only_a_warning(models):
    bitfleet.save(OTHER_MODEL, models / "m.bfm")
    files = ModelFiles(config := Config(models=(models,)))
    assert not files.have_changed()
    shutil.rmtree(models / "m.bfm.versions")
    assert files.have_changed()
    assert served(ModelFiles(config, files)) == [("m", SECOND)]
    (models / "m.bfm").write_bytes(b"damaged")
    bitfleet.save(MODEL, models / "m.bfm")
    assert "m.bfm.versions" in str(bitfleet.check_gateway(models).warnings)
