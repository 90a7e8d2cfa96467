"""From episodes and labels to a candidate, and from there to a real gateway and back."""

import itertools
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from brokers import wait_until
from consoles import DAY, HOUR, MONDAY, eventually, minutes_ago

import bitfleet
from bitfleet._console.teaching import progress
from bitfleet._console.teaching.annotations import Stretch
from bitfleet._console.web import queries
from bitfleet._edge.link.codec import PayloadCodec
from bitfleet._edge.link.frames import Frame, FrameKind, pack_frame


def grouped(rig):
    return [sorted(each["device"] for each in group["episodes"]) for group in queries.episode_groups(rig.site)]


def test_like_episodes_are_grouped_and_labelled_together_and_the_labels_outlast_the_detail(either_rig):
    rig = either_rig
    for hour, (device, like, count) in enumerate(
        [("a", "limp", 20), ("b", "kick", 20), ("c", "limp", 1), ("d", "limp", 9)]
    ):
        rig.gateway.episode(device, MONDAY + hour * HOUR, like, count)
    rig.gateway.state("sends only events", MONDAY, "unknown")
    rig.now += DAY
    rig.keep_up()
    assert grouped(rig) == [["a", "c", "d"], ["b"]]
    stretches = [
        Stretch(each["device"], each["start"], each["end"]) for each in queries.episode_groups(rig.site)[0]["episodes"]
    ]
    assert rig.site.annotations.add(stretches, " Limping ", ["limping"]) == 30
    assert grouped(rig) == [["b"]]
    rig.site.annotations.remove(queries.annotations(rig.site, 1)[0]["id"])
    assert sorted(grouped(rig)) == [["a"], ["b"]]
    rig.now += 40 * DAY
    rig.merge()
    assert (grouped(rig), rig.history(detail=True).detail) == ([], [])
    assert [(each["label"], each["windows"]) for each in queries.annotations(rig.site, 9)] == [
        ("limping", 1),
        ("limping", 9),
    ]


def test_an_episode_ends_with_silence_or_a_sensor_problem(rig):
    for device, trouble in ("silent", {"status": "offline"}), ("broken", {"problem": "flat"}), ("going", {}):
        rig.gateway.state(device, MONDAY, "unknown")
        rig.now = rig.gateway.windows(device, MONDAY, 10, like="x", novelty=2)
        rig.gateway.status(device, rig.now, **trouble)
    rig.keep_up()
    ends = {each["device"]: each["end"] for each in queries.episode_groups(rig.site)[0]["episodes"]}
    assert ends == {"silent": MONDAY + 600, "broken": MONDAY + 600, "going": None}


def test_the_progress_bar_moves_within_a_stage_and_never_goes_back(monkeypatch):
    clock = itertools.count(0, 100)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    teaching, shown = progress.Progress("m"), []
    for stage in range(len(progress.STAGES)):
        teaching.begin(stage)
        shown += [teaching.describe()["done"] for _ in range(3)]
    assert all(earlier < later for earlier, later in itertools.pairwise([0, *shown, 1]))
    teaching.begin(progress.LEARNING, 0.4)
    assert teaching.describe()["done"] == teaching.describe()["done"] == pytest.approx(0.6)


@pytest.fixture
def models(tmp_path, demo_blob):
    (folder := tmp_path / "models").mkdir()
    shutil.copy(demo_blob, folder / "m.bfm")
    return folder


def test_a_candidate_publishes_nothing_until_it_is_made_live_and_can_be_taken_back(serve, broker, models, tmp_path):
    model, chance = bitfleet.load(models / "m.bfm"), np.random.default_rng(0)
    waves = np.sin(np.arange(128)[:, None] * chance.uniform(0.9, 1.1, (120, 1, 1)) + chance.uniform(0, 6, (120, 1, 6)))
    shaking = model.encode(0.7 * waves + chance.normal([0, 0, 1, 0, 0, 0], 0.1, waves.shape))
    console, original, sent = serve(models=models), (models / "m.bfm").read_bytes(), []
    api = console.api

    def send(codes, **header):
        """Returns the gateway's result."""
        frame = Frame(FrameKind.BITS, PayloadCodec(model).encoder_id, len(sent), codes.tobytes(), **header)
        sent.append(broker.publish("bitfleet/lab/up", pack_frame(frame)))
        return json.loads(wait_until(lambda: published[len(sent) - 1 :])[0].payload)

    def described():
        return next(iter(api.get("/api/models").json()["models"]), None)

    def teach():
        api.post("/api/models/teach", json={"model": "m"}).raise_for_status()
        assert "wait until" in api.post("/api/models/teach", json={"model": "m"}).text
        return eventually(
            lambda: (each := described()) and (not each["teaching"] or each["teaching"]["error"]) and each
        )

    def label(start, end=None):
        body = {"stretches": [{"device": "lab", "start": start, "end": end}], "label": "shaking"}
        return api.post("/api/annotations", json=body).raise_for_status().json()["windows"]

    (config := tmp_path / "gateway.toml").write_text('spool = "."')
    gateway = bitfleet.gateway(models, config=config, broker=broker.url, metrics="off")
    with gateway.running(), broker.listen("bitfleet/+/class/+") as published:
        assert gateway.online.wait(60)
        first = send(shaking[:100], spacing_ms=1000)
        eventually(lambda: api.get("/api/history").json()["windows"] == 100 and (described() or {}).get("versions"))
        assert "no new labels" in api.post("/api/models/teach", json={"model": "m"}).text
        assert label(first["time"] - 2.5) == 3
        assert "a new class needs 5 windows" in teach()["teaching"]["error"]
        assert label(minutes_ago(10)) == 100
        candidate = teach()["candidate"]
        assert (candidate["added"], candidate["stored"]["windows"]) == (["shaking"], 100)
        assert sum(each["windows"] for each in candidate["stored"]["changes"] if each["to"] == "shaking") >= 90
        assert [file.read_bytes() for file in models.iterdir()] == [original]
        assert send(shaking[100:])["version"] == first["version"] == candidate["base"]

        api.post("/api/models/use", json={"model": "m", "version": candidate["version"]}).raise_for_status()
        result = eventually(lambda: (each := send(shaking[100:]))["version"] == candidate["version"] and each)
        assert result["labels"].count("shaking") >= 18
        assert (described()["candidate"], described()["untaught"]) == (None, {})

        label(minutes_ago(10))
        stale = teach()["candidate"]["version"]
        api.post("/api/models/use", json={"model": "m", "version": first["version"]}).raise_for_status()
        eventually(lambda: send(shaking[100:])["version"] == first["version"])
        assert "teach again" in api.post("/api/models/use", json={"model": "m", "version": stale}).text
    assert (models / "m.bfm").read_bytes() == original
    assert described()["untaught"]["shaking"] > 200


def test_a_damaged_model_is_named_on_its_page(serve, tmp_path):
    (tmp_path / "broken.bfm").write_bytes(b"junk")
    console = serve(models=tmp_path)
    assert "broken.bfm" in eventually(lambda: console.api.get("/api/models").json()["models"])[0]["error"]
    assert "broken.bfm" in console.api.get("/models").text
