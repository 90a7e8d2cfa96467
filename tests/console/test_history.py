"""What is counted, what is kept, and how it is exported."""

import csv
import io
import json
import random
import tempfile
from contextlib import closing
from datetime import date, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import msgpack
import pytest
from consoles import DAY, HOUR, MONDAY, FakeGateway, SiteRig
from hypothesis import given, settings
from hypothesis import strategies as st

from bitfleet._console.config import Retention
from bitfleet._console.history import blocks
from bitfleet._console.history.reader import History
from bitfleet._console.history.timeline import timeline
from bitfleet._console.web import queries


def test_time_in_each_label_is_the_same_before_and_after_the_journal_is_merged(either_rig):
    rig = either_rig
    rig.gateway.windows("cow", rig.gateway.windows("cow", MONDAY + 20 * HOUR, 300, "graze"), 120, "rest")
    expected = [
        (date(2026, 3, 2), "graze", 4 * HOUR, 240, 0.1667),
        (date(2026, 3, 3), "graze", HOUR, 60, 0.125),
        (date(2026, 3, 3), "rest", 2 * HOUR, 120, 0.125),
    ]
    for step in rig.merge, rig.restart, rig.close:
        assert [total[2:7] for total in rig.history().totals] == expected
        assert rig.history().windows == 420
        step()


@pytest.mark.parametrize(("day", "hours"), [(date(2026, 3, 29), 23), (date(2026, 10, 25), 25)])
def test_a_day_is_the_sites_even_when_its_clocks_change(rig, day, hours):
    rig.restart(time_zone="Europe/Berlin")
    midnight = datetime(day.year, day.month, day.day, tzinfo=ZoneInfo("Europe/Berlin")).timestamp()
    rig.gateway.windows("cow", midnight - HOUR - 30, 28 * 60)
    rig.site.writes.commit()
    rig.restart(time_zone=None)
    history = rig.history(since=day, until=day)
    assert (history.time_zone, [total[2:7] for total in history.totals]) == (
        "Europe/Berlin",
        [(day, "walk", hours * HOUR, hours * 60, 1.0)],
    )


def test_silence_lost_frames_and_uncertain_times_are_not_counted(rig):
    for minute in [*range(10), *range(300, 310)]:
        rig.gateway.result("silent", MONDAY + 60 * minute, "silent")
    for minute in (minute for minute in range(60) if minute % 3 == 0 or minute < 10):
        rig.gateway.result("lossy", MONDAY + 60 * minute, "lossy", seq=minute)
    for minute in range(30):
        rig.gateway.result("queued", MONDAY + 60 * minute, "queued", time_uncertain=10 <= minute < 20)
    for hour in 0, 10:
        rig.gateway.result("twice", MONDAY + HOUR * hour, "twice")
    assert rig.seconds() == {"silent": 20 * 60, "lossy": 26 * 60, "queued": 20 * 60, "twice": 0}
    assert rig.history().windows == 20 + 26 + 30 + 2


def test_a_device_that_sends_on_change_keeps_its_label_until_a_frame_is_missed(rig):
    frames = [
        (0, 0, "rest"),
        (1, 600, "rest"),
        (2, 700, "walk"),
        (3, 730, "rest"),
        (5, 1500, "walk"),
        (6, 9000, "rest"),
    ]
    for seq, seconds, label in frames:
        rig.gateway.result("cow", MONDAY + seconds, label, seq=seq)
        rig.gateway.status("cow", MONDAY + seconds, heartbeat_s=600)
    assert rig.seconds() == {"rest": 700, "walk": 30}


def test_unfamiliar_windows_and_those_of_a_faulty_sensor_are_no_behaviour(rig):
    end = rig.gateway.windows("pump", rig.gateway.windows("pump", MONDAY, 10), 20, novelty=1.001)
    rig.gateway.state("pump", end, "unknown")
    rig.gateway.status("pump", end, problem="any text at all")
    rig.gateway.windows("pump", end, 30)
    assert (rig.seconds(), rig.history().windows) == ({"walk": 600, "(unfamiliar)": 1200}, 60)


def test_copies_are_dropped_and_a_restarted_devices_windows_are_kept(either_rig):
    rig, result = either_rig, either_rig.gateway.result
    for seq in range(1500):
        result("served again", MONDAY + seq)
    rig.merge()
    result("served again", MONDAY + 1499, seq=1499)
    result("served again", MONDAY + 1501.5, seq=1499)
    result("served again", MONDAY + 2000, seq=600, time_uncertain=True, label="by a newer model")
    result("served again", MONDAY + 2001, seq=601, duplicate=True)
    result("only the copy came", MONDAY, seq=7, duplicate=True)
    result("two gateways", MONDAY, seq=0, duplicate=True)
    result("two gateways", MONDAY + 0.01, seq=0)
    for minute in range(6):
        result("restarts at every wake", MONDAY + minute, seq=0)
        result("forgets its boot counter", MONDAY + 60 * minute, seq=minute % 3)
    expected = {"served again": 1500, "only the copy came": 1, "restarts at every wake": 6, "forgets its boot*": 6}
    expected["two gateways"] = 1
    for step in rig.merge, rig.close:
        assert {device: rig.history(device=device).windows for device in expected} == expected
        step()


def test_a_backlog_longer_than_the_sequence_numbers_is_kept_whole(rig):
    for number in range(66_000):
        rig.gateway.result("pump", MONDAY + number / 1000, seq=number % 65_536, codes="00", time_uncertain=True)
    assert rig.history().windows == 66_000


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_any_order_repetition_and_batching_gives_the_same_history(seed):
    chance, messages, moment = random.Random(seed), [], MONDAY + DAY - 3 * HOUR
    gateway = FakeGateway(lambda *message: messages.append(message))
    for seq in range(120):
        moment += chance.choice([60] * 20 + [61, 59, 5000])
        extras = {"time_uncertain": chance.random() < 0.05, "codes": chance.choice(["", "ab", "abcdef"])}
        gateway.result("cow", moment, chance.choice("abc"), seq=seq, **extras)
    runs = [messages[start : start + 15] for start in range(0, 120, 15)] + [chance.sample(messages, 20)]
    chance.shuffle(runs)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "_BLOCK_WINDOWS", 32)
        patch.setattr("bitfleet._console.history.reader._MAX_BLOCKS", 2)
        histories = []
        for name, batches in ("plain", [messages]), ("shuffled", runs):
            with closing(SiteRig(Path(folder, name))) as rig:
                for batch in batches:
                    rig.merge()
                    for message in batch:
                        rig.receive(*message)
                histories.append(rig.history(detail=True))
    plain, shuffled = histories
    assert shuffled.windows == len(shuffled.detail) == 120
    assert [window[:7] for window in shuffled.detail] == [window[:7] for window in plain.detail]
    assert [window.code for window in shuffled.detail] == [window.code for window in plain.detail]
    seconds = sum(total.seconds for total in shuffled.totals)
    assert seconds == pytest.approx(sum(window.seconds for window in shuffled.detail))
    assert seconds == pytest.approx(sum(total.seconds for total in plain.totals), rel=0.01)


def test_a_merge_that_dies_half_way_counts_nothing_twice(either_rig, monkeypatch):
    rig, block_row = either_rig, blocks._block_row
    for device in "abc":
        rig.gateway.windows(device, MONDAY, 100)
    with monkeypatch.context() as patch:
        patch.setattr(blocks, "_SERIES_PER_COMMIT", 1)
        patch.setattr(blocks, "_block_row", lambda series, windows: block_row(series, windows) if series < 3 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            rig.merge()
    for step in rig.restart, rig.merge, rig.close:
        assert (rig.history().windows, rig.seconds()) == (300, {"walk": 300 * 60})
        step()


def test_old_detail_goes_and_its_totals_stay(either_rig):
    rig = either_rig
    rig.gateway.state("cow", MONDAY)
    rig.now = rig.gateway.windows("cow", MONDAY, 40 * 24, step=HOUR) + 1
    rig.gateway.state("cow", rig.now, "rest")
    rig.merge()
    history = rig.history(detail=True)
    assert (history.windows, len(history.totals), len(history.detail)) == (40 * 24, 40, 30 * 24)
    assert [event["text"] for event in queries.events(rig.site, rig.site.fleet.find("cow"), 1e10, 9)] == ["rest"]


def test_detail_stays_within_its_size_and_a_window_within_40_bytes(rig):
    def file_bytes():
        rig.close()
        return sum(file.stat().st_size for file in Path(rig.config.store).iterdir())

    chance, empty_bytes = random.Random(0), file_bytes()
    rig.restart()
    for number in range(30_000):
        scores = {"confidence": chance.random(), "novelty": chance.random(), "codes": chance.randbytes(16).hex()}
        rig.gateway.result(f"d{number % 20}", MONDAY + 3 * number + chance.random(), chance.choice("abcdef"), **scores)
    rig.now = MONDAY + 90_000
    rig.merge()
    assert file_bytes() - empty_bytes <= 40 * 30_000
    rig.restart(keep=Retention(megabytes=0.5))
    rig.merge()
    history = rig.history(detail=True)
    assert 0.25e6 < file_bytes() - empty_bytes <= 0.5e6
    assert (history.windows, history.detail[-1].seq) == (30_000, 1499)


def test_a_page_of_events_never_ends_among_those_of_one_moment(rig):
    for minute in range(3):
        rig.gateway.status("cow", MONDAY + 60 * minute, battery=90 - 10 * minute, problem=f"fault {minute}")
    rig.site.writes.commit()
    listed, before = [], 1e10
    while page := queries.events(rig.site, rig.site.fleet.find("cow"), before, 3):
        listed, before = listed + page, page[-1]["time"]
    assert len(listed) == 7


def test_the_timeline_has_each_labels_share_and_leaves_silence_empty(rig):
    rig.gateway.windows("cow", rig.gateway.windows("cow", MONDAY, 90, "graze"), 30, "rest", novelty=0.8)
    rig.merge()
    history = History(rig.site.database)
    hours = timeline(history, 1, MONDAY, MONDAY + 3 * HOUR, 3)
    shares = {label["label"]: label["shares"].tolist() for label in hours["labels"]}
    assert shares == {"graze": [1, 0.5, 0], "rest": [0, 0.5, 0]}
    assert hours["novelty"].tolist() == pytest.approx([0.4, 0.6, float("nan")], nan_ok=True)
    assert timeline(history, 1, MONDAY + 10, MONDAY + 50, 2)["labels"][0]["shares"].tolist() == [1, 1]


def test_the_command_gives_csv_in_which_names_stay_text_and_json(either_rig, cli):
    rig, name = either_rig, "=cmd|'/c'!A1, \"é\"\n\0"
    rig.gateway.windows(name, MONDAY, 10, "+1\r=1")
    rig.gateway.windows("cow-1", MONDAY, 3 * 24, step=HOUR)
    rig.site.writes.commit()
    rows = list(csv.DictReader(io.StringIO(cli("history", "--store", rig.config.store).stdout)))
    assert (rows[0]["device"], rows[0]["label"], rows[0]["seconds"]) == ("'" + name[:-1] + "␀", "'+1\r=1", "600.0")

    def history(*options):
        answer = json.loads(cli("history", "--store", rig.config.store, "--json", "--device", "cow-*", *options).stdout)
        return answer["windows"], [total["seconds"] / HOUR for total in answer["totals"]]

    assert history() == (72, [24, 24, 24])
    assert history("--since", "2026-03-03", "--until", "2026-03-03") == (24, [24])
    assert history("--since", "2026-03-02T18:00", "--until", "2026-03-04 03:30+01:00") == (33, [6, 24, 2.5])
    assert history("--since", MONDAY + HOUR, "--until", MONDAY + 3 * HOUR) == (2, [2])
    detail = cli("history", "--store", rig.config.store, "--device", "cow-1", "--detail").stdout.splitlines()
    assert detail[1].startswith("cow-1,m,2026-03-02T00:00:00.000+00:00,walk,,0.4,walk,3600.0,0,0,False,False,5d41402a,")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--since", "01/02/2026"], "since must be as in 2027-03-01"),
        (["--since", "2026-03-05", "--until", "2026-03-01"], "until is before since"),
        (["--device", "horse"], "no results from a device that matches 'horse'"),
        (["--store", "/nonexistent"], "cannot open the store in /nonexistent"),
    ],
)
def test_the_command_names_a_mistake(rig, cli, options, message):
    result = cli("history", "--store", rig.config.store, *options)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_msgpack_the_first_releases_results_and_other_prefixes_are_read(rig):
    rig.restart(prefix=("bitfleet", "farm/north"))
    old = {"seq": 1, "boot": 0, "time": MONDAY, "label": 7, "confidence": None}
    rig.receive("bitfleet/cow/class/m", msgpack.packb(old))
    FakeGateway(rig.receive, prefix="farm/north").result("cow", MONDAY)
    assert [(total.device, total.label) for total in rig.history().totals] == [("cow", "7"), ("farm/north/cow", "walk")]


def test_a_malformed_message_is_ignored_and_never_stops_a_commit(either_rig):
    rig, junk = either_rig, [None, -1, 1e300, 2**70, "", "x" * 9000, "ab" * 70_000, "\0", [], [[]], {}, {"a": 1}, True]
    sent = []
    gateway = FakeGateway(lambda topic, payload: sent.append((topic, json.loads(payload))))
    gateway.result("d", MONDAY)
    gateway.windows("d", MONDAY, 2)
    gateway.state("d", MONDAY, "unknown")
    gateway.status("d", MONDAY, battery=5, problem="p", heartbeat_s=1, interval_s=1, frames=1)
    for topic, fields in sent:
        for payload in [b"\xff", b"[]", *(json.dumps(fields | {key: bad}).encode() for key in fields for bad in junk)]:
            rig.receive(topic, payload)
    rig.gateway.windows("cow", MONDAY, 5)
    rig.wait(100)
    rig.keep_up()
    rig.merge()
    rig.restart()
    assert rig.history(device="cow").windows == 5
    assert rig.history(detail=True).windows > 5
