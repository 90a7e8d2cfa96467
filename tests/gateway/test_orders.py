"""The contract between those who give orders and the gateways."""

import json

import pytest

from bitfleet import BitfleetError
from bitfleet._edge.link.device_facts import read_facts
from bitfleet._edge.link.order_cost import estimate
from bitfleet._edge.link.orders import new_order, pack_order, read_order
from bitfleet._edge.link.progress import DeviceProgress, OrderBook, ProgressPage, pack_page
from bitfleet._edge.link.topics import Topics

TOPICS = Topics()
MODEL = {"model": "m", "version": "0123abcd"}


@pytest.mark.parametrize(
    ("kind", "wanted"), [("settings", {"heartbeat_s": 0}), ("samples", {"windows": 3}), ("rollout", MODEL)]
)
def test_an_order_is_read_as_it_was_written(kind, wanted):
    order = new_order(kind, "cow-*", wanted, 100.0).amended("cancelled", 101.0)
    assert read_order(order.id, pack_order(order)) == order
    assert (order.kind, order.revision) == (kind, 1)


@pytest.mark.parametrize(
    ("kind", "wanted", "cause"),
    [
        ("settings", {"period_s": None}, "no setting"),
        ("settings", {"period_s": float("nan")}, "finite"),
        ("settings", {"per_frame": 256}, "from 1 to 255"),
        ("settings", {"per_frame": 2, "heartbeat_s": 60}, "one window per frame"),
        ("settings", {"send": "all"}, '"bits" or'),
        ("samples", {"windows": 0}, "from 1 to"),
        ("rollout", MODEL | {"version": "new"}, "8 hex digits"),
        ("rollout", MODEL | {"signature": "00" * 2000}, "at most 1,024 bytes"),
    ],
)
def test_a_bad_order_is_refused_with_its_cause(kind, wanted, cause):
    with pytest.raises(BitfleetError, match=cause):
        new_order(kind, "*", wanted, 0.0)


def test_a_new_order_is_the_newest_even_if_an_earlier_givers_clock_was_ahead():
    first = new_order("rollout", "*", MODEL, 5000.0)
    assert new_order("rollout", "*", MODEL | {"version": "4567abcd"}, 100.0, [first]).replaces(first)
    assert new_order("rollout", "*", MODEL, 100.0, [first]) == first.amended("running", 100.0)


def test_the_book_joins_the_gateways_pages_and_ignores_malformed_messages():
    book, order = OrderBook(TOPICS), new_order("rollout", "*", MODEL, 0.0)

    def publish(gateway, number, pages, revision=0, **devices):
        book.update(TOPICS.progress(gateway, order.id, number), pack_page(ProgressPage(revision, pages, None, devices)))
        return book.progress(order.id)

    book.update(TOPICS.order(order.id), pack_order(order))
    assert book.progress(order.id).state == "waiting"
    assert publish("a", 0, 2, x=DeviceProgress("updated", downlinks=2)).state == "waiting"  # a page is missing
    assert publish("a", 1, 2, y=DeviceProgress("pending", downlinks=1, time=1)).state == "running"
    progress = publish("b", 0, 1, y=DeviceProgress("updated", downlinks=4, time=2))
    assert (progress.state, progress.counts["updated"], progress.downlinks) == ("done", 2, 7)
    for payload in b"[]", b"{", json.dumps({"devices": {"x": 1}}).encode():
        assert book.update(TOPICS.order(order.id), payload) is None
        assert book.update(TOPICS.progress("a", order.id, 0), payload) is None
    book.update(TOPICS.order(order.id), pack_order(order.amended("reversed", 1.0)))
    book.update(TOPICS.order(order.id), pack_order(order.amended("halted", 2.0, "it crossed the reversal")))
    assert book.progress(order.id).state == "reversing"


def test_the_estimate_counts_downlinks_and_the_days_that_an_allowance_takes():
    def device(**fields):
        link = {"max_bytes": 222, "per_day": 2, "radio_gateway": "roof", "duty_s": 37.0}
        return read_facts({"models": {"m": "00000000"}, "interval_s": 600, "downlinks": link} | fields)

    fleet = {
        "a": device(),
        "low": device(battery=5),
        "old": device(downlinks=None, needs_cable=True),
        "unheard": device(downlinks=None),
        "new": device(model_version=MODEL["version"]),
        "pump": device(models={"pump": "00000000"}),
    }
    cost = estimate(new_order("rollout", "*", MODEL, 0.0), fleet, 1024)
    assert cost == (1, 6, pytest.approx(2 + 1200 / 86_400), 1, 1, 1, 0)
    lossy = device(frames=75, lost=25, downlinks={"max_bytes": 222, "duty_s": 0, "table_bytes": 100})
    assert estimate(new_order("rollout", "*", MODEL, 0.0), {"a": lossy}, 1024).downlinks == round(7 / 0.75)
