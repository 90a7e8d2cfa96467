import random
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from bitfleet._edge.errors import BitfleetError
from bitfleet._gateway.event_log import EventLog
from bitfleet._gateway.spool import Spool
from bitfleet._gateway.spool_file import BACKLOG, SpoolFile, SpoolRow
from bitfleet._gateway.traffic import FrameOrder, LinkInfo, Uplink

FIXTURE = Path(__file__).parent.parent / "fixtures" / "v1.spool"
FIXTURE_CONTENTS = [
    (Uplink("pump-1", bytes.fromhex("80341200005a00ff10"), 1_700_000_000.25, LinkInfo("serial")), BACKLOG),
    (
        Uplink(
            "Kühlraum/2",
            bytes.fromhex("81cdab070001"),
            1_700_000_001.5,
            LinkInfo("chirpstack", -97.0, 7.5, 9),
            order=FrameOrder.NEXT,
        ),
        "bits abcd",
    ),
    (
        Uplink(
            "pump-1",
            bytes.fromhex("803412010000000000"),
            1_700_000_002.0,
            LinkInfo("mqtt"),
            True,
            order=FrameOrder.LATE,
        ),
        "permission",
    ),
]


@pytest.fixture
def open_spool(tmp_path, stack):
    def make(limit_bytes=10**6, path=tmp_path / "s.spool"):
        event_log = EventLog()
        spool = Spool(path, limit_bytes, event_log, lambda: None)
        stack.callback(spool.writer.close)
        spool.release([])
        return spool, event_log

    return make


def entries(device, numbers, waits_for=BACKLOG):
    return [(Uplink(device, b"%09d" % number, number, LinkInfo("serial")), waits_for) for number in numbers]


def save(spool, new_entries):
    spool.put(new_entries)
    spool.writer.flush()


def close(spool):
    spool.writer.flush()
    spool.writer.close()


def times(delivery):
    return [uplink.time for uplink in delivery.uplinks]


def test_a_spool_of_version_1_opens_with_the_same_contents(open_spool, tmp_path):
    shutil.copy(FIXTURE, tmp_path / "s.spool")
    spool, event_log = open_spool()
    expected = [replace(uplink, durable=True, spooled=True) for uplink, _ in FIXTURE_CONTENTS]
    assert spool.take(9).uplinks == expected[:1]
    spool.release(["bits abcd", "permission"])
    assert (spool.take(9).uplinks, event_log.incidents) == (expected[1:], {})


def test_frames_stay_until_they_are_confirmed(open_spool):
    spool, _ = open_spool()
    save(spool, entries("a", range(5)))
    spool.take(2).confirm()
    assert (times(spool.take(9)), spool.has_backlog) == ([2, 3, 4], False)
    close(spool)
    assert times(open_spool()[0].take(9)) == [2, 3, 4]


def test_backed_up_frames_are_served_again_only_by_a_later_process(open_spool):
    spool, _ = open_spool()
    spool.back_up([uplink for uplink, _ in entries("a", [0, 1])]).confirm()
    spool.back_up([uplink for uplink, _ in entries("a", [2, 3])])
    save(spool, entries("a", [4]))
    assert times(spool.take(9)) == [4]
    close(spool)
    assert times(open_spool()[0].take(9)) == [2, 3, 4]


def test_overflow_is_counted_and_drops_the_frames_of_the_largest_sender(open_spool, caplog):
    spool, event_log = open_spool(100_000)
    save(spool, entries("quiet", [-1]))
    for start in range(0, 10_000, 100):
        save(spool, entries("loud", range(start, start + 100)))
    assert (spool.writer.bytes <= 100_000, event_log.incidents["spool_overflow"] + spool.writer.frames) == (
        True,
        10_001,
    )
    assert times(spool.take(10_000)) == [-1, *range(10_001 - spool.writer.frames, 10_000)]
    assert "oldest frames of 'loud'" in caplog.text
    close(spool)
    assert spool.writer.file.path.stat().st_size < 150_000


def test_frames_of_unknown_encoders_do_not_push_out_the_backlog(open_spool):
    spool, _ = open_spool(100_000)
    save(spool, entries("a", range(300)))
    for number in range(30):
        save(spool, [entry for name in range(100) for entry in entries(f"{number}-{name}", [0], "bits 0001")])
    assert times(spool.take(10_000)) == list(range(300))


def test_a_damaged_file_is_set_aside(open_spool, tmp_path):
    (tmp_path / "s.spool").write_bytes(b"\xff" * 5000)
    spool, event_log = open_spool()
    save(spool, entries("a", [1]))
    assert (times(spool.take(9)), event_log.incidents, event_log.problems) == ([1], {"spool_damaged": 1}, {})
    assert (tmp_path / "s.damaged").read_bytes() == b"\xff" * 5000


def test_without_a_writable_disk_frames_wait_in_memory_and_the_health_check_fails(open_spool, tmp_path):
    (tmp_path / "file").touch()
    spool, event_log = open_spool(path=tmp_path / "file" / "s.spool")
    save(spool, entries("a", [1]))
    assert times(spool.take(9)) == [1]
    assert "frames wait in memory" in event_log.problems["spool"]


def test_a_newer_spool_is_refused_and_left_as_it_is(open_spool, tmp_path):
    shutil.copy(FIXTURE, path := tmp_path / "s.spool")
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    with pytest.raises(BitfleetError, match="upgrade bitfleet"):
        open_spool()
    assert path.read_bytes() == before


@pytest.mark.parametrize("seed", range(12))
def test_frames_come_out_once_and_in_order_while_writes_fail_at_random(open_spool, monkeypatch, seed):
    rng, write, (spool, _) = random.Random(seed), SpoolFile.write, open_spool()

    def unreliable_write(file, *arguments):
        outcome = rng.choice(["works", "fails", "fails after writing"])
        evictions = [] if outcome == "fails" else write(file, *arguments)
        if outcome != "works":
            raise sqlite3.OperationalError("disk I/O error")
        return evictions

    monkeypatch.setattr(SpoolFile, "write", unreliable_write)
    served, count = [], 0
    for _ in range(40):
        if rng.random() < 0.5:
            spool.put(entries("a", range(count, count := count + rng.randrange(5))))
        else:
            served += times(delivery := spool.take(rng.randrange(1, 5)))
            delivery.confirm()
        if rng.random() < 0.3:
            spool.writer.flush()
    assert served + times(spool.take(1000)) == list(range(count))


def test_a_write_far_past_the_limit_is_trimmed_in_few_passes_and_keeps_the_newest(tmp_path):
    rows = [SpoolRow.of(1 + n, key, uplink) for n, (uplink, key) in enumerate(entries("a", range(7000)))]
    with closing(SpoolFile(tmp_path / "s.spool", 10_000)) as file:
        evictions = file.write(rows, [], [])
        assert len(evictions) < 60
        assert 9000 < file.bytes <= 10_000
        assert list(file.rows(BACKLOG, range(7001))) == rows[sum(each.frames for each in evictions) :]
